//! Takes a machine's job streams in: write, let followers see, sync, record, and only then ack.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use ac_protocol::{
    ErrorCode, Fault, Frame, Id,
    frame::{Ack, Events, Hello, JobResult, Position, Reject, Resume},
    job::{Event, Job, Status},
    limits::{MAX_EVENT_BYTES, MAX_PAGE_ENTRIES},
};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    cap::{Cap, Reason},
    outgoing::Outgoing,
    violation,
};
use crate::{
    blocking,
    error::Result,
    hub::{Hub, Pulse},
    log::JobLog,
    now,
    store::{Db, JobRow, LogMark},
    topics::Topic,
};

/// Output is synced once this much has gathered, or once it is this old.
const COMMIT_BYTES: u64 = 2 << 20;
/// However little a machine says that it can hold, it cannot have a sync for each frame.
const MIN_COMMIT_BYTES: u64 = 16 << 10;
const COMMIT_DELAY: Duration = Duration::from_millis(200);
/// So that one machine cannot take all of the threads that wait on the disk.
const COMMITS_AT_ONCE: usize = 8;
/// A stream can start over only on a new connection. Other work goes on for this long first.
const STALL_RETRY: Duration = Duration::from_secs(5);

pub struct Intake {
    hub: Arc<Hub>,
    out: Arc<Outgoing>,
    machine: Id,
    commit_bytes: u64,
    /// By the id that the machine knows.
    streams: HashMap<Id, Stream>,
    commits: JoinSet<Result<Ack>>,
    turns: Arc<Semaphore>,
    commit_at: Option<Instant>,
    reconnect_at: Option<Instant>,
}

/// A job that is not finished here.
struct Stream {
    row: JobRow,
    log: JobLog,
    topic: Topic<Pulse>,
    written: LogMark,
    /// What is recorded or being recorded.
    committed: LogMark,
    /// What has arrived since then, by our count: offsets are the machine's word.
    gathered: u64,
    committing: bool,
    rejected: bool,
    /// Its log could not be written, so it takes nothing more on this connection.
    stalled: bool,
    result: Option<Job>,
}

impl Intake {
    pub fn new(hub: Arc<Hub>, out: Arc<Outgoing>, hello: &Hello) -> Self {
        // Acks must come well before the agent would pause a job for want of them.
        let commit_bytes = match hello.offer.limits.max_unacknowledged_bytes {
            0 => COMMIT_BYTES,
            cap => (cap / 4).clamp(MIN_COMMIT_BYTES, COMMIT_BYTES),
        };
        Self {
            hub,
            out,
            machine: hello.machine.clone(),
            commit_bytes,
            streams: HashMap::new(),
            commits: JoinSet::new(),
            turns: Semaphore::new(COMMITS_AT_ONCE).into(),
            commit_at: None,
            reconnect_at: None,
        }
    }

    /// Whether a job's events can be taken without a look at the store.
    pub fn has(&self, job: &Id) -> bool {
        self.streams.contains_key(job)
    }

    pub async fn resume_unfinished(&mut self) -> Result<()> {
        let machine = self.machine.clone();
        let jobs = self.hub.store.read(move |db| db.unfinished_jobs(&machine)).await?;
        self.resume(jobs).await
    }

    /// Asks for the streams of those jobs that are not coming in yet.
    pub async fn resume(&mut self, jobs: Vec<Id>) -> Result<()> {
        let mut positions = Vec::new();
        for id in jobs {
            if !self.streams.contains_key(&id)
                && let Some(stream) = self.stream(&id).await?
            {
                positions.push(Position::new(id, stream.written.stream_offset));
            }
        }
        for page in positions.chunks(MAX_PAGE_ENTRIES) {
            self.out.push(Frame::Resume(Resume::new(page.to_vec())));
        }
        Ok(())
    }

    pub async fn take_update(&mut self, job: Job) -> Result<()> {
        if !matches!(job.status, Status::Queued | Status::Running) {
            return Ok(());
        }
        let id = job.id.clone();
        let Some(stream) = self.stream(&id).await? else { return Ok(()) };
        let known = &stream.row.view.job;
        let is_news =
            (known.status, known.awaiting_approval, &known.blocked_by, &known.conversation)
                != (job.status, job.awaiting_approval, &job.blocked_by, &job.conversation);
        if is_news || stream.row.request.is_none() {
            let (seq, known) = (stream.row.seq, &mut stream.row.view.job);
            (known.status, known.awaiting_approval) = (job.status, job.awaiting_approval);
            (known.blocked_by, known.conversation) =
                (job.blocked_by.clone(), job.conversation.clone());
            self.hub.store.run_unsynced(move |db| db.update_job(seq, job)).await?;
            self.hub.announce_job(seq);
        }
        Ok(())
    }

