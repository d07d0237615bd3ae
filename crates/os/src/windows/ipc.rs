//! Named pipes. Their names are shared by all users, so each listener picks one that cannot be
//! guessed, and a client checks whose pipe it has reached.

use std::{fs, io, mem, path::Path, time::Duration};

use tokio::{
    net::windows::named_pipe::{ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions},
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::either::Either;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;

use super::{
    files, has_code,
    security::{Access, OwnerOnly},
};

/// Holds the random part of the pipe's name.
const NAME_FILE: &str = "control.pipe";
/// A pipe is busy from one client's arrival until the listener has made its next instance.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const BUSY_RETRY: Duration = Duration::from_millis(5);

pub type Stream = Either<NamedPipeServer, NamedPipeClient>;

pub struct Listener {
    name: String,
    /// One instance always exists, so that the name is never free for another to take.
    waiting: Mutex<NamedPipeServer>,
}

impl Listener {
    pub fn bind(dir: &Path) -> io::Result<Self> {
        let nonce = crate::random::<16>();
        let name = pipe_name(dir, &nonce)?;
        let first = create(&name, true)?;
        fs::write(dir.join(NAME_FILE), nonce)?;
        Ok(Self { name, waiting: Mutex::new(first) })
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        let mut waiting = self.waiting.lock().await;
        let connected = waiting.connect().await;
        let instance = mem::replace(&mut *waiting, create(&self.name, false)?);
        connected.map(|()| Either::Left(instance))
    }
}

pub async fn connect(dir: &Path) -> io::Result<Stream> {
    let name = pipe_name(dir, &fs::read(dir.join(NAME_FILE))?)?;
    let deadline = Instant::now() + BUSY_TIMEOUT;
    let client = loop {
        // These options let the server identify us, and not act as us.
        match ClientOptions::new().open(&name) {
            Err(error) if has_code(&error, &[ERROR_PIPE_BUSY]) && Instant::now() < deadline => {
                sleep(BUSY_RETRY).await;
            }
            client => break client?,
        }
    };
    // Anyone may have taken the name of a listener that has died.
    if !Access::of(&client)?.is_ours()? {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "another user owns the pipe"));
    }
    Ok(Either::Right(client))
}

/// The folder's identity keeps a copy of it from reaching the original's listener.
fn pipe_name(dir: &Path, nonce: &[u8]) -> io::Result<String> {
    Ok(format!(r"\\.\pipe\ac-agent-{}-{}", files::identity(dir)?, hex::encode(nonce)))
}

fn create(name: &str, is_first: bool) -> io::Result<NamedPipeServer> {
    let security = OwnerOnly::object()?;
    let mut attributes = security.attributes();
    let mut options = ServerOptions::new();
    options.first_pipe_instance(is_first).reject_remote_clients(true);
    // SAFETY: the attributes and their descriptor outlive the call.
    unsafe { options.create_with_security_attributes_raw(name, (&raw mut attributes).cast()) }
}
