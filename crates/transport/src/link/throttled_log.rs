//! Rate-limits the warnings that a console can cause at will, so that it cannot fill the log.

use std::{sync::LazyLock, time::Duration};

use crate::limits::RateLimiter;

const MAX_PER_MINUTE: u32 = 30;
const MAX_CHARS: usize = 400;

static LIMITER: LazyLock<RateLimiter> =
    LazyLock::new(|| RateLimiter::new(MAX_PER_MINUTE, Duration::from_secs(60)));

/// Logs a warning, unless there have been too many. Returns whether it was logged.
pub fn warn(message: &str) -> bool {
    let is_allowed = LIMITER.try_acquire();
    if is_allowed {
        tracing::warn!("{:.MAX_CHARS$}", message.replace(char::is_control, " "));
    }
    is_allowed
}
