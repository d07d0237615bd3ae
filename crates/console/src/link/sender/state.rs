//! Decides which requests to send to one machine, and what to do with their answers. It does no I/O.
//!
//! While [`SenderState::take_due`] returns `true`, the driver runs a round:
//!
//! 1. It reads a [`Snapshot`] of the database, and passes it to [`SenderState::select`].
//! 2. It passes each blocked verb's expiring requests to [`SenderState::may_clear_deadlines`].
//! 3. It marks the selected requests as sent, and passes each to [`SenderState::handle_claimed`].
//!
//! Between rounds, a request that [`SenderState::lone_request`] names can be claimed without one.
//!
//! After each input, it sends what [`SenderState::poll_frame`] yields.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use ac_console_store::{OpenRequest, json_bounds};
use ac_protocol::{
    DEADLINES, ErrorCode, Frame, Grants, Id, Timestamp,
    frame::{Answer, Clock, JobLimits, Offer, Request},
    job,
};
use tokio::time::Instant;

use super::window::{Cost, Window};
use crate::services::requests::DEFAULT_WAIT;

/// A request that is refused this often for stale grants or a wrong clock is not sent again.
const MAX_RESENDS: u32 = 3;
/// A machine that has no room for a job is tried again when one of this console's jobs ends. Other
/// callers' jobs end unseen, so it is also tried after a backoff, which doubles between these two.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub struct SenderState {
    /// The revision of the grants that the machine is believed to hold.
    grants_revision: Option<String>,
    window: Window,
    /// By plugin and id.
    in_flight: HashMap<(Id, Id), InFlight>,
    /// By the request's sequence number.
    resends: HashMap<i64, u32>,
    is_due: bool,
    /// Some requests were left in the database for lack of room.
    has_backlog: bool,
    /// The machine has answered a ping since each request up to this sequence number was stored.
    confirmed: i64,
    /// What `confirmed` becomes when the outstanding ping is answered.
    confirming: Option<i64>,
    /// Until then, no new job is sent.
    paused_until: Option<Instant>,
    backoff: Duration,
    frames: VecDeque<Frame>,
}

struct InFlight {
    seq: i64,
    cost: Cost,
    deadline: Option<Timestamp>,
}

/// What the database holds for a machine at one moment.
pub struct Snapshot {
    pub grants: Grants,
    pub offer: Offer,
    /// Unanswered requests that are not in flight on this connection.
    pub pending: Vec<Pending>,
    /// There may be more of those.
    pub is_truncated: bool,
    /// The unfinished jobs that the machine has accepted.
    pub accepted_jobs: usize,
}

pub struct Pending {
    pub request: OpenRequest,
    pub cost: Cost,
    pub has_side_effects: bool,
}

#[derive(Default)]
pub struct Selection {
    /// The sequence numbers of the requests to send: cancels first, and then the oldest first.
    pub requests: Vec<(i64, Cost)>,
    /// The verbs whose jobs wait for room in the machine's queue.
    pub blocked_verbs: BTreeSet<String>,
}

/// Why a request cannot be sent now.
enum Obstacle {
    NoRoomForJob,
    NeedsPing,
    FullWindow,
}

/// What to do with an answer.
#[derive(Debug, PartialEq, Eq)]
pub enum AnswerAction {
    /// It matches no request in flight.
    Ignore,
    /// The refusal's cause is being corrected, and the next round sends the request again.
    Resend,
    /// The machine had no room and did nothing. Mark the request as unsent.
    Requeue {
        seq: i64,
    },
    /// The machine has accepted a job. `resume` means that it had done so before, and so must be
    /// asked for the job's output.
    StoreAcceptance {
        seq: i64,
        resume: bool,
    },
    Store {
        seq: i64,
    },
}

impl SenderState {
    pub fn new(limits: &JobLimits, grants_revision: Option<String>) -> Self {
        Self {
            grants_revision,
            window: Window::new(limits),
            in_flight: HashMap::new(),
            resends: HashMap::new(),
            is_due: true,
            has_backlog: false,
            confirmed: 0,
            confirming: None,
            paused_until: None,
            backoff: MIN_BACKOFF,
            frames: VecDeque::new(),
        }
    }

