//! Finds a checkout's folders without asking git, and refuses a layout that would let git open
//! files elsewhere.

use std::{
    collections::HashSet,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use ac_git::{Git, is_git_name};
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::paths::{PathScope, ResolvedPath, failure};
use walkdir::WalkDir;

use super::{query, refusal};

/// Searching this many takes a few seconds.
const MAX_ENTRIES: usize = 2_000_000;
/// Each costs a run of git.
const MAX_NESTED: usize = 200;
/// For the small files in which git keeps a pointer or a list of steps.
const MAX_SMALL_FILE_BYTES: u64 = 4 << 20;
/// The names of about a million tracked files.
const MAX_INDEX_LISTING_BYTES: usize = 64 << 20;

/// A checkout whose three paths are real, and allowed for the caller.
pub struct Checkout {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// The same as `git_dir`, except in a linked worktree.
    pub common_dir: PathBuf,
}

/// The nested repositories and symlinks in a working tree.
#[derive(Default)]
pub struct TreeContents {
    /// Git looks into these as submodules, under their own settings.
    pub nested: Vec<Checkout>,
    pub has_links: bool,
}

impl Checkout {
    /// Finds the checkout that contains a folder. A bare repository never counts, since anyone who
    /// can write files can create one.
    pub fn containing(path_scope: &PathScope, folder: &Path) -> Result<Self, Fault> {
        let mut allowed = folder.ancestors().take_while(|it| path_scope.allows(it));
        let top = allowed.find(|it| it.join(".git").symlink_metadata().is_ok());
        let message = "repo_path is not in a checkout whose top folder is an allowed path";
        Self::at(path_scope, top.ok_or_else(|| Fault::new(ErrorCode::NotFound, message))?)
    }

    /// Returns the checkout that `git init` is about to create.
    pub fn planned(path_scope: &PathScope, top: &Path) -> Result<Self, Fault> {
        let git_dir = top.join(".git");
        if git_dir.symlink_metadata().is_ok() {
            return Err(Fault::new(ErrorCode::Conflict, "repo_path has a .git already"));
        }
        check_nothing_denied(path_scope, top)?;
        Ok(Self { top: top.into(), common_dir: git_dir.clone(), git_dir })
    }

    pub fn scan_tree(&self, path_scope: &PathScope) -> Result<TreeContents, Fault> {
        let mut contents = TreeContents::default();
        let mut walk = WalkDir::new(&self.top).min_depth(1).into_iter();
        for _ in 0..MAX_ENTRIES {
            let entry = match walk.next() {
                None => return Ok(contents),
                Some(Ok(entry)) => entry,
                // Git may still enter a folder that cannot be listed.
                Some(Err(error)) => match error.path().map(|it| it.join(".git")) {
                    Some(hidden) if hidden.exists() => return Err(walk_fault(error)),
                    _ => continue,
                },
            };
            contents.has_links |= entry.path_is_symlink();
            if !is_git_name(entry.file_name()) {
                continue;
            }
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
            } else if entry.metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
                // Some caches hold an empty `.git` file, which git ignores.
                continue;
            }
            if let Some(top) = entry.path().parent().filter(|it| *it != self.top) {
                contents.nested.push(Self::at(path_scope, top)?);
            }
            if contents.nested.len() > MAX_NESTED {
                break;
            }
        }
        Err(refusal(format!(
            "the checkout has over {MAX_ENTRIES} files or {MAX_NESTED} repositories in it, which is too many to check"
        )))
    }

    /// Refuses a path that leaves the working tree, either as it is written or through a symlink.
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

    /// Refuses to resume a rebase or a cherry-pick whose remaining steps would run a program.
    pub fn check_pending_steps(&self) -> Result<(), Fault> {
        let read = |name| read_small_file(&self.git_dir.join(name)).map(Option::unwrap_or_default);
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

    /// Refuses a tracked folder that is now a symlink, since `grep`, `rm` and others open tracked
    /// paths by name. `git` must run in the top folder.
    pub async fn check_tracked_folders(&self, git: Git<'_>) -> Result<(), Fault> {
        let names = query(git, &["ls-files", "-z"], MAX_INDEX_LISTING_BYTES).await?;
        let top = self.top.clone();
        blocking(move || {
let paths = names.split_terminator('\0').map(Path::new);
let folders: HashSet<_> = paths.flat_map(|it| it.ancestors().skip(1)).collect();
// A name that is not UTF-8 cannot be looked up from this listing.
let is_suspect = |it: &&Path| top.join(it).is_symlink() || it.to_string_lossy().contains('\u{fffd}');
match folders.into_iter().find(is_suspect) {
Some(link) => Err(refusal(format!(
                    "{} has tracked files, and may now be a link; `add --all` or `reset --hard` settles that",
                    link.display()
                ))),
None => Ok(()),
}
}).await
    }

    fn at(path_scope: &PathScope, top: &Path) -> Result<Self, Fault> {
        check_nothing_denied(path_scope, top)?;
        let entry = top.join(".git");
        let git_dir = if entry.is_dir() {
            real(&entry)
        } else {
            let pointer = read_small_file(&entry)?.unwrap_or_default();
            real(&top.join(pointer.strip_prefix("gitdir: ").unwrap_or(".")))
        };
        // With U+FFFD, the pointer was not text, and git would read another path from it.
        let is_git_folder = |dir: &Path| {
            path_scope.allows(dir)
                && is_in_git_folder(dir)
                && !dir.to_string_lossy().contains('\u{fffd}')
        };
        let not_allowed = || {
            refusal(format!(
                "{} does not lead to a .git folder in the allowed paths",
                entry.display()
            ))
        };
        if !is_git_folder(&git_dir) {
            return Err(not_allowed());
        }
        let common = read_small_file(&git_dir.join("commondir"))?;
        let common_dir = common.map_or_else(|| git_dir.clone(), |it| real(&git_dir.join(it)));
        if !is_git_folder(&common_dir) || !git_dir.starts_with(&common_dir) {
            return Err(not_allowed());
        }
        // A linked worktree has the history of the main one.
        let main = common_dir.ancestors().find(|it| !is_in_git_folder(it));
        check_nothing_denied(path_scope, main.unwrap_or(&common_dir))?;
        check_self_contained(&common_dir)?;
        Ok(Self { top: top.into(), git_dir, common_dir })
    }
}

