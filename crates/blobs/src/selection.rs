//! Finds the files that some patterns choose in a folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    path::{Path, PathBuf},
};

use ac_os::files;
use ac_protocol::files::{MAX_PATH_BYTES, check_size, link_destination};
use cap_std::{
    ambient_authority,
    fs::{Dir, DirEntry, Metadata},
};

use crate::{Pattern, paths};

/// Each level holds a folder open.
const MAX_DEPTH: usize = 100;
/// Past this many, problems are only counted.
const MAX_PROBLEMS: usize = 100;

/// The files, links and empty folders that were chosen, and what could not be.
pub struct Selection {
    root: Dir,
    /// By its path from the top.
    pub found: BTreeMap<String, Found>,
    /// The patterns that matched nothing.
    pub unmatched: Vec<String>,
    /// Paths that matched and are left out, each with the reason.
    pub problems: Vec<(String, String)>,
    pub problem_count: usize,
    /// The sizes of the files together.
    pub bytes: u64,
    /// The search stopped at a manifest's limits.
    pub is_over_limit: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    /// `source` differs from the path for a link that is replaced by its file.
    File {
        source: PathBuf,
        size: u64,
        executable: bool,
    },
    /// Its destination is chosen too.
    Link {
        target: String,
    },
    Folder,
}

/// A pattern's index, and how many of its steps the path so far has taken.
type Progress = BTreeSet<(usize, usize)>;

struct Search<'a> {
    selection: Selection,
    top: PathBuf,
    patterns: &'a [Pattern],
    is_hidden: &'a dyn Fn(&Path) -> bool,
    matched: BTreeSet<usize>,
    links: Vec<(String, PathBuf)>,
}

impl Selection {
    /// Searches a folder. What `is_hidden` accepts, by its path from the top, does not exist for this.
    pub fn of(
        folder: &Path,
        patterns: &[Pattern],
        is_hidden: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Self> {
        let root = Dir::open_ambient_dir(folder, ambient_authority())?;
        let mut search = Search {
            selection: Self {
                root: root.try_clone()?,
                found: BTreeMap::new(),
                unmatched: Vec::new(),
                problems: Vec::new(),
                problem_count: 0,
                bytes: 0,
                is_over_limit: false,
            },
            top: ac_os::paths::real_path(folder),
            patterns,
            is_hidden,
            matched: BTreeSet::new(),
            links: Vec::new(),
        };
        search.visit_folder(&root, "", &(0..patterns.len()).map(|index| (index, 0)).collect())?;
        Ok(search.finish())
    }

    /// Opens the `source` of a file that was found.
    pub fn open(&self, source: &Path) -> io::Result<File> {
        paths::open_file(&self.root, source)
    }

    pub fn leave_out(&mut self, path: &str, reason: impl ToString) {
        self.problem_count += 1;
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push((path.into(), reason.to_string()));
        }
    }
}

