//! What the sandbox has denied a program, and how the machine's owner can allow it.
//!
//! The helper reports the hosts and the git files that it has refused. The kernel does not say
//! which other files it refuses. So such a path counts only if the program's own message blames it,
//! the rules forbid it, and the machine's owner could have used it.

use std::path::{Path, PathBuf};

use ac_egress::{Attempt, Refusal};
use ac_logins::authority;
use ac_os::confine::{Access, Rules};
use ac_protocol::job::Permission;

use crate::real;

const MAX_FOUND: usize = 5;
/// Each costs a look at the disk.
const MAX_LINES: usize = 200;
const MISSING: [&str; 3] = ["no such file", "not found", "directory nonexistent"];
const CREATING: [&str; 2] = ["cannot create", "cannot touch"];
const REFUSED: [&str; 2] = ["permission denied", "operation not permitted"];
const READ_ONLY: &str = "read-only file system";
const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];

#[derive(Debug, PartialEq, Eq)]
pub enum Denial {
    Hidden(PathBuf),
    Read(PathBuf),
    Write(PathBuf),
    Git(PathBuf),
    Host(Attempt),
}

impl Denial {
    pub fn explain(&self, permission: Permission) -> String {
        let is_read_only = permission == Permission::ReadOnly;
        let allow = |key: &str, value: &dyn std::fmt::Display| {
            format!(
                "`ac-agent policy set {key} --add {}` on the machine allows it",
                word(&value.to_string())
            )
        };
        let (what, fix) = match self {
            Self::Hidden(path) => (
                format!("access to {}", path.display()),
                "it is hidden from jobs, and `ac-agent policy` on the machine lists what is".into(),
            ),
            Self::Read(path) => {
                (format!("reading {}", path.display()), allow("readable", &path.display()))
            }
            Self::Write(path) if is_read_only => (
                format!("writing {}", path.display()),
                "a read_only job can write only temporary files, so ask for workspace_write".into(),
            ),
            Self::Write(path) => {
                let folder = path.ancestors().find(|it| it.is_dir()).unwrap_or(path);
                let fix = if folder == "/tmp" {
                    "jobs here have a temporary folder of their own, in $TMPDIR".into()
                } else if real(&ac_config::home()).starts_with(folder) {
                    "no job can write that folder, so use one below it".into()
                } else {
                    allow("writable", &folder.display())
                };
                (format!("writing {}", path.display()), fix)
            }
            Self::Git(path) => (
                format!("changing {}", path.display()),
                "a job cannot change git's hooks and settings, or another checkout's branches"
                    .into(),
            ),
            Self::Host(Attempt { host, port, refusal }) => {
                let peer = port.map_or_else(|| host.clone(), |port| authority(host, port));
                let fix = match refusal {
                    Some(Refusal::Local) => allow("local_network", &peer),
                    Some(Refusal::NotListed) => allow("hosts", host),
                    _ if is_read_only => "a read_only job has no network".into(),
                    _ => "`ac-agent policy set network true` on the machine allows it".into(),
                };
                (format!("reaching {peer}"), fix)
            }
        };
        format!("the sandbox denied {what}; {fix}")
    }
}

/// Quotes text for a shell, since a job chooses it and the owner may paste it.
fn word(text: &str) -> String {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-:".contains(it));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Whether some output has any of the words in which a program blames a file.
pub fn may_show_denial(output: &str) -> bool {
    let lower = output.to_ascii_lowercase();
    phrases().any(|words| lower.contains(words))
}

fn phrases() -> impl Iterator<Item = &'static str> {
    MISSING.into_iter().chain(REFUSED).chain([READ_ONLY])
}

