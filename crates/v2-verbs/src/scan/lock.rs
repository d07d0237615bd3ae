//! One run at a time, within a time limit, whether or not its caller stays.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_protocol::{ErrorCode, Fault};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::ScanError;

/// How many more time limits a run that has timed out may hold the turn for.
const LIMITS_UNTIL_ABANDONED: u32 = 5;

/// The right to run one kind of scan. While it is taken, it has the running scan's stop signal.
#[derive(Clone, Default)]
pub struct Turn(Arc<Mutex<Option<CancellationToken>>>);

/// Frees the turn when dropped.
struct Held(Turn);

impl Turn {
    /// Starts the work unless an earlier run has the turn. Its token is cancelled at the limit.
    pub async fn run<T, Work>(
        self,
        limit: Duration,
        start: impl FnOnce(CancellationToken) -> Work,
    ) -> Result<T, Fault>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T, ScanError>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let held = self.take(stop.clone())?;
        let mut work = AbortOnDropHandle::new(tokio::spawn(start(stop.clone())));
        let (caller, answer) = oneshot::channel();
        tokio::spawn(async move {
            if let Ok(ended) = timeout(limit, &mut work).await {
                // First, so that a caller who has its answer can always scan again.
                drop(held);
                let _ = caller.send(ended.unwrap_or(Err(ScanError::Crashed)).map_err(Fault::from));
                return;
            }
            stop.cancel();
            let message = format!("scan timed out after {} ms", limit.as_millis());
            let _ = caller.send(Err(Fault::new(ErrorCode::TimedOut, message)));
            if timeout(limit * LIMITS_UNTIL_ABANDONED, work).await.is_err() {
                tracing::warn!("abandoned a scan that did not stop at its time limit");
            }
        });
        answer.await.unwrap_or_else(|_| Err(ScanError::Stopped.into()))
    }

    fn take(&self, stop: CancellationToken) -> Result<Held, Fault> {
        let mut holder = self.holder();
        let refusal = match holder.as_ref().map(CancellationToken::is_cancelled) {
            Some(false) => "scan already running",
            Some(true) => "scan already running (timed out, still finishing)",
            None => {
                *holder = Some(stop);
                return Ok(Held(self.clone()));
            }
        };
        Err(Fault::new(ErrorCode::Conflict, refusal))
    }

    fn holder(&self) -> MutexGuard<'_, Option<CancellationToken>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        *self.0.holder() = None;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);
    const RUNNING: &str = "scan already running";
    const FINISHING: &str = "scan already running (timed out, still finishing)";

    /// A run that takes this many seconds, whatever it is told.
    async fn deaf(turn: &Turn, seconds: u64) -> Result<(), Fault> {
        let work = move |_| async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok(())
        };
        turn.clone().run(LIMIT, work).await
    }

    async fn after(turn: &Turn, seconds: u64) -> String {
        sleep(Duration::from_secs(seconds)).await;
        deaf(turn, 0).await.map_or_else(|fault| fault.message, |()| "free".into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_holds_its_turn_after_its_caller_has_left() {
        let turn = Turn::default();
        timeout(Duration::from_secs(1), deaf(&turn, 5)).await.unwrap_err();
        assert_eq!(after(&turn, 3).await, RUNNING);
        assert_eq!(after(&turn, 2).await, "free");
        assert_eq!(after(&turn, 0).await, "free");
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_run_is_answered_at_the_limit_and_holds_its_turn_until_it_ends() {
        let (turn, started) = (Turn::default(), Instant::now());
        let fault = deaf(&turn, 25).await.unwrap_err();
        assert_eq!(fault, Fault::new(ErrorCode::TimedOut, "scan timed out after 10000 ms"));
        assert_eq!(started.elapsed(), LIMIT);
        assert_eq!(after(&turn, 14).await, FINISHING);
        assert_eq!(after(&turn, 2).await, "free");
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_is_told_to_stop_at_the_limit() {
        let turn = Turn::default();
        let obedient = |stop: CancellationToken| async move {
            stop.cancelled().await;
            Err::<(), _>(ScanError::Stopped)
        };
        assert_eq!(turn.clone().run(LIMIT, obedient).await.unwrap_err().code, ErrorCode::TimedOut);
        assert_eq!(after(&turn, 1).await, "free");
    }

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_run_frees_its_turn_and_never_the_next_one() {
        let turn = Turn::default();
        deaf(&turn, 63).await.unwrap_err();
        assert_eq!(after(&turn, 49).await, FINISHING);
        sleep(Duration::from_secs(2)).await;
        let (next, third) = tokio::join!(deaf(&turn, 9), after(&turn, 5));
        assert_eq!((next, &*third), (Ok(()), RUNNING));
    }

    #[tokio::test(start_paused = true)]
    async fn a_crash_is_a_failure_that_frees_the_turn() {
        let turn = Turn::default();
        let fault = turn.clone().run::<(), _>(LIMIT, |_| async { panic!("a bug") }).await;
        assert_eq!(fault.unwrap_err().code, ErrorCode::Failed);
        assert_eq!(after(&turn, 0).await, "free");
    }
}
