//! An extension's files, read whole, so that what is hashed, shown and stored is the same bytes.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::Path,
};

use ac_protocol::{ErrorCode, Fault};
use ac_verb::{invalid, paths::failure};
use cap_std::{ambient_authority, fs::Dir};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::{manifest, manifest::Manifest};

const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 128 << 20;
/// Files that development tools leave in a folder, and that no server needs.
pub const IGNORED_NAMES: [&str; 3] = [".DS_Store", ".git", "__pycache__"];

/// The digest of each file's content and executable bit, by path.
pub type Digests = BTreeMap<String, String>;

/// An extension's files, by path, with `/` between the segments.
#[derive(Default)]
pub struct Package(pub BTreeMap<String, File>);

pub struct File {
    pub content: Vec<u8>,
    pub is_executable: bool,
}

impl Package {
    pub fn read(folder: &Path) -> Result<Self, Fault> {
        let mut package = Self::default();
        let mut bytes = 0;
        let entries = WalkDir::new(folder).min_depth(1).into_iter();
        for entry in
            entries.filter_entry(|it| !IGNORED_NAMES.iter().any(|name| it.file_name() == *name))
        {
            let entry = entry.map_err(io::Error::from).map_err(failure("read", folder))?;
            let path = entry.path();
            let failed = failure("read", entry.path());
            if entry.file_type().is_dir() {
                continue;
            }
            let name = path.strip_prefix(folder).ok().and_then(Path::to_str);
            let Some(name) = name.filter(|_| entry.file_type().is_file()) else {
                return Err(invalid(format!(
                    "{} is not a plain file with a UTF-8 name; install dependencies outside the extension's folder",
                    path.display()
                )));
            };
            let metadata =
                cap_std::fs::Metadata::from_file(&fs::File::open(path).map_err(&failed)?);
            let metadata = metadata.map_err(&failed)?;
            bytes += metadata.len();
            if bytes > MAX_BYTES || package.0.len() >= MAX_FILES {
                let message = format!(
                    "{} has over {MAX_FILES} files or {} MiB; install dependencies outside it",
                    folder.display(),
                    MAX_BYTES >> 20
                );
                return Err(Fault::new(ErrorCode::TooLarge, message));
            }
            let content = fs::read(path).map_err(&failed)?;
            let is_executable = ac_os::files::mode(&metadata) & 0o100 != 0;
            package.0.insert(name.replace('\\', "/"), File { content, is_executable });
        }
        Ok(package)
    }

    /// Reads these files of a folder. One that is missing, or is no plain file, is left out.
    pub fn read_listed<'a>(
        folder: &Path,
        paths: impl Iterator<Item = &'a String>,
    ) -> Result<Self, Fault> {
        let dir = Dir::open_ambient_dir(folder, ambient_authority());
        let dir = dir.map_err(failure("read", folder))?;
        let mut package = Self::default();
        let mut bytes_left = MAX_BYTES;
        for path in paths.filter(|path| dir.symlink_metadata(path).is_ok_and(|it| it.is_file())) {
            let read = || {
                let file = ac_os::files::open_regular(&dir, path.as_ref())?;
                let is_executable = ac_os::files::mode(&file.metadata()?) & 0o100 != 0;
                let mut content = Vec::new();
                file.take(bytes_left).read_to_end(&mut content)?;
                Ok(File { content, is_executable })
            };
            let file = read().map_err(failure("read", &folder.join(path)))?;
            bytes_left -= file.content.len() as u64;
            package.0.insert(path.clone(), file);
        }
        Ok(package)
    }

    /// Makes a package from texts. A file that starts with `#!` is executable.
    pub fn of_texts(texts: &BTreeMap<String, String>) -> Self {
        let file = |text: &String| File {
            content: text.clone().into(),
            is_executable: text.starts_with("#!"),
        };
        Self(texts.iter().map(|(path, text)| (path.clone(), file(text))).collect())
    }

    /// Parses and checks the package's manifest. `folder` is used only in messages.
    pub fn manifest(&self, folder: &Path) -> Result<Manifest, Fault> {
        let path = folder.join(manifest::FILE);
        let file = self.0.get(manifest::FILE);
        let file = file.ok_or_else(|| invalid(format!("there is no {}", path.display())))?;
        let text = str::from_utf8(&file.content)
            .map_err(|_| invalid(format!("{} is not UTF-8; save it as that", path.display())))?;
        let manifest = Manifest::parse(&path, text)?;
        manifest.check_jobs().map_err(|why| invalid(format!("{}: {why}", path.display())))?;
        Ok(manifest)
    }

    /// Hashes `words`, and every file's path and content.
    pub fn hash(&self, words: &[&str]) -> String {
        let files = self.0.iter().flat_map(|(path, file)| [path.as_bytes(), &file.content]);
        let parts = words.iter().map(|word| word.as_bytes()).chain(files);
        let add = |hash: Sha256, part: &[u8]| {
            hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
        };
        hex::encode(parts.fold(Sha256::new(), add).finalize())
    }

    pub fn digests(&self) -> Digests {
        let digest = |file: &File| {
            format!(
                "{}{}",
                hex::encode(Sha256::digest(&file.content)),
                if file.is_executable { "+x" } else { "" }
            )
        };
        self.0.iter().map(|(path, file)| (path.clone(), digest(file))).collect()
    }

    /// Returns the paths that were changed, added or removed since an earlier package.
    pub fn differences(&self, earlier: &Digests) -> Vec<String> {
        let now = self.digests();
        let changed = now.iter().filter(|(path, digest)| earlier.get(*path) != Some(digest));
        let removed = earlier.iter().filter(|(path, _)| !now.contains_key(*path));
        changed.chain(removed).map(|(path, _)| path.clone()).collect()
    }

    /// Returns the files below one of its folders, with paths relative to that folder.
    pub fn below(self, folder: &str) -> Self {
        let moved = |(path, file): (String, File)| {
            Some((path.strip_prefix(folder)?.strip_prefix('/')?.into(), file))
        };
        Self(self.0.into_iter().filter_map(moved).collect())
    }

    /// Writes the package to a new folder, atomically.
    pub fn write(&self, folder: &Path) -> Result<(), Fault> {
        let write = || {
            let parent = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
            ac_os::files::create_private_dir(parent)?;
            let draft = tempfile::tempdir_in(parent)?;
            for (path, File { content, is_executable }) in &self.0 {
                let path = draft.path().join(path);
                let (at, name) =
                    path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
                ac_os::files::create_private_dir(at)?;
                let at = Dir::open_ambient_dir(at, ambient_authority())?;
                let mode = if *is_executable { 0o700 } else { 0o600 };
                ac_os::files::replace_in(&at, name, content, Some(mode), None)?;
            }
            fs::rename(draft.path(), folder)?;
            ac_os::files::sync_dir(parent)
        };
        write().map_err(failure("write", folder))
    }
}
