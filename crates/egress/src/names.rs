//! The names that a job has looked up, by their addresses.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
};

const MAX_ADDRESSES: usize = 20_000;
const MAX_NAMES_PER_ADDRESS: usize = 32;
/// The start of a range that is reserved for benchmarks, and is routed nowhere.
const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

#[derive(Default)]
pub struct Names {
    by_address: HashMap<IpAddr, Vec<String>>,
    /// The names whose connections we carry ourselves. Each gets a made-up address.
    unresolved: Vec<String>,
}

impl Names {
    /// The latest is last.
    pub fn of(&self, address: IpAddr) -> Vec<String> {
        match self.stands_for(address) {
            Some(name) => vec![name.clone()],
            None => self.by_address.get(&address).cloned().unwrap_or_default(),
        }
    }

    pub fn add(&mut self, name: &str, addresses: &[IpAddr]) {
        if self.by_address.len() >= MAX_ADDRESSES {
            self.by_address.clear();
        }
        for &address in addresses {
            let names = self.by_address.entry(address).or_default();
            names.retain(|known| known != name);
            names.drain(..names.len().saturating_sub(MAX_NAMES_PER_ADDRESS - 1));
            names.push(name.into());
        }
    }

    pub fn known_stand_in(&self, name: &str) -> Option<IpAddr> {
        let index = self.unresolved.iter().position(|known| known == name)?;
        Some(Ipv4Addr::from_bits(FIRST_STAND_IN.to_bits() + index as u32).into())
    }

    pub fn stand_in(&mut self, name: &str) -> Option<IpAddr> {
        if self.known_stand_in(name).is_none() && self.unresolved.len() < MAX_ADDRESSES {
            self.unresolved.push(name.into());
        }
        self.known_stand_in(name)
    }

    pub fn is_stand_in(&self, address: IpAddr) -> bool {
        self.stands_for(address).is_some()
    }

    fn stands_for(&self, address: IpAddr) -> Option<&String> {
        let IpAddr::V4(address) = address else { return None };
        self.unresolved.get(address.to_bits().checked_sub(FIRST_STAND_IN.to_bits())? as usize)
    }
}
