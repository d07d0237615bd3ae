//! `journal`: what the system's log holds for one service.

use ac_os::platform::Platform;
use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, Verb, tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    runner::{QUERY_LIMITS, Runner},
    services::UnitName,
    text,
};

const DEFAULT_LINES: usize = 100;
const MAX_LINES: usize = 500;
const MAX_TEXT_BYTES: usize = 256 << 10;

pub fn verbs() -> Vec<Verb> {
    vec![tool("logs", "journal", Idempotency::Safe, read).about(
        "Gives a service's latest entries in the system's log, oldest first: up to 500, and \
         256 KiB. On macOS `unit` is a process or a subsystem, and the last hour is searched; on \
         Windows it is an event provider.",
    )]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// Of the system or of the agent's user.
    unit: String,
    /// 100 by default, and capped at 500.
    lines: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Entries {
    text: String,
    truncated: bool,
    /// What the log's reader had to say, such as that the agent's user cannot see all of it, and whether `lines` was capped.
    #[serde(skip_serializing_if = "String::is_empty")]
    notice: String,
}

async fn read(context: Context, input: Input) -> Result<Entries, Fault> {
    let unit = UnitName::new(&input.unit)?;
    let lines = input.lines.unwrap_or(DEFAULT_LINES).clamp(1, MAX_LINES);
    let runner = Runner::new(&context).await;
    let (log, notice, is_cut) = match Platform::current() {
        Platform::Windows => {
            let script = format!(
                "Get-WinEvent -ProviderName '{unit}' -MaxEvents {lines} | Sort-Object TimeCreated \
                 | ForEach-Object {{ $_.TimeCreated.ToString('s') + ' ' + $_.Message }}"
            );
            (runner.powershell(&script, QUERY_LIMITS).await?, String::new(), false)
        }
        Platform::MacOs => {
            let wanted = format!("process == '{unit}' OR subsystem == '{unit}'");
            let arguments = ["show", "--style", "compact", "--last", "1h", "--predicate", &wanted];
            let ran = runner.run("log", &arguments, QUERY_LIMITS).await?.succeeded()?;
            let all: Vec<_> = ran.stdout.split_inclusive('\n').collect();
            (all[all.len().saturating_sub(lines)..].concat(), ran.stderr, ran.truncated)
        }
        Platform::Linux | Platform::Other => {
            let [system, user, lines] = [
                format!("--unit={unit}"),
                format!("--user-unit={unit}"),
                format!("--lines={lines}"),
            ];
            let arguments = ["--no-pager", "--output=short-iso", &system, &user, &lines];
            let ran = runner.run("journalctl", &arguments, QUERY_LIMITS).await?.succeeded()?;
            (ran.stdout, ran.stderr, ran.truncated)
        }
    };
    let (text, truncated) = text::end(&log, MAX_TEXT_BYTES);
    let (mut notice, _) = text::end(notice.trim(), MAX_TEXT_BYTES);
    if input.lines.is_some_and(|asked| asked > MAX_LINES) {
        notice = format!("`lines` is capped at {MAX_LINES}\n{notice}").trim_end().into();
    }
    Ok(Entries { text, truncated: truncated || is_cut, notice })
}
