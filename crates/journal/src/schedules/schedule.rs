//! One schedule, and how it moves on as time passes. This module is given the time and does no I/O.

use std::collections::VecDeque;

use ac_protocol::{Fault, Id, Timestamp, job::Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{ScheduleExpr, ScheduleExprError, Timetable};
use crate::Principal;

/// How late a slot may still start. It covers a restart, and a wait that a sleep has stretched.
pub(super) const GRACE_MS: i64 = 120_000;
/// If the clock goes back by more than this, it was wrong before, and the deadline is computed
/// again.
pub(super) const MAX_SETBACK_MS: i64 = 3 * 3600 * 1000;
pub(super) const MAX_HISTORY: usize = 50;
const MAX_ERROR_CHARS: usize = 400;
/// How much of a schedule's id begins the ids of its jobs.
const JOB_PREFIX_CHARS: usize = 40;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub id: Id,
    pub name: String,
    pub owner: Owner,
    /// The fingerprint of the trusted key that signed the request which made it.
    pub signer: Option<String>,
    pub verb: JobVerb,
    pub body: Map<String, Value>,
    #[serde(rename = "cadence")]
    pub expr: ScheduleExpr,
    pub paused: bool,
    /// `None` once it has no slot left.
    pub next_at: Option<Timestamp>,
    pub created_at: Timestamp,
    /// Random, so that no other schedule on any machine has the same job ids.
    pub salt: Id,
    /// The ids of the manual runs that wait their turn.
    pub runs: VecDeque<Id>,
    /// Recorded before its request is sent, so that after a crash the same request is sent again.
    #[serde(rename = "underway")]
    pub in_flight: Option<Occurrence>,
    /// Newest first.
    pub history: VecDeque<Firing>,
}

/// The verb that starts a schedule's jobs, and the features that its input needs.
///
/// It is stored as `VERB+FEATURE`. A release that would ignore part of the input then finds no such
/// verb.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct JobVerb {
    pub name: String,
    pub requires: Vec<String>,
}

impl From<String> for JobVerb {
    fn from(stored: String) -> Self {
        let mut parts = stored.split('+').map(String::from);
        Self { name: parts.next().unwrap_or_default(), requires: parts.collect() }
    }
}

impl From<JobVerb> for String {
    fn from(JobVerb { name, requires }: JobVerb) -> Self {
        [vec![name], requires].concat().join("+")
    }
}

/// Whose requests a schedule makes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub pairing: Principal,
    pub plugin: Id,
    /// The machine's owner made it, on the machine.
    #[serde(rename = "isMachines")]
    pub is_machine_owner: bool,
}

/// A slot or a manual run that is to start a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Occurrence {
    pub job: Id,
    pub due_at: Timestamp,
    pub issued_at: Timestamp,
    pub run: Option<Id>,
}

/// What became of a slot or a manual run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Firing {
    /// When it was due. For missed slots, this is the first of them.
    pub due_at: Timestamp,
    /// `started`, `overlap` (skipped, since the last job had not ended), `missed` or `refused`.
    pub outcome: FiringOutcome,
    /// The job that it started, or the one that was in its way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Id>,
    /// That job's status, for as long as the machine knows the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// The id of the manual run, if it was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Id>,
    /// Why it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FiringOutcome {
    Started,
    Overlap,
    Missed,
    Refused,
}

impl Schedule {
    /// Begins the id of one that an extension declares.
    pub const EXTENSION_PREFIX: &str = "extension:";

    /// Returns the first deadline of a schedule that is created now.
    pub fn first_slot(expr: &ScheduleExpr, now: Timestamp) -> Result<Timestamp, ScheduleExprError> {
        match expr.timetable()? {
            Timetable::Once(at) if now - at > GRACE_MS => Err(ScheduleExprError::Past),
            Timetable::Once(at) => Ok(at),
            timetable @ Timetable::Interval { first: Some(first), .. } => {
                let after = if now - first > GRACE_MS { now } else { first - 1 };
                timetable.slot_after(after, first).ok_or(ScheduleExprError::Never)
            }
            timetable => timetable.slot_after(now, now).ok_or(ScheduleExprError::Never),
        }
    }

