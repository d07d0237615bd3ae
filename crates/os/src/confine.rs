//! The kernel's sandbox for a command and all of its descendants.

use std::{
    io,
    path::PathBuf,
    process::Command,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

/// What a sandboxed command may do.
///
/// It may read everything except `hidden`, and write only `writable`. It cannot signal or inspect
/// other processes, or reach their local sockets. Every path is absolute, with no symbolic links.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub hidden: Vec<PathBuf>,
    /// Paths that may be read even if they are under a hidden one.
    pub readable: Vec<PathBuf>,
    /// Paths that may be read and written, even if they are under a hidden one.
    pub writable: Vec<PathBuf>,
    pub network: bool,
    /// Environment variables that the command does not get.
    #[serde(rename = "withheld")]
    pub removed_variables: Vec<String>,
    #[serde(skip)]
    pub network_block: Option<ChildNetworkBlock>,
}

/// Blocks the network for processes that start later, while those already running keep it.
///
/// This lets a coding runtime reach its model while the commands that it runs have no network.
#[derive(Debug, Clone, Default)]
pub struct ChildNetworkBlock(Arc<OnceLock<Vec<ProcessIdentity>>>);

/// A process's id and its start time.
pub(super) type ProcessIdentity = (u32, u64);

impl ChildNetworkBlock {
    /// Whether this system can enforce the block.
    pub const WORKS: bool = cfg!(target_os = "linux");

    /// Starts the block. Only this process's current descendants are exempt.
    pub fn begin(&self) {
        self.0.get_or_init(|| {
            cfg_select! {
                target_os = "linux" => super::linux::confine::descendant_identities(),
                _ => Vec::new(),
            }
        });
    }

    #[cfg(target_os = "linux")]
    pub(super) fn allows(&self, process: impl FnOnce() -> Option<ProcessIdentity>) -> bool {
        self.0.get().is_none_or(|exempt| process().is_some_and(|it| exempt.contains(&it)))
    }
}

/// Returns the name of this machine's sandbox, or the reason why it has none.
pub fn available() -> Result<&'static str, String> {
    cfg_select! {
        target_os = "linux" => super::linux::confine::available(),
        target_os = "macos" => super::seatbelt::available(),
        _ => Err("there is no sandbox for Windows".into()),
    }
}

/// Returns a command that runs `command` under the rules. Set its stdio afterwards.
pub fn apply(mut command: Command, rules: &Rules) -> io::Result<Command> {
    available().map_err(io::Error::other)?;
    for name in &rules.removed_variables {
        command.env_remove(name);
    }
    cfg_select! {
        target_os = "linux" => super::linux::confine::apply(command, rules),
        target_os = "macos" => super::seatbelt::apply(&command, rules),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// Applies the path rules to the calling thread for the rest of its life, where the system can.
pub fn restrict_thread(rules: &Rules) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => match available() {
            Ok(_) => super::linux::confine::restrict_thread(rules),
            Err(_) => Ok(()),
        },
        _ => {
            let _ = rules;
            Ok(())
        }
    }
}

/// The folders that hold the sockets of the user's session, including the service manager's bus.
pub fn session_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if cfg!(target_os = "linux") {
        folders.push(format!("/run/user/{}", super::service::user_id()).into());
    }
    folders.extend(super::platform::folder_variable("XDG_RUNTIME_DIR"));
    folders
}

/// For a file with several hard links, returns its device and inode, and its link count.
pub fn hard_links(file: &cap_std::fs::Metadata) -> Option<([u64; 2], u64)> {
    cfg_select! {
        unix => {
            use cap_std::fs::MetadataExt;
            (file.is_file() && file.nlink() > 1).then(|| ([file.dev(), file.ino()], file.nlink()))
        }
        _ => file.is_file().then_some(None)?,
    }
}

/// Whether this user owns a folder, and so could make it readable.
pub fn is_own(folder: &cap_std::fs::Metadata) -> bool {
    cfg_select! {
        unix => cap_std::fs::MetadataExt::uid(folder) == super::service::user_id(),
        _ => folder.is_dir(),
    }
}

/// Creates a symbolic link inside a folder. Its target may be outside.
pub fn link(dir: &cap_std::fs::Dir, name: &str, to: &std::path::Path) -> io::Result<()> {
    cfg_select! {
        unix => dir.symlink_contents(to, name),
        _ => dir.symlink_file(to, name),
    }
}
