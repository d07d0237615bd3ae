//! The servers that a credential may be sent to.

use ac_config::HostPattern;
use url::Url;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server {
    /// A name, or an address with no brackets.
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

/// The paths of a server that begin in one way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub server: Server,
    pub path: String,
}

impl Server {
    pub fn of(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()))?;
        let host = url.host_str()?.trim_matches(['[', ']']).trim_end_matches('.').into();
        Some(Self { host, port: url.port_or_known_default()?, is_tls: url.scheme() == "https" })
    }

    pub fn pattern(&self) -> Option<HostPattern> {
        authority(&self.host, self.port).parse().ok()
    }

    /// The value of its `Host` header.
    pub fn header(&self) -> String {
        let usual = if self.is_tls { ":443" } else { ":80" };
        let full = authority(&self.host, self.port);
        full.strip_suffix(usual).unwrap_or(&full).into()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        let scheme = if self.is_tls { "https" } else { "http" };
        format!("{scheme}://{}{path}", self.header())
    }
}

impl Target {
    /// Reads an HTTPS address that has no scheme, such as `example.com/v1/`.
    pub fn of(address: &str) -> Self {
        let (host, path) = address.split_at(address.find('/').unwrap_or(address.len()));
        Self { server: Server { host: host.into(), port: 443, is_tls: true }, path: path.into() }
    }

    pub fn whole(server: &Server) -> Self {
        Self { server: server.clone(), path: String::new() }
    }

    pub fn contains(&self, server: &Server, path: &str) -> bool {
        let is_inside = self.path.is_empty() || path.starts_with(&self.path) && is_plain(path);
        self.server == *server && is_inside
    }
}

/// Whether a server can read a path in only one way.
pub fn is_plain(path: &str) -> bool {
    !path.contains("..") && path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:".contains(c))
}

/// Writes `host:port`, with brackets around an IPv6 address.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
