//! What a sandboxed command finds at each path.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
};

use ac_protocol::channel::TerminalSize;
use serde::{Deserialize, Serialize};

use super::{Backend, ChildNetworkBlock};

/// Where a command with a network of its own sends its DNS queries.
pub const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

/// What a sandboxed command may do. Whatever they say, it cannot signal or inspect other processes,
/// or reach their local sockets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rules {
    pub backend: Backend,
    /// The longest path that contains a file decides, and a file in none of them is out of reach.
    /// No path leads through a symbolic link.
    pub paths: BTreeMap<PathBuf, Access>,
    /// Stands in for `/dev/shm` on a backend that has no mounts. It is in a private folder.
    pub shared_memory: PathBuf,
    /// A folder on the overlays' disk, for their working files. The caller removes it afterwards.
    pub overlay_work: PathBuf,
    /// Files below an overlay that the command finds as they were at its start, even if their owner
    /// replaces them.
    #[serde(default)]
    pub pinned: Vec<PathBuf>,
    /// The file of the [`TreeLock`](super::TreeLock) under which the owner's folders are changed.
    /// Commands that share a folder must name the same one.
    pub lock_file: Option<PathBuf>,
    pub network_block: Option<ChildNetworkBlock>,
    /// A folder for [`connect_inside`](super::connect_inside), on a backend with mounts.
    pub inbound: Option<PathBuf>,
    /// Gives the command a terminal. The helper must be started with
    /// [`PendingPty::for_helper`](crate::pty::PendingPty::for_helper).
    pub terminal: Option<TerminalSize>,
    /// Patterns of paths that stay read-only, on a backend that cannot ask a [`Guard`](super::Guard).
    pub read_only_patterns: Vec<String>,
    /// The only loopback ports that the command may reach, on such a backend, which cannot tell
    /// whose a server is. `None` stands for every port.
    pub open_ports: Vec<Option<u16>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Hidden,
    Read,
    /// The owner's files, which the command changes for real. The guard sees each change first.
    Write,
    /// A folder that is the command's alone. With no mounts, it must be at the same path.
    Private(PathBuf),
    /// The owner's files, with the command's changes kept in the `upper` of this folder. It needs
    /// mounts, as the next three do.
    Overlay(PathBuf),
    /// Another file or folder, read-only.
    Replaced(PathBuf),
    /// A read-only file with this text.
    Text(String),
    /// A symbolic link with this target.
    Link(PathBuf),
}

impl Rules {
    pub fn new(backend: Backend, shared_memory: PathBuf) -> Self {
        Self {
            backend,
            paths: BTreeMap::new(),
            shared_memory,
            overlay_work: PathBuf::new(),
            pinned: Vec::new(),
            lock_file: None,
            network_block: None,
            inbound: None,
            terminal: None,
            read_only_patterns: Vec::new(),
            open_ports: Vec::new(),
        }
    }

    /// The rule that decides about a real path, and the path that it is for.
    pub fn rule<'a>(&'a self, path: &'a Path) -> (&'a Path, &'a Access) {
        let found = path.ancestors().find_map(|it| Some((it, self.paths.get(it)?)));
        found.unwrap_or((Path::new("/"), &Access::Hidden))
    }

    pub fn access<'a>(&'a self, path: &'a Path) -> &'a Access {
        self.rule(path).1
    }

    /// Whether the command is kept from a file at or below a path.
    pub fn hides_within(&self, path: &Path) -> bool {
        let within = self.paths.range(path.to_owned()..).take_while(|it| it.0.starts_with(path));
        within.map(|it| it.1).any(|it| matches!(it, Access::Hidden | Access::Text(_)))
    }
}

impl Access {
    /// Whether the command sees the machine's own files here.
    pub fn shows_real_files(&self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Overlay(_))
    }
}
