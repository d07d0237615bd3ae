//! Answers a job's DNS queries from the machine's own resolver. Only addresses can be asked for.

use std::net::IpAddr;

use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};

use crate::{Egress, lock, look_up};

const TIME_TO_LIVE_SECONDS: u32 = 30;
/// This many fit in the smallest datagram that a resolver accepts.
const MAX_ANSWERS: usize = 8;
const HTTPS_PORT: u16 = 443;

impl Egress {
    /// Returns `None` for something that is not a query.
    pub fn resolve(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        if let QTYPE::TYPE(wanted @ (TYPE::A | TYPE::AAAA)) = question.qtype {
            let mut addresses = self.addresses(&question.qname.to_string().to_ascii_lowercase());
            // A job cannot tell which routes the machine has, so it gets IPv6 only as a last resort.
            if addresses.iter().any(IpAddr::is_ipv4) {
                addresses.retain(IpAddr::is_ipv4);
            }
            if addresses.is_empty() {
                *reply.rcode_mut() = RCODE::NameError;
            }
            addresses.retain(|address| address.is_ipv4() == (wanted == TYPE::A));
            for address in addresses.into_iter().take(MAX_ANSWERS) {
                let data = match address {
                    IpAddr::V4(address) => RData::A(address.into()),
                    IpAddr::V6(address) => RData::AAAA(address.into()),
                };
                let name = question.qname.clone();
                reply.answers.push(ResourceRecord::new(
                    name,
                    CLASS::IN,
                    TIME_TO_LIVE_SECONDS,
                    data,
                ));
            }
        }
        reply.build_bytes_vec_compressed().ok()
    }

    fn addresses(&self, name: &str) -> Vec<IpAddr> {
        let is_name = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        if !is_name {
            return Vec::new();
        }
        if let Err(refusal) = self.policy.check_lookup(name) {
            let _ = self.note(name, None, Err(refusal));
            return Vec::new();
        }
        if self.keys.servers().any(|server| server.host == name) {
            return lock(&self.names).stand_in(name).into_iter().collect();
        }
        if let Some(stand_in) = lock(&self.names).known_stand_in(name) {
            return vec![stand_in];
        }
        let found = look_up(name);
        let mut names = lock(&self.names);
        if found.is_empty()
            && self.policy.check_unresolved(name, None).is_ok()
            && self.proxy_for(name, HTTPS_PORT, true).is_some()
        {
            return names.stand_in(name).into_iter().collect();
        }
        names.add(name, &found);
        found
    }
}
