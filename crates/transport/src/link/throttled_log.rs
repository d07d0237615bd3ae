//! Warnings that a console can cause at will, and must not be able to fill the log with.

use std::{
    fmt::Arguments,
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use ac_dispatch::{Limit, Rate};
use tokio::time::Instant;

const LIMIT: Limit = Limit::new(30, Duration::from_secs(60));
const MAX_CHARS: usize = 400;

static RATE: LazyLock<Mutex<Rate>> = LazyLock::new(Mutex::default);

/// Logs a complaint, unless there have been too many. Says whether it did.
pub fn complain(complaint: Arguments) -> bool {
    let has_room =
        RATE.lock().unwrap_or_else(PoisonError::into_inner).take(LIMIT, Instant::now()).is_ok();
    if has_room {
        tracing::warn!("{:.MAX_CHARS$}", complaint.to_string().replace(char::is_control, " "));
    }
    has_room
}
