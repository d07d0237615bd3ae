//! Classifying the failures of models and runtimes, and suggesting a fix for each.

use std::{
    process::ExitStatus,
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use ac_protocol::{ErrorCode, Fault, Timestamp};
use regex::Regex;

use crate::adapter::Effect;

/// The detail of a `rate_limited` that says when the limit ends.
pub const RESETS_AT: &str = "resetsAt";
/// A runtime that means to wait longer than this has reached a limit, and not a busy moment.
const MAX_RETRY_MILLIS: Timestamp = 120_000;
/// A later time cannot be written as a date.
const MAX_TIME_MILLIS: Timestamp = 1 << 47;

/// A runtime will ask its model again at `retry_at`.
pub fn of_retry(retry_at: Timestamp, cause: &str) -> Effect {
    if retry_at.saturating_sub(ac_os::now()) <= MAX_RETRY_MILLIS {
        return Effect::Notice(format!(
            "a request to the model failed ({cause}), and will be tried again"
        ));
    }
    let message = format!("the provider has refused further requests for now: {cause}");
    Effect::Failed(Fault::new(ErrorCode::RateLimited, message).with(RESETS_AT, retry_at))
}

/// A failure of the model or its provider. Without an HTTP status, it is classified by its message.
pub fn of_model(status: Option<u64>, message: &str) -> Effect {
    let code = match status {
        Some(401) => ErrorCode::NotLoggedIn,
        Some(402 | 429) => ErrorCode::RateLimited,
        Some(_) => ErrorCode::ModelError,
        None => classify(message).unwrap_or(ErrorCode::ModelError),
    };
    let message = Some(message.trim()).filter(|it| !it.is_empty());
    Effect::Failed(Fault::new(code, message.unwrap_or("the model failed, and gave no reason")))
}

/// The failure of a runtime that exited before it answered.
pub fn of_exit(name: &str, exit: Option<ExitStatus>, stderr_tail: &str) -> Fault {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("the pattern is valid"));
    let stderr_tail = COLOUR.replace_all(stderr_tail, "");
    let exit = exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
    let message = format!("{name} ended without an answer{exit}: {stderr_tail}");
    // Earlier lines are often a log, which can mention anything.
    let code = stderr_tail.lines().next_back().and_then(classify).unwrap_or(ErrorCode::Failed);
    Fault::new(code, message.trim_end_matches([':', ' ']))
}

fn classify(message: &str) -> Option<ErrorCode> {
    static WORDS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"\b401\b|unauthori[sz]ed|authenticat|not logged in|api[ _-]?key|/login|no \w+ provider",
            r"\b(402|429)\b|rate.?limit|usage.?limit|quota|credit balance",
        ]
        .map(|words| Regex::new(&format!("(?i-u){}", words.replace('.', "[ _-]"))).expect("the pattern is valid"))
    });
    let codes = [ErrorCode::NotLoggedIn, ErrorCode::RateLimited];
    WORDS.iter().zip(codes).find_map(|(words, code)| words.is_match(message).then_some(code))
}

/// Adds a hint on what to do next. `login` is the command that logs the runtime in, or empty.
pub fn with_hint(fault: Fault, name: &str, login: &str) -> Fault {
    let hint = match (&fault.code, login) {
        (ErrorCode::NotLoggedIn, "") => {
            format!(
                "on the machine, log {name} in as the agent's user, or give it its provider's key"
            )
        }
        (ErrorCode::NotLoggedIn, login) => {
            format!(
                "on the machine, run `{login}` as the agent's user, or give {name} its provider's key"
            )
        }
        (ErrorCode::RateLimited, _) => {
            match fault.details.get(RESETS_AT).and_then(|it| it.as_i64()) {
                Some(at) => {
                    let at = Duration::from_millis(at.clamp(0, MAX_TIME_MILLIS).cast_unsigned());
                    let at = humantime::format_rfc3339_seconds(UNIX_EPOCH + at);
                    format!("the limit resets at {at}; continue the job then")
                }
                None => "continue the job once the provider's limit is renewed".into(),
            }
        }
        _ if fault.details.contains_key("hint") => return fault,
        (ErrorCode::ModelError, _) => {
            "check the model's name and its provider, then continue the job".into()
        }
        (ErrorCode::NoOutput, _) => {
            "continue the job; for a slow model, raise jobs.first_output_timeout on the machine"
                .into()
        }
        (ErrorCode::OverBudget, _) => "continue the job, which starts its budget anew".into(),
        _ => format!(
            "on the machine, run `ac-agent doctor`, and check that {name} works in a terminal"
        ),
    };
    fault.with("hint", hint)
}
