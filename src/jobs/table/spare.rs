//! A supervisor that is started ahead of its job, while jobs follow one another as in a script.
//!
//! Starting one is about a quarter of a short job's time. A job that comes alone earns none.

use std::{path::Path, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::supervisor::Standby;

/// Jobs that end closer together than this are a series, and a spare waits as long for the next.
const SERIES_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Spare {
    standby: Option<Standby>,
    series_ends: Option<Instant>,
}

impl Spare {
    /// Notes that the machine's only job is over, and its caller has the result.
    pub fn on_lull(&mut self, state: &Path) {
        let now = Instant::now();
        let is_series = self.series_ends.replace(now + SERIES_GAP).is_some_and(|end| now < end);
        if is_series && self.standby.is_none() {
            self.standby = Standby::spawn(state).ok();
        }
    }

    pub fn take(&mut self) -> Option<Standby> {
        self.standby.take()
    }

    /// Lets the spare go when its series is over. With none, this waits for ever and sets no timer.
    pub async fn expire(&mut self) {
        match self.series_ends.filter(|_| self.standby.is_some()) {
            Some(end) => sleep_until(end).await,
            None => std::future::pending().await,
        }
        self.standby = None;
    }
}
