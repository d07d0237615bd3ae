//! Shares the total size limit among jobs' logs.
//!
//! The logs of unfinished jobs cannot be removed, so they get a pool: what ended jobs' logs leave
//! free, and at least half of the total. An eighth of that pool is kept for the start of each log.
//! Of the rest, one log may take half of what the others leave. So floods never fill the pool, and
//! one pushes out at most a quarter of the total.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Notify, watch};

/// Removal of ended jobs' logs starts when less than this fraction of the total is free, so writers
/// seldom wait.
const HEADROOM_DIVISOR: u64 = 16;
/// Removal frees this fraction more than it must, so that each new log does not cost a search.
const BATCH_DIVISOR: u64 = 64;

const RESERVE_DIVISOR: u64 = 8;
/// What a log may take of the reserve, and at most an eighth of that.
const MAX_START_BYTES: u64 = 1 << 20;

/// The bytes that logs take now, which can be more than the database counts yet.
pub struct LogSpace {
    accounting: Mutex<Accounting>,
    pressure: Notify,
    /// Counts the rounds of removal that have ended.
    rounds: watch::Sender<u64>,
}

#[derive(Debug)]
struct Accounting {
    total: u64,
    ended: u64,
    /// By job.
    unfinished: HashMap<i64, u64>,
    unfinished_sum: u64,
}

impl LogSpace {
    pub fn new(total: u64, ended: u64, unfinished: HashMap<i64, u64>) -> Self {
        let accounting =
            Accounting { total, ended, unfinished_sum: unfinished.values().sum(), unfinished };
        Self {
            accounting: accounting.into(),
            pressure: Notify::new(),
            rounds: watch::Sender::new(0),
        }
    }

    /// Lets an unfinished job's log grow. `choose` gets the largest size that the log may have, and
    /// returns its new size. Both happen under one lock, so two logs cannot take the same space.
    pub fn grow(&self, job: i64, choose: impl FnOnce(u64) -> u64) {
        let mut accounting = self.accounting();
        let size = choose(accounting.share_of(job));
        accounting.resize(job, size);
        if accounting.excess() > 0 {
            self.pressure.notify_one();
        }
    }

    /// Sets the size of an unfinished job's log, whatever its share is.
    pub fn resize(&self, job: i64, size: u64) {
        self.grow(job, |_| size);
    }

    /// Waits until all that is counted fits in the total. `false` means that no room could be made.
    pub async fn await_room(&self) -> bool {
        let mut rounds = self.rounds.subscribe();
        // Wait for two rounds, since one that is running may have begun too early to make room for
        // this caller.
        let last_round = *rounds.borrow_and_update() + 2;
        loop {
            let is_last = *rounds.borrow_and_update() >= last_round;
            if self.accounting().fits() {
                return true;
            }
            if is_last {
                return false;
            }
            self.pressure.notify_one();
            let _ = rounds.changed().await;
        }
    }

    /// Counts a job's log as ended, so that it can be removed from now on.
    pub fn mark_ended(&self, job: i64) {
        let mut accounting = self.accounting();
        let size = accounting.unfinished.remove(&job).unwrap_or(0);
        accounting.unfinished_sum -= size;
        accounting.ended += size;
    }

    /// Counts a patch that has been stored for an ended job.
    pub fn add_ended_bytes(&self, bytes: u64) {
        let mut accounting = self.accounting();
        accounting.ended += bytes;
        if bytes > 0 && accounting.excess() > 0 {
            self.pressure.notify_one();
        }
    }

    pub fn set_ended_bytes(&self, bytes: u64) {
        self.accounting().ended = bytes;
    }

    /// Takes the sizes that the database has, among which are those that other replicas write.
    pub fn refresh(&self, total: u64, ended: u64, mut unfinished: HashMap<i64, u64>) {
        let mut accounting = self.accounting();
        for (job, size) in &mut unfinished {
            *size = accounting.unfinished.get(job).map_or(*size, |own| *own.max(size));
        }
        *accounting =
            Accounting { total, ended, unfinished_sum: unfinished.values().sum(), unfinished };
        if accounting.excess() > 0 {
            self.pressure.notify_one();
        }
    }

    /// How many bytes of ended jobs' logs should go.
    pub fn excess(&self) -> u64 {
        self.accounting().excess()
    }

    /// Waits until there may be an [`excess`](Self::excess). [`end_round`](Self::end_round) must follow.
    pub async fn await_pressure(&self) {
        self.pressure.notified().await;
    }

    pub fn end_round(&self) {
        self.rounds.send_modify(|rounds| *rounds += 1);
    }

    fn accounting(&self) -> MutexGuard<'_, Accounting> {
        self.accounting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Accounting {
    fn soft_limit(&self) -> u64 {
        self.total - self.total / HEADROOM_DIVISOR
    }

    fn share_of(&self, job: i64) -> u64 {
        let pool = self.soft_limit() - self.ended.min(self.soft_limit() / 2);
        let others = self.unfinished_sum - self.unfinished.get(&job).unwrap_or(&0);
        let reserve = pool / RESERVE_DIVISOR;
        let start = MAX_START_BYTES.min(reserve / RESERVE_DIVISOR).min(pool.saturating_sub(others));
        start.max((pool - reserve).saturating_sub(others) / 2)
    }

    fn resize(&mut self, job: i64, size: u64) {
        self.unfinished_sum -= self.unfinished.insert(job, size).unwrap_or(0);
        self.unfinished_sum += size;
    }

    fn fits(&self) -> bool {
        // With nothing left to remove, only gap events can have passed the total, and they are
        // allowed to.
        self.ended == 0 || self.ended + self.unfinished_sum <= self.total
    }

    fn excess(&self) -> u64 {
        match (self.ended + self.unfinished_sum).saturating_sub(self.soft_limit()) {
            0 => 0,
            over => (over + self.total / BATCH_DIVISOR).min(self.ended),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOTAL: u64 = 1600;

    fn accounting(ended: u64) -> Accounting {
        Accounting { total: TOTAL, ended, unfinished: HashMap::new(), unfinished_sum: 0 }
    }

    #[test]
    fn a_flood_pushes_out_at_most_a_quarter_and_leaves_room_for_the_next_job() {
        let mut accounting = accounting(1500);
        accounting.resize(1, accounting.share_of(1));
        assert!(accounting.excess() <= TOTAL / 4, "{accounting:?}");
        assert!(accounting.share_of(2) >= TOTAL / 10, "{accounting:?}");
    }

    #[test]
    fn any_number_of_floods_leaves_ended_jobs_their_half() {
        for ended in [0, 100, 750, 1500] {
            let mut accounting = accounting(ended);
            for job in 0..100 {
                accounting.resize(job, accounting.share_of(job));
            }
            let spared = ended.min(accounting.soft_limit() / 2);
            assert!(
                accounting.unfinished_sum + spared <= accounting.soft_limit(),
                "{accounting:?}"
            );
        }
    }

    #[test]
    fn floods_that_come_one_after_another_leave_a_start_for_the_next_job() {
        let mut accounting = Accounting { total: 20 << 30, ..accounting(20 << 30) };
        for job in 0..1000 {
            accounting.resize(job, accounting.share_of(job));
        }
        assert_eq!(accounting.share_of(1000), MAX_START_BYTES);
    }

    #[test]
    fn with_the_default_limits_a_log_reaches_its_own_cap_in_a_full_console() {
        let defaults = crate::Retention::default();
        let total = defaults.max_total_bytes;
        assert!(Accounting { total, ..accounting(total) }.share_of(1) >= defaults.max_log_bytes);
    }
}
