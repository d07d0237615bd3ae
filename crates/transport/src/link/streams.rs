//! Sends jobs' events, updates and results to the console.
//!
//! This reads with [`JobHandle::read`] and not [`JobHandle::events`], because flow control sets the
//! size of each read at the moment of sending, and changes that add no events must be sent too.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    time::Duration,
};

use ac_jobs::{JobHandle, Snapshot};
use ac_os::describe;
use ac_protocol::{
    Frame, Id, Outbox,
    frame::{Events, JobResult, Update},
    job::{Job, Status},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// Each job has at most one sender waiting for this queue, so its size only affects batching.
const CHANGE_QUEUE_LEN: usize = 64;

/// With less output than this still to send, a job's result comes soon enough on any link.
const MIN_BACKLOG_TO_OVERTAKE: u64 = 64 << 10;

/// A job is reported as running only after this long. Storing that takes a console about as long as
/// a short command takes, whose result would wait behind it.
const START_REPORT_DELAY: Duration = Duration::from_millis(10);

/// The jobs that one connection reports on. Those with events are served round-robin.
pub struct Streams {
    streams: HashMap<Id, JobStream>,
    /// The jobs that have events to send.
    ready: VecDeque<Id>,
    /// The jobs that have just started, each with the time to report that.
    starting: VecDeque<(Instant, Id)>,
    change_sender: mpsc::Sender<Id>,
    changes: mpsc::Receiver<Id>,
}

struct JobStream {
    job: JobHandle,
    /// How far it has been sent.
    offset: u64,
    /// The job as the console last saw it.
    reported: Option<Job>,
    report_start_at: Option<Instant>,
    is_ready: bool,
    /// The console has rejected the output, and wants only the result.
    is_rejected: bool,
    /// A heartbeat has passed since the result was sent, so each further one resends it.
    is_overdue: bool,
    _watcher: AbortOnDropHandle<()>,
}

impl Streams {
    pub fn new() -> Self {
        let (change_sender, changes) = mpsc::channel(CHANGE_QUEUE_LEN);
        Self {
            streams: HashMap::new(),
            ready: VecDeque::new(),
            starting: VecDeque::new(),
            change_sender,
            changes,
        }
    }

    /// Starts a job's stream at an offset that the console has stored, unless it has started.
    pub fn follow(&mut self, job: JobHandle, offset: u64, outbox: &mut Outbox) {
        let id = job.job().id;
        let Entry::Vacant(slot) = self.streams.entry(id.clone()) else { return };
        job.acknowledge(offset);
        let watcher =
            tokio::spawn(report_changes(job.clone(), id.clone(), self.change_sender.clone()));
        slot.insert(JobStream {
            job,
            offset,
            reported: None,
            report_start_at: None,
            is_ready: false,
            is_rejected: false,
            is_overdue: false,
            _watcher: AbortOnDropHandle::new(watcher),
        });
        self.refresh(&id, outbox);
    }

    /// Waits for a job that needs a [`refresh`](Self::refresh).
    pub async fn changed(&mut self) -> Id {
        let started = async {
            sleep_until(self.starting.front()?.0).await;
            self.starting.pop_front()
        };
        tokio::select! {
            Some((_, id)) = started => id,
            id = self.changes.recv() => id.expect("this holds a sender"),
        }
    }

    /// Queues whatever the console has not been told of a job.
    pub fn refresh(&mut self, id: &Id, outbox: &mut Outbox) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        let Snapshot { job, stream_end } = stream.job.snapshot();
        let has_events = stream.offset < stream_end && !stream.is_rejected;
        if has_events && !stream.is_ready {
            stream.is_ready = true;
            self.ready.push_back(id.clone());
        }
        let ended = job.status.is_final();
        let was_queued = stream.reported.as_ref().is_some_and(|it| it.status == Status::Queued);
        let has_started = was_queued && job.status == Status::Running;
        if has_started && stream.report_start_at.is_none() {
            let at = *stream.report_start_at.insert(Instant::now() + START_REPORT_DELAY);
            self.starting.push_back((at, id.clone()));
        }
        let due = match ended && has_events {
            true => (stream_end - stream.offset >= MIN_BACKLOG_TO_OVERTAKE).then(|| as_ending(job)),
            false if has_started && stream.report_start_at > Some(Instant::now()) => None,
            false => Some(job),
        };
        if let Some(job) = due.filter(|job| stream.reported.as_ref() != Some(job)) {
            stream.reported = Some(job.clone());
            outbox.push(if job.status.is_final() {
                Frame::Result(JobResult::new(job.into(), stream_end))
            } else {
                Frame::Update(Update::new(job.into()))
            });
        }
        if ended && stream.is_rejected {
            self.remove(id);
        }
    }

    pub fn job(&self, id: &Id) -> Option<&JobHandle> {
        self.streams.get(id).map(|stream| &stream.job)
    }

    pub fn have_events(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Reads one frame of events from the next job. The caller must send it before anything else.
    pub async fn next_events(&mut self, outbox: &mut Outbox) -> Option<Frame> {
        let budget = outbox.room()?;
        let id = self.ready.pop_front()?;
        let stream = self.streams.get_mut(&id)?;
        stream.is_ready = false;
        let batch = match stream.job.read(stream.offset, budget).await {
            Ok(batch) => batch,
            Err(error) => {
                tracing::warn!(job = %id, "cannot read the job's output: {}", describe(&error));
                return None;
            }
        };
        let offset = std::mem::replace(&mut stream.offset, batch.end);
        let frame = outbox.stamp(
            Events::new(0, id.clone(), offset, batch.end, batch.events),
            std::time::Instant::now(),
        );
        self.refresh(&id, outbox);
        Some(frame)
    }

    pub fn acknowledge(&self, job: &Id, offset: u64) {
        if let Some(stream) = self.streams.get(job) {
            stream.job.acknowledge(offset.min(stream.offset));
        }
    }

    pub fn reject(&mut self, id: &Id, outbox: &mut Outbox) {
        if let Some(stream) = self.streams.get_mut(id) {
            stream.is_rejected = true;
            self.ready.retain(|waiting| waiting != id);
            self.refresh(id, outbox);
        }
    }

    /// Resends results that have no ack, and retries reads that failed. Call it at each heartbeat.
    pub fn retry(&mut self, outbox: &mut Outbox) {
        for stream in self.streams.values_mut() {
            if stream.reported.as_ref().is_some_and(|job| job.status.is_final()) {
                if stream.is_overdue {
                    stream.reported = None;
                }
                stream.is_overdue = true;
            }
        }
        for id in self.streams.keys().cloned().collect::<Vec<_>>() {
            self.refresh(&id, outbox);
        }
    }

    pub fn remove(&mut self, id: &Id) {
        self.streams.remove(id);
        self.ready.retain(|waiting| waiting != id);
    }
}

/// An ended job as it is reported ahead of its last output, without what belongs to its result.
fn as_ending(mut job: Job) -> Job {
    job.ending = Some(std::mem::replace(&mut job.status, Status::Running));
    (job.ended_at, job.exit_code, job.signal, job.error) = (None, None, None, None);
    (job.artifacts, job.diff, job.turn_diff) = (None, None, None);
    (job.retried_by, job.continued_by) = (None, None);
    job
}

async fn report_changes(mut job: JobHandle, id: Id, changes: mpsc::Sender<Id>) {
    while job.changed().await && changes.send(id.clone()).await.is_ok() {}
}
