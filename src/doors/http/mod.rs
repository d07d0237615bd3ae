//! What the two doors that speak HTTP share: the listeners, and the choice between the doors.
//!
//! A request is [admitted](Site::admit) by its head, so that a stranger's body is never read, and
//! then [answered](Site::answer).

pub mod listener;
mod response;
mod server;

pub use response::{Body, Response, status_of};

use std::net::IpAddr;

use ac_protocol::{ErrorCode, Fault};
use bytes::Bytes;
use hyper::{
    Method, StatusCode, header,
    http::{request::Parts, uri::Authority},
};

use super::{
    House,
    link::Link,
    mcp::{self, Mcp},
    metrics,
    rest::{self, Rest},
};
use crate::{
    config::{Config, Folders},
    verbs::{self, ClaudeDesktop},
};

/// All that the agent serves over HTTP.
pub struct Site {
    house: House,
    link: Link,
    rest: Rest,
    pub mcp: Mcp,
}

/// The way by which a request has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entrance {
    /// The legacy listener.
    Tls,
    /// The listener for MCP clients, which would not take a self-signed certificate.
    Plain,
    /// From anyone, through the console.
    Relay,
}

/// A request that has passed every check that needs no body.
pub enum Admitted {
    Rest(rest::Admitted),
    Mcp(mcp::Admitted),
    Metrics,
}

impl Site {
    pub fn new(house: House, folders: &Folders, link: Link, desktop: ClaudeDesktop) -> Self {
        let rest = Rest::new(house.clone(), folders, link.clone(), desktop);
        Self { mcp: Mcp::new(house.clone()), house, link, rest }
    }

    pub async fn admit(&self, head: &Parts, entrance: Entrance) -> Result<Admitted, Fault> {
        if entrance != Entrance::Relay {
            check_host(head, &self.house.config.current())?;
        }
        let is_for_metrics = head.method == Method::GET
            && head.uri.path() == "/metrics"
            && !head.headers.contains_key(header::ORIGIN);
        let admitted = match (mcp::Address::of(head.uri.path()), entrance) {
            (Some(address), _) => Admitted::Mcp(self.mcp.admit(head, &address)?),
            (None, Entrance::Plain) => {
                return Err(Fault::new(ErrorCode::NotFound, "MCP is served at /mcp and /sse"));
            }
            (None, Entrance::Tls) if is_for_metrics => Admitted::Metrics,
            (None, _) => Admitted::Rest(self.rest.admit(head).await?),
        };
        admitted.check_length(number(head, "content-length").unwrap_or(0))?;
        Ok(admitted)
    }

    pub async fn answer(&self, admitted: Admitted, body: Bytes) -> Result<Response, Fault> {
        admitted.check_length(body.len() as u64)?;
        match admitted {
            Admitted::Rest(admitted) => self.rest.answer(admitted, body).await,
            Admitted::Mcp(admitted) => self.mcp.answer(admitted, body).await,
            Admitted::Metrics => {
                let text = metrics::read(&self.house, &self.link).await?;
                Ok(Response::new(StatusCode::OK, metrics::CONTENT_TYPE, Body::Whole(text.into())))
            }
        }
    }
}

impl Admitted {
    pub fn check_length(&self, bytes: u64) -> Result<(), Fault> {
        let limit = match self {
            Self::Rest(admitted) => admitted.max_body(),
            Self::Mcp(_) => mcp::MAX_MESSAGE_BYTES,
            Self::Metrics => 0,
        };
        if bytes > limit as u64 { Err(verbs::too_large()) } else { Ok(()) }
    }
}

pub fn bearer(head: &Parts) -> &str {
    let credentials = text(head, "authorization").and_then(|value| value.split_once(' '));
    credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .unwrap_or_default()
        .1
        .trim()
}

pub fn text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    str::from_utf8(head.headers.get(name)?.as_bytes()).ok().filter(|value| !value.is_empty())
}

pub fn number(head: &Parts, name: &str) -> Option<u64> {
    text(head, name)?.parse().ok()
}

/// Whether a `Host` or an `Origin` is loopback's, or one that the owner has listed.
pub fn is_own_host(name: &str, config: &Config) -> bool {
    let bare = |name: &str| {
        let name = name.trim().rsplit("://").next()?.trim_end_matches('/');
        let authority = Authority::try_from(name).ok()?;
        Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
    };
    bare(name).is_some_and(|host| {
        host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            || config.allowed_hosts.iter().any(|listed| bare(listed).as_ref() == Some(&host))
    })
}

/// A web page can point a name of its own at loopback, but cannot hide that name.
fn check_host(head: &Parts, config: &Config) -> Result<(), Fault> {
    if text(head, "host").is_some_and(|host| is_own_host(host, config)) {
        return Ok(());
    }
    Err(Fault::new(
        ErrorCode::Policy,
        "this Host is not allowed; the machine's owner can list it under allowed_hosts in agent.toml",
    ))
}
