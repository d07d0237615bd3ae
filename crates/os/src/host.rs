//! The machine and its desktop.

use std::{io, path::PathBuf, process::Stdio};

use super::{environment, sys::host as sys};

/// The program that hands a URL to whatever is registered for its scheme.
pub const LAUNCHER: &str = sys::LAUNCHER;

/// Where this user's programs keep their folders.
pub struct BaseFolders {
    pub config: PathBuf,
    pub state: PathBuf,
    pub data: PathBuf,
}

/// `None` for a user with no home.
pub fn base_folders() -> Option<BaseFolders> {
    sys::base_folders()
}

/// The machine's host name.
pub fn name() -> String {
    sys::name()
}

/// An id of this installation of the system, independent of its host name. Empty if there is none.
pub fn installation_id() -> String {
    sys::installation_id()
}

/// Whether this process runs as the superuser.
pub fn is_root() -> bool {
    sys::is_root()
}

/// Shows a web page to the person at the desktop.
pub fn open_in_browser(url: &url::Url) -> io::Result<()> {
    if !sys::has_desktop() {
        return Err(io::Error::other("there is no desktop"));
    }
    open(url.as_str())
}

/// Starts the desktop's launcher on a URL, as one argument, and does not wait for it.
pub fn open(url: &str) -> io::Result<()> {
    let mut command = environment::apply(sys::launcher(), &environment::login());
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    super::process::outlive_parent(&mut command);
    tokio::process::Command::from(command).spawn().map(drop)
}

/// The requests to stop that a terminal or a service manager sends.
pub struct StopSignals(sys::StopSignals);

impl StopSignals {
    /// Installs handlers, so that those signals no longer end the process.
    pub fn listen() -> io::Result<Self> {
        sys::StopSignals::listen().map(Self)
    }

    /// Waits for the next signal.
    pub async fn recv(&mut self) {
        self.0.recv().await;
    }
}

/// Whether an address is one of this machine's own. Nothing is sent.
pub fn is_own_address(address: std::net::IpAddr) -> bool {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
    // The system picks the address itself as the source for reaching it.
    let source = || {
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect((address, 1))?;
        socket.local_addr()
    };
    address.is_loopback() || address.is_unspecified() || source().is_ok_and(|it| it.ip() == address)
}
