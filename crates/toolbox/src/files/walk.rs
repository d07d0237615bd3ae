//! Visits a tree's regular files on several threads, and returns the results in a fixed order.
//!
//! Each folder is opened through its parent's handle, so swapping in a symlink cannot redirect the
//! walk. The order is by name, with a folder's files before its subfolders. Threads take batches of
//! files in that order and finish each one, so the results always cover a prefix of the tree.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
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
    browse::display_path,
    ignores::Ignores,
    open::{RegularFile, entries, require_regular},
};

/// MCP clients give up after a minute.
pub const MAX_DURATION: Duration = Duration::from_secs(30);
/// Each level holds a folder open.
pub const MAX_DEPTH: usize = 64;
/// More threads would only contend for the kernel's locks.
const MAX_THREADS: usize = 12;
/// Enough to make locking cheap, and few enough that threads share one large folder.
const FILES_PER_BATCH: usize = 32;
const SKIPPED_NAMES: [&str; 2] = [".git", "node_modules"];

pub struct Walk<'a> {
    pub path_scope: &'a PathScope,
    /// A resolved folder, or one file.
    pub root: &'a Path,
    /// Whether to visit files that `.gitignore` names. Ignored folders are always skipped.
    pub includes_ignored_files: bool,
    pub max_results: usize,
}

/// A regular file that the caller may read.
pub struct WalkEntry<'a> {
    folder: &'a Folder,
    pub name: &'a OsStr,
    pub deadline: Instant,
}

pub struct WalkOutcome<T> {
    pub results: Vec<T>,
    /// There were more than `max_results`.
    pub has_more: bool,
    /// Messages about what else the walk left out.
    pub gaps: Vec<String>,
}

struct Folder {
    dir: Dir,
    path: PathBuf,
    /// The path from the walk's root.
    relative: PathBuf,
    ignores: Ignores,
    /// A denied or hidden path may be below it, so each entry must be checked.
    holds_denied: bool,
}

enum Task {
    Files(Batch),
    Subfolder(Arc<Folder>, OsString),
}

struct Batch {
    folder: Arc<Folder>,
    names: Vec<OsString>,
}

/// The state that the threads share.
struct Progress<T> {
    deadline: Instant,
    max_results: usize,
    /// A stack, with the next task last.
    pending: Vec<Task>,
    batches_started: usize,
    /// By batch number.
    results: BTreeMap<usize, Vec<T>>,
    result_count: usize,
    timed_out: bool,
    failure_count: usize,
    /// The first in alphabetical order, which does not depend on timing.
    first_failure: Option<String>,
}

impl WalkEntry<'_> {
    pub fn open(&self) -> io::Result<RegularFile> {
        RegularFile::open_listed(&self.folder.dir, self.name)
    }

    /// Returns the path from the walk's root.
    pub fn relative(&self) -> PathBuf {
        self.folder.relative.join(self.name)
    }
}

