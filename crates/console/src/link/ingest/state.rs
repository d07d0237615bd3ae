//! Decides what to write, commit and acknowledge of one machine's job streams. It does no I/O.
//!
//! Inputs are the `handle_*` methods. After each, the driver performs every action that
//! [`IngestState::poll_action`] yields, and reports each append before it passes on another frame.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use ac_console_store::{LogPosition, LogSpace, Retention};
use ac_protocol::{
    ErrorCode, Fault, Frame, Id, Timestamp,
    frame::{Ack, Events, Reject},
    job::{Event, Job, Status},
    limits::MAX_EVENT_BYTES,
};
use tokio::time::Instant;

use super::cap::{Cap, Reason};

/// Output is committed once this much has arrived, or once it is [`COMMIT_DELAY`] old.
const COMMIT_BYTES: u64 = 2 << 20;
/// However small a machine says that its buffer is, it cannot have an fsync for each frame.
const MIN_COMMIT_BYTES: u64 = 16 << 10;
const COMMIT_DELAY: Duration = Duration::from_millis(200);
/// A stream whose write has failed can restart only on a new connection. Other jobs get this long
/// before the connection is dropped.
const RECONNECT_DELAY: Duration = Duration::from_secs(5);

pub struct IngestState {
    retention: Retention,
    commit_bytes: u64,
    /// By the id that the machine knows.
    streams: HashMap<Id, Stream>,
    commit_at: Option<Instant>,
    reconnect_at: Option<Instant>,
    is_closing: bool,
    actions: VecDeque<Action>,
}

/// A job as the database has it.
pub struct StoredJob {
    pub seq: i64,
    /// The machine started it without a request from this console, as a schedule does.
    pub is_agent_initiated: bool,
    pub job: Job,
    pub position: LogPosition,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Send(Box<Frame>),
    /// Write events to a log, and report it with [`IngestState::handle_appended`].
    Append {
        id: Id,
        cursor: u64,
        events: Vec<Event>,
        new_len: u64,
    },
    /// Start a commit, and report its end with [`IngestState::handle_committed`].
    Commit(Commit),
    /// Store the new state of an unfinished job.
    UpdateJob {
        id: Id,
        seq: i64,
        job: Box<Job>,
    },
    /// End the connection, so that the machine sends the failed streams again.
    Reconnect,
}

/// Makes a log durable up to `position`, and records that with the job's result if it has one.
#[derive(Debug, PartialEq)]
pub struct Commit {
    pub id: Id,
    pub seq: i64,
    pub previous: LogPosition,
    pub position: LogPosition,
    pub result: Option<Box<Job>>,
}

/// A job whose result is not stored yet.
struct Stream {
    seq: i64,
    is_agent_initiated: bool,
    job: Job,
    phase: Phase,
    written: LogPosition,
    /// The position of the latest commit, which may still be running.
    committed: LogPosition,
    is_committing: bool,
    /// What has arrived since that commit. It is counted here, because a machine can lie in offsets.
    uncommitted_bytes: u64,
    /// The machine sent events out of order, so no more are taken. Its result still is.
    is_rejected: bool,
}

enum Phase {
    Open,
    /// An append is running. It leads to `position`, and then to the result if that has come.
    Appending {
        position: LogPosition,
        result: Option<Box<Job>>,
    },
    /// An append has failed, so nothing more is taken on this connection.
    Failed,
    /// The result has come, and waits for its commit.
    Ended(Box<Job>),
}

