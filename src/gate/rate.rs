use std::{collections::HashMap, num::NonZeroU32, time::Duration};

use ac_protocol::{ErrorCode, Fault, Id};
use tokio::time::Instant;

use crate::verbs::Context;

const MINUTE: Duration = Duration::from_secs(60);

/// The machine's rate, and that of each token which has one.
#[derive(Default)]
pub struct Rates {
    machine: Rate,
    tokens: HashMap<Id, Rate>,
}

/// Lets a minute's requests through at once, and then only as fast as the limit allows.
#[derive(Default)]
struct Rate {
    /// When the requests so far would have been made, at the limit's own pace.
    paced_to: Option<Instant>,
}

impl Rates {
    /// Counts a request against both.
    pub fn admit(&mut self, context: &Context, now: Instant) -> Result<(), Fault> {
        self.tokens.retain(|_, rate| !rate.is_rested(now));
        if let Some(token) = &context.token
            && let Some(limit) = token.terms.max_requests_per_minute
        {
            self.tokens.entry(token.id.clone()).or_default().admit("token", limit, now)?;
        }
        let limit = context.config.policy.max_requests_per_minute;
        limit.map_or(Ok(()), |limit| self.machine.admit("machine", limit, now))
    }
}

impl Rate {
    /// Whether it is as good as new.
    fn is_rested(&self, now: Instant) -> bool {
        self.paced_to.is_none_or(|at| at <= now)
    }

    /// `whose` is what a refusal says has the limit.
    fn admit(&mut self, whose: &str, per_minute: NonZeroU32, now: Instant) -> Result<(), Fault> {
        let next = self.paced_to.map_or(now, |at| at.max(now)) + MINUTE / per_minute.get();
        if next > now + MINUTE {
            let message = format!(
                "this {whose} takes at most {per_minute} requests a minute; try again later"
            );
            return Err(Fault::new(ErrorCode::Busy, message));
        }
        self.paced_to = Some(next);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_taken_and_then_the_pace() {
        let (mut rate, start, limit) =
            (Rate::default(), Instant::now(), NonZeroU32::new(6).unwrap());
        let mut taken = |after| {
            (0..100)
                .filter(|_| {
                    rate.admit("machine", limit, start + Duration::from_secs(after)).is_ok()
                })
                .count()
        };
        assert_eq!([0, 9, 10, 35, 3600].map(&mut taken), [6, 0, 1, 2, 6]);
    }
}