    pub async fn take_events(
        &mut self,
        Events { job, offset, end, events, .. }: Events,
    ) -> Result<()> {
        let hub = self.hub.clone();
        let unasked_room =
            hub.retention.unasked_share().saturating_sub(self.unasked_bytes_beside(&job));
        let Some(stream) = self.stream(&job).await?.filter(|it| !it.rejected && it.is_open())
        else {
            return Ok(());
        };
        if offset != stream.written.stream_offset
            || end <= offset
            || events.iter().any(|it| it.data.len() > MAX_EVENT_BYTES)
        {
            stream.rejected = true;
            self.out.push(Frame::Reject(Reject::new(
                job,
                "the events are out of place, or one is too large",
            )));
            return Ok(());
        }
        stream.gathered += events.iter().map(ac_log::encoded_len).sum::<u64>();
        let mut cap = Cap { bytes: hub.retention.max_log_bytes, reason: Reason::OneLog }
            .min(Cap { bytes: hub.log_space.share_of(stream.row.seq), reason: Reason::Total });
        if stream.row.request.is_none() {
            cap = cap.min(Cap { bytes: unasked_room, reason: Reason::Unasked });
        }
        let (events, after) = cap.admit(events, stream.written);
        if !stream.append(&hub, events, after).await {
            self.reconnect_at.get_or_insert_with(|| Instant::now() + STALL_RETRY);
            return Ok(());
        }
        crate::crash_point("output-written");
        stream.written.stream_offset = end;
        self.commit_when_due(&job);
        Ok(())
    }

    pub async fn take_result(&mut self, JobResult { job, end, .. }: JobResult) -> Result<()> {
        if !job.status.is_final() {
            return Err(violation("a `result` must have a final status"));
        }
        crate::crash_point("result-received");
        let id = job.id.clone();
        self.stream(&id).await?;
        self.conclude(&id, *job, end).await;
        Ok(())
    }

    pub async fn take_missing(&mut self, jobs: Vec<Id>) -> Result<()> {
        let fault = Fault::new(
            ErrorCode::OutcomeUnknown,
            "the machine no longer has any record of this job",
        );
        for id in jobs {
            if let Some(stream) = self.streams.get(&id) {
                let job = stream.row.ended_by(Status::Interrupted, fault.clone(), now());
                self.conclude(&id, job, 0).await;
            }
        }
        Ok(())
    }

    /// Waits until more of some job is durably stored. It is safe to abandon the wait.
    pub async fn next_ack(&mut self) -> Result<Ack> {
        loop {
            tokio::select! {
                Some(committed) = self.commits.join_next() => {
                    let ack = committed.map_err(io::Error::other)??;
                    self.after_commit(&ack);
                    return Ok(ack);
                }
                () = sleep_until(self.commit_at.unwrap_or_else(Instant::now)), if self.commit_at.is_some() => self.commit_all(),
                () = sleep_until(self.reconnect_at.unwrap_or_else(Instant::now)), if self.reconnect_at.is_some() => {
                    return Err(io::Error::other("a job's log could not be written; it will be asked for again").into());
                }
                else => std::future::pending().await,
            }
        }
    }

    /// Records what has come in, so that the next session goes on from there.
    pub async fn finish(&mut self) {
        self.commit_all();
        while let Some(committed) = self.commits.join_next().await {
            if let Ok(Ok(ack)) = committed {
                self.after_commit(&ack);
                self.commit(&ack.job);
            }
        }
    }

    /// The job's stream, loaded on first need. If it wants nothing of the job, the agent is told.
    async fn stream(&mut self, id: &Id) -> Result<Option<&mut Stream>> {
        if !self.streams.contains_key(id) {
            match self.load(id).await? {
                None => self.out.push(Frame::Reject(Reject::new(
                    id.clone(),
                    "this job cannot be this machine's",
                ))),
                Some(stream) if stream.row.view.job.status.is_final() => {
                    self.out.push(Frame::Ack(ack(id.clone(), stream.written, true)))
                }
                Some(stream) => {
                    self.hub.log_space.resize(stream.row.seq, stream.written.end.cursor);
                    stream.publish();
                    self.streams.insert(id.clone(), stream);
                }
            }
        }
        Ok(self.streams.get_mut(id))
    }

    /// `None` if the job cannot be this machine's.
    async fn load(&self, id: &Id) -> Result<Option<Stream>> {
        let (hub, machine, job) = (self.hub.clone(), self.machine.clone(), id.clone());
        let find =
            move |db: Db| Ok(db.job_of_machine(&machine, &job)?.map(|row| Stream::open(&hub, row)));
        let Some(stream) = self.hub.store.read(find).await? else {
            let (hub, machine, job) = (self.hub.clone(), self.machine.clone(), id.clone());
            let adopt = move |db: Db| {
                Ok(db.adopt_job(&machine, &job, now())?.map(|row| Stream::open(&hub, row)))
            };
            return self.hub.store.run_unsynced(adopt).await;
        };
        let (seq, mark, recorded) = (stream.row.seq, stream.written, stream.row.mark);
        if mark != recorded {
            self.hub.store.run(move |db| db.set_mark(seq, mark, recorded)).await?;
        }
        Ok(Some(stream))
    }

