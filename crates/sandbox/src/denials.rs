//! Finds, in a confined program's own error messages, what the sandbox has denied it.
//!
//! The kernel does not say what it refuses. So a path counts only if a message blames it, the
//! rules forbid it, and the machine's owner could have used it.

use std::path::{Path, PathBuf};

use ac_os::confine::Rules;

use crate::real;

const MAX_DENIALS: usize = 5;
const REFUSALS: [&str; 2] = ["permission denied", "operation not permitted"];
/// What programs say when they can open no socket, and so cannot even look a name up.
const NETWORK_FAILURES: [&str; 7] = [
    "could not resolve",
    "couldn't connect",
    "eai_again",
    "failed to connect",
    "failure in name resolution",
    "name or service not known",
    "unable to resolve",
];
const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];

#[derive(Debug, PartialEq, Eq)]
pub enum Denial {
    Hidden(PathBuf),
    Write(PathBuf),
    Network,
}

/// The first few denials that some output shows. Relative paths start from `directory`.
pub fn find(rules: &Rules, directory: &Path, output: &str) -> Vec<Denial> {
    let mut found = Vec::new();
    for denial in output.lines().filter_map(|line| of_line(rules, directory, line)) {
        if found.len() < MAX_DENIALS && !found.contains(&denial) {
            found.push(denial);
        }
    }
    found
}

fn of_line(rules: &Rules, directory: &Path, line: &str) -> Option<Denial> {
    let lower = line.to_ascii_lowercase();
    let refusal = REFUSALS.iter().find_map(|words| lower.find(words));
    let is_about_network = NETWORK_FAILURES.iter().any(|words| lower.contains(words))
        || refusal.is_some() && ["socket", "connect"].iter().any(|word| lower.contains(word));
    if is_about_network && !rules.network {
        return Some(Denial::Network);
    }
    let path = real(&directory.join(blamed_path(line, refusal?)?));
    let is_within = |roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
    if is_within(&rules.writable) {
        None
    } else if is_within(&rules.hidden) && !is_within(&rules.readable) {
        Some(Denial::Hidden(path))
    } else {
        let existing = path.ancestors().find(|it| it.exists())?;
        ac_os::files::may_write(existing).then_some(Denial::Write(path))
    }
}

/// The last name in quotes, or else the word before the refusal that starts at `at`.
fn blamed_path(line: &str, at: usize) -> Option<&str> {
    let mut parts = line.rsplit(QUOTES).skip(1);
    if let Some((quoted, _)) = parts.next().zip(parts.next()) {
        return Some(quoted);
    }
    let before = line[..at].strip_suffix(": ").or(line[..at].strip_suffix(" ("))?;
    let word = before.rsplit(' ').next()?;
    // As in `Error: Permission denied`, or ssh's `git@host: Permission denied (publickey)`.
    let is_no_path = word.to_ascii_lowercase().ends_with("error") || line.contains("(publickey");
    (!is_no_path).then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_rules_forbid_is_blamed_on_them() {
        let dir = tempfile::tempdir().unwrap();
        let home = real(dir.path());
        let [work, keys, notes] = ["work", "keys", "notes"].map(|name| home.join(name));
        let rules = Rules {
            hidden: vec![keys.clone()],
            writable: vec![work.clone()],
            network: true,
            ..Rules::default()
        };
        let keys_text = keys.display();
        let notes_text = notes.display();
        for line in [
            format!("touch: cannot touch '{notes_text}': Permission denied"),
            format!("sh: 1: cannot create {notes_text}: Permission denied"),
            format!("PermissionError: [Errno 13] Permission denied: '{notes_text}'"),
            format!("Error: EACCES: permission denied, open '{notes_text}'"),
            format!("java.io.FileNotFoundException: {notes_text} (Permission denied)"),
        ] {
            assert_eq!(find(&rules, &work, &line), [Denial::Write(notes.clone())], "{line}");
        }
        let twice = format!("cat: {keys_text}: Permission denied\n").repeat(2);
        assert_eq!(find(&rules, &work, &twice), [Denial::Hidden(keys.clone())]);
        for line in [
            "sh: 1: ./script: Permission denied",
            "git@example.test: Permission denied (publickey).",
            "Error: Permission denied (os error 13)",
            "curl: (6) Could not resolve host: example.test",
        ] {
            assert_eq!(find(&rules, &work, line), [], "{line}");
        }
        let offline = Rules { network: false, ..rules };
        assert_eq!(find(&offline, &work, "curl: (6) Could not resolve host"), [Denial::Network]);
    }
}
