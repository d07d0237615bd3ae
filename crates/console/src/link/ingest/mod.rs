//! Stores a machine's job streams. Output is written, shown to followers, fsynced and recorded in
//! the database, and only then acknowledged. A result waits for the job's artifacts to be stored too.
//!
//! [`state`] makes the decisions, and [`LogIngest`] does the I/O for them.

mod cap;
mod state;

use std::{collections::HashMap, io, sync::Arc};

use ac_blobs::Fetcher;
use ac_console_store::{Db, Error, JobLog, JobRow, LogPosition, Result, crash_point, now};
use ac_os::thread::blocking;
use ac_protocol::{
    Frame, Id,
    frame::{Events, Hello, JobResult, Position, Resume},
    job::{Event, Job, Status},
    limits::MAX_PAGE_ENTRIES,
};
use tokio::{sync::Semaphore, task::JoinSet, time::Instant};
use tracing::{Instrument, debug};

use self::state::{Action, Commit, IngestState, StoredJob};
use super::{LinkContext, outgoing::Outgoing, sleep_until_some, violation};
use crate::services::{changes::JobChanged, request_span, topics::Topic};

/// Keeps one machine from taking all of the threads that wait on the disk.
const MAX_CONCURRENT_COMMITS: usize = 8;
/// The jobs of one machine whose artifacts are fetched at once. Each has its manifest in memory.
const MAX_CONCURRENT_COLLECTIONS: usize = 4;

pub struct LogIngest {
    context: Arc<LinkContext>,
    out: Arc<Outgoing>,
    machine: Id,
    state: IngestState,
    /// One for each of the state's streams.
    logs: HashMap<Id, OpenLog>,
    commits: JoinSet<Result<Commit>>,
    committer: Arc<Committer>,
}

/// What one machine's commits share.
struct Committer {
    context: Arc<LinkContext>,
    fetcher: Fetcher,
    commit_slots: Semaphore,
    collection_slots: Semaphore,
}

struct OpenLog {
    file: JobLog,
    followers: Topic<JobChanged>,
}

/// Something that has happened apart from the machine's frames.
pub enum Wakeup {
    Committed(Result<Commit>),
    Timeout,
}

impl LogIngest {
    pub fn new(
        context: Arc<LinkContext>,
        out: Arc<Outgoing>,
        fetcher: Fetcher,
        hello: &Hello,
    ) -> Self {
        let committer = Committer {
            context: context.clone(),
            fetcher,
            commit_slots: Semaphore::new(MAX_CONCURRENT_COMMITS),
            collection_slots: Semaphore::new(MAX_CONCURRENT_COLLECTIONS),
        };
        Self {
            state: IngestState::new(context.retention, hello.offer.limits.max_unacknowledged_bytes),
            context,
            out,
            machine: hello.machine.clone(),
            logs: HashMap::new(),
            commits: JoinSet::new(),
            committer: committer.into(),
        }
    }

    /// Whether a job's events can be taken without a database query.
    pub fn is_open(&self, job: &Id) -> bool {
        self.logs.contains_key(job)
    }

    pub async fn resume_unfinished(&mut self) -> Result<()> {
        let machine = self.machine.clone();
        let jobs = self.context.store.read(move |db| db.unfinished_jobs(&machine)).await?;
        self.resume(jobs).await
    }

    /// Asks the machine for the streams of those jobs that are not open yet.
    pub async fn resume(&mut self, jobs: Vec<Id>) -> Result<()> {
        let mut positions = Vec::new();
        for id in jobs {
            if self.is_open(&id) {
                continue;
            }
            self.open(&id).await?;
            if let Some(written) = self.state.written(&id) {
                request_span(&id)
                    .in_scope(|| debug!(offset = written.stream_offset, "resuming output"));
                positions.push(Position::new(id, written.stream_offset));
            }
        }
        for page in positions.chunks(MAX_PAGE_ENTRIES) {
            self.out.push(Frame::Resume(Resume::new(page.to_vec())));
        }
        Ok(())
    }

    pub async fn handle_update(&mut self, job: Box<Job>) -> Result<()> {
        if matches!(job.status, Status::Queued | Status::Running) {
            self.open(&job.id).await?;
            self.state.handle_update(job);
        }
        self.perform().await
    }

