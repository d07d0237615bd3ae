use std::{io, path::Path};

use tokio::net::{UnixListener, UnixStream};

// A socket's whole path may be only about 100 bytes long.
use super::native::ShortPath;

const SOCKET_NAME: &str = "control.sock";

pub type Stream = UnixStream;

pub struct Listener(UnixListener);

impl Listener {
    pub fn bind(dir: &Path) -> io::Result<Self> {
        let listener = bind_blocking(dir)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        Ok(self.0.accept().await?.0)
    }
}

pub fn bind_blocking(dir: &Path) -> io::Result<std::os::unix::net::UnixListener> {
    let dir = ShortPath::to(dir)?;
    let _ = std::fs::remove_file(dir.join(SOCKET_NAME));
    std::os::unix::net::UnixListener::bind(dir.join(SOCKET_NAME))
}

#[cfg(target_os = "linux")]
pub fn connect_blocking(dir: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    std::os::unix::net::UnixStream::connect(ShortPath::to(dir)?.join(SOCKET_NAME))
}

pub async fn connect(dir: &Path) -> io::Result<Stream> {
    let dir = ShortPath::to(dir)?;
    UnixStream::connect(dir.join(SOCKET_NAME)).await
}
