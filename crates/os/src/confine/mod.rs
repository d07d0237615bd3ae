//! The kernel's sandbox for a command and all of its descendants.
//!
//! [`Rules`] say what the command finds at each path, and a [`Guard`] makes the decisions that
//! depend on a call's arguments. A helper process, which is this program started again, passes both
//! to [`run`]. `docs/architecture.md` explains the three backends.

mod guard;
mod network_block;
mod probe;
mod rules;
#[cfg(any(target_os = "macos", all(test, unix)))]
mod seatbelt;
mod tree_lock;

use std::{
    ffi::OsStr,
    fmt, io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

pub use guard::{
    Change, Guard, INNER_ROOT, Route, SET_ASIDE_EXTENSION, StartError, Verdict, inner_path,
};
pub use network_block::ChildNetworkBlock;
pub use probe::{PROBE_COMMAND, available, how_to_enable_namespaces, probe, probe_in, probe_main};
pub use rules::{Access, NAME_SERVER, Rules};
use serde::{Deserialize, Serialize};
pub use tree_lock::{TreeLock, TreeLockGuard};

/// A way to enforce [`Rules`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    /// The command has its own view of the files, its own processes and its own network.
    Namespaces,
    /// The command shares all of those with the machine, and is refused what is not its own.
    Landlock,
    /// The same, on macOS.
    Seatbelt,
}

impl Backend {
    /// This system's backends, best first.
    pub const ALL: &[Self] = cfg_select! {
        target_os = "linux" => &[Self::Namespaces, Self::Landlock],
        target_os = "macos" => &[Self::Seatbelt],
        _ => &[],
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        }
    }

    pub fn named(name: &OsStr) -> Option<Self> {
        Self::ALL.iter().copied().find(|backend| name == backend.name())
    }

    /// Whether a [`Guard`] sees each change to the owner's files.
    pub fn has_broker(self) -> bool {
        self != Self::Seatbelt
    }

    /// Whether a command can find another file at a path than the machine has there.
    pub fn has_mounts(self) -> bool {
        self == Self::Namespaces
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a helper process knows before it has its rules.
pub struct Helper<'a> {
    pub backend: Backend,
    /// It was started by [`spawn_helper`](crate::tree::ProcessTree::spawn_helper), whose caller ends
    /// the processes that the command leaves. Otherwise the helper ends them, and passes its own
    /// signals on to the command.
    pub is_supervised: bool,
    /// Any of the helper's processes may call it.
    pub start_failed: &'a dyn Fn(StartError),
}

/// A command and all that confines it.
pub struct Confined {
    pub rules: Rules,
    /// It must set each variable that it needs.
    pub command: Command,
    pub guard: &'static dyn Guard,
}

/// Runs the command that `load` gives, and returns once it has ended with all of its descendants.
///
/// This takes the process over, so it must have no other thread, and must exit afterwards. `load` may
/// run in a child. It can wait for its rules, since the sandbox is being built meanwhile.
pub fn run(helper: &Helper, load: impl FnOnce() -> io::Result<Confined>) -> io::Result<ExitStatus> {
    cfg_select! {
        target_os = "linux" => super::linux::confine::run(helper, load),
        target_os = "macos" => seatbelt::run(helper, &load()?),
        _ => {
            let _ = (helper, load);
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}

/// Connects to a port on the loopback of a command that has a network of its own.
pub async fn connect_inside(inbound: PathBuf, port: u16) -> io::Result<tokio::net::TcpStream> {
    cfg_select! {
        target_os = "linux" => {
            let connect = move || super::linux::confine::connect_inside(&inbound, port);
            let stream = super::blocking(connect).await?;
            stream.set_nonblocking(true)?;
            tokio::net::TcpStream::from_std(stream)
        }
        _ => {
            let _ = (inbound, port);
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}

/// Ends this process as another one has ended, by the same signal if there was one.
pub fn exit_like(status: ExitStatus) -> ! {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        super::unix::inherited::die_by(signal);
    }
    std::process::exit(status.code().unwrap_or(1))
}

/// Limits the calling thread to some paths for the rest of its life, where the system can.
pub fn restrict_thread(readable: &[PathBuf], writable: &[PathBuf]) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => super::linux::confine::restrict_thread(readable, writable),
        _ => {
            let _ = (readable, writable);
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

/// The folders of the system and its package managers, which hold nobody's own files.
pub fn system_folders() -> impl Iterator<Item = &'static Path> {
    let folders = if cfg!(target_os = "macos") {
        "/Applications /Library/Apple /Library/Developer /Library/Filesystems /Library/Fonts \
         /Library/Frameworks /Library/Java /Library/Perl /Library/Preferences /Library/Python \
         /Library/Ruby /System/Cryptexes /System/Library /System/Volumes/Preboot/Cryptexes /bin /etc \
         /nix/store /opt /sbin /usr /var/db/timezone /var/db/xcode_select_link /var/select"
    } else {
        "/bin /etc /gnu/store /home/linuxbrew/.linuxbrew /lib /lib32 /lib64 /libx32 /nix/store \
         /nix/var/nix/profiles /opt /run/current-system /sbin /snap /sys /usr \
         /var/cache/fontconfig /var/lib/alternatives /var/lib/ca-certificates /var/lib/dpkg \
         /var/lib/gems /var/lib/ghc /var/lib/rpm /var/lib/texmf"
    };
    folders.split_whitespace().map(Path::new)
}

/// Whether a folder holds devices, processes or other programs' sockets. No job sees all of one.
pub fn is_special_folder(path: &Path) -> bool {
    ["/dev", "/proc", "/run", "/tmp"].iter().any(|special| path == *special)
}

/// Whether a file has more than one hard link.
pub fn has_other_links(file: &cap_std::fs::Metadata) -> bool {
    cfg_select! {
        unix => cap_std::fs::MetadataExt::nlink(file) > 1,
        _ => {
            let _ = file;
            false
        }
    }
}
