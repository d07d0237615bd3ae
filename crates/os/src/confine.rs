//! Having the kernel hold a command, and all that it starts, to a set of rules.

use std::{
    io,
    path::PathBuf,
    process::Command,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

/// A command may read all but what is hidden, and write only what is writable. It cannot signal or
/// inspect other processes, or reach their local sockets. Every path is absolute and has no link.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub hidden: Vec<PathBuf>,
    /// Exceptions to what is hidden.
    pub readable: Vec<PathBuf>,
    /// These are exceptions to what is hidden too.
    pub writable: Vec<PathBuf>,
    pub network: bool,
    /// Environment variables that the command does not get.
    pub withheld: Vec<String>,
    #[serde(skip)]
    pub curfew: Option<ChildNetworkBlock>,
}

/// Ends the network for processes that start later, and leaves it to those that run already.
///
/// That is how a coding runtime reaches its model while its commands reach nothing.
#[derive(Debug, Clone, Default)]
pub struct ChildNetworkBlock(Arc<OnceLock<Vec<Identity>>>);

/// A process's id and its start time.
pub(super) type Identity = (u32, u64);

impl ChildNetworkBlock {
    /// Whether this system can enforce one.
    pub const WORKS: bool = cfg!(target_os = "linux");

    /// Exempts this process's present descendants, and no others from now on.
    pub fn begin(&self) {
        self.0.get_or_init(|| {
            cfg_select! {
                target_os = "linux" => super::linux::confine::descendants(),
                _ => Vec::new(),
            }
        });
    }

    #[cfg(target_os = "linux")]
    pub(super) fn admits(&self, process: impl FnOnce() -> Option<Identity>) -> bool {
        self.0.get().is_none_or(|exempt| process().is_some_and(|it| exempt.contains(&it)))
    }
}

/// The name of what enforces rules here, or what this machine lacks for that.
pub fn available() -> Result<&'static str, String> {
    cfg_select! {
        target_os = "linux" => super::linux::confine::available(),
        target_os = "macos" => super::seatbelt::available(),
        _ => Err("there is no sandbox for Windows".into()),
    }
}

/// Gives a command that runs this one under the rules. Its stdio is to be set afterwards.
pub fn apply(mut command: Command, rules: &Rules) -> io::Result<Command> {
    available().map_err(io::Error::other)?;
    for name in &rules.withheld {
        command.env_remove(name);
    }
    cfg_select! {
        target_os = "linux" => super::linux::confine::apply(command, rules),
        target_os = "macos" => super::seatbelt::apply(&command, rules),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// Holds the calling thread to the rules for paths, for the rest of its life, where the system can.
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

/// Where the user's session keeps its sockets, the service manager's bus among them.
pub fn session_folders() -> Vec<PathBuf> {
    let usual = cfg!(target_os = "linux")
        .then(|| format!("/run/user/{}", super::service::user_id()).into());
    usual.into_iter().chain(super::platform::folder_variable("XDG_RUNTIME_DIR")).collect()
}

/// For a file with several names: what tells it from other files, and how many names it has.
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

/// Makes a symbolic link inside a folder, which may lead out of it.
pub fn link(dir: &cap_std::fs::Dir, name: &str, to: &std::path::Path) -> io::Result<()> {
    cfg_select! {
        unix => dir.symlink_contents(to, name),
        _ => dir.symlink_file(to, name),
    }
}