impl Search<'_> {
    /// Returns whether the folder is empty.
    fn visit_folder(&mut self, dir: &Dir, prefix: &str, progress: &Progress) -> io::Result<bool> {
        let mut is_empty = true;
        for entry in dir.entries()? {
            if self.selection.is_over_limit {
                break;
            }
            is_empty = false;
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = format!("{prefix}{name}");
            let advance = |&(index, taken): &(usize, usize)| {
                self.patterns[index].after(taken, &name).into_iter().map(move |it| (index, it))
            };
            let progress: Progress = progress.iter().flat_map(advance).collect();
            if !progress.is_empty()
                && !(self.is_hidden)(path.as_ref())
                && let Err(error) = self.visit(dir, &entry, &path, &progress)
            {
                self.selection.leave_out(&path, error);
            }
        }
        Ok(is_empty)
    }

    fn visit(
        &mut self,
        dir: &Dir,
        entry: &DirEntry,
        path: &str,
        progress: &Progress,
    ) -> io::Result<()> {
        let is_complete =
            |(index, taken): &&(usize, usize)| self.patterns[*index].is_complete(*taken);
        let matches: Vec<_> = progress.iter().filter(is_complete).map(|it| it.0).collect();
        let is_match = !matches.is_empty();
        self.matched.extend(matches);
        let name = entry.file_name();
        let kind = entry.file_type()?;
        if !is_match && !kind.is_dir() {
            return Ok(());
        } else if name.to_str().is_none() {
            return Err(io::Error::other("its name is not UTF-8"));
        } else if path.len() > MAX_PATH_BYTES || path.matches('/').count() > MAX_DEPTH {
            return Err(io::Error::other("its path is too long"));
        }
        if kind.is_dir() {
            let inner = paths::enter(dir, &name, false)?;
            if self.visit_folder(&inner, &format!("{path}/"), progress)? && is_match {
                self.add(path, Found::Folder);
            }
        } else if kind.is_symlink() {
            self.links.push((path.into(), dir.read_link_contents(&name)?));
            self.check_room(0);
        } else {
            self.add(path, file(path.into(), &entry.metadata()?)?);
        }
        Ok(())
    }

    fn add(&mut self, path: &str, found: Found) {
        let size = if let Found::File { size, .. } = found { size } else { 0 };
        if self.check_room(size) {
            self.selection.bytes += size;
            self.selection.found.insert(path.into(), found);
        }
    }

    fn check_room(&mut self, size: u64) -> bool {
        let Selection { found, bytes, is_over_limit, .. } = &mut self.selection;
        let fits =
            check_size(found.len() + self.links.len() + 1, bytes.saturating_add(size)).is_ok();
        *is_over_limit |= !fits;
        fits
    }

    fn finish(mut self) -> Selection {
        let links = std::mem::take(&mut self.links);
        let link_paths: BTreeSet<_> = links.iter().map(|(path, _)| path.clone()).collect();
        for (path, target) in links {
            let target = target.to_string_lossy().into_owned();
            let is_chosen = |place: String| link_paths.contains(&place) || self.has(&place);
            if link_destination(&path, &target).is_some_and(is_chosen) {
                self.add(&path, Found::Link { target });
                continue;
            }
            match self.follow(&path) {
                Ok(found) => self.add(&path, found),
                Err(error) => self.selection.leave_out(&path, error),
            }
        }
        if !self.selection.is_over_limit {
            let patterns = self.patterns.iter().enumerate();
            let unmatched = patterns.filter(|(index, _)| !self.matched.contains(index));
            self.selection.unmatched = unmatched.map(|(_, it)| it.text.clone()).collect();
        }
        self.selection
    }

    /// Whether something at or below a path was chosen.
    fn has(&self, path: &str) -> bool {
        let below = format!("{path}/");
        let found = &self.selection.found;
        let mut later = found.range(below.clone()..);
        path.is_empty()
            || found.contains_key(path)
            || later.next().is_some_and(|(other, _)| other.starts_with(&below))
    }

    /// Finds the file inside the folder that a link leads to. It is opened later by its real path.
    fn follow(&self, link: &str) -> io::Result<Found> {
        let real = ac_os::paths::real_path(&self.top.join(link));
        let is_visible = |inside: &&Path| !inside.ancestors().any(|it| (self.is_hidden)(it));
        let inside = real.strip_prefix(&self.top).ok().filter(is_visible);
        let found =
            inside.and_then(|it| Some((it, self.selection.root.symlink_metadata(it).ok()?)));
        match found.filter(|(_, metadata)| metadata.is_file()) {
            Some((source, metadata)) => file(source.into(), &metadata),
            None => Err(io::Error::other("it is a link that leads to no file inside the folder")),
        }
    }
}

fn file(source: PathBuf, metadata: &Metadata) -> io::Result<Found> {
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok(Found::File { source, size: metadata.len(), executable: files::is_executable(metadata) })
}
