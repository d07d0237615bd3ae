use std::{env, io, process::Command};

use tokio::signal::windows::{self as signal, CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};
use winapi_util::sysinfo::{ComputerNameKind, get_computer_name};
use windows_registry::LOCAL_MACHINE;

pub use super::security::this_user as account;
use super::{process::PARENT_ENDED, system_root};
use crate::{host::BaseFolders, platform::folder_variable};

pub const LAUNCHER: &str = "rundll32.exe";

pub fn base_folders() -> Option<BaseFolders> {
    let known = directories::BaseDirs::new;
    let config = folder_variable("APPDATA").or_else(|| Some(known()?.config_dir().into()))?;
    let data =
        folder_variable("LOCALAPPDATA").or_else(|| Some(known()?.data_local_dir().into()))?;
    Some(BaseFolders { config, state: data.clone(), data })
}

pub fn name() -> String {
    let name = get_computer_name(ComputerNameKind::PhysicalDnsHostname).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

pub fn installation_id() -> String {
    let key = LOCAL_MACHINE.open(r"SOFTWARE\Microsoft\Cryptography");
    key.and_then(|key| key.get_string("MachineGuid")).unwrap_or_default()
}

pub fn is_root() -> bool {
    false
}

pub fn has_desktop() -> bool {
    env::var_os("SSH_CONNECTION").is_none()
}

pub fn launcher() -> Command {
    let mut command = Command::new(system_root().join("System32").join(LAUNCHER));
    command.arg("url.dll,FileProtocolHandler");
    command
}

pub struct StopSignals(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(
            signal::ctrl_c()?,
            signal::ctrl_break()?,
            signal::ctrl_close()?,
            signal::ctrl_shutdown()?,
        ))
    }

    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
            _ = self.3.recv() => {}
            () = PARENT_ENDED.notified() => {}
        }
    }
}
