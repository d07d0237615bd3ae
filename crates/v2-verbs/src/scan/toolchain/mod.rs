//! `scan.toolchain-inventory`: the developer tools on a machine, in the shape that
//! `toolchain-compare` reads.
//!
//! A side is a place with a `PATH` of its own: the machine, or a WSL distribution. Each lists its
//! programs in its own way, and from there on they are treated alike.

mod catalog;
mod source;
mod wsl;

use std::{
    collections::BTreeMap, env::consts::OS, fs, path::Path, process::Command, sync::LazyLock,
    time::Duration,
};

use ac_os::{
    programs::{SearchPath, is_program},
    run::{Limits, run},
};
use futures_util::{StreamExt, stream};
use regex::Regex;
use schemars::JsonSchema;
use serde::Serialize;

use self::{
    catalog::{CATALOG, Probe},
    source::InstallSource,
    wsl::Wsl,
};
use super::{ScanContext, ScanError, now};

/// A JVM or a cloud's CLI can take seconds to start. If every probe hung, a side would take 5 min.
const PROBE_LIMITS: Limits = Limits { time: Duration::from_secs(15), output_bytes: 8 << 10 };
const MAX_PARALLEL_PROBES: usize = 4;
const MAX_PROGRAMS: usize = 50_000;
const MAX_UNCATALOGUED: usize = 1000;

/// These stop launchers from downloading a version or sending telemetry.
const QUIET: [(&str, &str); 12] = [
    ("AZURE_CORE_COLLECT_TELEMETRY", "0"),
    ("CHECKPOINT_DISABLE", "1"),
    ("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "1"),
    ("CLOUDSDK_CORE_CHECK_GCE_METADATA", "0"),
    ("COREPACK_ENABLE_AUTO_PIN", "0"),
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GOTOOLCHAIN", "local"),
    ("HOMEBREW_NO_AUTO_UPDATE", "1"),
    ("NO_COLOR", "1"),
    ("RUSTUP_AUTO_INSTALL", "0"),
];

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    /// 1.
    schema_version: u32,
    /// The host name, and never the `machine` of `agent.toml`.
    host: String,
    /// The same.
    hostname: String,
    /// `linux`, `windows` or `macos`.
    os: &'static str,
    /// In RFC 3339.
    generated: String,
    sides: Vec<Side>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Side {
    /// The value of `os`, or `wsl:<distribution>`.
    side: String,
    /// Those of the catalog that were found, in its order.
    tools: Vec<Tool>,
    /// Other programs on the `PATH` that are not the system's, by name. They are never run.
    uncatalogued: Vec<Uncatalogued>,
    /// Why a distribution could not be asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Tool {
    name: &'static str,
    category: &'static str,
    /// Empty if the tool failed, hung or printed none.
    version: String,
    path: String,
    /// What installed it, judged by its path. Empty if that does not say.
    source: InstallSource,
}

#[derive(Serialize, JsonSchema)]
struct Uncatalogued {
    name: String,
    path: String,
}

/// The programs of a side, each the first of its name on the `PATH`.
#[derive(Default)]
struct Programs {
    home: String,
    by_name: BTreeMap<String, Program>,
}

struct Program {
    path: String,
    /// With links resolved.
    real_path: String,
}

pub async fn scan(run: ScanContext) -> Result<Payload, ScanError> {
    let programs = run.clone().on_thread(prepare).await?;
    let inspect_all = async {
        let start = |path: &str| probe_command(path.as_ref(), &run.folder);
        let mut sides = vec![inspect(OS.into(), &programs, start).await];
        if let Some(program) = ac_os::paths::wsl() {
            sides.extend(Wsl { program: &program, folder: &run.folder }.sides().await);
        }
        sides
    };
    // Dropping the probes ends their processes.
    let sides = run.stop.run_until_cancelled(inspect_all).await.ok_or(ScanError::Stopped)?;
    let hostname = ac_os::host::name();
    Ok(Payload {
        schema_version: 1,
        host: hostname.clone(),
        hostname,
        os: OS,
        generated: now(),
        sides,
    })
}

/// Makes the folder that probes run in, and lists the machine's own programs.
fn prepare(run: &ScanContext) -> Result<Programs, ScanError> {
    ac_os::files::create_private_dir(&run.folder).map_err(ScanError::io("create", &run.folder))?;
    let home = std::env::home_dir().unwrap_or_default().display().to_string();
    let mut programs = Programs { home, ..Programs::default() };
    let folders = SearchPath::current().0.into_iter().flat_map(fs::read_dir);
    let files = folders.flatten().flatten().map(|entry| entry.path());
    for path in files.filter(|path| is_program(path)) {
        run.check_not_stopped()?;
        programs.add(&path.to_string_lossy(), &ac_os::paths::real_path(&path).to_string_lossy());
    }
    Ok(programs)
}

/// Probes the catalog's tools on one side. `start` returns the command that runs a program there.
async fn inspect(side: String, programs: &Programs, start: impl Fn(&str) -> Command) -> Side {
    let mut probes = Vec::new();
    for probe in CATALOG {
        if let Some(program) = probe.programs().find_map(|name| programs.by_name.get(name)) {
            probes.push(run_probe(probe, start(&program.path), program, programs.source(program)));
        }
    }
    let mut tools: Vec<_> =
        stream::iter(probes).buffer_unordered(MAX_PARALLEL_PROBES).collect().await;
    tools.sort_by_key(|tool| CATALOG.iter().position(|probe| probe.name == tool.name));

    let is_catalogued = |name: &str| CATALOG.iter().flat_map(Probe::programs).any(|it| it == name);
    let uncatalogued = (programs.by_name.iter())
        .filter(|(name, program)| {
            !is_catalogued(name) && programs.source(program) != InstallSource::System
        })
        .map(|(name, program)| Uncatalogued { name: name.clone(), path: program.path.clone() });
    Side { side, tools, uncatalogued: uncatalogued.take(MAX_UNCATALOGUED).collect(), error: None }
}

async fn run_probe(
    probe: &Probe,
    mut command: Command,
    program: &Program,
    source: InstallSource,
) -> Tool {
    command.args(probe.arguments.split(' '));
    // A failure's message often has a version in it, such as the one that a shim cannot find.
    let ran = run(command, PROBE_LIMITS).await.ok().filter(|ran| ran.status.success());
    let version =
        ran.and_then(|ran| version_in(&ran.stdout.text()).or(version_in(&ran.stderr.text())));
    let version = version.unwrap_or_default();
    let path = program.path.clone();
    Tool { name: probe.name, category: probe.category, version, path, source }
}

/// Makes a command that runs in a neutral folder. In a project's folder, `pnpm --version` may
/// rewrite the lock file, and a shim would use the project's pinned version.
fn probe_command(program: &Path, folder: &Path) -> Command {
    let mut command = ac_os::environment::command(program);
    command.current_dir(folder).env("PWD", folder).envs(QUIET);
    command
}

fn version_in(output: &str) -> Option<String> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        // The first release of a Java version has no dot.
        let dotted =
            r"[0-9]+(?:\.[0-9]+)+(?:-?(?:alpha|beta|rc|nightly|preview|dev)(?:\.?[0-9]+)*)?";
        Regex::new(&format!(r#"version "([0-9]+)"|({dotted})"#)).expect("the pattern is valid")
    });
    let found = VERSION.captures(output)?;
    Some(found.get(1).or(found.get(2))?.as_str().to_owned())
}

