//! What a folder would hold after a power cut, by the least that POSIX promises.
//!
//! A file has the bytes that it had when it was last synced, and a folder the entries that it had.
//! A real file system saves more by the way, and so would hide most missing syncs.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

type Inode = u64;

pub struct DiskModel {
    root: PathBuf,
    nodes: HashMap<Inode, Node>,
    /// A link to each file, so that it outlives its names and comes back as the same file.
    links: TempDir,
}

enum Node {
    File(Vec<u8>),
    Folder {
        entries: Vec<(OsString, Inode)>,
        /// Keeps its number from being given to another.
        _open: File,
    },
}

impl DiskModel {
    /// All that the folder holds now counts as synced.
    pub fn of(root: &Path) -> Self {
        let mut disk_model =
            Self { root: root.into(), nodes: HashMap::new(), links: TempDir::new().unwrap() };
        disk_model.sync_where(|_| true);
        disk_model
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
    }

    pub fn sync(&mut self, path: &Path) {
        let Some(inode) = self.know(path) else { return };
        let listed = fs::read_dir(path).into_iter().flatten().flatten();
        let listed =
            listed.filter_map(|it| Some((it.file_name(), self.know(&it.path())?))).collect();
        match self.nodes.get_mut(&inode).unwrap() {
            Node::File(bytes) => {
                *bytes = fs::read(self.links.path().join(inode.to_string())).unwrap()
            }
            Node::Folder { entries, .. } => *entries = listed,
        }
    }

    pub fn sync_where(&mut self, is_it: impl Fn(&Path) -> bool) {
        for entry in walkdir::WalkDir::new(self.root.clone()) {
            let entry = entry.unwrap();
            if is_it(entry.path()) {
                self.sync(entry.path());
            }
        }
    }

    /// Replaces the folder with what was synced of it.
    pub fn restore(&self) {
        let root = self.root.metadata().unwrap().ino();
        fs::remove_dir_all(&self.root).unwrap();
        self.make(root, &self.root);
    }

    fn make(&self, inode: Inode, path: &Path) {
        match &self.nodes[&inode] {
            Node::File(bytes) => {
                fs::hard_link(self.links.path().join(inode.to_string()), path).unwrap();
                fs::write(path, bytes).unwrap();
            }
            Node::Folder { entries, .. } => {
                fs::DirBuilder::new().mode(0o700).create(path).unwrap();
                entries.iter().for_each(|(name, inode)| self.make(*inode, &path.join(name)));
            }
        }
    }

    /// What is new is empty. Gives `None` for a socket, and for what has just been removed.
    fn know(&mut self, path: &Path) -> Option<Inode> {
        let metadata = path.symlink_metadata().ok()?;
        let inode = metadata.ino();
        if !self.nodes.contains_key(&inode) {
            let node = if metadata.is_dir() {
                Node::Folder { entries: Vec::new(), _open: File::open(path).ok()? }
            } else if metadata.is_file() {
                fs::hard_link(path, self.links.path().join(inode.to_string())).ok()?;
                Node::File(Vec::new())
            } else {
                return None;
            };
            self.nodes.insert(inode, node);
        }
        Some(inode)
    }
}
