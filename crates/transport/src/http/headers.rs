//! Reads a request's headers.

use std::net::IpAddr;

use ac_config::Config;
use axum::http::{HeaderMap, uri::Authority};

/// Returns a header's value, unless it is missing, empty or not UTF-8.
pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|value| !value.is_empty())
}

pub fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    text(headers, name)?.parse().ok()
}

/// Returns the bearer token, which is empty if there is none.
pub fn bearer(headers: &HeaderMap) -> &str {
    match text(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
        _ => "",
    }
}

/// Whether a header such as `Host` or `Origin` names loopback, or a host in `allowed_hosts`.
pub fn names_allowed_host(headers: &HeaderMap, name: &str, config: &Config) -> bool {
    let Some(host) = text(headers, name).and_then(bare_host) else { return false };
    host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || config.allowed_hosts.iter().any(|listed| bare_host(listed).as_ref() == Some(&host))
}

/// Strips the scheme, port, brackets and trailing dot, and converts to lower case.
fn bare_host(name: &str) -> Option<String> {
    let name = name.trim().rsplit("://").next()?.trim_end_matches('/');
    let authority = Authority::try_from(name).ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}
