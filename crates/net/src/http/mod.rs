//! What the doors that speak HTTP share: a response, and the reading of a request's head.

mod response;

use std::net::IpAddr;

use ac_config::Config;
use hyper::http::{request::Parts, uri::Authority};
pub use response::{Body, Response, status_of};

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
