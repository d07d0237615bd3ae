//! Puts an entry of the audit log in a sentence.

use ac_console_api::{AuditEntry, Outcome, Subject, shortened};
use ac_console_store::PAIRED_PRIVATELY;
use maud::{Markup, html};

use crate::{
    components::{counted, href, with_code},
    jobs::without_shell,
    words,
};

const MAX_COMMAND_CHARS: usize = 120;

pub fn render(entry: &AuditEntry) -> Markup {
    let machine = html! {
        @if let Some((id, name)) = entry.machine.as_ref().zip(entry.machine_name.as_ref()) { a href={ "machine?id=" (id) } { (name) } }
    };
    let what = own_action(entry, &machine).unwrap_or_else(|| verb(entry, &machine));
    html! { a.name href=(href("activity", &[("who", Some(&entry.who))])) { (entry.who) } " " (what) "." }
}

/// What the console does itself. Such an entry is written only once the action is done.
fn own_action(entry: &AuditEntry, machine: &Markup) -> Option<Markup> {
    let detail = entry.detail.as_str();
    let (name, rest) = detail.split_once([',', ':']).unwrap_or((detail, ""));
    Some(match entry.what.as_str() {
        "signed-in" => html! { "signed in" },
        "login-link.issued" => html! { "made a sign-in link " (detail) },
        "token.added" => html! { "made the token " (name) ", with the role" (rest) },
        "token.revoked" => html! { "revoked the token " (detail) },
        "pairing.approved" => html! { "approved the machine " (detail) },
        PAIRED_PRIVATELY => html! { "approved their own machine " (detail) },
        "machine.shared" => html! { "shared " (machine) " with " (detail) },
        "machine.unshared" => html! { "stopped sharing " (machine) " with " (detail) },
        "machine.replaced" => html! { "let another computer take the place of " (machine) },
        "job.read" => html! { "saw " (job_link(entry, "a job")) " on " (machine) },
        "people.admitted" => html! { "admitted " (detail) },
        "people.withdrawn" => html! { "withdrew the rule for " (detail) },
        "people.removed" => html! { "removed " (detail) " from the console" },
        "session.ended" => html! { "ended the" (rest) " session of " (name) },
        "session.approved" => html! { "signed a command line in" },
        "session.authorized" => html! { "let" (rest) " use the tools " (name) " on " (machine) },
        "pairing.denied" => html! { "denied the machine " (detail) },
        "enrolment.issued" => match detail.strip_prefix("for ").and_then(|it| it.parse().ok()) {
            Some(uses) => html! { "made an enrolment token for " (counted(uses, "machine")) },
            None => html! { "made an enrolment token (" (detail) ")" },
        },
        "enrolment.used" => html! { "enrolled the machine " (detail) " by token" },
        "enrolments.revoked" => html! { "revoked all enrolment tokens" },
        "machine.renamed" => html! { "renamed a machine " (detail) },
        "machine.labelled" if detail.is_empty() => html! { "took all labels from " (machine) },
        "machine.labelled" => html! { "set the labels of " (machine) " to " (detail) },
        "machine.revoked" => html! { "revoked " (machine) },
        "machine.forgotten" => html! { "removed the machine " (detail) },
        "relay-port.set" if detail == "closed" => html! { "closed the relay port of " (machine) },
        "relay-port.set" => html! { "opened a relay port for " (machine) " at " (detail) },
        "grants.changed" => {
            let (plugin, changes) = split_changes(detail);
            let whom = if plugin == "console" {
                "this console".into()
            } else {
                format!("the plugin {plugin}")
            };
            let changes = list_changes(changes, ["allowed", "took away"], words::capability);
            html! { "changed what " (whom) " may do on " (machine) (changes) }
        }
        "skills.changed" => {
            let (agent, changes) = split_changes(detail);
            html! { "changed the skills of " (agent) " on " (machine) (list_changes(changes, ["added", "removed"], str::to_owned)) }
        }
        "channel.opened" => html! { "opened " (job_link(entry, detail)) " on " (machine) },
        what @ ("channel.closed" | "channel.refused") => {
            let (target, outcome) = detail.split_once(": ").unwrap_or((detail, ""));
            let did = if what == "channel.closed" { "closed " } else { "was refused " };
            html! { (did) (job_link(entry, target)) " on " (machine) ": " (with_code(outcome)) }
        }
        "agent.added" => html! { "added the agent " (name) },
        "agent.replaced" => html! { "changed the agent " (name) },
        "agent.removed" => html! { "removed the agent " (detail) },
        "secret.set" => html! { "set the secret " (detail) },
        "secret.removed" => html! { "removed the secret " (detail) },
        "notifier.added" => html! { "added the notifier " (detail) },
        "notifier.removed" => html! { "removed the notifier " (detail) },
        _ => return None,
    })
}

