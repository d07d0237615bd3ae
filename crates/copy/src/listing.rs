//! What a tree holds, apart from its files' content.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::File,
    io,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use ac_blobs::paths;
use ac_git_folder::{is_git_folder, is_git_name};
use ac_os::{files, platform::Platform};
use ac_protocol::{ErrorCode, Fault};
use cap_std::fs::{Dir, Metadata};
use serde::{Deserialize, Serialize};

use crate::{failure, staging};

/// Both ends hold the listing in memory.
const MAX_ENTRIES: usize = 200_000;
/// Linux takes no longer one.
const MAX_PATH_BYTES: usize = 4096;

/// A file or a folder, which need not exist, by its name in an open folder.
pub struct Tree {
    pub parent: Dir,
    pub name: OsString,
    /// Its real path.
    pub path: PathBuf,
}

#[derive(Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// The top first, and each folder before what it holds.
    pub entries: Vec<Entry>,
    /// The paths that are not copied, each with the reason.
    pub left_out: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// From the top, whose own is empty.
    pub path: String,
    #[serde(flatten)]
    pub kind: Kind,
    /// Its permission bits, where the system has them.
    pub mode: Option<u32>,
    /// Nanoseconds since the Unix epoch.
    pub modified_ns: i64,
}

#[derive(Serialize, Deserialize, PartialEq)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Kind {
    File { size: u64 },
    Folder,
    Link { target: PathBuf },
}

impl Tree {
    /// For a real path of the user's own, whose folders need no checks.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let (parent, name) =
            (Dir::open_ambient_dir(parent, cap_std::ambient_authority())?, name.into());
        Ok(Self { parent, name, path })
    }

    /// The real path of an entry.
    pub fn path_of(&self, entry: &str) -> PathBuf {
        self.path.join(entry).components().collect()
    }

    /// Opens the folder that holds an entry, and gives the entry's name.
    pub(crate) fn parent_of(&self, entry: &str) -> io::Result<(Dir, OsString)> {
        let path = Path::new(&self.name).join(entry);
        paths::open_parent(&self.parent, &path, false).map(|(dir, name)| (dir, name.into()))
    }

    pub(crate) fn open_folder(&self, entry: &str, create: bool) -> io::Result<Dir> {
        let (dir, name) = self.parent_of(entry)?;
        paths::enter(&dir, &name, create)
    }

    pub(crate) fn open_file(&self, entry: &str) -> io::Result<File> {
        paths::open_file(&self.parent, &Path::new(&self.name).join(entry))
    }

    /// Lists the tree, without git's own folders. `is_hidden` is asked about each real path below the top.
    pub fn list(&self, is_hidden: impl Fn(&Path) -> bool) -> Result<Listing, Fault> {
        let top = describe(&self.parent, self.name.as_ref(), String::new());
        let top = top
            .and_then(|it| it.ok_or_else(|| io::Error::other("it is neither a file nor a folder")));
        let mut listing = Listing::default();
        listing.entries.push(top.map_err(failure("read", &self.path))?);
        let mut visited = 0;
        while let Some(entry) = listing.entries.get(visited) {
            if entry.kind == Kind::Folder {
                let folder = entry.path.clone();
                let added = self.add_folder(&folder, &mut listing, &is_hidden);
                added.map_err(failure("read", &self.path_of(&folder)))?;
            }
            visited += 1;
        }
        listing.check().map(|()| listing)
    }

    fn add_folder(
        &self,
        folder: &str,
        listing: &mut Listing,
        is_hidden: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        let dir = self.open_folder(folder, false)?;
        let names = dir.entries()?.take(MAX_ENTRIES).map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        // The same tree must give the same listing, or a copy could not be resumed.
        names.sort();
        for name in names {
            if listing.entries.len() + listing.left_out.len() >= MAX_ENTRIES {
                return Err(io::Error::other(too_many()));
            }
            let name = name
                .into_string()
                .map_err(|it| io::Error::other(format!("the name {it:?} is not UTF-8")))?;
            let path = if folder.is_empty() { name.clone() } else { format!("{folder}/{name}") };
            let real = self.path_of(&path);
            if is_hidden(&real) {
                listing.left_out.push((path, "the machine's policy hides it".into()));
            } else if is_git_name(name.as_ref()) || is_git_folder(&real, None) {
                listing.left_out.push((path, "git's own folders can hold tokens and hooks".into()));
            } else if name.starts_with(staging::NAME_PREFIX) {
                listing.left_out.push((path, "it is an unfinished copy".into()));
            } else if let Some(entry) = describe(&dir, name.as_ref(), path.clone())? {
                listing.entries.push(entry);
            } else {
                listing.left_out.push((path, "it is a socket, a pipe or a device".into()));
            }
        }
        Ok(())
    }
}

impl Listing {
    /// The bytes of all of its files.
    pub fn size(&self) -> u64 {
        self.entries.iter().map(Entry::size).fold(0, u64::saturating_add)
    }

