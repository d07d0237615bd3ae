//! Detects a dead connection from missed heartbeats.

use std::time::{Duration, SystemTime};

use ac_protocol::limits::MISSED_HEARTBEATS;
use tokio::time::Instant;

use super::LinkError;

/// The monotonic clock stands still in sleep and the wall clock does not, so a gap this wide
/// between them means that the machine slept. A clock that was merely set costs one early ping.
const SLEEP_GAP: Duration = Duration::from_secs(5);
/// After a sleep the connection is probably gone, and is given only this long to show otherwise.
const WAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// Tells a live connection from a half-open one. It is handed the time and does no I/O.
///
/// Call [`on_message`](Self::on_message) for each message and [`on_timer`](Self::on_timer) at each [`next_timer`](Self::next_timer).
#[derive(Debug)]
pub struct Liveness {
    interval: Duration,
    last_ping: Instant,
    last_ping_wall: SystemTime,
    dead_at: Instant,
    woke: bool,
}

impl Liveness {
    pub fn new(interval: Duration, now: Instant, wall: SystemTime) -> Self {
        Self {
            interval,
            last_ping: now,
            last_ping_wall: wall,
            dead_at: now + interval * MISSED_HEARTBEATS,
            woke: false,
        }
    }

    pub fn on_message(&mut self, now: Instant) {
        self.dead_at = now + self.interval * MISSED_HEARTBEATS;
        self.woke = false;
    }

    pub fn next_timer(&self) -> Instant {
        self.dead_at.min(self.last_ping + self.interval)
    }

    /// Fails if the connection is dead. Otherwise the caller must send a ping.
    pub fn on_timer(&mut self, now: Instant, wall: SystemTime) -> Result<(), LinkError> {
        if now >= self.dead_at {
            return Err(if self.woke {
                LinkError::Slept
            } else {
                LinkError::Silent(self.interval * MISSED_HEARTBEATS)
            });
        }
        let elapsed = now - self.last_ping;
        let wall_elapsed = wall.duration_since(self.last_ping_wall).unwrap_or_default();
        if wall_elapsed > elapsed + SLEEP_GAP {
            self.dead_at = self.dead_at.min(now + WAKE_TIMEOUT);
            self.woke = true;
        }
        self.last_ping = now;
        self.last_ping_wall = wall;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(15);

    /// Runs the timers against a silent console, with the wall clock put forward by `slept`.
    fn silence(slept: Duration) -> (Duration, LinkError) {
        let start = Instant::now();
        let wall = SystemTime::now();
        let mut liveness = Liveness::new(INTERVAL, start, wall);
        loop {
            let now = liveness.next_timer();
            if let Err(error) = liveness.on_timer(now, wall + (now - start) + slept) {
                return (now - start, error);
            }
        }
    }

    #[test]
    fn silence_ends_a_connection_after_three_heartbeats() {
        assert!(
            matches!(silence(Duration::ZERO), (after, LinkError::Silent(_)) if after == 3 * INTERVAL)
        );
    }

    #[test]
    fn after_a_sleep_the_first_ping_must_be_answered_quickly() {
        let ended = silence(Duration::from_secs(3600));
        assert!(matches!(ended, (after, LinkError::Slept) if after == INTERVAL + WAKE_TIMEOUT));
    }

    #[test]
    fn a_connection_that_answers_survives_a_sleep_and_a_clock_set_back() {
        let start = Instant::now();
        let wall = SystemTime::now();
        let mut liveness = Liveness::new(INTERVAL, start, wall);
        for wall in [wall + 100 * INTERVAL, wall - 100 * INTERVAL, wall, wall] {
            let now = liveness.next_timer();
            liveness.on_timer(now, wall).unwrap();
            liveness.on_message(now);
            assert_eq!(liveness.next_timer(), now + INTERVAL);
        }
    }
}
