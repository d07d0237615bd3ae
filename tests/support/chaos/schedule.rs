//! A schedule that fires each second throughout a round.

use std::collections::BTreeMap;

use ac_console_api::JobView;
use ac_protocol::{
    ErrorCode,
    job::{Event, Status},
};
use serde_json::Value;

use crate::support::{Agent, StoredLog, World, read, wait_until};

/// Each run has a name of its own. Half of them outlast their slot.
const SCRIPT: &str = "cd; mkdir ticking || echo $$ >> overlaps
    date +%s%N | tee -a ticks; sleep $(($$ % 2)).2; rmdir ticking";

/// The firings that have been seen, by slot. The machine keeps only the last few.
pub struct Schedule(BTreeMap<i64, Value>);

impl Schedule {
    pub fn add(agent: &Agent) -> Self {
        let add =
            ["schedule", "add", "--id", "tick", "--every", "1s", "--permission", "full_access"];
        agent.run(&[&add[..], &["--", "sh", "-c", SCRIPT]].concat()).ok();
        Self(BTreeMap::new())
    }

    /// Checks that no slot has had two fates.
    pub fn review(&mut self, agent: &Agent) {
        let shown = agent.run(&["schedule", "show", "tick", "--json"]).ok().json();
        for firing in shown["history"].as_array().unwrap() {
            let fate = serde_json::json!([firing["outcome"], firing["job"]]);
            let known = self.0.entry(firing["dueAt"].as_i64().unwrap()).or_insert(fate.clone());
            assert_eq!(*known, fate, "a slot fired twice: {shown}");
        }
    }

    /// Stops it, checks that the console has each run once, and counts them.
    pub fn verify(&mut self, World { agent, console }: &World) -> usize {
        wait_until("the timer to start a run", || {
            self.review(agent);
            self.0.values().any(|fate| fate[0] == "started")
        });
        // One task fires in turn, so when a manual run is over, no slot is under way.
        agent.run(&["schedule", "pause", "tick"]).ok();
        let last = agent.run(&["schedule", "run", "tick", "--json"]).ok().json()["job"].take();
        let mut jobs = Vec::new();
        wait_until("the schedule's results", || {
            let all: Vec<JobView> =
                serde_json::from_slice(&console.operator().get("jobs?limit=1000").body).unwrap();
            jobs = all.into_iter().map(|it| it.job).filter(|it| it.schedule.is_some()).collect();
            jobs.iter().any(|it| last == it.id.as_str())
                && jobs.iter().all(|it| it.status.is_final())
        });
        self.review(agent);
        for fate in self.0.values().filter(|fate| fate[0] == "started") {
            assert!(jobs.iter().any(|it| fate[1] == it.id.as_str()), "{fate} was not delivered");
        }

        let mut delivered = Vec::new();
        for job in jobs {
            let log = StoredLog::of(console, job.id.as_str());
            if job.error.as_ref().is_none_or(|it| it.code != ErrorCode::DiskFull) {
                assert_eq!((job.status, log.gaps()), (Status::Done, 0), "{job:?}");
                delivered.push(String::from_utf8(log.joined(Event::STDOUT)).unwrap());
            }
        }
        delivered.sort();
        assert_eq!(
            delivered.concat(),
            read(agent.path("ticks")),
            "the runs and the results differ"
        );
        assert_eq!(read(agent.path("overlaps")), "", "two runs overlapped");
        delivered.len()
    }
}