    /// Returns whether a round should run now.
    pub fn take_due(&mut self) -> bool {
        std::mem::take(&mut self.is_due)
    }

    pub fn poll_frame(&mut self) -> Option<Frame> {
        if self.frames.is_empty() {
            // Thousands of idle links would each keep the room.
            self.frames.shrink_to_fit();
        }
        self.frames.pop_front()
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due.
    pub fn next_timeout(&self) -> Option<Instant> {
        self.paused_until
    }

    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub fn confirmed(&self) -> i64 {
        self.confirmed
    }

    /// The sequence numbers of the requests that await their answers.
    pub fn in_flight(&self) -> Vec<i64> {
        self.in_flight.values().map(|sent| sent.seq).collect()
    }

    /// Chooses the requests that there is room for, and sends the grants if they have changed.
    pub fn select(&mut self, snapshot: Snapshot) -> Selection {
        let Snapshot { grants, offer, mut pending, is_truncated, accepted_jobs } = snapshot;
        pending.sort_by_key(|it| (it.cost.verb != job::CANCEL, it.request.seq));
        let count = pending.len();
        let newest = pending.iter().map(|it| it.request.seq).max().unwrap_or(0);
        let mut window = self.window.clone();
        let mut selection = Selection::default();
        for pending in pending {
            let obstacle = self.obstacle(&pending, &window, &offer, accepted_jobs);
            let Pending { request, cost, .. } = pending;
            match obstacle {
                Some(Obstacle::NoRoomForJob) => drop(selection.blocked_verbs.insert(cost.verb)),
                Some(Obstacle::NeedsPing) => {
                    self.ping(newest);
                    // Later requests keep their order behind it.
                    break;
                }
                Some(Obstacle::FullWindow) => {}
                None => {
                    window.add(&cost);
                    selection.requests.push((request.seq, cost));
                }
            }
        }
        self.has_backlog = is_truncated || selection.requests.len() < count;
        self.is_due |= is_truncated && !selection.requests.is_empty();
        if self.grants_revision.as_ref() != Some(&grants.revision) {
            self.grants_revision = Some(grants.revision.clone());
            self.frames.push_back(Frame::Grants(grants));
        }
        selection
    }

    /// Whether a round is neither due nor waiting for room.
    pub fn is_idle(&self) -> bool {
        !self.is_due && !self.has_backlog
    }

    /// The request that a round would send, if it would do nothing else. This changes nothing, so
    /// the snapshot may be of a transaction that then fails.
    pub fn lone_request(&self, snapshot: Snapshot) -> Option<(i64, Cost)> {
        let Snapshot { grants, offer, pending, accepted_jobs, .. } = snapshot;
        let [only] = <[Pending; 1]>::try_from(pending).ok()?;
        let is_ready = self.is_idle()
            && self.grants_revision == Some(grants.revision)
            && self.obstacle(&only, &self.window, &offer, accepted_jobs).is_none();
        is_ready.then_some((only.request.seq, only.cost))
    }

    /// Takes the range of a blocked verb's requests that still have deadlines. Returns whether some
    /// are [`confirmed`](Self::confirmed). Those wait for a live machine, which is as good as being
    /// in its queue, so they should no longer expire.
    pub fn may_clear_deadlines(&mut self, oldest: i64, newest: i64) -> bool {
        if newest > self.confirmed {
            self.ping(newest);
        }
        oldest <= self.confirmed
    }

    /// Sends a request that the database now has as sent.
    pub fn handle_claimed(&mut self, seq: i64, cost: Cost, request: Request) {
        self.window.add(&cost);
        let key = (request.plugin.clone(), request.id.clone());
        self.in_flight.insert(key, InFlight { seq, cost, deadline: request.deadline });
        self.frames.push_back(Frame::Request(request));
    }

    /// Something that should be sent may have changed in the database.
    pub fn handle_wake(&mut self) {
        self.is_due = true;
    }

    /// A job has ended, or the machine's limits may have changed.
    pub fn handle_room(&mut self) {
        self.paused_until = None;
        self.is_due = true;
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.paused_until.is_some_and(|at| at <= now) {
            self.handle_room();
        }
    }

    pub fn handle_pong(&mut self) {
        if let Some(seq) = self.confirming.take() {
            self.confirmed = seq;
            self.is_due = true;
        }
    }

    pub fn handle_answer(
        &mut self,
        answer: &Answer,
        now: Instant,
        wall_clock: Timestamp,
    ) -> AnswerAction {
        let key = (answer.plugin.clone(), answer.id.clone());
        let Some(InFlight { seq, cost, deadline }) = self.in_flight.remove(&key) else {
            return AnswerAction::Ignore;
        };
        self.window.remove(&cost);
        let resends = self.resends.remove(&seq).unwrap_or(0);
        if resends < MAX_RESENDS && self.correct_machine(answer, deadline, wall_clock) {
            self.resends.insert(seq, resends + 1);
            self.is_due = true;
            return AnswerAction::Resend;
        }
        // A job with no deadline has been queued here, and a drain must not cost it its place.
        let outlasts_drain = answer.code == Some(ErrorCode::Draining) && deadline.is_none();
        if cost.starts_job && (may_retry(answer) || outlasts_drain) {
            self.paused_until = Some(now + self.backoff);
            self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
            self.is_due = true;
            return AnswerAction::Requeue { seq };
        }
        self.is_due |= self.has_backlog;
        if cost.verb == job::START && answer.code.is_none() {
            self.backoff = MIN_BACKOFF;
            return AnswerAction::StoreAcceptance { seq, resume: answer.replayed };
        }
        AnswerAction::Store { seq }
    }

    /// If a refusal only means that the machine's grants or clock are out of date, arranges to
    /// correct them and returns `true`.
    fn correct_machine(
        &mut self,
        answer: &Answer,
        deadline: Option<Timestamp>,
        now: Timestamp,
    ) -> bool {
        match answer.code {
            Some(ErrorCode::StaleGrants) => self.grants_revision = None,
            Some(ErrorCode::Expired) if !answer.replayed && deadline > Some(now) => {
                self.frames.push_back(Frame::Clock(Clock::new(now)));
            }
            _ => return false,
        }
        true
    }

    fn obstacle(
        &self,
        Pending { request, cost, has_side_effects }: &Pending,
        window: &Window,
        offer: &Offer,
        accepted_jobs: usize,
    ) -> Option<Obstacle> {
        let keeps_deadlines = offer.features.iter().any(|feature| feature == DEADLINES);
        let may_start_job = if offer.draining {
            // A new job is sent, to be refused. One with no deadline was queued here before the
            // drain, and stays queued.
            request.wait.is_some()
        } else {
            self.paused_until.is_none() && window.has_room_for_job(&offer.limits, accepted_jobs)
        };
        if cost.starts_job && !request.is_sent && !may_start_job {
            Some(Obstacle::NoRoomForJob)
        } else if *has_side_effects && self.needs_ping(request, keeps_deadlines) {
            Some(Obstacle::NeedsPing)
        } else {
            (!window.has_room_for(cost)).then_some(Obstacle::FullWindow)
        }
    }

    /// Whether a request must wait until the machine has answered a ping.
    ///
    /// A frozen machine looks connected for a while, and a request that has been sent can no longer
    /// be expired here. That matters if its wait is short, or the machine would ignore its deadline.
    fn needs_ping(&self, request: &OpenRequest, keeps_deadlines: bool) -> bool {
        !request.is_sent
            && request.seq > self.confirmed
            && request.wait.is_some_and(|wait| wait < DEFAULT_WAIT || !keeps_deadlines)
    }

    /// Pings the machine to confirm the requests up to `seq`, unless a ping is outstanding.
    fn ping(&mut self, seq: i64) {
        if self.confirming.is_none() {
            self.confirming = Some(seq);
            self.frames.push_back(Frame::Ping);
        }
    }
}

fn may_retry(answer: &Answer) -> bool {
    answer.code == Some(ErrorCode::Busy)
        && json_bounds::refusal(&answer.body).is_some_and(|it| it.asks_for_retry())
}

#[cfg(test)]
mod tests;