    /// The size of the other unfinished logs whose jobs the console did not ask for.
    fn unasked_bytes_beside(&self, job: &Id) -> u64 {
        let others = self.streams.iter().filter(|(id, it)| it.row.request.is_none() && *id != job);
        others.map(|(_, other)| other.written.end.cursor).sum()
    }

    /// Takes a job's result, once, and marks its log if that may lack the last output.
    async fn conclude(&mut self, id: &Id, job: Job, stream_end: u64) {
        let Some(stream) = self.streams.get_mut(id).filter(|it| it.is_open()) else { return };
        let gap = if stream_end > stream.written.stream_offset {
            Some("the console did not take the rest of this output")
        } else {
            (job.status == Status::Interrupted)
                .then_some("the job was interrupted, so its last output may be missing")
        };
        if let Some(gap) = gap.map(Event::gap) {
            let mut after = stream.written;
            after.pass(&gap);
            if !stream.append(&self.hub, vec![gap], after).await {
                self.reconnect_at.get_or_insert_with(|| Instant::now() + STALL_RETRY);
                return;
            }
        }
        stream.result = Some(job);
        self.commit(id);
    }

    fn commit_when_due(&mut self, id: &Id) {
        let Some(stream) = self.streams.get(id) else { return };
        if stream.result.is_some() || stream.gathered >= self.commit_bytes {
            self.commit(id);
        } else if stream.written != stream.committed {
            self.commit_at.get_or_insert_with(|| Instant::now() + COMMIT_DELAY);
        }
    }

    fn commit_all(&mut self) {
        self.commit_at = None;
        for id in self.streams.keys().cloned().collect::<Vec<_>>() {
            self.commit(&id);
        }
    }

    /// Starts to record what is new of one job. Intake goes on meanwhile.
    fn commit(&mut self, id: &Id) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        if stream.committing || (stream.written == stream.committed && stream.result.is_none()) {
            return;
        }
        let (mark, before) =
            (stream.written, std::mem::replace(&mut stream.committed, stream.written));
        let (hub, log, result) = (self.hub.clone(), stream.log.clone(), stream.result.clone());
        let (id, seq) = (id.clone(), stream.row.seq);
        (stream.committing, stream.gathered) = (true, 0);
        let turn = self.turns.clone().acquire_owned();
        self.commits.spawn(async move {
            let _turn = turn.await;
            if mark.end.cursor > before.end.cursor {
                blocking(move || Ok(log.sync(before.end.cursor == 0)?)).await?;
                crate::crash_point("output-synced");
            }
            let ack = ack(id, mark, result.is_some());
            let counted = hub.clone();
            let record = move |db: Db| {
                db.set_mark(seq, mark, before)?;
                if let Some(job) = result {
                    db.update_job(seq, job)?;
                    counted.log_space.end(seq);
                }
                Ok(())
            };
            hub.store.run(record).await?;
            crate::crash_point(if ack.result { "result-stored" } else { "output-stored" });
            if ack.result {
                hub.announce_job(seq);
            }
            Ok(ack)
        });
    }

    fn after_commit(&mut self, ack: &Ack) {
        if ack.result {
            self.streams.remove(&ack.job);
        } else if let Some(stream) = self.streams.get_mut(&ack.job) {
            stream.committing = false;
            self.commit_when_due(&ack.job);
        }
    }
}

impl Stream {
    fn open(hub: &Hub, row: JobRow) -> Self {
        let log = hub.log_of(&row);
        // A log that is shorter than its record comes from an uneven backup, and is fetched anew.
        let is_short = log.end() < row.mark.end.cursor && !row.view.job.status.is_final();
        let mark = if is_short { LogMark::default() } else { row.mark };
        let topic = hub.jobs.get(row.seq);
        Self {
            row,
            log,
            topic,
            written: mark,
            committed: mark,
            gathered: 0,
            committing: false,
            rejected: false,
            stalled: false,

            result: None,
        }
    }

    fn is_open(&self) -> bool {
        !self.stalled && self.result.is_none()
    }

    /// Writes events, with which the log is as `after` says. If that fails, the stream is stalled.
    async fn append(&mut self, hub: &Hub, events: Vec<Event>, after: LogMark) -> bool {
        let (log, cursor) = (self.log.clone(), self.written.end.cursor);
        hub.log_space.resize(self.row.seq, after.end.cursor);
        let written = if events.is_empty() {
            Ok(())
        } else if hub.log_space.await_room().await {
            blocking(move || Ok(log.write(cursor, &events)?)).await
        } else {
            Err(io::Error::other("no room could be made within the total for logs").into())
        };
        match written {
            Ok(()) => {
                self.written = after;
                self.publish();
            }
            Err(error) => {
                tracing::error!(job = %self.row.view.job.id, "cannot write the job's log: {error}");
                self.stalled = true;
            }
        }
        !self.stalled
    }

    fn publish(&self) {
        self.topic.send_modify(|pulse| pulse.log_bytes = self.written.end.cursor);
    }
}

fn ack(job: Id, mark: LogMark, result: bool) -> Ack {
    let mut ack = Ack::new(job, mark.stream_offset);
    ack.result = result;
    ack
}
