//! Makes safe the files in which git keeps a checkout's state, once a job has written them.

use std::{fs, io, path::Path};

use crate::{Scope, repositories::is_inner_link, settings::DISABLED};

/// Set in each job that can write the owner's folders, and not for the owner.
pub const JOB_VARIABLE: &str = "AC_AGENT_IN_SANDBOX";
/// The files through which git runs a program when it continues, each with its folder.
pub const PROGRAM_FILES: [(&str, &str); 3] =
    [("rebase-merge", "git-rebase-todo"), ("rebase-merge", "strategy"), ("sequencer", "opts")];
const TODO_LISTS: [&str; 2] = ["rebase-merge/git-rebase-todo", "sequencer/todo"];
/// These can name a merge strategy, which is a program.
const STRATEGY_FILES: [&str; 3] =
    ["rebase-merge/strategy", "rebase-apply/strategy", "sequencer/opts"];
const BUILT_IN_STRATEGIES: [&str; 6] =
    ["octopus", "ort", "ours", "recursive", "resolve", "subtree"];
const MAX_LIST_BYTES: u64 = 16 << 20;

/// Takes out of a git folder whatever would make `git rebase --continue` run a program, and says what
/// that was.
pub fn make_safe(scope: &Scope, folder: &Path) -> io::Result<Vec<&'static str>> {
    let mut removed = Vec::new();
    let changed = |name| Some(folder.join(name)).filter(|path| is_changed_file(scope, path));
    for path in TODO_LISTS.into_iter().filter_map(changed) {
        if keep_lines(&path, |line| !is_command(line))? {
            removed.push("the commands in an unfinished rebase");
        }
    }
    for path in STRATEGY_FILES.into_iter().filter_map(changed) {
        if keep_lines(&path, |line| !has_unknown_strategy(&path, line))? {
            removed.push("an unknown merge strategy");
        }
    }
    Ok(removed)
}

/// Whether a plain file, with no link on the way to it, has changed since the job began.
pub fn is_changed_file(scope: &Scope, path: &Path) -> bool {
    let is_file = path.symlink_metadata().is_ok_and(|file| file.is_file());
    is_file && path.canonicalize().is_ok_and(|it| it == path) && scope.has_changed(path)
}

/// What one of the [`PROGRAM_FILES`] may hold while a job runs. Its commands fail outside a job, and
/// an unknown strategy fails everywhere.
pub fn disarm(path: &Path, content: &[u8]) -> Vec<u8> {
    let is_named = |name: &str| path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name));
    let check = format!("exec : ${{{JOB_VARIABLE}:?}};");
    let disarmed = |line: &[u8]| {
        let text = String::from_utf8_lossy(line);
        if !is_named("git-rebase-todo") {
            let key = if is_named("opts") { "strategy = " } else { "" };
            let is_unknown = has_unknown_strategy(path, &text);
            return if is_unknown { format!("{key}{DISABLED}\n").into() } else { line.to_vec() };
        }
        if !is_command(&text) || text.starts_with(&check) {
            return line.to_vec();
        }
        let command = line.trim_ascii_start().iter().skip_while(|it| !it.is_ascii_whitespace());
        check.bytes().chain(command.copied()).collect()
    };
    content.split_inclusive(|&byte| byte == b'\n').flat_map(disarmed).collect()
}

/// Puts back the [`PROGRAM_FILES`] that were set aside in a git folder while a job ran.
pub fn restore(folder: &Path) -> io::Result<()> {
    for path in PROGRAM_FILES.map(|(part, name)| folder.join(part).join(name)) {
        let aside = path.with_added_extension(DISABLED);
        let is_small = |it: fs::Metadata| it.is_file() && it.len() <= MAX_LIST_BYTES;
        if is_inner_link(&path)
            && aside.canonicalize().is_ok_and(|it| it == aside)
            && aside.metadata().is_ok_and(is_small)
        {
            let content = disarm(&path, &fs::read(&aside)?);
            fs::remove_file(&path)?;
            ac_os::files::replace(&path, &content)?;
            fs::remove_file(aside)?;
        }
    }
    Ok(())
}

fn has_unknown_strategy(path: &Path, line: &str) -> bool {
    let is_config = path.file_name().is_some_and(|it| it.eq_ignore_ascii_case("opts"));
    let strategy = match line.split_once('=') {
        _ if !is_config => line,
        Some((key, value)) if key.to_lowercase().trim_end().ends_with("strategy") => value,
        _ => return false,
    };
    !BUILT_IN_STRATEGIES.contains(&strategy.trim())
}

fn is_command(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("exec") || line.split_whitespace().next() == Some("x")
}

/// Returns whether any line was dropped.
fn keep_lines(path: &Path, is_kept: impl Fn(&str) -> bool) -> io::Result<bool> {
    let is_small = fs::metadata(path)?.len() <= MAX_LIST_BYTES;
    let bytes = if is_small { fs::read(path)? } else { Vec::new() };
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let kept =
        lines.filter(|line| is_kept(&String::from_utf8_lossy(line))).collect::<Vec<_>>().concat();
    if is_small && kept == bytes {
        return Ok(false);
    }
    ac_os::files::replace(path, &kept).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_unknown_strategies_are_disarmed_once() {
        let check = "exec : ${AC_AGENT_IN_SANDBOX:?};";
        for (name, content, expected) in [
            ("git-rebase-todo", "pick 1 x\n x\tmake\n", &*format!("pick 1 x\n{check}\tmake\n")),
            ("git-rebase-todo", "exec a; b", &format!("{check} a; b")),
            ("strategy", "ort\n", "ort\n"),
            ("strategy", "a/b\n", "disabled\n"),
            ("opts", "[options]\nStrategy=a/b\n", "[options]\nstrategy = disabled\n"),
        ] {
            let once = disarm(name.as_ref(), content.as_bytes());
            assert_eq!(String::from_utf8_lossy(&once), expected);
            assert_eq!(disarm(name.as_ref(), &once), once);
        }
    }
}