impl Walk<'_> {
    /// Walks the tree. Each thread makes its own visitor, which appends a file's results to a list.
    pub fn run<T: Send, Visit>(
        &self,
        make_visitor: impl Fn() -> Visit + Sync,
    ) -> Result<WalkOutcome<T>, Fault>
    where
        Visit: FnMut(&WalkEntry, &mut Vec<T>) -> io::Result<()>,
    {
        let tasks = self.first_tasks().map_err(failure("read", self.root))?;
        let threads = match tasks[..] {
            [] | [Task::Files(_)] => 1,
            _ => thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS),
        };
        let deadline = Instant::now() + MAX_DURATION;
        let progress = Mutex::new(Progress::new(tasks, self.max_results, deadline));
        let work = || self.visit_batches(&progress, deadline, make_visitor());
        thread::scope(|scope| {
            for _ in 1..threads {
                // If a thread cannot start, the walk only takes longer.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        Ok(progress.into_inner().unwrap_or_else(PoisonError::into_inner).finish())
    }

    fn visit_batches<T>(
        &self,
        progress: &Mutex<Progress<T>>,
        deadline: Instant,
        mut visit: impl FnMut(&WalkEntry, &mut Vec<T>) -> io::Result<()>,
    ) {
        let lock = || progress.lock().unwrap_or_else(PoisonError::into_inner);
        let next_batch = || lock().next_batch(|parent, name| self.enter(parent, name));
        while let Some((number, batch)) = next_batch() {
            let mut results = Vec::new();
            for name in &batch.names {
                let entry = WalkEntry { folder: &batch.folder, name, deadline };
                if let Err(error) = visit(&entry, &mut results) {
                    lock().add_failure(&entry.relative(), &error);
                }
                if results.len() > self.max_results {
                    break;
                }
            }
            lock().add_results(number, results);
        }
    }

    fn first_tasks(&self) -> io::Result<Vec<Task>> {
        let ResolvedPath { parent, name, path } = ResolvedPath::open(self.root.into())?;
        let metadata = parent.symlink_metadata(&name)?;
        let relative = PathBuf::new();
        if metadata.is_dir() {
            let dir = parent.open_dir_nofollow(name)?;
            let ignores = Ignores::above(self.path_scope, &path);
            return self.list(Folder { dir, path, relative, ignores, holds_denied: true });
        }
        require_regular(&metadata)?;
        RegularFile::open_listed(&parent, &name)?;
        let ignores = Ignores::default();
        let folder = Folder { dir: parent, path, relative, ignores, holds_denied: false };
        Ok(vec![Task::Files(Batch { folder: Arc::new(folder), names: vec![name] })])
    }

    fn enter(&self, parent: &Folder, name: &OsStr) -> io::Result<Vec<Task>> {
        let relative = parent.relative.join(name);
        if relative.iter().count() > MAX_DEPTH {
            let message = format!("it is over {MAX_DEPTH} levels down; start there");
            return Err(io::Error::other(message));
        }
        self.list(Folder {
            dir: parent.dir.open_dir_nofollow(name)?,
            path: parent.path.join(name),
            relative,
            ignores: parent.ignores.clone(),
            holds_denied: parent.holds_denied,
        })
    }

    /// Returns a folder's tasks in the order of the walk.
    fn list(&self, mut folder: Folder) -> io::Result<Vec<Task>> {
        let mut entries = entries(&folder.dir)?;
        folder.holds_denied =
            folder.holds_denied && self.path_scope.forbidden_below(&folder.path).is_some();
        if folder.holds_denied {
            entries.retain(|(name, _)| self.path_scope.allows(&folder.path.join(name)));
        }
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        if has(".git") {
            folder.ignores = Ignores::default();
        }
        if has(Ignores::FILE) {
            folder.ignores = folder.ignores.with_file_in(&folder.dir, &folder.path);
        }
        entries.retain(|(name, _)| !SKIPPED_NAMES.iter().any(|skipped| name == skipped));

        let folder = Arc::new(folder);
        let mut files = Vec::new();
        let mut subfolders = Vec::new();
        for (name, kind) in entries {
            let is_ignored = || folder.ignores.is_ignored(&folder.path, &name, kind.is_dir());
            if kind.is_dir() && !is_ignored() {
                subfolders.push(Task::Subfolder(folder.clone(), name));
            } else if kind.is_file() && (self.includes_ignored_files || !is_ignored()) {
                files.push(name);
            }
        }
        let batches = files
            .chunks(FILES_PER_BATCH)
            .map(|names| Task::Files(Batch { folder: folder.clone(), names: names.to_vec() }));
        Ok(batches.chain(subfolders).collect())
    }
}

impl<T> Progress<T> {
    fn new(tasks: Vec<Task>, max_results: usize, deadline: Instant) -> Self {
        Self {
            deadline,
            max_results,
            pending: tasks.into_iter().rev().collect(),
            batches_started: 0,
            results: BTreeMap::new(),
            result_count: 0,
            timed_out: false,
            failure_count: 0,
            first_failure: None,
        }
    }

    /// Returns the next batch and its number, listing subfolders with `enter` on the way.
    fn next_batch(
        &mut self,
        enter: impl Fn(&Folder, &OsStr) -> io::Result<Vec<Task>>,
    ) -> Option<(usize, Batch)> {
        loop {
            self.timed_out = Instant::now() > self.deadline;
            if self.timed_out || self.result_count > self.max_results {
                return None;
            }
            match self.pending.pop()? {
                Task::Files(batch) => {
                    self.batches_started += 1;
                    return Some((self.batches_started, batch));
                }
                Task::Subfolder(parent, name) => match enter(&parent, &name) {
                    Ok(tasks) => self.pending.extend(tasks.into_iter().rev()),
                    Err(error) => self.add_failure(&parent.relative.join(name), &error),
                },
            }
        }
    }

    fn add_results(&mut self, batch_number: usize, results: Vec<T>) {
        if !results.is_empty() {
            self.result_count += results.len();
            self.results.insert(batch_number, results);
        }
    }

    fn add_failure(&mut self, path: &Path, error: &io::Error) {
        let failure = format!("{}: {error}", display_path(path));
        self.failure_count += 1;
        if self.first_failure.as_ref().is_none_or(|first| failure < *first) {
            self.first_failure = Some(failure);
        }
    }

    fn finish(self) -> WalkOutcome<T> {
        let has_more = self.result_count > self.max_results;
        let mut gaps = Vec::new();
        if self.timed_out {
            gaps.push(format!(
                "the walk was stopped after {MAX_DURATION:?}; name a smaller folder"
            ));
        }
        // Past the last result, the failures depend on how far the other threads got.
        if !has_more && let Some(first) = self.first_failure {
            let count = self.failure_count;
            gaps.push(format!("{count} files or folders were not read, such as {first}"));
        }
        let results = self.results.into_values().flatten().take(self.max_results).collect();
        WalkOutcome { results, has_more, gaps }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder() -> Arc<Folder> {
        let path = std::env::temp_dir();
        let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).unwrap();
        let ignores = Ignores::default();
        Arc::new(Folder { dir, path, relative: PathBuf::new(), ignores, holds_denied: false })
    }

    fn file(name: &str) -> Task {
        Task::Files(Batch { folder: folder(), names: vec![name.into()] })
    }

    /// Takes the next batch from a tree in which every subfolder holds the file `x`.
    fn next(progress: &mut Progress<u8>) -> Option<(usize, Batch)> {
        progress.next_batch(|_, _| Ok(vec![file("x")]))
    }

    #[test]
    fn results_keep_the_order_of_the_tree_when_a_later_batch_finishes_first() {
        let tasks = vec![Task::Subfolder(folder(), "a".into()), file("b"), file("c")];
        let mut progress = Progress::new(tasks, 2, Instant::now() + Duration::from_secs(600));
        let (first, first_batch) = next(&mut progress).unwrap();
        let (second, second_batch) = next(&mut progress).unwrap();
        assert_eq!([first_batch.names, second_batch.names], [["x"], ["b"]]);

        progress.add_results(second, vec![2, 3, 4]);
        assert!(next(&mut progress).is_none());
        progress.add_results(first, vec![1]);

        let outcome = progress.finish();
        assert_eq!(outcome.results, [1, 2]);
        assert!(outcome.has_more);
    }

    #[test]
    fn nothing_starts_after_the_deadline() {
        let deadline = Instant::now() - Duration::from_millis(1);
        let mut progress = Progress::new(vec![file("a")], 1, deadline);
        assert!(next(&mut progress).is_none());
        assert!(progress.finish().gaps[0].contains("the walk was stopped"));
    }
}
