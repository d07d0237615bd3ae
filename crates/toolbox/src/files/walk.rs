//! Visiting a tree's plain files on several threads, by handle, with results in a fixed order.
//!
//! The order is by name, a folder's files before its folders.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use ac_protocol::Fault;
use ac_verb::{
    PathScope,
    paths::{ResolvedPath, failure},
};
use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use super::{
    browse::shown,
    ignores::Ignores,
    open::{Plain, entries, require_plain},
    work_queue::{Board, Outcome},
};

/// MCP clients give up after a minute.
pub const MAX_DURATION: Duration = Duration::from_secs(30);
/// Each level holds a folder open.
pub const MAX_DEPTH: usize = 64;
/// Beyond this the kernel's locks eat the gain.
const MAX_THREADS: usize = 12;
/// Enough to make the queue's lock cheap, and few enough to share out one large folder.
const FILES_PER_TASK: usize = 32;
const SKIPPED_NAMES: [&str; 2] = [".git", "node_modules"];

pub struct Walk<'a> {
    pub path_scope: &'a PathScope,
    /// A resolved folder, or one file.
    pub root: &'a Path,
    /// Visit a file that `.gitignore` names, unless it names its folder.
    pub takes_ignored_files: bool,
    pub max_results: usize,
}

/// A plain file that the caller may reach.
pub struct Found<'a> {
    folder: &'a Folder,
    pub name: &'a OsStr,
    pub deadline: Instant,
}

pub struct Walked<T> {
    pub results: Vec<T>,
    /// There were more than `max_results`.
    pub has_more: bool,
    /// What else the walk left out, in words.
    pub gaps: Vec<String>,
}

struct Folder {
    dir: Dir,
    path: PathBuf,
    /// From the walk's root.
    relative: PathBuf,
    ignores: Ignores,
    holds_barred: bool,
}

enum Task {
    Files(Arc<Folder>, Vec<OsString>),
    Folder(Arc<Folder>, OsString),
}

impl Found<'_> {
    pub fn open(&self) -> io::Result<Plain> {
        Plain::listed(&self.folder.dir, self.name)
    }

    /// Its path from the walk's root.
    pub fn relative(&self) -> PathBuf {
        self.folder.relative.join(self.name)
    }
}

impl Walk<'_> {
    /// Each thread makes a visitor of its own, which adds each file's results to a list.
    pub fn run<T: Send, Visit>(
        &self,
        visitor: impl Fn() -> Visit + Sync,
    ) -> Result<Walked<T>, Fault>
    where
        Visit: FnMut(&Found, &mut Vec<T>) -> io::Result<()>,
    {
        let first = self.first_tasks().map_err(failure("read", self.root))?;
        let is_small = matches!(first[..], [] | [Task::Files(..)]);
        let board = Board::new(first, self.max_results, Instant::now() + MAX_DURATION);
        let threads =
            if is_small { 1 } else { thread::available_parallelism().map_or(1, usize::from) };
        thread::scope(|scope| {
            for _ in 1..threads.min(MAX_THREADS) {
                // With fewer threads than it wanted, the walk only takes longer.
                let _ = thread::Builder::new().spawn_scoped(scope, || self.work(&board, visitor()));
            }
            self.work(&board, visitor());
        });

        let Outcome { results, has_more, is_late, failures, first_failure } = board.finish();
        let late = format!("the walk was stopped after {MAX_DURATION:?}; name a smaller folder");
        // How far the other threads got past the last result is a matter of chance.
        let unread = first_failure
            .filter(|_| !has_more)
            .map(|first| format!("{failures} files or folders were not read, such as {first}"));
        let gaps = is_late.then_some(late).into_iter().chain(unread).collect();
        Ok(Walked { results, has_more, gaps })
    }

    fn first_tasks(&self) -> io::Result<Vec<Task>> {
        let ResolvedPath { parent, name, path } = ResolvedPath::open(self.root.into())?;
        let metadata = parent.symlink_metadata(&name)?;
        let (relative, ignores) = (PathBuf::new(), Ignores::default());
        if metadata.is_dir() {
            let (dir, ignores) =
                (parent.open_dir_nofollow(name)?, Ignores::above(self.path_scope, &path));
            return self.list(Folder { dir, path, relative, ignores, holds_barred: true });
        }
        require_plain(&metadata)?;
        Plain::listed(&parent, &name)?;
        let folder = Folder { dir: parent, path, relative, ignores, holds_barred: false };
        Ok(vec![Task::Files(Arc::new(folder), vec![name])])
    }

    fn work<T>(
        &self,
        board: &Board<Task, T>,
        mut visit: impl FnMut(&Found, &mut Vec<T>) -> io::Result<()>,
    ) {
        let skip = |path: PathBuf, error| board.fail(format!("{}: {error}", shown(&path)));
        while let Some((task, identity)) = board.take() {
            match task {
                Task::Folder(parent, name) => match self.enter(&parent, &name, identity.depth()) {
                    Ok(tasks) => identity.divide(tasks),
                    Err(error) => skip(parent.relative.join(name), error),
                },
                Task::Files(folder, names) => {
                    let mut results = Vec::new();
                    for name in &names {
                        let found = Found { folder: &folder, name, deadline: board.deadline };
                        if let Err(error) = visit(&found, &mut results) {
                            skip(found.relative(), error);
                        }
                        if results.len() > self.max_results {
                            break;
                        }
                    }
                    identity.complete(results);
                }
            }
        }
    }

    fn enter(&self, parent: &Folder, name: &OsStr, depth: usize) -> io::Result<Vec<Task>> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "it is over {MAX_DEPTH} levels down; start there"
            )));
        }
        self.list(Folder {
            dir: parent.dir.open_dir_nofollow(name)?,
            path: parent.path.join(name),
            relative: parent.relative.join(name),
            ignores: parent.ignores.clone(),
            holds_barred: parent.holds_barred,
        })
    }

    fn list(&self, mut folder: Folder) -> io::Result<Vec<Task>> {
        let mut entries = entries(&folder.dir)?;
        folder.holds_barred =
            folder.holds_barred && self.path_scope.barred_below(&folder.path).is_some();
        if folder.holds_barred {
            entries.retain(|(name, _)| self.path_scope.allows(&folder.path.join(name)));
        }
        let has = |wanted| {
            entries.binary_search_by(|it| it.0.as_os_str().cmp(OsStr::new(wanted))).is_ok()
        };
        if has(".git") {
            folder.ignores = Ignores::default();
        }
        if has(Ignores::FILE) {
            folder.ignores = folder.ignores.and_those_in(&folder.dir, &folder.path);
        }
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        entries.retain(|(name, _)| !SKIPPED_NAMES.iter().any(|skipped| name == skipped));
        for (name, kind) in entries {
            let is_ignored = || folder.ignores.cover(&folder.path, &name, kind.is_dir());
            if kind.is_dir() && !is_ignored() {
                folders.push(name);
            } else if kind.is_file() && (self.takes_ignored_files || !is_ignored()) {
                files.push(name);
            }
        }
        let folder = Arc::new(folder);
        let files = files.chunks(FILES_PER_TASK).map(|it| Task::Files(folder.clone(), it.to_vec()));
        Ok(files.chain(folders.into_iter().map(|it| Task::Folder(folder.clone(), it))).collect())
    }
}
