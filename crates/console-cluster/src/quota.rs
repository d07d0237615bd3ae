//! One machine's share of the console's resources. It outlasts a connection, so reconnecting gains
//! nothing.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use ac_protocol::limits::{MAX_BODY_BYTES, MAX_OPEN_RELAYS};
use ac_rate_limit::{Limit, Rate};
use tokio::{sync::Semaphore, time::Instant};

/// The cost of a connection, an offer or an audit head, each of which rewrites the machine's row.
pub const PROFILE_COST: usize = 100;
/// 1,000 units a second, after a burst of 10,000. A unit is a listed job or a KiB of a job's record.
const RATE_LIMIT: Limit = Limit::new(10_000, Duration::from_secs(10));
/// The active link, and room for those that are in their handshake or closing.
const MAX_LINKS: usize = 8;
/// Connections to its relay that count as authenticated.
const MAX_RELAY_CONNECTIONS: usize = 2 * MAX_OPEN_RELAYS;
/// Half of the relay's limit for all machines, so that one which stops reading cannot block the
/// others.
const MAX_LARGE_BODIES_PER_MACHINE: usize = 2;
/// The limit on its relayed responses that their callers have not read yet.
const MAX_RELAYED_BYTES: usize = 2 * MAX_BODY_BYTES;

pub struct MachineQuota {
    pub links: Arc<Semaphore>,
    pub relay_connections: Arc<Semaphore>,
    pub large_bodies: Arc<Semaphore>,
    pub relayed_bytes: Arc<Semaphore>,
    rate: Mutex<Rate>,
}

impl Default for MachineQuota {
    fn default() -> Self {
        Self {
            links: Semaphore::new(MAX_LINKS).into(),
            relay_connections: Semaphore::new(MAX_RELAY_CONNECTIONS).into(),
            large_bodies: Semaphore::new(MAX_LARGE_BODIES_PER_MACHINE).into(),
            relayed_bytes: Semaphore::new(MAX_RELAYED_BYTES).into(),
            rate: Mutex::default(),
        }
    }
}

impl MachineQuota {
    /// Counts work against the rate limit. A machine that is too fast waits and is not refused, so
    /// nothing is lost.
    pub async fn spend(&self, units: usize) {
        let wait = self.charge(units, Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    fn charge(&self, units: usize, now: Instant) -> Duration {
        let mut rate = self.rate.lock().unwrap_or_else(PoisonError::into_inner);
        rate.reserve(units.try_into().unwrap_or(u32::MAX), RATE_LIMIT, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_rest_earns_no_more_than_another() {
        let quota = MachineQuota::default();
        let now = Instant::now();
        assert_eq!(quota.charge(10_000, now), Duration::ZERO);
        assert_eq!(quota.charge(5, now), Duration::from_millis(5));
        assert_eq!(quota.charge(10_001, now + Duration::from_secs(1000)), Duration::from_millis(1));
    }
}
