//! Visiting a tree's plain files on several threads, by handle, with results in a fixed order.
//!
//! The order is by name, a folder's files before its folders. Each task has its place in that order,
//! and threads take the earliest, so a walk that has enough results drops all that comes after them.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use ac_protocol::Fault;
use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use super::{
    ignores::Ignores,
    open::{Plain, entries, require_plain},
};
use crate::verbs::{
    Reach,
    reach::{Spot, failure},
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
    pub reach: &'a Reach,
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

/// A task's number among its siblings, after those of its ancestors.
type Place = Vec<usize>;

struct Board<T> {
    tasks: BTreeMap<Place, Task>,
    busy: usize,
    results: BTreeMap<Place, Vec<T>>,
    count: usize,
    is_late: bool,
}

struct Shared<T> {
    board: Mutex<Board<T>>,
    changed: Condvar,
    deadline: Instant,
    unread: AtomicUsize,
}

/// Counts a thread as busy until it is dropped, so that one that panics holds no other up.
struct Shift<'a, T>(&'a Shared<T>);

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
        let tasks = first.into_iter().enumerate().map(|(at, task)| (vec![at], task)).collect();
        let board = Board { tasks, busy: 0, results: BTreeMap::new(), count: 0, is_late: false };
        let shared = Shared {
            board: Mutex::new(board),
            changed: Condvar::new(),
            deadline: Instant::now() + MAX_DURATION,
            unread: AtomicUsize::new(0),
        };
        let threads =
            if is_small { 1 } else { thread::available_parallelism().map_or(1, usize::from) };
        thread::scope(|scope| {
            for _ in 1..threads.min(MAX_THREADS) {
                // With fewer threads than it wanted, the walk only takes longer.
                let _ =
                    thread::Builder::new().spawn_scoped(scope, || self.work(&shared, visitor()));
            }
            self.work(&shared, visitor());
        });

        let board = shared.board.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (has_more, unread) = (board.count > self.max_results, shared.unread.into_inner());
        let late = format!("the walk was stopped after {MAX_DURATION:?}; name a smaller folder");
        let skipped = format!(
            "{unread} files or folders were unreadable, too large, or over {MAX_DEPTH} levels \
             down; name one by itself to read it or learn why"
        );
        // How far the other threads got past the last result is a matter of chance.
        let gaps = [(board.is_late, late), (unread > 0 && !has_more, skipped)];
        Ok(Walked {
            results: board.results.into_values().flatten().take(self.max_results).collect(),
            has_more,
            gaps: gaps.into_iter().filter_map(|(applies, gap)| applies.then_some(gap)).collect(),
        })
    }

    fn first_tasks(&self) -> io::Result<Vec<Task>> {
        let Spot { parent, name, path } = Spot::open(self.root.into())?;
        let metadata = parent.symlink_metadata(&name)?;
        let (relative, ignores) = (PathBuf::new(), Ignores::default());
        if metadata.is_dir() {
            let (dir, ignores) =
                (parent.open_dir_nofollow(name)?, Ignores::above(self.reach, &path));
            return self.list(Folder { dir, path, relative, ignores, holds_barred: true });
        }
        require_plain(&metadata)?;
        Plain::listed(&parent, &name)?;
        let folder = Folder { dir: parent, path, relative, ignores, holds_barred: false };
        Ok(vec![Task::Files(Arc::new(folder), vec![name])])
    }

    fn work<T>(
        &self,
        shared: &Shared<T>,
        mut visit: impl FnMut(&Found, &mut Vec<T>) -> io::Result<()>,
    ) {
        let skip = |_: io::Error| _ = shared.unread.fetch_add(1, Relaxed);
        while let Some((place, task, _shift)) = shared.take(self.max_results) {
            match task {
                Task::Folder(parent, name) => {
                    let tasks = self.enter(&parent, &name, place.len()).map_err(skip);
                    let placed = tasks.into_iter().flatten().enumerate();
                    let placed = placed.map(|(at, task)| ([&place[..], &[at]].concat(), task));
                    shared.lock().tasks.extend(placed);
                }
                Task::Files(folder, names) => {
                    let mut results = Vec::new();
                    for name in &names {
                        let found = Found { folder: &folder, name, deadline: shared.deadline };
                        visit(&found, &mut results).unwrap_or_else(skip);
                        if results.len() > self.max_results {
                            break;
                        }
                    }
                    shared.lock().record(place, results, self.max_results);
                }
            }
        }
    }

    fn enter(&self, parent: &Folder, name: &OsStr, depth: usize) -> io::Result<Vec<Task>> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other("it is too deep"));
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
            folder.holds_barred && self.reach.barred_below(&folder.path).is_some();
        if folder.holds_barred {
            entries.retain(|(name, _)| self.reach.allows(&folder.path.join(name)));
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
        for (name, kind) in entries {
            let is_ignored = || folder.ignores.cover(&folder.path, &name, kind.is_dir());
            if SKIPPED_NAMES.iter().any(|skipped| name == *skipped) {
            } else if kind.is_dir() && !is_ignored() {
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

impl<T> Shared<T> {
    /// The earliest task that can still matter, or `None` when the walk is over.
    fn take(&self, max_results: usize) -> Option<(Place, Task, Shift<'_, T>)> {
        let is_starved = |board: &mut Board<T>| board.tasks.is_empty() && board.busy > 0;
        let mut board = self.lock();
        loop {
            board =
                self.changed.wait_while(board, is_starved).unwrap_or_else(PoisonError::into_inner);
            board.is_late |= Instant::now() > self.deadline;
            let (place, task) = board.tasks.pop_first()?;
            let last = board.results.last_key_value().filter(|_| board.count > max_results);
            if board.is_late || last.is_some_and(|(last, _)| *last < place) {
                board.tasks.clear();
            } else {
                board.busy += 1;
                return Some((place, task, Shift(self)));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Board<T>> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Board<T> {
    /// Keeps the earliest results, and just enough beyond the limit to show that there are more.
    fn record(&mut self, place: Place, results: Vec<T>, max_results: usize) {
        self.count += results.len();
        self.results.extend((!results.is_empty()).then_some((place, results)));
        while let Some(last) = self.results.last_entry()
            && self.count - last.get().len() > max_results
        {
            self.count -= last.remove().len();
        }
    }
}

impl<T> Drop for Shift<'_, T> {
    fn drop(&mut self) {
        self.0.lock().busy -= 1;
        self.0.changed.notify_all();
    }
}
