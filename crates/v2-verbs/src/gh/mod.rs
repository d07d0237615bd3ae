//! `exec.gh`: the GitHub CLI under the owner's login, held to an [`allowlist`].
//!
//! A `--jq` filter can read the environment of the gh that runs it, tokens included. So one gh
//! fetches, and a second one, which has no environment and no login, filters what the first printed.

pub(crate) mod allowlist;
#[cfg(test)]
mod properties;

use std::{path::Path, process::Command, time::Duration};

use ac_net::OneShotServer;
use ac_os::run::{Captured, Finished, Limits};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{
    Context, Idempotency, Requirement, Verb,
    gh::{MAX_OUTPUT_BYTES, PLAIN, QUIET, cannot_start, command, finish},
    invalid, parse,
    programs::GH,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limits for output that will be filtered. It may be large, since a filter is how a caller
/// shortens it.
const UNFILTERED_LIMITS: Limits = Limits { output_bytes: 16 << 20, ..PLAIN };
const FILTER_LIMITS: Limits = Limits { time: Duration::from_secs(15), ..PLAIN };

/// Hides even the few variables that the second gh has. The line break keeps the columns in gh's
/// messages right.
const FILTER_PRELUDE: &str = "def env: {}; {} as $ENV |\n";

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new(
            "exec.gh",
            Requirement::Capability("agent.exec.gh".into()),
            Idempotency::Recorded,
            exec,
        )
        .destructive()
        .about(
            "Runs `gh` with arguments from an [allowlist](legacy-verbs.md#gh). Only a comment's \
                 answer is stored: a read that is resent runs again.",
        )
        .safe_when(only_reads)
        .post("/v1/exec/gh"),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// At most 32, of 4 KiB each with no control character. A `--body` may have 64 KiB, line feeds
    /// and tabs.
    args: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Output {
    /// gh's exit code, which need not be 0. It is null if a signal ended gh.
    code: Option<i32>,
    /// The first 1 MiB.
    stdout: String,
    /// The first 1 MiB.
    stderr: String,
    /// Whether either was cut.
    truncated: bool,
}

/// Whether a request changes nothing. That includes one that will be refused.
fn only_reads(body: &[u8]) -> bool {
    !parse(body).is_ok_and(|Input { args }| allowlist::check(&args).is_ok_and(|it| it.writes))
}

async fn exec(_: Context, input: Input) -> Result<Output, Fault> {
    let allowed = allowlist::check(&input.args).map_err(|refusal| {
        tracing::warn!("gh refused: {refusal}");
        invalid(refusal)
    })?;
    let gh = GH.locate()?;
    // In an empty folder, gh cannot take the checkout that the agent was started in for `--repo`.
    let scratch = tempfile::tempdir().map_err(cannot_start)?;
    let mut command = command(&gh, scratch.path());
    command.args(&allowed.args);
    let Some(filter) = allowed.filter else {
        return finish(command, PLAIN).await.map(Output::from);
    };

    // With the identity filter, gh itself reports a command that takes no filter.
    command.arg("--jq=.");
    let fetched = finish(command, UNFILTERED_LIMITS).await?;
    if !fetched.status.success() || fetched.stdout.bytes.is_empty() {
        return Ok(fetched.into());
    }
    if fetched.stdout.truncated {
        let message = "gh printed over 16 MiB for --jq to filter; ask for fewer fields or rows";
        return Err(Fault::new(ErrorCode::Failed, message));
    }
    let mut filtered = apply_filter(&gh, &filter, fetched.stdout.bytes, scratch.path()).await?;
    filtered.stderr.bytes.splice(..0, fetched.stderr.bytes);
    Ok(filtered.into())
}

async fn apply_filter(
    gh: &Path,
    filter: &str,
    json: Vec<u8>,
    home: &Path,
) -> Result<Finished, Fault> {
    let one_shot =
        OneShotServer::open("application/json", json.into()).await.map_err(cannot_start)?;
    let server = format!("http://{}", one_shot.address);
    let mut command = Command::new(gh);
    // gh fills in `{repo}`, which keeps the secret off a command line that other users can read.
    command.args(["api", &format!("{server}/{{repo}}"), &format!("--jq={FILTER_PRELUDE}{filter}")]);
    command.current_dir(home).env_clear().envs(QUIET);
    command.envs(["HOME", "GH_CONFIG_DIR", "XDG_STATE_HOME"].map(|name| (name, home)));
    command.envs([
        ("GH_REPO", &*format!("none/{}", one_shot.secret)),
        ("GH_TOKEN", "none"),
        ("GH_TELEMETRY", "false"),
        ("HTTPS_PROXY", &server),
    ]);
    // Windows opens no socket for a process that lacks this.
    command.envs(std::env::var_os("SystemRoot").map(|folder| ("SystemRoot", folder)));
    finish(command, FILTER_LIMITS).await
}

impl From<Finished> for Output {
    fn from(ran: Finished) -> Self {
        let mut truncated = false;
        let [stdout, stderr] = [ran.stdout, ran.stderr].map(|captured: Captured| {
            let mut text = captured.text();
            truncated |= captured.truncated || text.len() > MAX_OUTPUT_BYTES;
            text.truncate(text.floor_char_boundary(MAX_OUTPUT_BYTES));
            text
        });
        Self { code: ran.status.code(), stdout, stderr, truncated }
    }
}
