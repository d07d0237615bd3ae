//! Finding a checkout's folders without asking git, and refusing those that lead elsewhere.

use std::{
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use ac_git::is_git_name;
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::paths::{PathScope, ResolvedPath, failure};
use walkdir::WalkDir;

use super::refusal;

/// Searching this many takes a few seconds.
const MAX_ENTRIES: usize = 2_000_000;
/// Each costs a run of git.
const MAX_NESTED: usize = 200;
/// For the small files in which git keeps a pointer or a list of steps.
const MAX_NOTE_BYTES: u64 = 4 << 20;

/// All three paths are real, and within the caller's reach.
pub struct Checkout {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// The same as `git_dir`, except in a linked worktree.
    pub common_dir: PathBuf,
}

/// What is in a working tree besides plain files.
#[derive(Default)]
pub struct Survey {
    /// Git looks into these as submodules, under their own settings.
    pub nested: Vec<Checkout>,
    pub has_links: bool,
}

impl Checkout {
    /// The checkout that holds a folder. A bare repository is never one, since anyone who can
    /// write files can lay one out.
    pub fn holding(path_scope: &PathScope, folder: &Path) -> Result<Self, Fault> {
        let mut reachable = folder.ancestors().take_while(|it| path_scope.allows(it));
        let top = reachable.find(|it| it.join(".git").symlink_metadata().is_ok());
        let message = "repo_path is not in a checkout whose top folder is an allowed path";
        Self::at(path_scope, top.ok_or_else(|| Fault::new(ErrorCode::NotFound, message))?)
    }

    /// The checkout that `git init` is to make.
    pub fn planned(path_scope: &PathScope, top: &Path) -> Result<Self, Fault> {
        let git_dir = top.join(".git");
        if git_dir.symlink_metadata().is_ok() {
            return Err(Fault::new(ErrorCode::Conflict, "repo_path has a .git already"));
        }
        check_whole(path_scope, top)?;
        Ok(Self { top: top.into(), common_dir: git_dir.clone(), git_dir })
    }

    pub fn survey(&self, path_scope: &PathScope) -> Result<Survey, Fault> {
        let mut survey = Survey::default();
        let mut walk = WalkDir::new(&self.top).min_depth(1).into_iter();
        for _ in 0..MAX_ENTRIES {
            let entry = match walk.next() {
                None => return Ok(survey),
                Some(Ok(entry)) => entry,
                // Git may still enter a folder that cannot be listed.
                Some(Err(error)) => match error.path().map(|it| it.join(".git")) {
                    Some(hidden) if hidden.exists() => return Err(unsearchable(error)),
                    _ => continue,
                },
            };
            survey.has_links |= entry.path_is_symlink();
            if !is_git_name(entry.file_name()) {
                continue;
            }
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
            } else if entry.metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
                // Some caches hold an empty one, which leads nowhere.
                continue;
            }
            if let Some(top) = entry.path().parent().filter(|it| *it != self.top) {
                survey.nested.push(Self::at(path_scope, top)?);
            }
            if survey.nested.len() > MAX_NESTED {
                break;
            }
        }
        Err(refusal(format!(
            "the checkout has over {MAX_ENTRIES} files or {MAX_NESTED} repositories in it, which is too many to check"
        )))
    }

    /// Refuses a path that leaves the working tree, as it is written or by a link on the way.
    pub fn check_path(&self, from: &Path, text: &str, follows: bool) -> Result<(), Fault> {
        let path = from.join(text);
        let mut written = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                written.pop();
            } else {
                written.push(part);
            }
        }
        // `mv` moves into a link that leads to a folder.
        let opened = |path: &Path| match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if !follows && !path.is_dir() => real(parent).join(name),
            _ => real(path),
        };
        let is_inside = |path: &PathBuf| {
            path.strip_prefix(&self.top).is_ok_and(|below| !is_in_git_folder(below))
        };
        if [opened(&path), opened(&written), written].iter().all(is_inside) {
            return Ok(());
        }
        Err(refusal(format!("{text:.200} leads outside the working tree")))
    }

    /// A rebase or a series of picks that has stopped keeps its further steps in the git folder.
    pub fn check_pending_steps(&self) -> Result<(), Fault> {
        let read = |name| note(&self.git_dir.join(name)).map(Option::unwrap_or_default);
        let steps = read("rebase-merge/git-rebase-todo")? + "\n" + &read("sequencer/todo")?;
        let runs = |step: &str| matches!(step.split_whitespace().next(), Some("x" | "exec"));
        let options = read("sequencer/opts")?.to_lowercase().replace("strategy-option", "");
        if steps.lines().any(runs)
            || options.contains("strategy")
            || !["", "ort", "recursive"].contains(&read("rebase-merge/strategy")?.as_str())
        {
            return Err(refusal(
                "the operation under way has a step or a strategy that runs a program; finish it on the machine",
            ));
        }
        Ok(())
    }

    fn at(path_scope: &PathScope, top: &Path) -> Result<Self, Fault> {
        check_whole(path_scope, top)?;
        let entry = top.join(".git");
        let git_dir = if entry.is_dir() {
            real(&entry)
        } else {
            let pointer = note(&entry)?.unwrap_or_default();
            real(&top.join(pointer.strip_prefix("gitdir: ").unwrap_or(".")))
        };
        // With U+FFFD, the pointer was not text, and git would read another path from it.
        let is_git_folder = |dir: &Path| {
            path_scope.allows(dir)
                && is_in_git_folder(dir)
                && !dir.to_string_lossy().contains('\u{fffd}')
        };
        let astray = || {
            refusal(format!(
                "{} does not lead to a .git folder in the allowed paths",
                entry.display()
            ))
        };
        if !is_git_folder(&git_dir) {
            return Err(astray());
        }
        let common = note(&git_dir.join("commondir"))?;
        let common_dir = common.map_or_else(|| git_dir.clone(), |it| real(&git_dir.join(it)));
        if !is_git_folder(&common_dir) || !git_dir.starts_with(&common_dir) {
            return Err(astray());
        }
        // A linked worktree has the history of the main one.
        let main = common_dir.ancestors().find(|it| !is_in_git_folder(it));
        check_whole(path_scope, main.unwrap_or(&common_dir))?;
        check_self_contained(&common_dir)?;
        Ok(Self { top: top.into(), git_dir, common_dir })
    }
}

