//! Local connections between this user's processes. The address is a folder that only the user can
//! enter.

use std::{io, path::Path};

use super::sys::ipc as sys;

/// One connection.
pub type Stream = sys::Stream;

/// Accepts the connections made to one folder.
pub struct Listener(sys::Listener);

impl Listener {
    /// Listens in a folder, replacing any earlier listener. The caller must hold the folder's lock.
    pub fn bind(dir: &Path) -> io::Result<Self> {
        sys::Listener::bind(dir).map(Self)
    }

    /// Waits for a connection.
    pub async fn accept(&self) -> io::Result<Stream> {
        self.0.accept().await
    }
}

/// Connects to the process that listens in a folder.
pub async fn connect(dir: &Path) -> io::Result<Stream> {
    sys::connect(dir).await
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_folder_with_a_long_path_is_reached_and_its_copy_is_not() {
        let root = tempfile::tempdir().unwrap();
        let [dir, copy] = ["x".repeat(120), "copy".into()].map(|name| root.path().join(name));
        [&dir, &copy].map(fs::create_dir).into_iter().for_each(Result::unwrap);
        let listener = Listener::bind(&dir).unwrap();
        for byte in 0..3 {
            let (mut client, mut server) =
                tokio::try_join!(connect(&dir), listener.accept()).unwrap();
            client.write_u8(byte).await.unwrap();
            assert_eq!(server.read_u8().await.unwrap(), byte);
        }
        for entry in fs::read_dir(&dir).unwrap().flatten() {
            // A socket cannot be copied.
            let _ = fs::copy(entry.path(), copy.join(entry.file_name()));
        }
        assert!(connect(&copy).await.is_err());
    }
}