fn job_link(entry: &AuditEntry, target: &str) -> Markup {
    html! { @if let Some(id) = &entry.job { a href={ "job?id=" (id) } { (target) } } @else { (target) } }
}

/// What a machine was asked to do. The tense tells whether it did.
fn verb(entry: &AuditEntry, machine: &Markup) -> Markup {
    let Subject { name, path, version, allow, undo, .. } = &entry.subject;
    let named = |otherwise| html! { (name.as_deref().unwrap_or(otherwise)) };
    let job = |text: &str| match &entry.job {
        Some(id) => html! { a href={ "job?id=" (id) } { (text) } },
        None => html! { (text) },
    };
    let on = |object: Markup| html! { (object) @if entry.machine.is_some() { " on " (machine) } };
    let schedule = || on(html! { "a schedule" });
    let (base, past, object) = match entry.what.as_str() {
        "jobs.start" => (
            "start",
            "started",
            on(job(&shortened(&without_shell(&entry.detail), MAX_COMMAND_CHARS))),
        ),
        "jobs.cancel" => ("cancel", "cancelled", on(job("a job"))),
        "jobs.delete" => ("delete", "deleted", on(job("a job"))),
        "jobs.send" => ("send", "sent", on(html! { "a message to " (job("a conversation")) })),
        "jobs.answer" => {
            let (base, past) = match allow {
                Some(true) => ("allow", "allowed"),
                Some(false) => ("deny", "denied"),
                None => ("answer", "answered"),
            };
            (base, past, on(html! { "a request in " (job("a conversation")) }))
        }
        "jobs.publish" => {
            ("push", "pushed", on(html! { (job("a job's changes")) " for a pull request" }))
        }
        "machine.drain" if *undo == Some(true) => {
            ("let", "let", html! { (machine) " take jobs again" })
        }
        "machine.drain" => ("drain", "drained", machine.clone()),
        "update.start" => (
            "upgrade",
            "began to upgrade",
            html! { (machine) @if let Some(it) = version { " to " (it) } },
        ),
        "repos.pull" => ("pull", "pulled", on(named("a repository"))),
        "repos.fetch" => ("fetch", "fetched", on(named("a repository"))),
        "schedules.add" => (
            "add",
            "added",
            on(html! { @if let Some(it) = name { "the schedule " (it) } @else { "a schedule" } }),
        ),
        "schedules.run" => ("run", "ran", schedule()),
        "schedules.pause" => ("pause", "paused", schedule()),
        "schedules.resume" => ("resume", "resumed", schedule()),
        "schedules.remove" => ("remove", "removed", schedule()),
        "preflight.run" => ("check", "checked", on(html! { "the installed programs" })),
        other => match other.split_once('.') {
            Some(("scan", scan)) => ("run", "ran", on(html! { "the " (spaced(scan)) " scan" })),
            _ => {
                let about = path.as_ref().or(name.as_ref());
                (
                    "use",
                    "used",
                    on(
                        html! { "the tool “" (spaced(other)) "”" @if let Some(it) = about { " for " code { (it) } } },
                    ),
                )
            }
        },
    };
    html! {
        @match entry.outcome {
            Some(Outcome::Done { .. }) => (past),
            Some(Outcome::Failed { .. }) => { "tried to " (base) }
            // An entry of 3.0.0 has no outcome.
            Some(Outcome::Waiting) | None => { "asked to " (base) }
        }
        " " (object)
    }
}

/// Splits a detail such as `console: +a -b` into its owner and its changes.
fn split_changes(detail: &str) -> (&str, &str) {
    detail.split_once(": ").unwrap_or((detail.trim_end_matches(':'), ""))
}

fn list_changes(
    changes: &str,
    [added, removed]: [&str; 2],
    describe: fn(&str) -> String,
) -> String {
    let group = |(mark, verb): (&str, &str)| {
        let marked = format!(" {changes}");
        let items = marked
            .split(mark)
            .skip(1)
            .filter_map(|rest| rest.split(" +").next()?.split(" -").next());
        let quoted: Vec<_> = items.map(|item| format!("“{}”", describe(item))).collect();
        (!quoted.is_empty()).then(|| format!("{verb} {}", quoted.join(", ")))
    };
    let groups: Vec<_> = [(" +", added), (" -", removed)].into_iter().filter_map(group).collect();
    if groups.is_empty() { String::new() } else { format!(": {}", groups.join(", and ")) }
}

fn spaced(name: &str) -> String {
    name.replace(['_', '-'], " ").replace('.', ": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_grants_is_put_in_words() {
        let (plugin, changes) = split_changes("ci:a: +agent.update +agent.git.pull -agent.exec.gh");
        assert_eq!(plugin, "ci:a");
        assert_eq!(
            list_changes(changes, ["allowed", "took away"], str::to_owned),
            ": allowed “agent.update”, “agent.git.pull”, and took away “agent.exec.gh”"
        );
    }
}
