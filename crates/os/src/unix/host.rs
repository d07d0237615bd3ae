use std::{ffi::CStr, io, mem::MaybeUninit, process::Command, ptr};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub use super::native::{LAUNCHER, has_desktop, installation_id};
use crate::host::BaseFolders;

pub fn base_folders() -> Option<BaseFolders> {
    let base = directories::BaseDirs::new()?;
    Some(BaseFolders {
        config: base.config_dir().into(),
        state: base.state_dir().unwrap_or(base.data_local_dir()).into(),
        data: base.data_local_dir().into(),
    })
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[expect(unsafe_code, reason = "neither std nor rustix reads the user database")]
pub fn account() -> io::Result<String> {
    const MAX_ENTRY_BYTES: usize = 16 << 10;
    let user = crate::service::user_id();
    let mut entry = MaybeUninit::uninit();
    let mut text = vec![0; MAX_ENTRY_BYTES];
    let mut found = ptr::null_mut();
    // SAFETY: the length is the buffer's. An entry that is found has its name in that buffer.
    unsafe {
        libc::getpwuid_r(user, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        let entry =
            found.as_ref().ok_or_else(|| io::Error::other(format!("user {user} has no name")))?;
        Ok(CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned())
    }
}

pub fn launcher() -> Command {
    Command::new(LAUNCHER)
}

pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
