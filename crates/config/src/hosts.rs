//! An entry of `policy.hosts` or `policy.local_network`.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// A name, every name below a domain, an address or a range, and perhaps one port of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Name(String),
    /// The domain with a dot before it.
    Below(String),
    Addresses(IpNet),
}

impl HostPattern {
    /// Whether it covers a name, given in lower case. With no port, any port will do.
    pub fn has_name(&self, name: &str, port: Option<u16>) -> bool {
        self.has_port(port)
            && match &self.hosts {
                Hosts::Name(own) => own == name,
                Hosts::Below(ending) => name.ends_with(ending),
                Hosts::Addresses(_) => false,
            }
    }

    pub fn has_address(&self, address: IpAddr, port: Option<u16>) -> bool {
        self.has_port(port)
            && match &self.hosts {
                Hosts::Name(name) => name == "localhost" && address.is_loopback(),
                Hosts::Below(_) => false,
                Hosts::Addresses(range) => range.contains(&address),
            }
    }

    /// The one name that it stands for, if it does.
    pub fn name(&self) -> Option<&str> {
        if let Hosts::Name(name) = &self.hosts { Some(name) } else { None }
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    fn has_port(&self, port: Option<u16>) -> bool {
        self.port.zip(port).is_none_or(|(own, port)| own == port)
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "{typed:?} is not a host; write it as example.com, *.example.com, localhost:5432 or 10.0.0.0/8"
            )
        };
        let text = typed.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().ok().filter(|&port| port != 0).ok_or_else(invalid)?))
            }
            _ => (text, None),
        };
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let is_name =
            |name: &str| !name.contains(['*', ',']) && !name.split('.').any(str::is_empty);
        let name = |text: &str| match url::Host::parse(text) {
            Ok(url::Host::Domain(name)) if is_name(&name) => Ok(name),
            _ => Err(invalid()),
        };
        let range = host.parse().or_else(|_| host.parse::<IpAddr>().map(IpNet::from));
        let hosts = match (range, host.strip_prefix("*.").or(host.strip_prefix('.'))) {
            (Ok(range), _) => Hosts::Addresses(range),
            (_, Some(domain)) => Hosts::Below(format!(".{}", name(domain)?)),
            _ => Hosts::Name(name(host)?),
        };
        Ok(Self { hosts, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.hosts {
            Hosts::Name(name) => name.clone(),
            Hosts::Below(ending) => format!("*{ending}"),
            Hosts::Addresses(it) if it.prefix_len() == it.max_prefix_len() => it.addr().to_string(),
            Hosts::Addresses(range) => range.to_string(),
        };
        match self.port {
            Some(port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Some(port) => write!(f, "{host}:{port}"),
            None => f.write_str(&host),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_read_as_people_type_it_or_is_refused() {
        for (typed, read) in [
            (" Example.COM. ", "example.com"),
            (".example.com:443", "*.example.com:443"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("10.0.0.0/8:80", "10.0.0.0/8:80"),
            ("[::1]:5432", "[::1]:5432"),
            ("fd00::/8", "fd00::/8"),
        ] {
            assert_eq!(typed.parse::<HostPattern>().unwrap().to_string(), read);
        }
        for typed in ["", "*", "https://example.com", "example.com/a", "a:0", "a.*", "a,b", "10.1"]
        {
            assert!(typed.parse::<HostPattern>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_domain_covers_whole_labels_and_a_port_only_itself() {
        let pattern: HostPattern = "*.example.com:443".parse().unwrap();
        assert!(pattern.has_name("a.b.example.com", Some(443)));
        assert!(pattern.has_name("a.example.com", None));
        assert!(!pattern.has_name("a.example.com", Some(80)));
        assert!(
            !pattern.has_name("example.com", None) && !pattern.has_name("badexample.com", None)
        );
    }
}
