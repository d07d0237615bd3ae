//! Limits that several transports share. `docs/limits.md` lists them.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ac_rate_limit::{Limit, Rate};
use tokio::time::Instant;

/// How many connections over a listener's limit are accepted only to be told that it is busy.
pub const MAX_REFUSED_CONNECTIONS: usize = 32;
/// How long a client may take over a handshake, a request's head, the next part of a body, or
/// reading a response.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many bodies over [`LARGE_BODY_BYTES`] a listener holds at once. The others wait.
pub const MAX_LARGE_BODIES: usize = 2;
pub const LARGE_BODY_BYTES: usize = 1 << 20;
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A rate limit that tasks can share.
pub struct RateLimiter {
    limit: Limit,
    rate: Mutex<Rate>,
}

impl RateLimiter {
    /// Allows a burst of `count`, and after that `count` in each `period`.
    pub fn new(count: u32, period: Duration) -> Self {
        Self { limit: Limit::new(count, period), rate: Mutex::default() }
    }

    /// Counts one use. Returns `false` if it is over the limit.
    pub fn try_acquire(&self) -> bool {
        let mut rate = self.rate.lock().unwrap_or_else(PoisonError::into_inner);
        rate.take(self.limit, Instant::now()).is_ok()
    }
}
