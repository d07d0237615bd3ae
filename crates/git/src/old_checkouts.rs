//! Checks, once, the checkouts in which release 3.0.0 let jobs write git's hooks and settings.
//!
//! That release's own record is left as it is, so that a rollback to it stays safe.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use ac_config::{ConfigError, Format};
use ac_git_folder::{GitFolders, active_hooks, is_git_folder, is_harmless};
use ac_os::{blocking, files};
use serde::Deserialize;

use crate::{Git, Setting, parse_setting, remotes::is_remote_setting};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const FOLDER: &str = "exposed";
const REPORT: &str = "exposed.report.txt";
/// Has the time of the record that was checked, in case that release has run again since.
const CHECKED: &str = "exposed.checked";
const HEADING: &str = "\
Jobs of ac-agent 3.0.0 could write these, and git can run a program through each. Some may be your own.
Remove what is not, and then delete this file. Until then, the agent does not fetch or push in a
repository that has a line marked with `!`.
";
const MAX_LINES_PER_REPOSITORY: usize = 100;

#[derive(Deserialize)]
struct Record {
    folders: BTreeSet<PathBuf>,
    /// Each checkout's settings for remotes, from before its first job.
    trusted: BTreeMap<PathBuf, Vec<Setting>>,
}

/// The file that lists what was found, while it exists.
pub fn report(state: &Path) -> Option<PathBuf> {
    Some(state.join(FOLDER).join(REPORT)).filter(|file| file.exists())
}

/// The report, if it has something about a checkout that a fetch or a push would act on.
pub fn blocking_report(state: &Path, checkout: &Path) -> Option<PathBuf> {
    let report = report(state)?;
    let text = fs::read_to_string(&report).ok()?;
    let checkout = ac_sandbox::real(checkout);
    let git_dir = GitFolders::find(&checkout).map_or(checkout.join(".git"), |git| git.common);
    let start = format!("! {}", git_dir.display());
    text.lines().any(|line| line.starts_with(&start)).then_some(report)
}

/// Writes the report and logs it, unless that has been done.
pub async fn check(state: &Path) -> Result<(), ConfigError> {
    let folder = state.join(FOLDER);
    let file = folder.join("exposed.json");
    let Ok(written) = file.metadata().and_then(|it| it.modified()) else { return Ok(()) };
    let version = ac_protocol::timestamp(written).to_string();
    if fs::read_to_string(folder.join(CHECKED)).is_ok_and(|checked| checked == version) {
        return Ok(());
    }
    let Some(record): Option<Record> = FORMAT.load(&file)? else { return Ok(()) };
    let mut git_dirs = BTreeMap::<_, Vec<Setting>>::new();
    let mut lines = Vec::new();
    for path in record.folders.iter().chain(record.trusted.keys()) {
        let found = GitFolders::find(path).map(|git| git.common);
        match found.or(is_git_folder(path, None).then(|| path.clone())) {
            Some(git_dir) => git_dirs
                .entry(git_dir)
                .or_default()
                .extend(record.trusted.get(path).into_iter().flatten().cloned()),
            None if path.join(".git").exists() => {
                lines
                    .push(format!("! {} leads to another repository", path.join(".git").display()));
            }
            None => {}
        }
    }
    for (git_dir, trusted) in git_dirs {
        let mut found = findings(git_dir, &trusted).await;
        found.sort();
        lines.extend(found.into_iter().take(MAX_LINES_PER_REPOSITORY));
    }
    let lines: String =
        lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect();
    let save = |name: &str, text: &str| {
        let path = folder.join(name);
        files::replace(&path, text.as_bytes()).map_err(|source| ConfigError::Io {
            action: "write",
            path,
            source,
        })
    };
    if !lines.is_empty() {
        save(REPORT, &format!("{HEADING}\n{lines}"))?;
        let report = folder.join(REPORT);
        tracing::warn!(
            "jobs of an earlier release may have left git hooks or settings; read {}",
            report.display()
        );
    }
    let mirrors = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for mirror in mirrors.filter(|path| path.extension().is_some_and(|it| it == "git")) {
        let _ = blocking(move || files::remove_tree(&mirror)).await;
    }
    save(CHECKED, &version)
}

/// A line for each hook, link and unusual setting in a git folder, and in those nested in it.
async fn findings(git_dir: PathBuf, trusted: &[Setting]) -> Vec<String> {
    let list = move || {
        let walk = walkdir::WalkDir::new(git_dir).into_iter().flatten();
        let of_interest = |entry: &walkdir::DirEntry| {
            entry.path_is_symlink()
                || ["config", "config.worktree"].iter().any(|it| entry.file_name() == *it)
        };
        walk.filter(of_interest).map(|entry| entry.into_path()).collect::<Vec<_>>()
    };
    let mut lines = Vec::new();
    for path in blocking(list).await {
        let (folder, shown) = (path.parent().unwrap_or(&path), path.display());
        if path.is_symlink() {
            // The agent's git runs no hook.
            let mark = if path.ends_with("hooks") || folder.ends_with("hooks") { ' ' } else { '!' };
            lines.push(format!("{mark} {shown} is a link"));
        } else if path.is_file() && folder.join("HEAD").is_file() {
            let hooks =
                active_hooks(folder).unwrap_or_default().into_iter().filter(|it| !it.is_symlink());
            lines.extend(hooks.map(|hook| format!("  {} is a hook", hook.display())));
            let file = path.to_string_lossy();
            let args = ["config", "--list", "--null", "--no-includes", "--file", &file];
            let listed = Git::new("/".as_ref(), None).local(&args).await;
            lines.extend(listed.is_err().then(|| format!("! {shown} cannot be read")));
            for setting in listed.unwrap_or_default().split_terminator('\0').map(parse_setting) {
                let key = &*setting.0;
                let is_followed = is_remote_setting(key) || key.starts_with("include");
                let is_submodules = folder.iter().any(|it| it == "modules")
                    && (key == "core.worktree" || is_harmless(key, &setting.1, |_| false));
                let is_usual = is_submodules
                    || !key.ends_with("url") && is_harmless(key, &setting.1, |_| false)
                    || key.starts_with("submodule.") && key.ends_with(".url");
                if !is_usual && !trusted.contains(&setting) {
                    lines.push(format!(
                        "{} {shown} sets {key}",
                        if is_followed { '!' } else { ' ' }
                    ));
                }
            }
        }
    }
    lines.dedup();
    lines
}
