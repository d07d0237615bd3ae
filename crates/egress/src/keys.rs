//! A model provider's keys. The job holds a placeholder for each, and the real key is put in its
//! requests on their way out, to that provider's servers only.

use std::io;

use ac_config::{HostPattern, Trust};
use ac_net::{Certificate, Pem, Resumption};
use hyper::{HeaderMap, header::HeaderValue};
use serde::{Deserialize, Serialize};

use crate::authority;

/// Some programs tell kinds of key apart by how they begin, as with `sk-ant-oat01-`.
const KNOWN_PREFIX: &str = "sk-";
const MAX_PREFIX_BYTES: usize = 13;
const KEY_HEADERS: [&str; 4] = ["api-key", "authorization", "x-api-key", "x-goog-api-key"];

/// A server that takes a key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    /// A name, or an address with no brackets.
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

#[derive(Default)]
pub struct Keys {
    keys: Vec<Key>,
    /// What the job is shown in each server's place, and what the real server is checked against.
    pub(crate) tls: Option<(Certificate, Trust)>,
}

struct Key {
    placeholder: String,
    value: String,
    servers: Vec<Server>,
}

impl Server {
    pub fn of(url: &str) -> Option<Self> {
        let url =
            url::Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()))?;
        let host = url.host_str()?.trim_matches(['[', ']']).trim_end_matches('.').into();
        Some(Self { host, port: url.port_or_known_default()?, is_tls: url.scheme() == "https" })
    }

    pub fn pattern(&self) -> Option<HostPattern> {
        authority(&self.host, self.port).parse().ok()
    }

    /// The value of its `Host` header.
    pub(crate) fn header(&self) -> String {
        let usual = if self.is_tls { ":443" } else { ":80" };
        let full = authority(&self.host, self.port);
        full.strip_suffix(usual).unwrap_or(&full).into()
    }
}

impl Keys {
    /// Keeps a key, and returns its placeholder.
    pub fn add(&mut self, value: &str, servers: Vec<Server>) -> String {
        let value = value.trim();
        let start = &value[..value.floor_char_boundary(MAX_PREFIX_BYTES)];
        let prefix = start.rfind('-').filter(|_| start.starts_with(KNOWN_PREFIX));
        let prefix = prefix.map_or("", |at| &start[..=at]);
        let placeholder = format!("{prefix}placeholder-{}", ac_os::new_id());
        self.keys.push(Key { placeholder: placeholder.clone(), value: value.into(), servers });
        placeholder
    }

    /// Gets ready to stand in for the servers that use TLS, if any does, and returns the authorities
    /// that the job must then trust, as PEM text: ours, and the machine's, which `trusted` gives.
    pub fn prepare_tls(
        &mut self,
        trusted: impl FnOnce() -> String,
    ) -> io::Result<Option<[String; 2]>> {
        let names: Vec<_> =
            self.servers().filter(|it| it.is_tls).map(|it| it.host.clone()).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let (pem, own) = Pem::with_new_authority(names).map_err(io::Error::other)?;
        let certificate = Certificate::from_pem(&pem, Resumption::Off).map_err(io::Error::other)?;
        let trusted = trusted();
        let is_usable = ac_net::check_authority(&trusted).is_ok();
        let trust = if is_usable { Trust::Authority(trusted.clone()) } else { Trust::Public };
        self.tls = Some((certificate, trust));
        Ok(Some([own, trusted]))
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &Server> {
        self.keys.iter().flat_map(|key| &key.servers)
    }

    pub(crate) fn server(&self, host: &str, port: u16) -> Option<&Server> {
        self.servers().find(|server| server.host == host && server.port == port)
    }

    /// Replaces the placeholders of the keys that a server takes.
    pub(crate) fn fill(&self, server: &Server, headers: &mut HeaderMap) {
        for key in self.keys.iter().filter(|key| key.servers.contains(server)) {
            // A server may quote any other header in its answer.
            for (_, header) in headers.iter_mut().filter(|it| KEY_HEADERS.contains(&it.0.as_str()))
            {
                let Some(text) = header.to_str().ok().filter(|it| it.ends_with(&key.placeholder))
                else {
                    continue;
                };
                if let Ok(filled) =
                    HeaderValue::from_str(&text.replace(&key.placeholder, &key.value))
                {
                    *header = filled;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_only_to_its_own_server_and_its_placeholder_shows_only_its_kind() {
        let [own, plain, other] =
            ["https://a.example/v1", "http://a.example:443", "https://b.example"]
                .map(|url| Server::of(url).unwrap());
        let mut keys = Keys::default();
        let placeholder = keys.add("sk-ant-oat01-made-up\n", vec![own.clone()]);
        assert!(placeholder.starts_with("sk-ant-oat01-placeholder-"));
        assert!(keys.add("made-up-key", vec![other.clone()]).starts_with("placeholder-"));
        for (server, key) in
            [(own, "sk-ant-oat01-made-up"), (plain, &placeholder), (other, &placeholder)]
        {
            let mut headers = HeaderMap::new();
            headers.insert("authorization", format!("Bearer {placeholder}").parse().unwrap());
            keys.fill(&server, &mut headers);
            assert_eq!(headers["authorization"], format!("Bearer {key}"));
        }
    }
}
