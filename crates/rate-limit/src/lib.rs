//! Rate limits for the agent and the console, by the generic cell rate algorithm (GCRA): a whole
//! period's events pass at once, and further ones at the limit's average rate.
//!
//! Callers pass the time in. The crate does no I/O and has no background tasks.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// While a [`KeyedLimiter`] tracks this many keys, it refuses new ones.
const MAX_KEYS: usize = 10_000;
/// How often a [`KeyedLimiter`] drops its idle keys, which takes a pass over all of them.
const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

/// A number of events in a period.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    count: u32,
    period: Duration,
}

/// The recent events of one client. Each call names the limit, so the limit can change at any time.
#[derive(Debug, Default)]
pub struct Rate {
    /// When the events so far would have ended, had they come at the limit's average rate.
    busy_until: Option<Instant>,
}

/// One [`Rate`] for each key, such as an address or a token. Threads can share it.
pub struct KeyedLimiter<K> {
    limit: Limit,
    keys: Mutex<Keys<K>>,
}

struct Keys<K> {
    rates: HashMap<K, Rate>,
    prune_at: Option<Instant>,
}

impl Limit {
    /// `count` must not be 0.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period }
    }

    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// The time between two events at the average rate.
    pub fn interval(self) -> Duration {
        self.period / self.count
    }
}

impl Rate {
    /// Counts one event if the limit allows it. If not, returns when it will.
    pub fn take(&mut self, limit: Limit, now: Instant) -> Result<(), Instant> {
        let busy_until = self.after(1, limit, now);
        if busy_until > now + limit.period {
            return Err(busy_until - limit.period);
        }
        self.busy_until = Some(busy_until);
        Ok(())
    }

    /// Counts any number of events, and returns how long the caller must wait to keep the limit.
    pub fn reserve(&mut self, count: u32, limit: Limit, now: Instant) -> Duration {
        let busy_until = self.after(count, limit, now);
        self.busy_until = Some(busy_until);
        busy_until.duration_since(now + limit.period)
    }

    /// Whether no earlier event counts any more, so that the rate can be dropped.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.busy_until.is_none_or(|at| at <= now)
    }

    fn after(&self, count: u32, limit: Limit, now: Instant) -> Instant {
        self.busy_until.map_or(now, |at| at.max(now)) + limit.interval() * count
    }
}

impl<K: Eq + Hash> KeyedLimiter<K> {
    pub fn new(limit: Limit) -> Self {
        Self { limit, keys: Mutex::new(Keys { rates: HashMap::new(), prune_at: None }) }
    }

    /// Counts one event for a key, and returns whether the limit allows it.
    pub fn admit(&self, key: K, now: Instant) -> bool {
        let mut keys = self.keys();
        if keys.prune_at.is_none_or(|at| at <= now) {
            keys.rates.retain(|_, rate| !rate.is_idle(now));
            keys.prune_at = Some(now + PRUNE_INTERVAL);
        }
        if keys.rates.len() >= MAX_KEYS && !keys.rates.contains_key(&key) {
            return false;
        }
        keys.rates.entry(key).or_default().take(self.limit, now).is_ok()
    }

    /// Takes back an admitted event, for a limit that counts only failed attempts.
    pub fn refund(&self, key: &K) {
        if let Some(rate) = self.keys().rates.get_mut(key) {
            rate.busy_until = rate.busy_until.and_then(|at| at.checked_sub(self.limit.interval()));
        }
    }

    fn keys(&self) -> MutexGuard<'_, Keys<K>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_refusal_says_when_there_is_room() {
        let mut rate = Rate::default();
        let now = Instant::now();
        let limit = Limit::per_minute(2);
        assert_eq!(
            [now; 3].map(|at| rate.take(limit, at)),
            [Ok(()), Ok(()), Err(now + MINUTE / 2)]
        );
        assert_eq!(rate.take(limit, now + MINUTE / 2), Ok(()));
    }

    #[test]
    fn each_key_has_its_own_limit_which_a_refund_or_a_minute_restores() {
        let limiter = KeyedLimiter::new(Limit::per_minute(2));
        let now = Instant::now();
        let admitted = ["a", "a", "a", "b"].map(|key| limiter.admit(key, now));
        assert_eq!(admitted, [true, true, false, true]);
        limiter.refund(&"a");
        assert_eq!([now, now, now + MINUTE].map(|at| limiter.admit("a", at)), [true, false, true]);
    }

    #[test]
    fn new_keys_are_refused_while_too_many_are_tracked() {
        let limiter = KeyedLimiter::new(Limit::per_minute(2));
        let now = Instant::now();
        assert!((0..MAX_KEYS).all(|key| limiter.admit(key, now)));
        assert!(!limiter.admit(MAX_KEYS, now));
        assert!(limiter.admit(0, now));
        assert!(limiter.admit(MAX_KEYS, now + MINUTE));
    }
}