    pub async fn handle_events(&mut self, events: Events) -> Result<()> {
        self.open(&events.job).await?;
        self.state.handle_events(events, &self.context.logs.space);
        self.perform().await
    }

    pub async fn handle_result(&mut self, result: JobResult) -> Result<()> {
        let JobResult { job, end, .. } = result;
        if !job.status.is_final() {
            return Err(violation("a `result` must have a final status"));
        }
        crash_point("result-received");
        request_span(&job.id).in_scope(|| debug!(status = %job.status, end, "result received"));
        self.open(&job.id).await?;
        self.state.handle_result(job.id.clone(), job, end, &self.context.logs.space);
        self.perform().await
    }

    pub async fn handle_missing(&mut self, jobs: Vec<Id>) -> Result<()> {
        for id in jobs {
            self.state.handle_missing(id, now(), &self.context.logs.space);
        }
        self.perform().await
    }

    /// Waits for a commit to end or a timer to run out. It is cancel-safe.
    pub async fn next_wakeup(&mut self) -> Wakeup {
        tokio::select! {
            Some(joined) = self.commits.join_next() => {
                Wakeup::Committed(joined.unwrap_or_else(|error| Err(io::Error::other(error).into())))
            }
            () = sleep_until_some(self.state.next_timeout()) => Wakeup::Timeout,
        }
    }

    /// Returns whether a job has ended, which frees a slot on the machine.
    pub async fn handle_wakeup(&mut self, wakeup: Wakeup) -> Result<bool> {
        let mut has_job_ended = false;
        match wakeup {
            Wakeup::Timeout => self.state.handle_timeout(Instant::now()),
            // The connection has ended for a reason of its own, and the next one tries again.
            Wakeup::Committed(Err(_)) if self.committer.fetcher.is_closed() => {}
            Wakeup::Committed(commit) => {
                let commit = commit?;
                if commit.result.is_some() {
                    has_job_ended = true;
                    self.logs.remove(&commit.id);
                }
                self.state.handle_committed(commit, Instant::now());
            }
        }
        self.perform().await?;
        Ok(has_job_ended)
    }

    /// Commits what has been written, so that the next session continues from there. What fails to
    /// commit was never acknowledged, so the machine sends it again.
    pub async fn close(&mut self) {
        self.state.handle_close();
        let _ = self.perform().await;
        while let Some(joined) = self.commits.join_next().await {
            if let Ok(commit) = joined {
                let _ = self.handle_wakeup(Wakeup::Committed(commit)).await;
            }
        }
    }

    async fn perform(&mut self) -> Result<()> {
        while let Some(action) = self.state.poll_action() {
            match action {
                Action::Send(frame) => self.out.push(*frame),
                Action::Append { id, cursor, events, new_len } => {
                    let append = self.append(&id, cursor, events, new_len);
                    let has_succeeded = append.instrument(request_span(&id)).await;
                    self.state.handle_appended(&id, has_succeeded, Instant::now());
                }
                Action::Commit(commit) => {
                    let span = request_span(&commit.id);
                    let task = run_commit(self.committer.clone(), commit);
                    self.commits.spawn(task.instrument(span));
                }
                Action::UpdateJob { id, seq, job } => {
                    request_span(&id).in_scope(|| debug!(status = %job.status, "job updated"));
                    self.context.store.write_unsynced(move |db| db.update_job(seq, *job)).await?;
                    self.context.changes.job_changed(seq);
                }
                Action::Reconnect => {
                    let cause = "a job's log could not be written; it will be asked for again";
                    return Err(io::Error::other(cause).into());
                }
            }
        }
        Ok(())
    }

    /// Loads a job's stream, unless it is open already.
    async fn open(&mut self, id: &Id) -> Result<()> {
        if self.is_open(id) {
            return Ok(());
        }
        let stored = self.load(id).await?;
        let seq = stored.as_ref().map(|stored| stored.seq);
        self.state.handle_loaded(id.clone(), stored);
        if let Some((seq, written)) = seq.zip(self.state.written(id)) {
            let LinkContext { logs, changes, .. } = &*self.context;
            logs.space.resize(seq, written.end.cursor);
            let followers = changes.jobs.get(seq);
            followers.send_modify(|changed| changed.log_bytes = written.end.cursor);
            self.logs.insert(id.clone(), OpenLog { file: logs.file(seq), followers });
        }
        self.perform().await
    }

