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
    /// The approvals with an answer that the console may have taken without saying so.
    in_doubt: Vec<String>,
}

struct Answer {
    request: String,
    approval: String,
    allow: bool,
}

impl Approvals {
    pub fn new(count: usize) -> Self {
        Self { count, answers: Vec::new(), newest: None, attempts: 0, in_doubt: Vec::new() }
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
            } else {
                self.in_doubt.push(approval.clone());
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
            let approval = decision.approval.to_string();
            let mut is_accounted_for = is_unrecorded || self.in_doubt.contains(&approval);
            for Answer { request, allow, .. } in
                self.answers.iter().filter(|it| it.approval == approval)
            {
                let answer = wait_for(request, || {
                    Some(console.operator().answer(request)).filter(|it| !it.is_null())
                });
                if *allow == decision.allow {
                    is_accounted_for |= answer["ok"] == true || answer["code"] == "outcome_unknown";
                } else {
                    assert_eq!(answer["ok"], false, "{request} was accepted, and not applied");
                }
            }
            assert!(is_accounted_for, "{job}: every answerer was refused {decision:?}");
            said += if decision.allow { "yes" } else { "no" };
        }
        if log.gaps() == 0 {
            assert_eq!(decisions.len(), self.count, "{job}: {decisions:?}");
        }
        said
    }
}
