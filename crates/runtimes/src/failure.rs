//! Classifying the failures of models and runtimes, and suggesting a fix for each.

use std::{process::ExitStatus, sync::LazyLock};

use ac_protocol::{ErrorCode, Fault};
use regex::Regex;

use crate::adapter::Effect;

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
            "continue the job once the provider's limit is renewed".into()
        }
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