    /// Finds a job, and adds it if it is new. Returns `None` if it cannot be this machine's.
    async fn load(&self, id: &Id) -> Result<Option<StoredJob>> {
        let store = &self.context.store;
        let machine = self.machine.clone();
        let job = id.clone();
        let logs = self.context.logs.clone();
        let find = move |db: Db| {
            let row = db.job_of_machine(&machine, &job)?;
            Ok(row.map(|row| (logs.file(row.seq).end(), row)))
        };
        let row = match store.read(find).await? {
            // A file that is shorter than its record comes from an inconsistent backup. The whole
            // log is fetched again.
            Some((len, row))
                if len < row.position.end.cursor && !row.view.job.status.is_final() =>
            {
                let JobRow { seq, position: recorded, .. } = row;
                let position = LogPosition::default();
                store.write(move |db| db.set_log_position(seq, position, recorded)).await?;
                Some(JobRow { position, ..row })
            }
            Some((_, row)) => Some(row),
            None => {
                let machine = self.machine.clone();
                let job = id.clone();
                store.write_unsynced(move |db| db.adopt_job(&machine, &job, now())).await?
            }
        };
        Ok(row.map(|JobRow { seq, request, view, position, .. }| StoredJob {
            seq,
            is_agent_initiated: request.is_none() && view.started_by.is_none(),
            job: view.job,
            position,
        }))
    }

    /// Writes events and tells the job's followers. Returns whether it succeeded.
    async fn append(&self, id: &Id, cursor: u64, events: Vec<Event>, new_len: u64) -> bool {
        let Some(log) = self.logs.get(id) else { return false };
        let written = if events.is_empty() {
            Ok(())
        } else if self.context.logs.space.await_room().await {
            let file = log.file.clone();
            blocking(move || file.write(cursor, &events)).await
        } else {
            Err(io::Error::other("no room could be made within the total for logs"))
        };
        if let Err(error) = written {
            tracing::error!(job = %id, "cannot write the job's log: {}", Error::from(error));
            return false;
        }
        log.followers.send_modify(|changed| changed.log_bytes = new_len);
        crash_point("output-written");
        true
    }
}

/// Fetches any artifacts, fsyncs a log, and then records its new position and any result in one
/// transaction.
async fn run_commit(committer: Arc<Committer>, mut commit: Commit) -> Result<Commit> {
    let Committer { context, fetcher, commit_slots, collection_slots } = &*committer;
    if let Some(artifacts) = commit.result.as_mut().and_then(|job| job.artifacts.as_mut()) {
        let _slot = collection_slots.acquire().await;
        context.files.collect(fetcher, commit.seq, artifacts).await?;
    }
    let _slot = commit_slots.acquire().await;
    let Commit { seq, previous, position, .. } = commit;
    if position.end.cursor > previous.end.cursor {
        let file = context.logs.file(seq);
        blocking(move || file.sync(previous.end.cursor == 0)).await?;
        crash_point("output-synced");
    }
    let result = commit.result.clone();
    let logs = context.logs.clone();
    let record = move |db: Db| {
        db.set_log_position(seq, position, previous)?;
        let Some(job) = result else { return Ok(None) };
        let has_diff = job.diff.is_some();
        db.update_job(seq, *job)?;
        logs.space.mark_ended(seq);
        if has_diff { Ok(db.job_by_seq(seq)?.view.machine) } else { Ok(None) }
    };
    // The job's end has queued the requests for its patches.
    if let Some(machine) = context.store.write(record).await? {
        context.connections.wake(&machine);
    }
    if position.end.is_due_after(&previous.end) {
        context.logs.grown.notify_one();
    }
    if commit.result.is_some() {
        crash_point("result-stored");
        debug!(offset = position.stream_offset, "result stored");
        context.changes.job_changed(seq);
    } else {
        crash_point("output-stored");
        debug!(offset = position.stream_offset, "output stored");
    }
    Ok(commit)
}
