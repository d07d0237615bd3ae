//! Caches whether Claude Desktop is installed, for the health route, and refreshes that on a timer.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use ac_os::platform::Platform;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::detection::{Inconclusive, SystemRunner, detect};

const INTERVAL: Duration = Duration::from_secs(5 * 60);
const DETECTION_TIMEOUT: Duration = Duration::from_secs(15);

/// Whether a `claude:` handler is registered. Asking never starts or awaits a detection.
#[derive(Clone, Default)]
pub struct ClaudeDesktop(Arc<Mutex<DetectionState>>);

#[derive(Default)]
struct DetectionState {
    answer: Option<bool>,
    is_failing: bool,
}

impl ClaudeDesktop {
    /// `None` until a detection has been conclusive.
    pub fn is_installed(&self) -> Option<bool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).answer
    }

    /// Runs a detection now and at each interval. It never returns.
    pub async fn watch(self) {
        self.watch_with(|| detect(Platform::current(), &SystemRunner)).await;
    }

    async fn watch_with<Detection>(self, mut detect: impl FnMut() -> Detection)
    where
        Detection: Future<Output = Result<bool, Inconclusive>>,
    {
        let mut timer = interval(INTERVAL);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            timer.tick().await;
            let found = timeout(DETECTION_TIMEOUT, detect()).await;
            let found = found.unwrap_or_else(|_| Err(Inconclusive("it took too long".into())));
            if let Some(change) =
                self.0.lock().unwrap_or_else(PoisonError::into_inner).update(found)
            {
                tracing::info!("claude desktop: {change}");
            }
        }
    }
}

impl DetectionState {
    /// Stores a detection's result, and returns a message to log if anything has changed.
    fn update(&mut self, found: Result<bool, Inconclusive>) -> Option<String> {
        let was_failing = std::mem::replace(&mut self.is_failing, found.is_err());
        match found {
            Ok(answer) => (self.answer.replace(answer) != Some(answer))
                .then(|| if answer { "yes" } else { "no" }.into()),
            Err(Inconclusive(cause)) => {
                (!was_failing).then(|| format!("detection is inconclusive: {cause}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[test]
    fn only_changes_are_logged_and_a_failure_keeps_the_answer() {
        let failed = Some("detection is inconclusive: slow");
        let mut state = DetectionState::default();
        for (found, logged, answer) in [
            (None, failed, None),
            (None, None, None),
            (Some(false), Some("no"), Some(false)),
            (Some(false), None, Some(false)),
            (Some(true), Some("yes"), Some(true)),
            (None, failed, Some(true)),
            (Some(true), None, Some(true)),
        ] {
            let change = state.update(found.ok_or(Inconclusive("slow".into())));
            assert_eq!((change.as_deref(), state.answer), (logged, answer));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn it_detects_every_five_minutes_and_discards_a_result_that_comes_late() {
        let desktop = ClaudeDesktop::default();
        let mut detections = [(16, true), (14, false), (16, true), (0, true)].into_iter();
        tokio::spawn(desktop.clone().watch_with(move || {
            let (seconds, answer) = detections.next().unwrap();
            async move {
                sleep(Duration::from_secs(seconds)).await;
                Ok(answer)
            }
        }));
        for (seconds, state) in [(313, None), (2, Some(false)), (584, Some(false)), (2, Some(true))]
        {
            sleep(Duration::from_secs(seconds)).await;
            assert_eq!(desktop.is_installed(), state);
        }
    }
}
