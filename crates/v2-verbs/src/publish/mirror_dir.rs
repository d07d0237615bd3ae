//! One folder of the mirror, `html` or `pdf`. No path can lead out of it, even through a symlink.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
    path::Path,
    time::SystemTime,
};

use cap_std::fs::{Dir, Metadata, OpenOptions};

/// Paths within the folder, with `/` between their segments.
pub type Names = BTreeSet<String>;

/// Other machines write to the mirror too, so what is found there has its own limits.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_LISTED: usize = 1_000_000;

pub struct MirrorDir(Dir);

impl MirrorDir {
    /// Opens the folder of that name, and makes it if need be.
    pub fn create(root: &Dir, name: &str) -> io::Result<Self> {
        root.create_dir_all(name)?;
        root.open_dir(name).map(Self)
    }

    /// Lists every regular file. Symlinks are neither listed nor followed.
    pub fn list(&self) -> io::Result<Names> {
        let mut files = Names::new();
        let mut pending = vec![String::new()];
        while let Some(folder) = pending.pop() {
            for entry in self.0.read_dir(format!("./{folder}"))? {
                let entry = entry?;
                let Ok(name) = entry.file_name().into_string() else { continue };
                match entry.file_type()? {
                    kind if kind.is_dir() => pending.push(format!("{folder}{name}/")),
                    kind if kind.is_file() => {
                        files.insert(format!("{folder}{name}"));
                    }
                    _ => {}
                }
                if files.len() + pending.len() > MAX_LISTED {
                    return Err(io::Error::other(format!("it has over {MAX_LISTED} entries")));
                }
            }
        }
        Ok(files)
    }

    /// When a file was last written, if there is such a file.
    pub fn modified(&self, name: &str) -> Option<SystemTime> {
        Some(self.plain_file(name)?.modified().ok()?.into_std())
    }

    pub fn has(&self, name: &str) -> bool {
        self.plain_file(name).is_some()
    }

    pub fn has_content(&self, name: &str, content: &[u8]) -> bool {
        self.plain_file(name).is_some_and(|file| file.len() == content.len() as u64)
            && self.read(name).is_ok_and(|held| held == content)
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let len = self.plain_file(name).ok_or(io::ErrorKind::NotFound)?.len();
        if len > MAX_READ_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut content = Vec::with_capacity(len as usize);
        ac_os::files::open_regular(&self.0, name.as_ref())?.take(len).read_to_end(&mut content)?;
        Ok(content)
    }

    /// Replaces a file, so that a reader or a crash finds the old content or the new.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        if let Some((folder, _)) = name.rsplit_once('/') {
            self.0.create_dir_all(folder)?;
        }
        let draft = format!("{name}.tmp-{}", std::process::id());
        // A crash may have left one, and `create_new` writes through no link.
        let _ = self.0.remove_file(&draft);
        let write = || {
            let mut file =
                self.0.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
            file.write_all(content)?;
            file.sync_data()
        };
        write().and_then(|()| self.0.rename(&draft, &self.0, name)).inspect_err(|_| {
            let _ = self.0.remove_file(&draft);
        })
    }

    /// Removes a file, and the folders that this leaves empty.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove_file(name)?;
        let _ = Path::new(name).ancestors().skip(1).try_for_each(|it| self.0.remove_dir(it));
        Ok(())
    }

    fn plain_file(&self, name: &str) -> Option<Metadata> {
        self.0.symlink_metadata(name).ok().filter(Metadata::is_file)
    }
}
