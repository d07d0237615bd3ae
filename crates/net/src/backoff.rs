use std::time::Duration;

use ::backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// Short, because most failures are a console that is restarting.
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// Each delay varies randomly by this fraction, so that many agents do not reconnect at once.
const JITTER: f64 = 0.5;

/// Growing, jittered delays between attempts. It never gives up.
///
/// The `backoff` crate is unmaintained, so only its schedule is used, and only here.
pub struct Backoff {
    schedule: ExponentialBackoff,
    max_delay: Duration,
}

impl Backoff {
    /// No delay is longer than `max_delay`.
    pub fn new(max_delay: Duration) -> Self {
        let max_interval = max_delay.div_f64(1.0 + JITTER);
        let schedule = ExponentialBackoffBuilder::new()
            .with_initial_interval(FIRST_DELAY.min(max_interval))
            .with_max_interval(max_interval)
            .with_multiplier(1.6)
            .with_randomization_factor(JITTER)
            .with_max_elapsed_time(None)
            .build();
        Self { schedule, max_delay }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.schedule.next_backoff().map_or(self.max_delay, |delay| delay.min(self.max_delay))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn delays_grow_to_their_limit_and_stay_jittered() {
        let max_delay = Duration::from_secs(30);
        let mut backoff = Backoff::new(max_delay);
        assert!(backoff.next_delay() < 2 * FIRST_DELAY);
        let late: HashSet<_> = (0..1000).map(|_| backoff.next_delay()).skip(20).collect();
        assert!(late.iter().all(|delay| (max_delay / 4..=max_delay).contains(delay)));
        assert!(late.len() > 900);
    }

    #[test]
    fn it_does_not_give_up_after_hours() {
        let mut backoff = Backoff::new(Duration::from_secs(30));
        assert_eq!(backoff.schedule.max_elapsed_time, None);
        assert!((0..100_000).all(|_| backoff.schedule.next_backoff().is_some()));
    }
}
