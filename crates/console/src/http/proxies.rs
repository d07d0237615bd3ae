//! Finds a client's address when a reverse proxy stands between it and the console.

use std::{
    net::{AddrParseError, IpAddr, SocketAddr},
    str::FromStr,
};

use axum::http::HeaderMap;
use ipnet::IpNet;

/// The address or network of a proxy that adds its client to `X-Forwarded-For`.
#[derive(Debug, Clone, Copy)]
pub struct TrustedProxy(pub IpNet);

/// The proxies that are trusted to report a client's address.
pub struct Proxies {
    pub named: Vec<TrustedProxy>,
    /// For a console without TLS, which other machines reach only through a proxy that speaks HTTP.
    /// With TLS, a peer on loopback may be a tunnel that passes the client's own header on.
    pub trusts_loopback: bool,
}

impl Proxies {
    /// Reads `X-Forwarded-For` from its end, for as long as a trusted proxy wrote the entry.
    pub fn client(&self, peer: SocketAddr, headers: &HeaderMap) -> IpAddr {
        // As bytes, so that what a client puts at the start cannot spoil what a proxy has added.
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let mut entries = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut client = peer.ip().to_canonical();
        let mut is_trusted = self.trusts_loopback && client.is_loopback() || self.names(client);
        while is_trusted && let Some(address) = entries.next().and_then(parse_entry) {
            client = address;
            is_trusted = self.names(client);
        }
        client
    }

    fn names(&self, address: IpAddr) -> bool {
        self.named.iter().any(|proxy| proxy.0.contains(&address))
    }
}

impl FromStr for TrustedProxy {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map(Self)
    }
}

/// Some proxies add the port.
fn parse_entry(entry: &[u8]) -> Option<IpAddr> {
    let entry = str::from_utf8(entry).ok()?.trim();
    let address = entry.parse().or_else(|_| entry.parse().map(|it: SocketAddr| it.ip()));
    Some(address.ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    fn client(trusts_loopback: bool, peer: &str, lines: &[&str]) -> String {
        let named = ["10.0.0.0/24", "fd00::1"].map(|text| text.parse().unwrap()).into();
        let mut headers = HeaderMap::new();
        for line in lines {
            headers.append("x-forwarded-for", HeaderValue::from_bytes(line.as_bytes()).unwrap());
        }
        let peer = SocketAddr::new(peer.parse().unwrap(), 1);
        Proxies { named, trusts_loopback }.client(peer, &headers).to_string()
    }

    #[test]
    fn only_what_a_trusted_proxy_added_is_believed() {
        for (peer, lines, expected) in [
            ("127.0.0.1", &[][..], "127.0.0.1"),
            ("127.0.0.1", &["192.0.2.9, 192.0.2.1"], "192.0.2.1"),
            ("::ffff:127.0.0.1", &["192.0.2.9", "é,192.0.2.1:50"], "192.0.2.1"),
            ("::1", &["192.0.2.9, 127.0.0.1"], "127.0.0.1"),
            ("127.0.0.1", &["192.0.2.9, unknown"], "127.0.0.1"),
            ("192.0.2.1", &["192.0.2.9"], "192.0.2.1"),
            ("fd00::1", &["192.0.2.9, [2001:db8::1]:50, 10.0.0.7"], "2001:db8::1"),
        ] {
            assert_eq!(client(true, peer, lines), expected, "{peer} {lines:?}");
        }
        assert_eq!(client(false, "127.0.0.1", &["192.0.2.9"]), "127.0.0.1");
    }
}