/// The first few denials that some output shows. Relative paths start from `directory`.
pub fn find(rules: &Rules, hidden: &[PathBuf], directory: &Path, output: &str) -> Vec<Denial> {
    let blames = |line: &str| {
        let lower = line.to_ascii_lowercase();
        let (phrase, at) = phrases().find_map(|words| Some((words, lower.find(words)?)))?;
        let is_creating = CREATING.iter().any(|words| lower.contains(words));
        Some((directory.join(blamed_path(line, at)?), phrase, is_creating))
    };
    let mut found = Vec::new();
    for (path, phrase, is_creating) in output.lines().filter_map(blames).take(MAX_LINES) {
        let denial = of_path(rules, hidden, real(&path), phrase, is_creating);
        found.extend(denial.filter(|it| found.len() < MAX_FOUND && !found.contains(it)));
    }
    found
}

fn of_path(
    rules: &Rules,
    hidden: &[PathBuf],
    path: PathBuf,
    phrase: &str,
    is_creating: bool,
) -> Option<Denial> {
    let (top, access) = rules.rule(&path);
    let is_missing = MISSING.contains(&phrase);
    let is_writing = phrase == READ_ONLY || !is_missing && !path.exists();
    match access {
        Access::Write | Access::Overlay(_) => return None,
        Access::Private(own) if own == top || !is_missing => return None,
        Access::Read if is_missing => return None,
        _ if path.starts_with("/dev") => return None,
        Access::Read if path.ends_with(".git") => return Some(Denial::Git(path)),
        Access::Read => {}
        _ if is_writing => {}
        // A new file's folder is missing, in the job's view.
        _ if !path.exists()
            && is_creating
            && path.parent().is_some_and(|it| it.is_dir() && it != top) => {}
        _ if !path.exists() || real(&ac_config::home()).starts_with(&path) => return None,
        _ if hidden.iter().any(|it| path.starts_with(it)) => return Some(Denial::Hidden(path)),
        _ => return Some(Denial::Read(path)),
    }
    let existing = path.ancestors().find(|it| it.exists())?;
    ac_os::files::may_write(existing).then_some(Denial::Write(path))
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
    use ac_os::confine::Backend;

    use super::*;

    #[test]
    fn only_what_the_rules_forbid_is_blamed_on_them() {
        let dir = tempfile::tempdir().unwrap();
        let home = real(dir.path());
        let [work, keys, notes, new] = ["work", "keys", "notes", "new"].map(|name| home.join(name));
        [&keys, &notes].into_iter().for_each(|file| std::fs::write(file, "").unwrap());
        let mut rules = Rules::new(Backend::Landlock, PathBuf::new());
        rules.paths.insert(work.clone(), Access::Write);
        let find = |output: &str| find(&rules, std::slice::from_ref(&keys), &work, output);
        let [keys_text, notes_text, new_text] = [&keys, &notes, &new].map(|it| it.display());
        for line in [
            format!("touch: cannot touch '{new_text}': Read-only file system"),
            format!("sh: 1: cannot create {new_text}: Permission denied"),
            format!("PermissionError: [Errno 13] Permission denied: '{new_text}'"),
            format!("Error: EACCES: permission denied, open '{new_text}'"),
            format!("java.io.FileNotFoundException: {new_text} (Permission denied)"),
        ] {
            assert_eq!(find(&line), [Denial::Write(new.clone())], "{line}");
        }
        let twice = format!("cat: {keys_text}: Permission denied\n").repeat(2);
        assert_eq!(find(&twice), [Denial::Hidden(keys.clone())]);
        let missing = format!("cat: {notes_text}: No such file or directory");
        assert_eq!(find(&missing), [Denial::Read(notes.clone())]);
        for line in [
            "sh: 1: ./script: Permission denied",
            "git@example.test: Permission denied (publickey).",
            "Error: Permission denied (os error 13)",
            &format!("cat: {new_text}: No such file or directory"),
        ] {
            assert_eq!(find(line), [], "{line}");
        }
    }

    #[test]
    fn a_path_that_a_job_chose_stays_one_word_in_the_command() {
        let text = Denial::Read("/a b'; rm x".into()).explain(Permission::WorkspaceWrite);
        assert!(text.contains(r"readable --add '/a b'\''; rm x'`"), "{text}");
    }
}