impl IngestState {
    /// `max_unacknowledged_bytes` is how much output the machine holds before it pauses a job.
    pub fn new(retention: Retention, max_unacknowledged_bytes: u64) -> Self {
        // Acks must come well before the agent would pause a job for lack of them.
        let commit_bytes = match max_unacknowledged_bytes {
            0 => COMMIT_BYTES,
            limit => (limit / 4).clamp(MIN_COMMIT_BYTES, COMMIT_BYTES),
        };
        Self {
            retention,
            commit_bytes,
            streams: HashMap::new(),
            commit_at: None,
            reconnect_at: None,
            is_closing: false,
            actions: VecDeque::new(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due.
    pub fn next_timeout(&self) -> Option<Instant> {
        self.commit_at.into_iter().chain(self.reconnect_at).min()
    }

    /// How far a job's log is written, if its stream is open.
    pub fn written(&self, id: &Id) -> Option<LogPosition> {
        self.streams.get(id).map(|stream| stream.written)
    }

    /// Opens the stream of a job that the machine has named. `None` means that the job cannot be
    /// this machine's. The machine is told if the console wants nothing of the job.
    pub fn handle_loaded(&mut self, id: Id, stored: Option<StoredJob>) {
        let Some(StoredJob { seq, is_agent_initiated, job, position }) = stored else {
            return self.send(Frame::Reject(Reject::new(id, "this job cannot be this machine's")));
        };
        if job.status.is_final() {
            return self.acknowledge(id, position, true);
        }
        let stream = Stream {
            seq,
            is_agent_initiated,
            job,
            phase: Phase::Open,
            written: position,
            committed: position,
            is_committing: false,
            uncommitted_bytes: 0,
            is_rejected: false,
        };
        self.streams.insert(id, stream);
    }

    /// Takes an unfinished job's state, and has it stored if anything that people see has changed.
    pub fn handle_update(&mut self, job: Box<Job>) {
        let Some(stream) = self.streams.get_mut(&job.id) else { return };
        let known = &mut stream.job;
        // The machine's answer, which comes first, makes a pending job a queued one.
        let is_acceptance = (known.status, job.status) == (Status::Pending, Status::Queued);
        let has_changed = known.status != job.status && !is_acceptance
            || known.awaiting_approval != job.awaiting_approval
            || known.blocked_by != job.blocked_by
            || known.preparing != job.preparing
            || known.ending != job.ending
            || known.conversation != job.conversation;
        if has_changed || stream.is_agent_initiated {
            known.status = job.status;
            known.awaiting_approval = job.awaiting_approval;
            known.blocked_by.clone_from(&job.blocked_by);
            known.preparing = job.preparing;
            known.ending = job.ending;
            known.conversation.clone_from(&job.conversation);
            self.actions.push_back(Action::UpdateJob { id: job.id.clone(), seq: stream.seq, job });
        }
    }

    /// Takes a job's next events, as far as the caps on its log allow.
    pub fn handle_events(&mut self, frame: Events, space: &LogSpace) {
        let Events { job: id, offset, end, mut events, .. } = frame;
        let own_cap = self.cap_of(&id);
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if stream.is_rejected || !matches!(stream.phase, Phase::Open) {
            return;
        }
        if offset != stream.written.stream_offset
            || end <= offset
            || events.iter().any(|event| event.data.len() > MAX_EVENT_BYTES)
        {
            stream.is_rejected = true;
            let reason = "the events are out of place, or one is too large";
            return self.send(Frame::Reject(Reject::new(id, reason)));
        }
        stream.uncommitted_bytes += events.iter().map(ac_log::encoded_len).sum::<u64>();
        let mut position = LogPosition { stream_offset: end, ..stream.written };
        space.grow(stream.seq, |share| {
            let cap = own_cap.min(Cap { bytes: share, reason: Reason::Total });
            cap.apply(&mut events, &mut position);
            position.end.cursor
        });
        self.actions.push_back(stream.append(id, events, position, None));
    }

    /// Takes a job's result, once. The log gets a gap if it may lack the last output.
    pub fn handle_result(&mut self, id: Id, job: Box<Job>, stream_end: u64, space: &LogSpace) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if !matches!(stream.phase, Phase::Open) {
            return;
        }
        let gap = if stream_end > stream.written.stream_offset {
            Event::gap("the console did not take the rest of this output")
        } else if job.status == Status::Interrupted {
            Event::gap("the job was interrupted, so its last output may be missing")
        } else {
            stream.phase = Phase::Ended(job);
            return self.commit(&id);
        };
        let mut position = stream.written;
        position.advance(&gap);
        space.resize(stream.seq, position.end.cursor);
        self.actions.push_back(stream.append(id, vec![gap], position, Some(job)));
    }

    /// Ends a job that the machine no longer knows.
    pub fn handle_missing(&mut self, id: Id, now: Timestamp, space: &LogSpace) {
        let Some(stream) = self.streams.get(&id) else { return };
        let message = "the machine no longer has any record of this job";
        let mut job = Box::new(stream.job.clone());
        job.status = Status::Interrupted;
        job.ended_at = Some(now);
        job.error = Some(Fault::new(ErrorCode::OutcomeUnknown, message));
        self.handle_result(id, job, 0, space);
    }

    pub fn handle_appended(&mut self, id: &Id, has_succeeded: bool, now: Instant) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        if let Phase::Appending { position, result } =
            std::mem::replace(&mut stream.phase, Phase::Failed)
            && has_succeeded
        {
            stream.written = position;
            stream.phase = result.map_or(Phase::Open, Phase::Ended);
            self.commit_when_due(id, now);
        } else {
            self.reconnect_at.get_or_insert(now + RECONNECT_DELAY);
        }
    }

    /// Acknowledges what a commit has made durable.
    pub fn handle_committed(&mut self, commit: Commit, now: Instant) {
        let Commit { id, position, result, .. } = commit;
        self.acknowledge(id.clone(), position, result.is_some());
        if result.is_some() {
            self.streams.remove(&id);
        } else if let Some(stream) = self.streams.get_mut(&id) {
            stream.is_committing = false;
            self.commit_when_due(&id, now);
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.commit_at.take_if(|at| *at <= now).is_some() {
            self.commit_all();
        }
        if self.reconnect_at.take_if(|at| *at <= now).is_some() {
            self.actions.push_back(Action::Reconnect);
        }
    }

    /// The connection has ended. From now on, whatever is written is committed without delay.
    pub fn handle_close(&mut self) {
        self.is_closing = true;
        self.commit_all();
    }

    /// The cap on a log, apart from its share of the console's total.
    fn cap_of(&self, id: &Id) -> Cap {
        let cap = Cap { bytes: self.retention.max_log_bytes, reason: Reason::OneLog };
        if !self.streams.get(id).is_some_and(|stream| stream.is_agent_initiated) {
            return cap;
        }
        let others =
            self.streams.iter().filter(|(other, it)| it.is_agent_initiated && *other != id);
        let used = others.map(|(_, other)| other.written.end.cursor).sum();
        let bytes = self.retention.agent_initiated_share().saturating_sub(used);
        cap.min(Cap { bytes, reason: Reason::AgentInitiated })
    }

    fn commit_when_due(&mut self, id: &Id, now: Instant) {
        let Some(stream) = self.streams.get(id) else { return };
        let has_ended = matches!(stream.phase, Phase::Ended(_));
        if has_ended || self.is_closing || stream.uncommitted_bytes >= self.commit_bytes {
            self.commit(id);
        } else if stream.written != stream.committed {
            self.commit_at.get_or_insert(now + COMMIT_DELAY);
        }
    }

    fn commit_all(&mut self) {
        for id in self.streams.keys().cloned().collect::<Vec<_>>() {
            self.commit(&id);
        }
    }

    /// Starts a commit of whatever is new. A job has one commit at a time, so they keep their order.
    fn commit(&mut self, id: &Id) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        let result = match &stream.phase {
            _ if stream.is_committing => return,
            Phase::Ended(job) => Some(job.clone()),
            _ if stream.written == stream.committed => return,
            _ => None,
        };
        self.actions.push_back(Action::Commit(Commit {
            id: id.clone(),
            seq: stream.seq,
            previous: stream.committed,
            position: stream.written,
            result,
        }));
        stream.committed = stream.written;
        stream.is_committing = true;
        stream.uncommitted_bytes = 0;
    }

    fn acknowledge(&mut self, id: Id, position: LogPosition, has_result: bool) {
        let mut ack = Ack::new(id, position.stream_offset);
        ack.result = has_result;
        self.send(Frame::Ack(ack));
    }

    fn send(&mut self, frame: Frame) {
        self.actions.push_back(Action::Send(Box::new(frame)));
    }
}

impl Stream {
    fn append(
        &mut self,
        id: Id,
        events: Vec<Event>,
        position: LogPosition,
        result: Option<Box<Job>>,
    ) -> Action {
        self.phase = Phase::Appending { position, result };
        Action::Append { id, cursor: self.written.end.cursor, events, new_len: position.end.cursor }
    }
}

#[cfg(test)]
mod tests;
