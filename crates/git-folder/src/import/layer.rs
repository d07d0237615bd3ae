//! A path in an overlay's upper layer, with the owner's path that it lies over.
//!
//! In an upper layer, a character device marks a deleted entry, and an opaque folder hides the one
//! below. Anything but a plain file or a folder counts as deleted here, so no link is ever followed.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use ac_os::{files, metadata};
use walkdir::WalkDir;

use crate::layout;

/// How long to wait for the owner's git to let go of a file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Layer {
    pub upper: PathBuf,
    pub real: PathBuf,
}

impl Layer {
    pub fn below(&self, path: &Path) -> Self {
        let join = |base: &Path| base.join(path).components().collect();
        Self { upper: join(&self.upper), real: join(&self.real) }
    }

    /// Makes the upper layer readable, and removes its links, so that its paths can be trusted.
    pub fn make_accessible(&self) -> io::Result<()> {
        let mut pending = vec![self.upper.clone()];
        while let Some(folder) = pending.pop() {
            metadata::allow_owner(&folder)?;
            for entry in fs::read_dir(folder)? {
                let (path, kind) = entry.and_then(|it| Ok((it.path(), it.file_type()?)))?;
                if kind.is_dir() {
                    pending.push(path);
                } else if kind.is_symlink() {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    /// The entries that the job has changed or deleted in this folder.
    pub fn names(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.upper).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().into()).collect()
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        self.names().into_iter().filter(|name| self.upper.join(name).is_dir()).collect()
    }

    pub fn is_changed(&self) -> bool {
        self.upper.symlink_metadata().is_ok()
    }

    /// Like [`apply`](Self::apply), but not for a folder with settings, to which a `.git` file could
    /// then lead.
    pub fn apply_state(&self) -> io::Result<()> {
        let mut entries = WalkDir::new(&self.upper).into_iter();
        let is_state =
            entries.all(|it| it.is_ok_and(|it| !layout::is_setting(it.file_name().as_ref())));
        if is_state { self.apply() } else { Ok(()) }
    }

    /// Makes the lower path what the job saw there.
    pub fn apply(&self) -> io::Result<()> {
        let mut pending = vec![self.clone()];
        while let Some(layer) = pending.pop() {
            let Ok(upper) = layer.upper.symlink_metadata() else { continue };
            // With no sound HEAD, git would take the folder for no repository, and look elsewhere.
            if layer.real.ends_with("HEAD")
                && !layer.real.ends_with("logs/HEAD")
                && !layout::is_head(&layer.upper)
            {
                continue;
            }
            let real = layer.real.symlink_metadata();
            let is_same_kind = real.is_ok_and(|it| it.file_type() == upper.file_type());
            if !is_same_kind || metadata::is_opaque(&layer.upper) {
                files::remove_tree(&layer.real)?;
            }
            if upper.is_file() {
                replace(&layer.upper, &layer.real)?;
            } else if upper.is_dir() {
                fs::create_dir_all(&layer.real)?;
                pending.extend(layer.names().iter().map(|name| layer.below(name)));
            }
        }
        Ok(())
    }
}

/// Copies the plain files and the folders at a path.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let layer = Layer { upper: from.into(), real: to.into() };
    for entry in WalkDir::new(from).follow_root_links(false).into_iter().flatten() {
        let target = layer.below(entry.path().strip_prefix(from).unwrap_or(from)).real;
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)?;
        } else if entry.file_type().is_file() {
            match fs::copy(entry.path(), target) {
                // The owner's git may just have removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                copied => drop(copied?),
            }
        }
    }
    Ok(())
}

/// Replaces a file as git does: through a lock file beside it. The time is kept, because git
/// compares the index's with those of the files in it.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = File::open(from)?;
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let lock = to.with_added_extension("lock");
    let began = Instant::now();
    let mut file = loop {
        match File::create_new(&lock) {
            Err(it)
                if it.kind() == io::ErrorKind::AlreadyExists && began.elapsed() < LOCK_TIMEOUT =>
            {
                thread::sleep(LOCK_RETRY);
            }
            file => {
                break file.map_err(|it| io::Error::other(format!("{}: {it}", lock.display())))?;
            }
        }
    };
    let mut write = || {
        io::copy(&mut source, &mut file)?;
        file.set_modified(source.metadata()?.modified()?)?;
        fs::rename(&lock, to)
    };
    write().inspect_err(|_| drop(fs::remove_file(&lock)))
}
