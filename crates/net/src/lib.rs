//! The one dialler, with proxies, TLS and an access proxy's headers; and the listener's certificate.

mod backoff;
mod certificate;
mod dialler;
mod download;
mod error;
mod headers;
pub mod http;
pub mod lines;
mod one_shot_server;
mod pairing;
mod proxy;
pub mod public;
mod tls;
pub mod webhooks;

pub use backoff::Backoff;
pub use certificate::Certificate;
pub use dialler::{Connection, Dialler, Socket, read_body};
pub use download::{DownloadError, download};
pub use error::{ALLOW_LOCAL_NETWORK, DialError, LOCAL_NETWORK_PRIVACY};
pub use headers::parse_header_file;
pub use one_shot_server::OneShotServer;
pub use tls::check_authority;
