//! Applies `max_starting` and `start_gap` to the runtimes of all of a user's profiles together.
//!
//! The daemons share a folder. It has a list of the starting runtimes, and a file for each, which
//! its daemon keeps locked and then removes. The system unlocks the files of a daemon that is killed.
//! Such a runtime goes on starting under its supervisor, so it counts until its job's folder shows
//! otherwise, or its start-up has timed out.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{Folders, JobSettings};
use ac_journal::{DiskState, JobFolder};
use ac_os::{files, tree::JobTag};
use ac_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use crate::elapsed;

const FOLDER: &str = "starting";
const LIST_FILE: &str = "list.json";
/// How soon to look again. No signal tells of another daemon's runtime becoming ready.
const POLL: Duration = Duration::from_millis(100);
/// A daemon that has not looked for this long has lost its place in line.
const WAITER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct StartGate {
    dir: PathBuf,
    /// This daemon's state folder.
    state: PathBuf,
    held: HashMap<JobTag, File>,
}

/// It is worthless after a reboot, so it gets no fsync, and a damaged one reads as empty.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct List {
    last_start: Timestamp,
    starting: Vec<Starting>,
    /// The daemons that have been turned away, first in line first.
    waiting: Vec<Waiter>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Starting {
    state: PathBuf,
    tag: JobTag,
    since: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
struct Waiter {
    state: PathBuf,
    seen: Timestamp,
}

impl StartGate {
    pub fn new(own: &Folders) -> Self {
        Self { dir: own.shared().join(FOLDER), state: own.state.clone(), held: HashMap::new() }
    }

    /// Takes a place for a job's runtime, or says how long to wait before asking again.
    pub fn enter(&mut self, tag: JobTag, limits: &JobSettings) -> Result<(), Duration> {
        self.try_enter(tag, limits, ac_os::now()).unwrap_or_else(|error| {
            let dir = self.dir.display();
            tracing::warn!("other profiles' runtimes are not counted: cannot use {dir}: {error}");
            Ok(())
        })
    }

    /// Gives up the places of the jobs that are no longer starting.
    pub fn retain(&mut self, is_starting: impl Fn(JobTag) -> bool) {
        for (tag, lock) in self.held.extract_if(|&tag, _| !is_starting(tag)) {
            drop(lock);
            // If the file stays, its job's folder decides, as after a kill.
            let _ = fs::remove_file(self.dir.join(tag.to_string()));
        }
    }

    fn try_enter(
        &mut self,
        tag: JobTag,
        limits: &JobSettings,
        now: Timestamp,
    ) -> io::Result<Result<(), Duration>> {
        files::create_private_dir(&self.dir)?;
        let lock = files::open_lock(&self.dir.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(Err(POLL)),
            locked => locked?,
        }
        let path = self.dir.join(LIST_FILE);
        let mut list: List =
            serde_json::from_slice(&fs::read(&path).unwrap_or_default()).unwrap_or_default();
        for gone in list.starting.extract_if(.., |it| !self.is_starting(it, limits, now)) {
            let _ = fs::remove_file(self.dir.join(gone.tag.to_string()));
        }
        let decision = list.enter(&self.state, tag, limits, now);
        if decision.is_ok() {
            let place = files::open_lock(&self.dir.join(tag.to_string()))?;
            place.try_lock()?;
            self.held.insert(tag, place);
        }
        fs::write(path, serde_json::to_vec(&list)?).map(|()| decision)
    }

    fn is_starting(&self, entry: &Starting, limits: &JobSettings, now: Timestamp) -> bool {
        let Ok(place) = File::open(self.dir.join(entry.tag.to_string())) else { return false };
        let job = JobFolder::new(&entry.state, entry.tag);
        place.try_lock().is_err()
            || distance(entry.since, now) < limits.startup_timeout
                && job.conversation().is_none()
                && matches!(job.inspect(), Ok(DiskState::Supervised))
    }
}

impl List {
    /// Adds a runtime if it may start now. Otherwise its daemon gets or keeps a place in line.
    fn enter(
        &mut self,
        state: &Path,
        tag: JobTag,
        limits: &JobSettings,
        now: Timestamp,
    ) -> Result<(), Duration> {
        self.waiting.retain(|it| distance(it.seen, now) < WAITER_TIMEOUT);
        let is_next = self.waiting.first().is_none_or(|it| it.state == state);
        let gap_left = limits.start_gap.saturating_sub(distance(self.last_start, now));
        if is_next && gap_left.is_zero() && self.starting.len() < limits.max_starting.get() {
            self.waiting.retain(|it| it.state != state);
            self.starting.push(Starting { state: state.into(), tag, since: now });
            self.last_start = now;
            return Ok(());
        }
        match self.waiting.iter_mut().find(|it| it.state == state) {
            Some(waiter) => waiter.seen = now,
            None => self.waiting.push(Waiter { state: state.into(), seen: now }),
        }
        Err(if gap_left.is_zero() { POLL } else { gap_left.min(POLL) })
    }
}

/// The time between two readings in either order, so that a clock that is set back blocks nothing.
fn distance(a: Timestamp, b: Timestamp) -> Duration {
    elapsed(a.min(b), a.max(b))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;

    const NOW: Timestamp = 1_000_000;

    fn enters(list: &mut List, profile: &str, gap_ms: u64, now: Timestamp) -> bool {
        let limits = JobSettings {
            max_starting: NonZeroUsize::MIN,
            start_gap: Duration::from_millis(gap_ms),
            ..JobSettings::default()
        };
        list.enter(profile.as_ref(), JobTag::random(), &limits, now).is_ok()
    }

    #[test]
    fn profiles_share_the_places_and_take_turns() {
        let mut list = List::default();
        assert!(enters(&mut list, "a", 0, NOW) && !enters(&mut list, "b", 0, NOW));
        list.starting.clear();
        assert!(!enters(&mut list, "a", 0, NOW) && enters(&mut list, "b", 0, NOW));
    }

    #[test]
    fn a_profile_that_stops_asking_loses_its_place_in_line() {
        let mut list = List::default();
        assert!(enters(&mut list, "a", 0, NOW) && !enters(&mut list, "killed", 0, NOW));
        list.starting.clear();
        assert!(!enters(&mut list, "a", 0, NOW + 999) && enters(&mut list, "a", 0, NOW + 1000));
    }

    #[test]
    fn the_gap_counts_from_any_profiles_start_unless_the_clock_was_set_back() {
        let after_start =
            |now| enters(&mut List { last_start: NOW, ..List::default() }, "b", 500, now);
        assert_eq!([NOW + 499, NOW + 500, 0].map(after_start), [false, true, true]);
    }
}
