//! Makes safe the files in which git keeps a checkout's state, once a job has written them.

use std::{fs, io, path::Path};

use crate::{Scope, git::Git, layout};

const TODO_LISTS: [&str; 2] = ["rebase-merge/git-rebase-todo", "sequencer/todo"];
/// These can name a merge strategy, which is a program.
const STRATEGY_FILES: [&str; 3] =
    ["rebase-merge/strategy", "rebase-apply/strategy", "sequencer/opts"];
const BUILT_IN_STRATEGIES: [&str; 6] =
    ["octopus", "ort", "ours", "recursive", "resolve", "subtree"];
const MAX_LIST_BYTES: u64 = 16 << 20;

/// Takes out of `folder` whatever would make `git rebase --continue` or `git checkout` run or plant
/// a program, and says what that was. `git_dir` is the repository that the files are for.
pub fn make_safe(scope: &Scope, folder: &Path, git_dir: &Path) -> io::Result<Vec<&'static str>> {
    let mut removed = Vec::new();
    let changed = |name| {
        let path = folder.join(name);
        let is_file = path.symlink_metadata().is_ok_and(|file| file.is_file());
        (is_file && path.canonicalize().is_ok_and(|it| it == path) && scope.has_changed(&path))
            .then_some(path)
    };
    for path in TODO_LISTS.into_iter().filter_map(changed) {
        if keep_lines(&path, |line| !is_command(line))? {
            removed.push("the commands in an unfinished rebase");
        }
    }
    for path in STRATEGY_FILES.into_iter().filter_map(changed) {
        let is_config = path.ends_with("opts");
        let is_safe = |line: &str| match line.split_once('=') {
            _ if !is_config => BUILT_IN_STRATEGIES.contains(&line.trim()),
            Some((key, value)) if key.to_lowercase().trim_end().ends_with("strategy") => {
                BUILT_IN_STRATEGIES.contains(&value.trim())
            }
            _ => true,
        };
        if keep_lines(&path, is_safe)? {
            removed.push("an unknown merge strategy");
        }
    }
    if let Some(index) = changed("index") {
        let listed = Git::new(scope, git_dir)
            .variable("GIT_INDEX_FILE", &index)
            .run(&["ls-files", "-z", "--sparse"]);
        // Git does not check the paths of an index that it reads.
        let is_sound = |list: String| list.split('\0').all(|path| layout::is_plain(path.as_ref()));
        if listed.is_ok_and(|list| !is_sound(list)) {
            fs::remove_file(index)?;
            removed.push("an index with paths outside the working tree");
        }
    }
    Ok(removed)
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
