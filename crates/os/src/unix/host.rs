use std::{io, process::Command};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub use super::flavour::{LAUNCHER, has_desktop, installation_id};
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
