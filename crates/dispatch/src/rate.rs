//! How fast requests may come.

use std::{collections::HashMap, num::NonZeroU32, time::Duration};

use ac_core_verbs::Context;
use ac_protocol::{ErrorCode, Fault, Id};
use ac_rate_limit::{Limit, Rate};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

/// Of all callers together. It is far above any honest use, and bounds what a flood can write to the audit log.
const THROTTLE: Limit = Limit::new(THROTTLE_BURST, Duration::from_secs(5));
const THROTTLE_BURST: u32 = 10_000;

/// Has requests that come too fast wait, in their order. Unlike a refusal, that loses nothing.
#[derive(Default)]
pub struct Throttle(Mutex<Rate>);

/// The machine's rate, and that of each token which has one.
#[derive(Default)]
pub struct Rates {
    machine: Rate,
    tokens: HashMap<Id, Rate>,
}

impl Throttle {
    pub async fn wait(&self) {
        let mut rate = self.0.lock().await;
        while let Err(turn) = rate.take(THROTTLE, Instant::now()) {
            sleep_until(turn).await;
        }
    }
}

impl Rates {
    /// Counts a request against both.
    pub fn admit(&mut self, context: &Context, now: Instant) -> Result<(), Fault> {
        self.tokens.retain(|_, rate| !rate.is_idle(now));
        if let Some(token) = &context.token
            && let Some(limit) = token.scope.max_requests_per_minute
        {
            admit(self.tokens.entry(token.id.clone()).or_default(), "token", limit, now)?;
        }
        let limit = context.config.policy.max_requests_per_minute;
        limit.map_or(Ok(()), |limit| admit(&mut self.machine, "machine", limit, now))
    }
}

/// Counts a request against one rate. `whose` is what a refusal says has the limit.
fn admit(rate: &mut Rate, whose: &str, per_minute: NonZeroU32, now: Instant) -> Result<(), Fault> {
    rate.take(Limit::per_minute(per_minute.get()), now).map_err(|_| {
        let message =
            format!("this {whose} takes at most {per_minute} requests a minute; try again later");
        Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true)
    })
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
                    admit(&mut rate, "machine", limit, start + Duration::from_secs(after)).is_ok()
                })
                .count()
        };
        assert_eq!([0, 9, 10, 35, 3600].map(&mut taken), [6, 0, 1, 2, 6]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_slowed_and_keeps_its_order() {
        let throttle = Throttle::default();
        let start = Instant::now();
        for _ in 0..THROTTLE_BURST {
            throttle.wait().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        let passed = std::cell::RefCell::new(Vec::new());
        let pass = async |number| {
            throttle.wait().await;
            passed.borrow_mut().push(number);
        };
        futures_util::future::join_all((0..20).map(pass)).await;
        assert!(passed.into_inner().into_iter().eq(0..20));
        assert!(start.elapsed() >= THROTTLE.interval() * 20);
    }
}
