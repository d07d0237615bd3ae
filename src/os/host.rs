//! The machine and its desktop.

use std::{
    io,
    process::{Command, Stdio},
    time::Duration,
};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::run::{Limits, run};

/// The program that hands a URL to whatever is registered for its scheme.
pub const LAUNCHER: &str = "xdg-open";

/// The machine's host name.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What tells this installation from another, whatever it is named. Empty where there is none.
pub fn installation_id() -> String {
    std::fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().to_owned()
}

/// Whether this process runs as the superuser.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// What the user's service manager says of `ac-agent.service`, such as `active`, if it can be asked.
pub async fn service_state() -> Option<String> {
    let mut command = Command::new("systemctl");
    command.args(["--user", "is-active", "ac-agent.service"]);
    let ran =
        run(command, Limits { time: Duration::from_secs(5), output_bytes: 256 }).await.ok()?;
    Some(ran.stdout.text().trim().to_owned()).filter(|state| !state.is_empty())
}

/// Shows a web page to the person at the desktop.
pub fn open_in_browser(url: &url::Url) -> io::Result<()> {
    // With no desktop, xdg-open would start a text browser on our terminal.
    if ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().all(|name| std::env::var_os(name).is_none())
    {
        return Err(io::Error::other("there is no desktop"));
    }
    open(url.as_str())
}

/// Starts the desktop's launcher on a URL, as one argument, and does not wait for it.
pub fn open(url: &str) -> io::Result<()> {
    let mut command = Command::new(LAUNCHER);
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    super::process::in_new_session(&mut command);
    tokio::process::Command::from(command).spawn().map(drop)
}

/// The requests to stop that a terminal or a service manager sends.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    /// From here on, those signals no longer end the process by themselves.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for the next one.
    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
