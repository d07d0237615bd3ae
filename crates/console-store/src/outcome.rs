//! Reads what a verb was about from its input, and how it turned out from its answer.

use ac_console_api::{Outcome, Subject, shortened};
use ac_protocol::{ErrorCode, coding};
use serde::Deserialize;

use crate::json_bounds;

const MAX_TEXT_CHARS: usize = 300;

#[derive(Deserialize)]
struct Pulled {
    row: PullRow,
}

#[derive(Deserialize)]
struct PullRow {
    status: String,
    reason: Option<String>,
    detail: Option<String>,
}

#[derive(Deserialize)]
struct Drained {
    draining: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    #[serde(default)]
    needs_opening: bool,
    #[serde(default)]
    notes: Vec<String>,
}

/// An input of another shape has no subject.
pub fn subject_of(input: &str) -> Subject {
    let mut subject: Subject = serde_json::from_str(input).unwrap_or_default();
    let Subject { name, path, version, approval, .. } = &mut subject;
    for text in [name, path, version, approval].into_iter().flatten() {
        *text = shortened(text, MAX_TEXT_CHARS);
    }
    subject
}

/// Some verbs answer `ok` although they did not do what was asked. Those count as failed.
pub fn outcome_of(verb: &str, subject: &Subject, is_refusal: bool, answer: &[u8]) -> Outcome {
    if is_refusal {
        return match json_bounds::refusal(answer) {
            Some(fault) => failed(fault.code, &fault.message),
            None => failed(ErrorCode::Failed, "the machine refused"),
        };
    }
    let outcome = match verb {
        "repos.pull" => serde_json::from_slice(answer).ok().map(pulled),
        "machine.drain" if subject.undo == Some(true) => {
            let message = "the machine's owner drained it, and only they can undo that, with `ac-agent drain --undo`";
            let drained = serde_json::from_slice(answer).ok();
            drained.filter(|it: &Drained| it.draining).map(|_| failed(ErrorCode::Policy, message))
        }
        coding::PUBLISH => serde_json::from_slice(answer).ok().map(published),
        _ => None,
    };
    outcome.unwrap_or(Outcome::Done { note: None })
}

fn pulled(Pulled { row }: Pulled) -> Outcome {
    let why = match (&*row.status, row.reason.as_deref().unwrap_or_default()) {
        ("updated", _) => return done("It has the new commits now."),
        ("current", _) => return done("It was up to date already."),
        ("would", _) => return done("It has new commits to pull."),
        (_, "in-progress") => "a merge or a rebase is under way there",
        (_, "dirty") => "it has uncommitted changes",
        (_, "branch") => "it is not on its default branch",
        (_, "no-upstream") => "its branch has no upstream",
        (_, "diverged") => "it has commits that its upstream lacks, and the other way round",
        (_, "ahead") => "it has commits that are not pushed",
        _ => row.detail.as_deref().unwrap_or("git failed"),
    };
    failed(ErrorCode::Failed, &format!("nothing was pulled: {why}"))
}

fn published(Published { needs_opening, mut notes }: Published) -> Outcome {
    if needs_opening {
        notes.insert(0, "The branch is pushed. Follow its link to open the pull request.".into());
    }
    if notes.is_empty() { Outcome::Done { note: None } } else { done(&notes.join(" ")) }
}

fn done(note: &str) -> Outcome {
    Outcome::Done { note: Some(shortened(note, MAX_TEXT_CHARS)) }
}

fn failed(code: ErrorCode, message: &str) -> Outcome {
    Outcome::Failed { code, message: shortened(message, MAX_TEXT_CHARS) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_failed(verb: &str, input: &str, answer: &str) -> bool {
        let outcome = outcome_of(verb, &subject_of(input), false, answer.as_bytes());
        matches!(outcome, Outcome::Failed { .. })
    }

    #[test]
    fn an_answer_that_is_ok_has_failed_if_nothing_was_done() {
        assert!(has_failed("repos.pull", "{}", r#"{"row":{"status":"skipped","reason":"dirty"}}"#));
        assert!(has_failed("repos.pull", "{}", r#"{"row":{"status":"error","detail":"no"}}"#));
        assert!(!has_failed("repos.pull", "{}", r#"{"row":{"status":"current"}}"#));
        assert!(has_failed("machine.drain", r#"{"undo":true}"#, r#"{"draining":true}"#));
        assert!(!has_failed("machine.drain", r#"{"undo":true}"#, r#"{"draining":false}"#));
        assert!(!has_failed("machine.drain", "{}", r#"{"draining":true}"#));
    }

    #[test]
    fn a_subject_is_found_after_a_long_field() {
        let input = format!(r#"{{"text":"{}","allow":false}}"#, "x".repeat(1000));
        assert_eq!(subject_of(&input).allow, Some(false));
        assert_eq!(subject_of("[1"), Subject::default());
    }
}