    /// Moves on to `now`, and sets [`in_flight`](Self::in_flight) if a job is to start.
    /// `unended` is the schedule's job that has not ended, and `issued_at` dates the request.
    pub fn advance(&mut self, now: Timestamp, unended: Option<Id>, issued_at: Timestamp) {
        if self.in_flight.is_some() {
            return;
        }
        if let Some(slot) = self.take_slot(now) {
            if unended.is_some() {
                self.record(Firing { job: unended, ..Firing::new(slot, FiringOutcome::Overlap) });
            } else {
                let job = self.job_id(&format!("slot {slot}"));
                self.in_flight = Some(Occurrence { job, due_at: slot, issued_at, run: None });
            }
        } else if unended.is_none()
            && let Some(run) = self.runs.pop_front()
        {
            let job = self.job_of_run(&run);
            self.in_flight = Some(Occurrence { job, due_at: now, issued_at, run: Some(run) });
        }
    }

    /// Records what became of an occurrence, unless the schedule is not the one that it came from.
    pub fn conclude(&mut self, job: &Id, refusal: Option<Fault>) {
        let Some(Occurrence { job, due_at, run, .. }) = self.in_flight.take_if(|it| it.job == *job)
        else {
            return;
        };
        self.record(match refusal {
            Some(fault) => Firing { run, ..Firing::refused(due_at, &fault) },
            None => Firing { run, job: Some(job), ..Firing::new(due_at, FiringOutcome::Started) },
        });
    }

    /// Ends a pause. The slots that passed during it are skipped, except that of a one-off.
    pub fn resume(&mut self, now: Timestamp) {
        let was_paused = self.paused;
        self.paused = false;
        if was_paused
            && let Some(passed) = self.next_at.filter(|at| *at <= now)
            && let Ok(timetable) = self.expr.timetable()
            && !matches!(timetable, Timetable::Once(_))
        {
            self.next_at = timetable.slot_after(now, passed);
        }
    }

    /// Pauses it, with the reason in its history.
    pub fn pause_with_error(&mut self, reason: &Fault, now: Timestamp) {
        self.paused = true;
        self.record(Firing::refused(now, reason));
    }

    /// When the schedule next fires by itself.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.next_at.filter(|_| !self.paused)
    }

    pub fn is_finished(&self) -> bool {
        self.next_at.is_none() && self.runs.is_empty() && self.in_flight.is_none()
    }

    pub fn job_of_run(&self, run: &Id) -> Id {
        self.job_id(&format!("run {run}"))
    }

    /// Gives the slot that is to run now, if one is, and moves the deadline past it.
    fn take_slot(&mut self, now: Timestamp) -> Option<Timestamp> {
        let deadline = self.deadline()?;
        let timetable = match self.expr.timetable() {
            Ok(Timetable::Once(_)) => return self.next_at.take_if(|at| *at <= now),
            Ok(timetable) => timetable,
            Err(error) => {
                self.pause_with_error(&error.into(), now);
                return None;
            }
        };
        let after = |time| timetable.slot_after(time, deadline);
        if deadline > now {
            if after(now + MAX_SETBACK_MS).is_some_and(|latest| deadline > latest) {
                self.next_at = after(now);
            }
            return None;
        }
        let earliest =
            if now - deadline <= GRACE_MS { Some(deadline) } else { after(now - GRACE_MS) };
        let passed = std::iter::successors(earliest, |slot| after(*slot));
        let slot = passed.take_while(|slot| *slot <= now).last();
        if slot != Some(deadline) {
            self.record(Firing::new(deadline, FiringOutcome::Missed));
        }
        self.next_at = after(now);
        slot
    }

    /// Derives an occurrence's job id. It is always the same, which makes the start idempotent.
    fn job_id(&self, occurrence: &str) -> Id {
        let digest = Sha256::digest(format!("{} {occurrence}", self.salt));
        let unique = Id::from_random(std::array::from_fn(|at| digest[at]));
        format!("{:.JOB_PREFIX_CHARS$}.{unique}", self.id).parse().unwrap_or(unique)
    }

    fn record(&mut self, firing: Firing) {
        self.history.push_front(firing);
        self.history.truncate(MAX_HISTORY);
    }
}

impl Firing {
    fn new(due_at: Timestamp, outcome: FiringOutcome) -> Self {
        Self { due_at, outcome, job: None, status: None, run: None, error: None }
    }

    fn refused(due_at: Timestamp, Fault { code, message, .. }: &Fault) -> Self {
        let error = Fault::new(code.clone(), format!("{message:.MAX_ERROR_CHARS$}"));
        Self { error: Some(error), ..Self::new(due_at, FiringOutcome::Refused) }
    }
}
