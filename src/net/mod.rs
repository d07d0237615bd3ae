//! The one dialler: proxies, TLS, and the headers that an access proxy wants.

mod backoff;
mod dialler;
mod error;
mod headers;
mod pairing;
mod tls;

pub use backoff::Backoff;
pub use dialler::{Connection, Dialler, Socket, read_body};
pub use error::DialError;
pub use headers::parse_header_file;
pub use tls::check_authority;