pub fn is_in_git_folder(path: &Path) -> bool {
    path.iter().any(is_git_name)
}

fn check_whole(path_scope: &PathScope, top: &Path) -> Result<(), Fault> {
    if path_scope.barred_below(top).is_none() {
        return Ok(());
    }
    Err(refusal(format!(
        "{} holds a denied or hidden path, which git could show from its history or overwrite",
        top.display()
    )))
}

fn check_self_contained(git_dir: &Path) -> Result<(), Fault> {
    // Hooks are often links, and are never run.
    let hooks = git_dir.join("hooks");
    for entry in WalkDir::new(git_dir).into_iter().filter_entry(|it| it.path() != hooks) {
        let entry = match entry {
            Err(error) if error.io_error().is_some_and(is_missing) => continue,
            entry => entry.map_err(unsearchable)?,
        };
        let path = entry.path();
        if entry.path_is_symlink() && !is_hook(path) {
            return Err(refusal(format!("{} is a link, which git would follow", path.display())));
        }
    }
    match note(&git_dir.join("objects").join("info").join("alternates"))? {
        Some(others) if !others.is_empty() => {
            Err(refusal("the repository borrows another's objects, through its alternates file"))
        }
        _ => Ok(()),
    }
}

/// A submodule's hooks are further down, beside its objects.
fn is_hook(path: &Path) -> bool {
    let folder = path.parent().filter(|it| it.ends_with("hooks"));
    folder.is_some_and(|it| it.with_file_name("objects").is_dir())
}

/// The text of a small file, if it is there.
fn note(path: &Path) -> Result<Option<String>, Fault> {
    let read = || {
        let spot = ResolvedPath::open(path.into())?;
        let file = ac_os::files::open_regular(&spot.parent, spot.name.as_ref())?;
        if file.metadata()?.len() > MAX_NOTE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::new();
        file.take(MAX_NOTE_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned())
    };
    match read() {
        Err(error) if is_missing(&error) => Ok(None),
        text => text.map(Some).map_err(failure("read", path)),
    }
}

fn is_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

fn unsearchable(error: walkdir::Error) -> Fault {
    Fault::new(ErrorCode::Failed, format!("cannot check the repository: {error}"))
}
