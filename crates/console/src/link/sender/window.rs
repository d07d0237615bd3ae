//! Decides which of a machine's requests there is room for. It does no I/O.
//!
//! A verb may take as many slots as it leaves free. So one slow verb takes at most half of them, a
//! second at most half of the rest, and a call of any other verb still finds one.

use std::collections::HashMap;

use ac_protocol::{
    frame::JobLimits,
    job,
    limits::{MAX_BODY_BYTES, MAX_OPEN_REQUESTS},
};

/// The rest of the agent's limit is kept for cancels, so that no other verb can hold one up.
const MAX_WORKING: usize = MAX_OPEN_REQUESTS - 16;
/// One slot is kept for the machine's bindings.
const MAX_CANCELS: usize = MAX_OPEN_REQUESTS - MAX_WORKING - 1;
/// The limit on waiting calls, whatever limit a machine states.
const MAX_WAITING: usize = 1024;

/// The requests that are open on one connection.
#[derive(Debug, Clone, Default)]
pub struct Window {
    max_waiting: usize,
    by_verb: HashMap<String, usize>,
    by_lane: [usize; 3],
    bytes: usize,
    starting_jobs: usize,
}

/// What one request takes of the window.
#[derive(Debug, Clone)]
pub struct Cost {
    pub verb: String,
    pub bytes: usize,
    /// Its answer waits for a job.
    pub waits: bool,
    pub starts_job: bool,
}

#[derive(Clone, Copy)]
enum Lane {
    Cancel,
    Working,
    Waiting,
}

impl Window {
    pub fn new(limits: &JobLimits) -> Self {
        Self { max_waiting: limits.max_waiting_calls.min(MAX_WAITING), ..Self::default() }
    }

    pub fn has_room_for(&self, cost: &Cost) -> bool {
        let lane = self.lane(cost);
        let taken = self.by_lane[lane as usize];
        let slots = match lane {
            Lane::Cancel => return taken < MAX_CANCELS,
            Lane::Working => MAX_WORKING,
            Lane::Waiting => self.max_waiting,
        };
        let of_verb = self.by_verb.get(&cost.verb).copied().unwrap_or(0);
        of_verb < slots.saturating_sub(taken) && self.bytes < MAX_BODY_BYTES
    }

    /// Whether the machine's queue has a place for one more job, besides those that it has accepted.
    pub fn has_room_for_job(&self, limits: &JobLimits, accepted: usize) -> bool {
        let slots = limits.max_running.saturating_add(limits.max_queued);
        // A machine need not state its limits.
        slots == 0 || accepted + self.starting_jobs < slots
    }

    pub fn add(&mut self, cost: &Cost) {
        *self.by_verb.entry(cost.verb.clone()).or_default() += 1;
        self.by_lane[self.lane(cost) as usize] += 1;
        self.bytes += cost.bytes;
        self.starting_jobs += usize::from(cost.starts_job && !cost.waits);
    }

    pub fn remove(&mut self, cost: &Cost) {
        self.by_verb.entry(cost.verb.clone()).and_modify(|count| *count -= 1);
        self.by_verb.retain(|_, count| *count > 0);
        self.by_lane[self.lane(cost) as usize] -= 1;
        self.bytes -= cost.bytes;
        self.starting_jobs -= usize::from(cost.starts_job && !cost.waits);
    }

    fn lane(&self, cost: &Cost) -> Lane {
        if cost.verb == job::CANCEL {
            Lane::Cancel
        } else if cost.waits && self.max_waiting > 0 {
            Lane::Waiting
        } else {
            Lane::Working
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(verb: &str) -> Cost {
        Cost {
            verb: verb.into(),
            bytes: 1,
            waits: verb == "jobs.wait",
            starts_job: verb == job::START,
        }
    }

    /// Adds calls of a verb while there is room, and returns how many fitted.
    fn fill(window: &mut Window, verb: &str) -> usize {
        let mut count = 0;
        while window.has_room_for(&cost(verb)) {
            window.add(&cost(verb));
            count += 1;
        }
        count
    }

    #[test]
    fn slow_verbs_leave_room_for_others_and_all_stay_within_the_agents_limit() {
        let mut window = Window::default();
        let verbs = ["jobs.wait", "gh", "scan", job::START, "a", "b", "c", job::CANCEL];
        let taken = verbs.map(|verb| fill(&mut window, verb));
        assert_eq!(taken, [24, 12, 6, 3, 2, 1, 0, 15]);
        assert!(taken.iter().sum::<usize>() < MAX_OPEN_REQUESTS);
        window.remove(&cost("jobs.wait"));
        assert!(window.has_room_for(&cost("c")) && !window.has_room_for(&cost("jobs.wait")));
    }

    #[test]
    fn waiting_calls_take_nothing_from_the_rest_where_the_agent_has_room_for_them() {
        let mut limits = JobLimits::default();
        limits.max_waiting_calls = usize::MAX;
        let mut window = Window::new(&limits);
        assert_eq!([fill(&mut window, "jobs.wait"), fill(&mut window, "gh")], [512, 24]);
    }

    #[test]
    fn jobs_on_their_way_count_against_the_machines_queue() {
        let mut window = Window::default();
        let limits = JobLimits::new(2, 3, 0);
        assert!(window.has_room_for_job(&limits, 4));
        window.add(&cost(job::START));
        assert!(!window.has_room_for_job(&limits, 4) && window.has_room_for_job(&limits, 3));
    }
}
