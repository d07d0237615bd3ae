//! Finds the proxy that the environment variables name for a server.

use std::net::IpAddr;

use hyper::{Uri, header::HeaderValue};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;

/// The proxies that some variables name.
pub struct Proxies {
    matcher: Matcher,
    exceptions: String,
}

/// An HTTP proxy.
pub struct Proxy(Intercept);

impl Proxies {
    /// Reads each variable by its upper-case name, or else its lower-case one. Empty counts as unset.
    pub fn from(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| {
            let mut values = [name, &name.to_lowercase()].map(&lookup).into_iter().flatten();
            values.find(|value| !value.trim().is_empty()).unwrap_or_default()
        };
        let matcher =
            Matcher::builder().http(variable("HTTP_PROXY")).https(variable("HTTPS_PROXY"));
        Self {
            matcher: matcher.all(variable("ALL_PROXY")).build_lossy(),
            exceptions: variable("NO_PROXY"),
        }
    }

    /// Returns the proxy for a server, unless `NO_PROXY` lists the server.
    pub fn for_server(&self, server: &Uri) -> Option<Proxy> {
        let port =
            server.port_u16().unwrap_or(if server.scheme_str()? == "http" { 80 } else { 443 });
        // hyper-util's own `NO_PROXY` parser supports neither wildcards nor ports.
        if is_listed(&self.exceptions, server.host()?, port) {
            return None;
        }
        self.matcher.intercept(server).map(Proxy)
    }
}

impl Proxy {
    pub(crate) fn uri(&self) -> &Uri {
        self.0.uri()
    }

    /// The value of `Proxy-Authorization`.
    pub fn credentials(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }
}

fn is_listed(list: &str, host: &str, port: u16) -> bool {
    let host = normalize(host);
    list.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).any(|entry| {
        let (pattern, only_port) = split_port(entry);
        only_port.is_none_or(|only| only.parse() == Ok(port)) && matches(&normalize(pattern), &host)
    })
}

/// Splits an entry into its host and port. An IPv6 address has a port only after brackets.
fn split_port(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (entry, None),
    }
}

fn normalize(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

fn matches(pattern: &str, host: &str) -> bool {
    if pattern == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        let first_octets = pattern.strip_suffix(".*").map(|start| start.trim_end_matches(".*"));
        return pattern.parse() == Ok(address)
            || pattern.parse().is_ok_and(|network: IpNet| network.contains(&address))
            || first_octets.is_some_and(|start| host.starts_with(&format!("{start}.")));
    }
    let domain = pattern.trim_start_matches('*').trim_start_matches('.');
    host == domain || host.ends_with(&format!(".{domain}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_no_proxy_lists_gets_no_proxy() {
        for (list, host, is_direct) in [
            ("127.0.0.1:8790", "127.0.0.1", true),
            ("localhost:8790", "localhost", true),
            ("*.localhost", "localhost", true),
            ("*", "127.0.0.1", true),
            ("localhost:443", "localhost", false),
        ] {
            let proxies = Proxies::from(|name| match name {
                "HTTPS_PROXY" => Some("http://proxy.invalid:3128".into()),
                "NO_PROXY" => Some(list.into()),
                _ => None,
            });
            let server = format!("https://{host}:8790").parse().unwrap();
            assert_eq!(proxies.for_server(&server).is_none(), is_direct, "{list}");
        }
    }

    #[test]
    fn no_proxy_takes_domains_wildcards_networks_and_ports() {
        for (list, listed, unlisted) in [
            ("corp", "a.b.corp", "notcorp"),
            (".corp", "corp", "corp.example"),
            ("*.Corp.", "console.corp.", "notcorp"),
            ("a.corp:8790,b.corp:443", "a.corp", "b.corp"),
            ("*.corp:8790, b.example:x", "a.corp", "b.example"),
            ("one two;three,,", "three", "four"),
            ("10.0.0.1:8790", "10.0.0.1", "110.0.0.1"),
            ("10.0.0.0/8, 0.0.1", "10.1.2.3", "11.0.0.1"),
            ("10.1.*.*", "10.1.2.3", "10.12.2.3"),
            ("10.*", "10.1.2.3", "10.example"),
            ("::1", "[::1]", "[::2]"),
            ("[::1]:8790 [::2]:443", "[::1]", "[::2]"),
            ("fd00::/8", "[fd00::1]", "[fe00::1]"),
        ] {
            assert!(is_listed(list, listed, 8790), "{list} has {listed}");
            assert!(!is_listed(list, unlisted, 8790), "{list} lacks {unlisted}");
        }
        assert!(is_listed("*", "10.0.0.1", 443) && !is_listed("", "console", 443));
    }
}
