//! The console's time as this machine works it out, so that the two clocks need not agree.

use std::{
    sync::{Mutex, PoisonError},
    time::{Instant, SystemTime},
};

use ac_protocol::Timestamp;

#[derive(Debug)]
pub struct ConsoleClock(Mutex<Reading>);

/// The last time that the console gave, and this machine's two clocks at that moment.
#[derive(Debug, Clone, Copy)]
struct Reading {
    console: Timestamp,
    monotonic: Instant,
    wall: SystemTime,
}

impl Reading {
    fn take(console: Timestamp) -> Self {
        Self { console, monotonic: Instant::now(), wall: SystemTime::now() }
    }
}

impl ConsoleClock {
    pub fn new(time: Timestamp) -> Self {
        Self(Mutex::new(Reading::take(time)))
    }

    pub fn set(&self, time: Timestamp) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Reading::take(time);
    }

    pub fn now(&self) -> Timestamp {
        self.at(Instant::now(), SystemTime::now())
    }

    /// The monotonic clock stands still while a machine sleeps, and the wall clock can be set back.
    /// So the longer of their two spans counts.
    fn at(&self, now: Instant, wall: SystemTime) -> Timestamp {
        let last = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let passed = wall.duration_since(last.wall).unwrap_or_default().max(now - last.monotonic);
        last.console.saturating_add(passed.as_millis().try_into().unwrap_or(Timestamp::MAX))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_passes_through_a_sleep_and_through_a_clock_that_is_set_back() {
        let now = Instant::now();
        let wall = SystemTime::now();
        let clock = ConsoleClock(Mutex::new(Reading { console: 5000, monotonic: now, wall }));
        let minute = Duration::from_secs(60);
        assert_eq!(clock.at(now, wall + minute), 65_000);
        assert_eq!(clock.at(now + minute, wall - minute), 65_000);
    }
}
