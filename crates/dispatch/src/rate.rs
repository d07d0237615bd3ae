//! How fast requests may come.

use std::{collections::HashMap, num::NonZeroU32, time::Duration};

use ac_core_verbs::Context;
use ac_protocol::{ErrorCode, Fault, Id};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

const MINUTE: Duration = Duration::from_secs(60);
/// Of all callers together. It is far above any honest use, and bounds what a flood can write to the audit log.
const PACE: Limit = Limit::new(10_000, Duration::from_secs(5));

/// So many in a span of time.
#[derive(Clone, Copy)]
pub struct Limit {
    count: u32,
    span: Duration,
}

/// Has requests that come too fast wait, in their order. Unlike a refusal, that loses nothing.
#[derive(Default)]
pub struct Throttle(Mutex<Rate>);

/// The machine's rate, and that of each token which has one.
#[derive(Default)]
pub struct Rates {
    machine: Rate,
    tokens: HashMap<Id, Rate>,
}

/// Lets a span's requests through at once, and then only as fast as the limit allows.
#[derive(Default)]
pub struct Rate {
    /// When the requests so far would have been made, at the limit's own pace.
    paced_to: Option<Instant>,
}

impl Limit {
    /// `count` must not be 0.
    pub const fn new(count: u32, span: Duration) -> Self {
        Self { count, span }
    }
}

impl Throttle {
    pub async fn await_turn(&self) {
        let mut rate = self.0.lock().await;
        while let Err(turn) = rate.take(PACE, Instant::now()) {
            sleep_until(turn).await;
        }
    }
}

impl Rates {
    /// Counts a request against both.
    pub fn admit(&mut self, context: &Context, now: Instant) -> Result<(), Fault> {
        self.tokens.retain(|_, rate| !rate.is_rested(now));
        if let Some(token) = &context.token
            && let Some(limit) = token.scope.max_requests_per_minute
        {
            self.tokens.entry(token.id.clone()).or_default().admit("token", limit, now)?;
        }
        let limit = context.config.policy.max_requests_per_minute;
        limit.map_or(Ok(()), |limit| self.machine.admit("machine", limit, now))
    }
}

impl Rate {
    /// Counts one, or says when there will be room for it.
    pub fn take(&mut self, Limit { count, span }: Limit, now: Instant) -> Result<(), Instant> {
        let next = self.paced_to.map_or(now, |at| at.max(now)) + span / count;
        if next > now + span {
            return Err(next - span);
        }
        self.paced_to = Some(next);
        Ok(())
    }

    /// Whether it is as good as new.
    fn is_rested(&self, now: Instant) -> bool {
        self.paced_to.is_none_or(|at| at <= now)
    }

    /// `whose` is what a refusal says has the limit.
    fn admit(&mut self, whose: &str, per_minute: NonZeroU32, now: Instant) -> Result<(), Fault> {
        self.take(Limit::new(per_minute.get(), MINUTE), now).map_err(|_| {
            let message = format!(
                "this {whose} takes at most {per_minute} requests a minute; try again later"
            );
            Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_taken_and_then_the_pace() {
        let mut rate = Rate::default();
        let start = Instant::now();
        let limit = NonZeroU32::new(6).unwrap();
        let mut taken = |after| {
            (0..100)
                .filter(|_| {
                    rate.admit("machine", limit, start + Duration::from_secs(after)).is_ok()
                })
                .count()
        };
        assert_eq!([0, 9, 10, 35, 3600].map(&mut taken), [6, 0, 1, 2, 6]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_slowed_and_keeps_its_order() {
        let throttle = Throttle::default();
        let start = Instant::now();
        for _ in 0..PACE.count {
            throttle.await_turn().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        let passed = std::cell::RefCell::new(Vec::new());
        let pass = async |number| {
            throttle.await_turn().await;
            passed.borrow_mut().push(number);
        };
        futures_util::future::join_all((0..20).map(pass)).await;
        assert!(passed.into_inner().into_iter().eq(0..20));
        assert!(start.elapsed() >= PACE.span / PACE.count * 20);
    }
}
