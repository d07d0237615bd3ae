//! An operator who answers each of a coding job's approvals several times, and both ways.

use std::time::{Duration, Instant};

use ac_protocol::coding::{self, Decider, Decision};
use fastrand::Rng;
use serde_json::json;

use crate::support::{Console, StoredLog, wait_for};

/// A full disk can refuse every answer, so more follow for as long as the approval waits.
const ANSWER_AGAIN: Duration = Duration::from_secs(1);

pub struct Approvals {
    count: usize,
    /// The requests that the console has taken.
    answers: Vec<Answer>,
    /// The approval that was answered last, and when.
    newest: Option<(usize, Instant)>,
    attempts: usize,
}

struct Answer {
    request: String,
    approval: String,
    allow: bool,
}

impl Approvals {
    pub fn new(count: usize) -> Self {
        Self { count, answers: Vec::new(), newest: None, attempts: 0 }
    }

    /// Answers the next approval, if the job's follower has told of it.
    pub fn answer(
        &mut self,
        console: &Console,
        job: &str,
        told: &str,
        applied: usize,
        random: &mut Rng,
    ) {
        let approval = format!("a{}", applied + 1);
        let is_fresh =
            |(last, at): (usize, Instant)| last == applied && at.elapsed() < ANSWER_AGAIN;
        if self.newest.is_some_and(is_fresh) || !told.contains(&format!("answer {job} {approval} "))
        {
            return;
        }
        self.newest = Some((applied, Instant::now()));
        let first = random.bool();
        for allow in [first, !first, first] {
            self.attempts += 1;
            let request = format!("{job}.{}", self.attempts);
            let verdict = json!({ "id": job, "approval": approval, "allow": allow });
            if console.operator().submit(&request, coding::ANSWER, &verdict) {
                self.answers.push(Answer { request, approval: approval.clone(), allow });
            }
        }
    }

    /// Checks that each was decided once, as its answerers were told. Gives what the runtime then says.
    pub fn verify(&self, console: &Console, log: &StoredLog, met_full_disk: bool) -> String {
        let decisions: Vec<Decision> =
            log.each("decision").map(|it| serde_json::from_slice(it).unwrap()).collect();
        let (job, mut said) = (&log.job.id, String::new());
        for (number, decision) in (1..).zip(&decisions) {
            assert_eq!(decision.approval.as_str(), format!("a{number}"), "{job}: {decisions:?}");
            // An approval that cannot be recorded is denied.
            let is_unrecorded = met_full_disk && decision.by == Decider::Rule && !decision.allow;
            assert!(decision.by == Decider::Console || is_unrecorded, "{job}: {decision:?}");
            for Answer { request, approval, allow } in &self.answers {
                if approval == decision.approval.as_str() && *allow != decision.allow {
                    let answer = wait_for(request, || {
                        Some(console.operator().answer(request)).filter(|it| !it.is_null())
                    });
                    assert_eq!(answer["ok"], false, "{request} was accepted, and not applied");
                }
            }
            said += if decision.allow { "yes" } else { "no" };
        }
        if log.gaps() == 0 {
            assert_eq!(decisions.len(), self.count, "{job}: {decisions:?}");
        }
        said
    }
}
