//! Which peers a job may reach. This module does no I/O.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use ac_config::HostPattern;
use ac_net::public::{is_local_name, is_public};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NetworkPolicy {
    /// Without this, the job has only its own loopback.
    pub is_on: bool,
    /// The only public hosts that it may reach, if there is a list.
    pub hosts: Option<Vec<HostPattern>>,
    /// Hosts that it may reach, whether they are public or not.
    pub local: Vec<HostPattern>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Refusal {
    NoNetwork,
    /// The host is on this machine or its network.
    Local,
    NotListed,
}

impl NetworkPolicy {
    /// Decides about an address, given the names that the job has looked it up by.
    pub fn check(&self, peer: SocketAddr, names: &[String], is_own: bool) -> Result<(), Refusal> {
        let port = Some(peer.port());
        let covers = |pattern: &HostPattern| {
            pattern.has_address(peer.ip(), port)
                || names.iter().any(|it| pattern.has_name(it, port))
        };
        self.decide(covers, is_own || !is_public(peer.ip()))
    }

    /// Decides about a name that only the machine's proxy can look up.
    pub fn check_unresolved(&self, name: &str, port: Option<u16>) -> Result<(), Refusal> {
        self.decide(|it| it.has_name(name, port), is_local_name(name) || !name.contains('.'))
    }

    /// Decides whether a name may be looked up, since the query itself carries data out.
    pub fn check_lookup(&self, name: &str) -> Result<(), Refusal> {
        self.decide(|it| it.has_name(name, None), false)
    }

    /// The ports of the machine's loopback that are open. `None` stands for every port.
    pub fn loopback_ports(&self) -> Vec<Option<u16>> {
        let loopbacks = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let is_open = |it: &&HostPattern| {
            self.is_on && loopbacks.into_iter().any(|address| it.has_address(address, it.port()))
        };
        self.local.iter().filter(is_open).map(HostPattern::port).collect()
    }

    fn decide(&self, covers: impl Fn(&HostPattern) -> bool, is_local: bool) -> Result<(), Refusal> {
        if !self.is_on {
            Err(Refusal::NoNetwork)
        } else if self.local.iter().any(&covers) {
            Ok(())
        } else if is_local {
            Err(Refusal::Local)
        } else if self.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(&covers)) {
            Ok(())
        } else {
            Err(Refusal::NotListed)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Refusal::*, *};

    fn patterns(list: &str) -> Vec<HostPattern> {
        list.split(' ').map(|it| it.parse().unwrap()).collect()
    }

    fn check(policy: &NetworkPolicy, peer: &str, name: &str) -> Result<(), Refusal> {
        policy.check(peer.parse().unwrap(), &[name.into()], false)
    }

    #[test]
    fn by_default_only_public_addresses_are_open_whatever_their_names() {
        let policy = NetworkPolicy { is_on: true, ..NetworkPolicy::default() };
        assert_eq!(check(&policy, "11.0.0.1:22", "a.example"), Ok(()));
        for peer in
            ["127.0.0.1:80", "10.0.0.1:80", "169.254.169.254:80", "[fe80::1]:80", "[::1]:80"]
        {
            assert_eq!(check(&policy, peer, "a.example"), Err(Local), "{peer}");
        }
        assert_eq!(policy.check("11.0.0.1:22".parse().unwrap(), &[], true), Err(Local));
        assert_eq!(policy.check_unresolved("a.example", None), Ok(()));
        assert_eq!(policy.check_unresolved("intranet", None), Err(Local));
        assert_eq!(check(&NetworkPolicy::default(), "11.0.0.1:22", ""), Err(NoNetwork));
    }

    #[test]
    fn a_loopback_port_is_open_only_if_local_network_names_it() {
        let ports = |is_on, local| {
            NetworkPolicy { is_on, hosts: None, local: patterns(local) }.loopback_ports()
        };
        assert_eq!(ports(true, "db.corp 10.0.0.0/8:80"), []);
        assert_eq!(ports(true, "localhost:5432 127.0.0.1:80 db.corp:1"), [Some(5432), Some(80)]);
        assert_eq!(ports(true, "localhost"), [None]);
        assert_eq!(ports(false, "localhost"), []);
    }

    #[test]
    fn hosts_narrows_and_only_local_network_opens() {
        let policy = NetworkPolicy {
            is_on: true,
            hosts: Some(patterns("*.a.example:443 10.0.0.9 12.0.0.0/8")),
            local: patterns("localhost:5432 db.corp 10.1.0.0/16:80"),
        };
        for (peer, name, decision) in [
            ("11.0.0.1:443", "x.a.example", Ok(())),
            ("11.0.0.1:22", "x.a.example", Err(NotListed)),
            ("11.0.0.1:443", "b.example", Err(NotListed)),
            ("12.0.0.1:443", "", Ok(())),
            ("10.0.0.9:443", "x.a.example", Err(Local)),
            ("[::1]:5432", "", Ok(())),
            ("127.0.0.1:5433", "", Err(Local)),
            ("10.2.0.1:1", "db.corp", Ok(())),
            ("10.1.2.3:80", "", Ok(())),
            ("10.1.2.3:81", "", Err(Local)),
        ] {
            assert_eq!(check(&policy, peer, name), decision, "{peer} {name}");
        }
        assert_eq!(policy.check_lookup("db.corp"), Ok(()));
        assert_eq!(policy.check_lookup("data.b.example"), Err(NotListed));
    }
}