pub fn is_in_git_folder(path: &Path) -> bool {
    path.iter().any(is_git_name)
}

/// Refuses a working tree that contains a denied or hidden path.
fn check_nothing_denied(path_scope: &PathScope, top: &Path) -> Result<(), Fault> {
    if path_scope.forbidden_below(top).is_none() {
        return Ok(());
    }
    Err(refusal(format!(
        "{} holds a denied or hidden path, which git could show from its history or overwrite",
        top.display()
    )))
}

/// Refuses a git folder that has symlinks or alternates.
fn check_self_contained(git_dir: &Path) -> Result<(), Fault> {
    // Hooks are often links, and are never run.
    let hooks = git_dir.join("hooks");
    for entry in WalkDir::new(git_dir).into_iter().filter_entry(|it| it.path() != hooks) {
        let entry = match entry {
            Err(error) if error.io_error().is_some_and(is_missing) => continue,
            entry => entry.map_err(walk_fault)?,
        };
        let path = entry.path();
        if entry.path_is_symlink() && !is_hook(path) {
            return Err(refusal(format!("{} is a link, which git would follow", path.display())));
        }
    }
    match read_small_file(&git_dir.join("objects").join("info").join("alternates"))? {
        Some(others) if !others.is_empty() => {
            Err(refusal("the repository borrows another's objects, through its alternates file"))
        }
        _ => Ok(()),
    }
}

/// Whether a path is a hook, in this git folder or in a submodule's.
fn is_hook(path: &Path) -> bool {
    let folder = path.parent().filter(|it| it.ends_with("hooks"));
    folder.is_some_and(|it| it.with_file_name("objects").is_dir())
}

/// Reads a small text file, if it exists.
fn read_small_file(path: &Path) -> Result<Option<String>, Fault> {
    let read = || {
        let spot = ResolvedPath::open(path.into())?;
        let file = ac_os::files::open_regular(&spot.parent, spot.name.as_ref())?;
        if file.metadata()?.len() > MAX_SMALL_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::new();
        file.take(MAX_SMALL_FILE_BYTES).read_to_end(&mut bytes)?;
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

fn walk_fault(error: walkdir::Error) -> Fault {
    Fault::new(ErrorCode::Failed, format!("cannot check the repository: {error}"))
}
