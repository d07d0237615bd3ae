//! Plain words for what the API calls by its own names.

use ac_protocol::{ErrorCode, Fault, job::Permission};
use serde_json::Value;

pub const RUN_CODING_AGENT: &str = "Run the coding agent ";

const TOOL_GROUPS: [(&str, &str); 15] = [
    ("filesystem", "Read and change files"),
    ("shell", "Run shell commands, and list and end processes"),
    ("system", "See its system, disks and network interfaces"),
    ("http", "Make web requests from it"),
    ("git", "Run git commands"),
    ("sqlite", "Query SQLite databases"),
    ("logs", "Read system logs"),
    ("services", "Start and stop services"),
    ("packages", "Install and remove packages"),
    ("schedule", "Run jobs on a schedule"),
    ("security", "Scan for secrets and open ports"),
    ("project", "Analyse projects"),
    ("planning", "Keep task plans, and take and restore snapshots"),
    ("ops", "Inspect its environment and nginx"),
    ("policy", "List and narrow the folders that tools may use"),
];

/// What a capability allows, as the end of "This console may …" with a capital letter.
pub fn capability(name: &str) -> String {
    let known = match name.strip_prefix("agent.").unwrap_or(name) {
        "exec.command" => "Run any command",
        "exec.gh" => "Use GitHub's command line, as the machine's owner",
        "git.read" => "See its repositories and their state",
        "git.pull" => "Fetch and pull its repositories",
        "git.publish" => "Push branches and open pull requests",
        "files.copy" => "Copy files to and from it",
        "net.forward" => "Connect to the ports that its owner names",
        "desktop.open" => "Open web pages on its screen",
        "desktop.open-more" => "Open files and other links on its screen",
        "publish.mirror" => "Save reports on it",
        "update" => "Upgrade ac-agent",
        "extensions.propose" => "Propose extensions to its owner",
        "scan.context-pressure" => "See how full coding sessions' context is",
        "scan.memory-footprint" => "Measure repositories' instruction files",
        "scan.subagent-cost" => "See what subagents have cost",
        "scan.toolchain-inventory" => "List its installed tools",
        other => {
            return match other.split_once('.') {
                Some(("exec", runtime)) => format!("{RUN_CODING_AGENT}{runtime}"),
                Some(("extension", extension)) => format!("Use the extension {extension}"),
                Some(("tools", group)) => match TOOL_GROUPS.iter().find(|it| it.0 == group) {
                    Some((_, words)) => (*words).into(),
                    None => format!("Use the {group} tools"),
                },
                _ => format!("Use {name}"),
            };
        }
    };
    known.into()
}

/// Capabilities under their headings, in the order in which people look for them.
pub fn by_topic<'a>(
    capabilities: impl IntoIterator<Item = &'a String>,
) -> Vec<(&'static str, Vec<&'a String>)> {
    let mut topics = ["Jobs", "Repositories", "Scans", "Other"].map(|it| (it, Vec::new()));
    for name in capabilities {
        let index = match name.strip_prefix("agent.").and_then(|it| it.split_once('.')) {
            Some(("git", _) | ("exec", "gh")) => 1,
            Some(("exec", _) | ("tools", "schedule")) => 0,
            Some(("scan", _)) => 2,
            _ => 3,
        };
        topics[index].1.push(name);
    }
    topics.iter_mut().for_each(|(_, names)| names.sort_by_cached_key(|it| capability(it)));
    topics.into_iter().filter(|(_, names)| !names.is_empty()).collect()
}

/// A permission's name in a menu or a table.
pub fn permission(permission: Permission) -> &'static str {
    match permission {
        Permission::ReadOnly => "Read only",
        Permission::WorkspaceWrite => "Change its own folder",
        Permission::FullAccess => "Full access",
    }
}

/// The most that a machine's owner lets a job do.
pub fn ceiling(permission: Permission) -> &'static str {
    match permission {
        Permission::ReadOnly => "Jobs can read their own folder, and change nothing.",
        Permission::WorkspaceWrite => "Jobs can change only their own folder.",
        Permission::FullAccess => {
            "A job that asks for full access can do all that the machine's owner can."
        }
    }
}

/// Why a run on many machines skipped one, from the reason that the API gives.
pub fn skipped(reason: &str) -> String {
    let named = reason.split(' ').find(|word| word.starts_with("agent.")).map(capability);
    match named {
        Some(it) if reason.starts_with("has not granted") => {
            format!("“{it}” is turned off for it in this console.")
        }
        Some(it) => format!("Its owner does not allow “{it}”."),
        None if reason.starts_with("permits at most") => {
            "Its owner does not allow that permission.".into()
        }
        None if reason.starts_with("lacks the feature") => {
            "It needs an upgrade to run this job.".into()
        }
        None => format!("It {reason}."),
    }
}

/// A refusal as sentences for a page. Backticks mark code.
pub fn refusal(fault: &Fault) -> String {
    let Some(machines) = fault.details.get("skipped").and_then(Value::as_object) else {
        // An outage's message is written for users, unlike those of other internal errors.
        let is_outage = fault.code == ErrorCode::Internal && fault.asks_for_retry();
        return failure(if is_outage { &ErrorCode::Failed } else { &fault.code }, &fault.message);
    };
    let reasons = machines
        .iter()
        .map(|(name, reason)| format!(" {name}: {}", skipped(reason.as_str().unwrap_or_default())));
    format!("No machine that matches can run this.{}", String::from_iter(reasons))
}

