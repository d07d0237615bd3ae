//! Runs one scan of a kind at a time, within a timeout, even if its caller disconnects.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_protocol::{ErrorCode, Fault};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::ScanError;

/// A scan that has timed out keeps the lock for this many more timeouts, and is then abandoned.
const TIMEOUTS_UNTIL_ABANDONED: u32 = 5;

/// The lock for one kind of scan. While it is held, it has the running scan's cancellation token.
#[derive(Clone, Default)]
pub struct ScanLock(Arc<Mutex<Option<CancellationToken>>>);

/// Releases the lock when dropped.
struct ScanGuard(ScanLock);

impl ScanLock {
    /// Runs the work, unless an earlier run holds the lock. Its token is cancelled at the timeout.
    pub async fn run<T, JobOptions>(
        self,
        limit: Duration,
        start: impl FnOnce(CancellationToken) -> JobOptions,
    ) -> Result<T, Fault>
    where
        T: Send + 'static,
        JobOptions: Future<Output = Result<T, ScanError>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let guard = self.try_lock(stop.clone())?;
        let mut work = AbortOnDropHandle::new(tokio::spawn(start(stop.clone())));
        let (caller, answer) = oneshot::channel();
        tokio::spawn(async move {
            if let Ok(ended) = timeout(limit, &mut work).await {
                // Unlock first, so that a caller who has its answer can always scan again.
                drop(guard);
                let _ = caller.send(ended.unwrap_or(Err(ScanError::Crashed)).map_err(Fault::from));
                return;
            }
            stop.cancel();
            let message = format!("scan timed out after {} ms", limit.as_millis());
            let _ = caller.send(Err(Fault::new(ErrorCode::TimedOut, message)));
            if timeout(limit * TIMEOUTS_UNTIL_ABANDONED, work).await.is_err() {
                tracing::warn!("abandoned a scan that did not stop at its time limit");
            }
        });
        answer.await.unwrap_or_else(|_| Err(ScanError::Stopped.into()))
    }

    fn try_lock(&self, stop: CancellationToken) -> Result<ScanGuard, Fault> {
        let mut holder = self.holder();
        let refusal = match holder.as_ref().map(CancellationToken::is_cancelled) {
            Some(false) => "scan already running",
            Some(true) => "scan already running (timed out, still finishing)",
            None => {
                *holder = Some(stop);
                return Ok(ScanGuard(self.clone()));
            }
        };
        Err(Fault::new(ErrorCode::Conflict, refusal))
    }

    fn holder(&self) -> MutexGuard<'_, Option<CancellationToken>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for ScanGuard {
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

    /// A run that takes this many seconds, and ignores cancellation.
    async fn run_ignoring_stop(lock: &ScanLock, seconds: u64) -> Result<(), Fault> {
        let work = move |_| async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok(())
        };
        lock.clone().run(LIMIT, work).await
    }

    async fn after(lock: &ScanLock, seconds: u64) -> String {
        sleep(Duration::from_secs(seconds)).await;
        run_ignoring_stop(lock, 0).await.map_or_else(|fault| fault.message, |()| "free".into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_holds_the_lock_after_its_caller_has_left() {
        let lock = ScanLock::default();
        timeout(Duration::from_secs(1), run_ignoring_stop(&lock, 5)).await.unwrap_err();
        assert_eq!(after(&lock, 3).await, RUNNING);
        assert_eq!(after(&lock, 2).await, "free");
        assert_eq!(after(&lock, 0).await, "free");
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_run_is_answered_at_the_limit_and_holds_the_lock_until_it_ends() {
        let lock = ScanLock::default();
        let started = Instant::now();
        let fault = run_ignoring_stop(&lock, 25).await.unwrap_err();
        assert_eq!(fault, Fault::new(ErrorCode::TimedOut, "scan timed out after 10000 ms"));
        assert_eq!(started.elapsed(), LIMIT);
        assert_eq!(after(&lock, 14).await, FINISHING);
        assert_eq!(after(&lock, 2).await, "free");
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_is_told_to_stop_at_the_limit() {
        let lock = ScanLock::default();
        let stops_when_told = |stop: CancellationToken| async move {
            stop.cancelled().await;
            Err::<(), _>(ScanError::Stopped)
        };
        assert_eq!(
            lock.clone().run(LIMIT, stops_when_told).await.unwrap_err().code,
            ErrorCode::TimedOut
        );
        assert_eq!(after(&lock, 1).await, "free");
    }

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_run_releases_its_own_lock_and_never_the_next_runs() {
        let lock = ScanLock::default();
        run_ignoring_stop(&lock, 63).await.unwrap_err();
        assert_eq!(after(&lock, 49).await, FINISHING);
        sleep(Duration::from_secs(2)).await;
        let (next, third) = tokio::join!(run_ignoring_stop(&lock, 9), after(&lock, 5));
        assert_eq!((next, &*third), (Ok(()), RUNNING));
    }

    #[tokio::test(start_paused = true)]
    async fn a_crash_is_a_failure_that_releases_the_lock() {
        let lock = ScanLock::default();
        let fault = lock.clone().run::<(), _>(LIMIT, |_| async { panic!("a bug") }).await;
        assert_eq!(fault.unwrap_err().code, ErrorCode::Failed);
        assert_eq!(after(&lock, 0).await, "free");
    }
}