    /// Refuses a listing that is no tree, leads outside its top, or holds a repository.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        let is_name = |name: &str| {
            matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)])
        };
        let paths = self.entries.iter().map(|entry| entry.path.to_lowercase());
        let heads: HashSet<_> =
            paths.filter_map(|path| Some(path.strip_suffix("head")?.to_owned())).collect();
        // Git runs what a repository's settings name, whatever its folder is called.
        let makes_a_repository = |path: String| {
            ["objects", "commondir"].iter().filter_map(|name| path.strip_suffix(name)).any(
                |folder| heads.contains(folder) && (folder.is_empty() || folder.ends_with('/')),
            )
        };
        let is_below = |path: &str| {
            path.len() <= MAX_PATH_BYTES
                && path.split('/').all(|name| is_name(name) && !is_git_name(name.as_ref()))
                && !makes_a_repository(path.to_lowercase())
        };
        let refusal = match self.entries.split_first() {
            _ if self.entries.len() > MAX_ENTRIES => return Err(too_many()),
            Some((top, _)) if matches!(top.kind, Kind::Link { .. }) => {
                "the top of a copy cannot be a link".into()
            }
            Some((top, rest)) if top.path.is_empty() => {
                match rest.iter().find(|it| !is_below(&it.path)) {
                    Some(entry) if makes_a_repository(entry.path.to_lowercase()) => format!(
                        "with HEAD beside \"{:.200}\", git would take that folder for a repository and run its hooks; copy an archive of it",
                        entry.path
                    ),
                    Some(entry) => format!("the path \"{:.200}\" cannot be copied", entry.path),
                    None => return Ok(()),
                }
            }
            _ => "the list of files has no top".into(),
        };
        Err(Fault::new(ErrorCode::Invalid, refusal))
    }

    /// Whether both have the same paths, with the same sizes and targets.
    pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
        let theirs = other.entries.iter().map(|it| (&it.path, &it.kind));
        self.entries.iter().map(|it| (&it.path, &it.kind)).eq(theirs)
    }
}

impl Entry {
    pub fn size(&self) -> u64 {
        if let Kind::File { size } = self.kind { size } else { 0 }
    }

    pub(crate) fn modified(&self) -> SystemTime {
        let span = Duration::from_nanos(self.modified_ns.unsigned_abs());
        if self.modified_ns < 0 {
            SystemTime::UNIX_EPOCH - span
        } else {
            SystemTime::UNIX_EPOCH + span
        }
    }

    /// Whether an open file still has the size and the time that were listed.
    pub(crate) fn is_current(&self, file: &File) -> io::Result<bool> {
        let now = Metadata::from_file(file)?;
        Ok(now.len() == self.size() && modified_ns(&now)? == self.modified_ns)
    }
}

/// Gives `None` for what cannot be copied.
fn describe(dir: &Dir, name: &Path, path: String) -> io::Result<Option<Entry>> {
    let found = dir.symlink_metadata(name)?;
    let kind = if found.is_file() {
        Kind::File { size: found.len() }
    } else if found.is_dir() {
        Kind::Folder
    } else if found.is_symlink() {
        Kind::Link { target: dir.read_link_contents(name)? }
    } else {
        return Ok(None);
    };
    let mode = (Platform::current() != Platform::Windows).then(|| files::mode(&found));
    Ok(Some(Entry { path, kind, mode, modified_ns: modified_ns(&found)? }))
}

fn modified_ns(file: &Metadata) -> io::Result<i64> {
    let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
    let since_epoch = file.modified()?.into_std().duration_since(SystemTime::UNIX_EPOCH);
    Ok(since_epoch.map_or_else(|before| -nanos(before.duration()), nanos))
}

fn too_many() -> Fault {
    let message = format!(
        "one copy can have {MAX_ENTRIES} files and folders; copy it in parts, or as an archive"
    );
    Fault::new(ErrorCode::TooLarge, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_outside_the_top_or_makes_a_repository() {
        let is_allowed = |paths: &[&str]| {
            let entry = |path: &&str| Entry {
                path: (*path).into(),
                kind: Kind::Folder,
                mode: None,
                modified_ns: 0,
            };
            Listing { entries: paths.iter().map(entry).collect(), left_out: Vec::new() }
                .check()
                .is_ok()
        };
        assert!(is_allowed(&["", "a", "a/..b c"]));
        for path in ["", ".", "..", "a/../..", "/etc", "a//b", "a/", "a/.GIT"] {
            assert!(!is_allowed(&["", path]), "{path:?}");
        }
        assert!(
            !is_allowed(&["", "a/HEAD", "a/objects"]) && is_allowed(&["", "ahead", "aobjects"])
        );
        assert!(!is_allowed(&[]) && !is_allowed(&["a"]));
    }
}