impl Programs {
    fn add(&mut self, path: &str, real_path: &str) {
        let file = path.rsplit(['/', '\\']).next().unwrap_or(path);
        let name = match file.to_lowercase().rsplit_once('.') {
            Some((stem, "exe" | "cmd" | "bat")) if !path.starts_with('/') => stem.to_owned(),
            _ => file.to_owned(),
        };
        if self.by_name.len() < MAX_PROGRAMS {
            let program = || Program { path: path.to_owned(), real_path: real_path.to_owned() };
            self.by_name.entry(name).or_insert_with(program);
        }
    }

    fn source(&self, program: &Program) -> InstallSource {
        InstallSource::of(&program.path, &program.real_path, &self.home)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_in_what_tools_print() {
        for (output, version) in [
            ("v20.19.1\r\n", "20.19.1"),
            ("go version go1.22.3 linux/amd64", "1.22.3"),
            ("git version 2.45.1.windows.1", "2.45.1"),
            ("rustc 1.97.0-nightly (0a1b2c3d4 2026-05-01)", "1.97.0-nightly"),
            ("Python 3.14.0rc2", "3.14.0rc2"),
            ("openjdk version \"21\" 2023-09-19\nOpenJDK (build 21+35-25.13)", "21"),
            ("openjdk version \"17.0.9\" 2023-10-17", "17.0.9"),
            ("\nThis is perl 5, version 36, subversion 0 (v5.36.0)", "5.36.0"),
            ("OpenSSH_9.2p1 Debian-2, OpenSSL 3.0.11", "9.2"),
        ] {
            assert_eq!(version_in(output).as_deref(), Some(version));
        }
        assert_eq!(version_in("usage: tool [-v]"), None);
    }

    #[test]
    fn a_windows_program_is_named_without_its_extension() {
        let mut programs = Programs::default();
        for path in [r"C:\Git\Git.EXE", r"C:\node\npm.cmd", r"D:\git.exe", "/mnt/c/node.exe"] {
            programs.add(path, path);
        }
        assert_eq!(Vec::from_iter(programs.by_name.keys()), ["git", "node.exe", "npm"]);
        assert_eq!(programs.by_name["git"].path, r"C:\Git\Git.EXE");
    }
}
