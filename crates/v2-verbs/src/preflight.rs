//! `preflight.run`: whether the programs that verbs need are there, and work.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use ac_os::{
    blocking, environment,
    programs::{Found, SearchPath},
    run::{Captured, Limits, run},
};
use ac_protocol::Fault;
use ac_verb::{
    Context, Idempotency, NoInput, Requirement, Verb,
    programs::{CLAUDE, GH, Program},
};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{chromium::Chromium, version_managers};

const PROBE_LIMITS: Limits = Limits { time: Duration::from_secs(15), output_bytes: 64 << 10 };
const MAX_LINE_CHARS: usize = 500;

/// Each with what it is needed for.
const REQUIRED: [(Program, &str); 4] = [
    (Program { name: "git", product: "Git" }, "reads and pulls repositories"),
    (GH, "reads and comments on issues and pull requests"),
    (Program { name: "node", product: "Node.js" }, "runs tools that were installed with npm"),
    (CLAUDE, "runs prompts as jobs"),
];

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new("preflight.run", Requirement::Console, Idempotency::Safe, preflight)
            .about("Runs git, gh, node and claude, and looks for a browser. Nothing is cached.")
            .get("/v1/preflight"),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PreflightReport {
    machine: String,
    /// An RFC 3339 time.
    checked_at: String,
    /// Where the `PATH` came from: `process` or `registry`.
    search_path: &'static str,
    /// `git`, `gh`, `node`, `claude` and `chromium`, in that order.
    rows: Vec<ProgramCheck>,
}

#[derive(Serialize, JsonSchema)]
struct ProgramCheck {
    cmd: &'static str,
    /// The product's name.
    label: &'static str,
    /// The [verdict](legacy-verbs.md#preflight).
    status: Verdict,
    required: bool,
    /// Where it was found.
    path: Option<String>,
    /// What it is needed for.
    why: &'static str,
    /// The first line that `--version` printed, or empty.
    version: String,
    /// More about the verdict, or empty.
    detail: String,
}

#[derive(Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Ok,
    Missing,
    Broken,
    OffPath,
    Unauthenticated,
}

async fn preflight(context: Context, _: NoInput) -> Result<PreflightReport, Fault> {
    let (search_path, found, browser) = blocking(|| {
        let path = SearchPath::current();
        let managed = version_managers::search_path();
        let found = REQUIRED.map(|(it, _)| (path.find(it.name), managed.find(it.name)));
        (path.source(), found, Chromium::find())
    })
    .await;
    let checks = REQUIRED.into_iter().zip(found);
    let checks = checks.map(|((program, why), (on_path, managed))| async move {
        ProgramCheck::missing(program, why).check(program, on_path, managed).await
    });
    let mut rows = join_all(checks).await;
    let chromium = Program { name: "chromium", product: "Chromium" };
    rows.push(ProgramCheck {
        status: if browser.is_some() { Verdict::Ok } else { Verdict::Missing },
        required: false,
        path: browser.map(|browser| browser.path.display().to_string()),
        ..ProgramCheck::missing(chromium, "prints published reports as PDF")
    });
    Ok(PreflightReport {
        machine: context.config.machine_name(),
        checked_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        search_path,
        rows,
    })
}

impl ProgramCheck {
    fn missing(program: Program, why: &'static str) -> Self {
        Self {
            cmd: program.name,
            label: program.product,
            status: Verdict::Missing,
            required: true,
            path: None,
            why,
            version: String::new(),
            detail: String::new(),
        }
    }

    async fn check(
        mut self,
        program: Program,
        on_path: Option<Found>,
        managed: Option<Found>,
    ) -> Self {
        let (path, verdict) = match (on_path, managed) {
            (Some(Found::Program(path)), _) => {
                let verdict = self.execute(&path).await;
                (path, verdict)
            }
            (Some(Found::Shim(path)), _) => {
                let detail = format!("{}: {}", path.display(), program.shim_advice());
                (path, (Verdict::Broken, detail))
            }
            // It is not run, since a manager's launcher may begin a download.
            (None, Some(Found::Program(path) | Found::Shim(path))) => {
                (path, (Verdict::OffPath, "found under a version manager, not on PATH".into()))
            }
            (None, None) => return self,
        };
        self.path = Some(path.display().to_string());
        (self.status, self.detail) = verdict;
        self
    }

    /// Runs the program and records its version. Returns the verdict and its detail.
    async fn execute(&mut self, path: &Path) -> (Verdict, String) {
        match probe(path, &["--version"]).await {
            Ok(stdout) => self.version = stdout.into_iter().next().unwrap_or_default(),
            Err(mut output) => return (Verdict::Broken, output.pop().unwrap_or_default()),
        }
        if self.cmd == GH.name
            && let Err(output) = probe(path, &["auth", "status"]).await
        {
            // gh marks what is wrong with an X, below the host's name and above its advice.
            let cause = output.iter().find(|line| line.starts_with("X ")).or(output.last());
            let cause = cause.map(|line| format!(" -- {line}")).unwrap_or_default();
            return (Verdict::Unauthenticated, format!("run gh auth login{cause}"));
        }
        (Verdict::Ok, String::new())
    }
}

/// Runs a program, and returns the lines of stdout. On failure, the lines of stderr follow them.
async fn probe(program: &Path, args: &[&str]) -> Result<Vec<String>, Vec<String>> {
    let mut command = environment::command(program);
    // Run in the root folder, since a version manager's launcher reads settings from a project's
    // folder.
    command.args(args).current_dir(program.ancestors().last().unwrap_or(program));
    match run(command, PROBE_LIMITS).await {
        Ok(ran) if ran.status.success() => Ok(lines(&ran.stdout)),
        Ok(ran) => Err([lines(&ran.stdout), lines(&ran.stderr)].concat()),
        Err(error) => Err(vec![error.to_string()]),
    }
}

fn lines(output: &Captured) -> Vec<String> {
    let text = output.text();
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty()).map(|line| format!("{line:.MAX_LINE_CHARS$}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_shim_is_broken_and_its_row_names_the_fix() {
        let row =
            ProgramCheck::missing(GH, "").check(GH, Some(Found::Shim("gh.cmd".into())), None).await;
        let advice = "gh.cmd: gh is a .cmd shim; install the native GitHub CLI binary";
        assert_eq!((row.status, &*row.detail), (Verdict::Broken, advice));
    }

    #[tokio::test(start_paused = true)]
    #[cfg_attr(windows, ignore = "it needs POSIX programs")]
    async fn a_program_that_hangs_gets_fifteen_seconds() {
        let output = probe(Path::new("/bin/sh"), &["-c", "sleep 300"]).await.unwrap_err();
        assert_eq!(output, ["it did not finish within 15s"]);
    }
}
