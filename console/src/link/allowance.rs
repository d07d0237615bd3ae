//! One machine's share of the console. It outlasts a connection, so redialling gains nothing.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use ac_protocol::limits::{MAX_BODY_BYTES, MAX_OPEN_RELAYS};
use tokio::sync::Semaphore;

/// For a connection, an offer or an audit head, each of which has the machine's row written anew.
pub const PROFILE_COST: usize = 100;
/// The time that pays for one unit, which is a listed job or a kibibyte of a job's record.
const UNIT: Duration = Duration::from_millis(1);
/// How far ahead of its pace a machine may be.
const BURST: Duration = Duration::from_secs(10);

/// The seated one, and room for those that are greeting or leaving.
const MAX_LINKS: usize = 8;
/// Connections to its relay that do not count as strangers'.
const MAX_VISITORS: usize = 2 * MAX_OPEN_RELAYS;
/// Fewer than the console's turns, so that a machine which takes no data cannot hold them all.
const MAX_LONG_BODIES: usize = crate::relay::MAX_LONG_BODIES / 2;
/// Of its relayed responses, until their callers have read them.
const MAX_RELAYED_BYTES: usize = 2 * MAX_BODY_BYTES;

pub struct Allowance {
    pub links: Arc<Semaphore>,
    pub visitors: Arc<Semaphore>,
    pub long_bodies: Arc<Semaphore>,
    pub relayed_bytes: Arc<Semaphore>,
    /// When all that it has spent is paid for.
    paid_at: Mutex<Instant>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            links: Semaphore::new(MAX_LINKS).into(),
            visitors: Semaphore::new(MAX_VISITORS).into(),
            long_bodies: Semaphore::new(MAX_LONG_BODIES).into(),
            relayed_bytes: Semaphore::new(MAX_RELAYED_BYTES).into(),
            paid_at: Instant::now().into(),
        }
    }
}

impl Allowance {
    /// A machine that is too fast is made to wait, and not refused, so that nothing is lost.
    pub async fn spend(&self, units: usize) {
        let wait = self.charge(units, Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    fn charge(&self, units: usize, now: Instant) -> Duration {
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_at = paid_at.max(now) + UNIT * units.try_into().unwrap_or(u32::MAX);
        paid_at.duration_since(now + BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_rest_earns_no_more_than_another() {
        let (allowance, now) = (Allowance::default(), Instant::now());
        assert_eq!(allowance.charge(10_000, now), Duration::ZERO);
        assert_eq!(allowance.charge(5, now), 5 * UNIT);
        assert_eq!(allowance.charge(10_001, now + 100 * BURST), UNIT);
    }
}