pub fn failure(code: &ErrorCode, message: &str) -> String {
    let first_word = message.split(' ').next().unwrap_or_default();
    match code {
        ErrorCode::Internal => "Something went wrong inside ac-agent. Its log has the cause.".into(),
        ErrorCode::UnknownVerb => "The machine's version of ac-agent cannot do that. Upgrade it.".into(),
        ErrorCode::BadSignature => "This machine acts only on signed requests, which a browser cannot make. Use `ac-agent console` with `--sign-key`.".into(),
        ErrorCode::NotGranted if first_word.starts_with("agent.") => format!(
            "This console is not allowed to do that on the machine. An owner of the console can tick “{}” on the machine's Access page.",
            capability(first_word)
        ),
        // What follows is a parser's own text.
        ErrorCode::Invalid if message.starts_with("invalid ") => {
            "A field or a part of the address is not valid. Check it, and try again.".into()
        }
        _ => sentences(&without_internal_names(message)),
    }
}

/// Puts capabilities and permissions in plain words, except in a command that is to be typed.
fn without_internal_names(message: &str) -> String {
    let plain = |piece: &str| {
        let name = piece.trim_end_matches([' ', ',', ';', ':', '.']);
        let words = match name {
            "read_only" => permission(Permission::ReadOnly).into(),
            "workspace_write" => permission(Permission::WorkspaceWrite).into(),
            "full_access" => permission(Permission::FullAccess).into(),
            // A file such as agent.toml gets the words for an unknown capability.
            _ if name.starts_with("agent.") && !capability(name).ends_with(name) => {
                capability(name)
            }
            _ => return piece.to_owned(),
        };
        format!("“{words}”{}", &piece[name.len()..])
    };
    let parts = message.split('`').enumerate().map(|(index, part)| match index % 2 {
        0 => part.split_inclusive(' ').map(plain).collect(),
        _ => part.to_owned(),
    });
    Vec::from_iter(parts).join("`")
}

/// Makes a sentence of each clause of a message, and leaves out advice for the console's commands.
pub fn sentences(message: &str) -> String {
    let is_for_commands =
        |clause: &str| clause.contains("`ac-agent console") || clause.contains("`--");
    let clauses = message.split("; ").enumerate();
    let kept = clauses.filter(|(index, clause)| *index == 0 || !is_for_commands(clause));
    Vec::from_iter(kept.map(|(_, clause)| sentence(clause))).join(" ")
}

fn sentence(clause: &str) -> String {
    let mut text = clause.trim().to_owned();
    // Anything else is a name or a path, whose letters matter.
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_lowercase() || c == '\'');
    if text.split([' ', ',', ':']).next().is_some_and(is_word)
        && let Some(first) = text.get_mut(..1)
    {
        first.make_ascii_uppercase();
    }
    if !text.ends_with(['.', '?', '!', '…']) {
        text.push('.');
    }
    text
}

/// A browser and its system, such as "Firefox on Linux", from its `User-Agent`.
pub fn browser(user_agent: &str) -> String {
    // Each browser also gives the names of the ones after it.
    const BROWSERS: [(&str, &str); 4] =
        [("Edg", "Edge"), ("Firefox", "Firefox"), ("Chrome", "Chrome"), ("Safari", "Safari")];
    const SYSTEMS: [(&str, &str); 5] = [
        ("iPhone", "iPhone"),
        ("Android", "Android"),
        ("Windows", "Windows"),
        ("Mac", "macOS"),
        ("Linux", "Linux"),
    ];
    let find = |names: &[(&str, &'static str)]| {
        names.iter().find(|it| user_agent.contains(it.0)).map(|it| it.1)
    };
    match find(&BROWSERS).zip(find(&SYSTEMS)) {
        Some((browser, system)) => format!("{browser} on {system}"),
        None => user_agent.into(),
    }
}

/// Spells out the characters that would hide or reorder a part of a command or of code.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_layout = matches!(c, '\n' | '\t') || text[at..].starts_with("\r\n");
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && !is_layout) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_reads_as_sentences_with_no_advice_for_the_command_line() {
        let shown = |code, message| failure(&code, message);
        assert_eq!(
            shown(ErrorCode::NotFound, "there is no job j; `ac-agent console jobs` lists them"),
            "There is no job j."
        );
        assert_eq!(
            shown(
                ErrorCode::Policy,
                "box-2 is read-only; its owner can run `ac-agent policy show`"
            ),
            "box-2 is read-only. Its owner can run `ac-agent policy show`."
        );
        let parser = "invalid request: unknown variant `x` at line 1 column 9";
        assert!(!shown(ErrorCode::Invalid, parser).contains("variant"));
        let grant = "agent.exec.command is not granted to console on box";
        assert!(shown(ErrorCode::NotGranted, grant).contains("“Run any command”"));
        assert_eq!(
            shown(
                ErrorCode::Policy,
                "agent.toml forbids agent.git.pull and full_access; run `allow agent.git.pull`"
            ),
            "agent.toml forbids “Fetch and pull its repositories” and “Full access”. Run `allow agent.git.pull`."
        );
    }
}
