//! Stores a machine's job streams. Output is written, shown to followers, fsynced and recorded in
//! the database, and only then acknowledged. A result waits for the job's artifacts to be stored too.
//!
//! [`state`] makes the decisions, and [`LogIngest`] does the I/O for them.

mod cap;
mod state;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use ac_blobs::Fetcher;
use ac_console_cluster::changes::Task;
use ac_console_store::{
    Db, Durability, Error, JobLog, JobRow, LogPosition, Result, crash_point, now,
};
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

const SAVE_RETRY: Duration = Duration::from_secs(1);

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

    /// Whether the machine's next frames must wait until more of its output is saved.
    pub fn is_backed_up(&self) -> bool {
        self.context.logs.files.is_backed_up(self.logs.values().map(|log| &log.file))
            && !self.committer.fetcher.is_closed()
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
                    let log = self.logs.get(&commit.id).map(|it| it.file.clone());
                    let log = log.ok_or_else(|| io::Error::other("the job's log is not open"))?;
                    let task = run_commit(self.committer.clone(), log, commit);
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
            Ok(row.map(|row| (logs.file(row.seq).is_shorter_than(row.position.end.cursor), row)))
        };
        let row = match store.read(find).await? {
            // A file that is shorter than its record comes from an inconsistent backup. The whole
            // log is fetched again.
            Some((true, row)) if !row.view.job.status.is_final() => {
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
        let is_file = self.context.logs.files.shows_unsaved_output();
        let written = if events.is_empty() {
            Ok(())
        // An object store does not fill up, so there the leader can make room afterwards.
        } else if !is_file || self.context.logs.space.await_room().await {
            let file = log.file.clone();
            blocking(move || file.write(cursor, &events)).await
        } else {
            Err(io::Error::other("no room could be made within the total for logs"))
        };
        if let Err(error) = written {
            tracing::error!(job = %id, "cannot write the job's log: {}", Error::from(error));
            return false;
        }
        if is_file {
            log.followers.send_modify(|changed| changed.log_bytes = new_len);
        }
        crash_point("output-written");
        true
    }
}

/// Saves a log, fetches any artifacts, and then records its new position and any result in one
/// transaction.
async fn run_commit(committer: Arc<Committer>, log: JobLog, mut commit: Commit) -> Result<Commit> {
    let Committer { context, fetcher, commit_slots, collection_slots } = &*committer;
    let Commit { seq, previous, position, .. } = commit;
    let (from, to, is_last) = (previous.end.cursor, position.end.cursor, commit.result.is_some());
    let mut slot = commit_slots.acquire().await;
    let saved = loop {
        match log.save(from, to, is_last).await {
            // The machine keeps its output, and the connection stays for all else.
            Err(error @ Error::Unavailable { .. }) if !fetcher.is_closed() => {
                tracing::warn!("cannot save a job's output yet: {error}");
                tokio::time::sleep(SAVE_RETRY).await;
            }
            saved => break saved?,
        }
    };
    if to > from {
        crash_point("output-synced");
    }
    if let Some(artifacts) = commit.result.as_mut().and_then(|job| job.artifacts.as_mut()) {
        drop(slot);
        let _collecting = collection_slots.acquire().await;
        context.files.collect(fetcher, seq, artifacts).await?;
        slot = commit_slots.acquire().await;
    }
    let _slot = slot;
    let result = commit.result.clone();
    let logs = context.logs.clone();
    let record = move |db: Db| {
        db.add_saved_output(seq, saved)?;
        db.set_log_position(seq, position, previous)?;
        let Some(job) = result else { return Ok(None) };
        let has_diff = job.diff.is_some();
        db.update_job(seq, *job)?;
        logs.space.mark_ended(seq);
        if has_diff { Ok(db.job_by_seq(seq)?.view.machine) } else { Ok(None) }
    };
    if !is_last {
        context.store.write_own_rows(Durability::Synced, record).await?;
        context.changes.output_stored(seq, to);
    } else if let Some(machine) = context.store.write(record).await? {
        // The job's end has queued the requests for its patches.
        context.connections.wake(&machine);
    }
    if position.end.is_due_after(&previous.end) {
        context.changes.wake(Task::IndexLogs);
    }
    if is_last {
        crash_point("result-stored");
        debug!(offset = position.stream_offset, "result stored");
        context.changes.job_changed(seq);
    } else {
        crash_point("output-stored");
        debug!(offset = position.stream_offset, "output stored");
    }
    Ok(commit)
}
