//! Connections between this user's processes, named by a folder that only the user can enter.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixStream};

const SOCKET_NAME: &str = "control.sock";

/// One connection.
pub type Stream = UnixStream;

/// Accepts the connections made to one folder.
pub struct Listener(UnixListener);

impl Listener {
    /// Takes the folder's socket over. The caller must hold the folder's lock.
    pub fn bind(dir: &Path) -> io::Result<Self> {
        let dir = File::open(dir)?;
        let _ = std::fs::remove_file(short_path(&dir));
        UnixListener::bind(short_path(&dir)).map(Self)
    }

    /// Waits for a connection.
    pub async fn accept(&self) -> io::Result<Stream> {
        Ok(self.0.accept().await?.0)
    }
}

/// Connects to the process that listens in a folder.
pub async fn connect(dir: &Path) -> io::Result<Stream> {
    let dir = File::open(dir)?;
    UnixStream::connect(short_path(&dir)).await
}

/// A socket's path may be only 107 bytes long, so the folder is named by its descriptor.
fn short_path(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET_NAME}", dir.as_raw_fd()).into()
}
