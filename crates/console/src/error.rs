//! The reasons why the console cannot start.

use std::{io, net::SocketAddr, path::PathBuf};

use ac_console_store::OpenError;

/// The console cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Folder(#[from] OpenError),
    #[error("cannot listen on {address}; choose another address with --listen")]
    Listen { address: SocketAddr, source: io::Error },
    #[error(
        "plain HTTP is served on loopback only; to listen on {0}, add --self-signed, or --tls-cert and --tls-key"
    )]
    PlainOffLoopback(SocketAddr),
    #[error("cannot use {}: {cause}", path.display())]
    Certificate { path: PathBuf, cause: String },
}
