//! Jobs with known output, under random faults, on the real binaries.
//!
//! A run is made of [`Round`]s, each with an agent and a console of its own, and several at a time.
//! The seed chooses the jobs and the faults. It cannot fix how processes interleave, so a failure
//! may need a few runs to come back.

#![expect(clippy::print_stdout, reason = "a run reports what it did")]

mod approvals;
mod disk;
mod fault;
mod files;
mod job;
mod releases;
mod round;
mod schedule;
mod streams;
mod tally;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

pub use fault::Fault;
pub use job::Job;
pub use round::{new_agent, runs};
pub use streams::echo_through_faults;
pub use tally::Tally;

use self::{releases::Releases, round::Round};

/// Their logs and files must fit on the console's small disk.
const MAX_JOBS_PER_ROUND: u64 = 200;

/// Runs `jobs` jobs under these kinds of fault, unless `AC_CHAOS_JOBS` asks for another number.
pub fn run(sandbox: &str, kinds: &[Fault], jobs: u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (seed, jobs) = (setting("AC_CHAOS_SEED", 1), setting("AC_CHAOS_JOBS", jobs));
    let (faults, worlds) = (setting("AC_CHAOS_FAULTS", 2 * jobs), setting("AC_CHAOS_WORLDS", 2));
    let dealt = |number| number * faults / jobs;
    println!("seed {seed}, {jobs} jobs, {worlds} worlds at a time");
    let releases = kinds.contains(&Fault::Upgrade).then(Releases::publish);
    let per_round = jobs.div_ceil(worlds).min(MAX_JOBS_PER_ROUND);
    let (next, has_failed) = (AtomicU64::new(0), AtomicBool::new(false));
    let (total, began) = (Mutex::new(Tally::default()), Instant::now());

    let play_rounds = || {
        while let first = next.fetch_add(per_round, Relaxed)
            && first < jobs
            && !has_failed.load(Relaxed)
        {
            let numbers = first..jobs.min(first + per_round);
            let play = || {
                Round::new(seed << 32 | first, sandbox, kinds, releases.as_ref())
                    .play(numbers, dealt)
            };
            match thread::scope(|scope| scope.spawn(play).join()) {
                Ok(tally) => {
                    let mut total = total.lock().unwrap();
                    total.add(tally);
                    println!("{} after {:.0?}", total.summary(), began.elapsed());
                }
                Err(_) => has_failed.store(true, Relaxed),
            }
        }
    };
    thread::scope(|scope| (0..worlds).for_each(|_| drop(scope.spawn(play_rounds))));

    let total = total.into_inner().unwrap();
    println!("{total}");
    assert!(!has_failed.into_inner(), "a round failed, and is not counted above");
    for kind in kinds {
        assert!(total.has(*kind), "{kind:?} never happened");
    }
}
