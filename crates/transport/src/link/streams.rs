use std::collections::{HashMap, VecDeque, hash_map::Entry};

use ac_jobs::{JobHandle, Snapshot};
use ac_os::describe;
use ac_protocol::{
    Frame, Id, Outbox,
    frame::{Events, JobResult, Update},
    job::Job,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Each job has at most one notice waiting to get in, so this only batches them.
const NOTICE_QUEUE: usize = 64;

/// The jobs that one connection reports on. Those with events to send take turns, a frame each.
pub struct Streams {
    streams: HashMap<Id, Stream>,
    turns: VecDeque<Id>,
    notify: mpsc::Sender<Id>,
    notices: mpsc::Receiver<Id>,
}

struct Stream {
    job: JobHandle,
    /// How far it has been sent.
    offset: u64,
    told: Option<Job>,
    awaiting_turn: bool,
    /// The console wants the result alone.
    rejected: bool,
    /// The result has gone a whole heartbeat with no ack, or will have at the next one.
    overdue: bool,
    _watcher: AbortOnDropHandle<()>,
}

impl Streams {
    pub fn new() -> Self {
        let (notify, notices) = mpsc::channel(NOTICE_QUEUE);
        Self { streams: HashMap::new(), turns: VecDeque::new(), notify, notices }
    }

    /// Starts a job's stream at an offset that the console has stored, unless it has started.
    pub fn follow(&mut self, job: JobHandle, offset: u64, outbox: &mut Outbox) {
        let id = job.job().id;
        let Entry::Vacant(slot) = self.streams.entry(id.clone()) else { return };
        job.acknowledge(offset);
        let (mut watched, notify, watched_id) = (job.clone(), self.notify.clone(), id.clone());
        let _watcher = AbortOnDropHandle::new(tokio::spawn(async move {
            while watched.changed().await && notify.send(watched_id.clone()).await.is_ok() {}
        }));
        slot.insert(Stream {
            job,
            offset,
            told: None,
            awaiting_turn: false,
            rejected: false,
            overdue: false,
            _watcher,
        });
        self.refresh(&id, outbox);
    }

    /// Waits for a job that needs a [`refresh`](Self::refresh).
    pub async fn changed(&mut self) -> Id {
        self.notices.recv().await.expect("this holds a sender")
    }

    /// Queues whatever the console has not been told of a job.
    pub fn refresh(&mut self, id: &Id, outbox: &mut Outbox) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        let Snapshot { job, stream_end } = stream.job.snapshot();
        let has_events = stream.offset < stream_end && !stream.rejected;
        if has_events && !std::mem::replace(&mut stream.awaiting_turn, true) {
            self.turns.push_back(id.clone());
        }
        let ended = job.status.is_final();
        if stream.told.as_ref() != Some(&job) && !(ended && has_events) {
            stream.told = Some(job.clone());
            outbox.push(match ended {
                true => Frame::Result(JobResult::new(job.into(), stream_end)),
                false => Frame::Update(Update::new(job.into())),
            });
        }
        if ended && stream.rejected {
            self.remove(id);
        }
    }

    pub fn has(&self, id: &Id) -> bool {
        self.streams.contains_key(id)
    }

    pub fn have_events(&self) -> bool {
        !self.turns.is_empty()
    }

    /// One frame from the job whose turn it is. The caller must send it before anything else.
    pub async fn next_events(&mut self, outbox: &mut Outbox) -> Option<Frame> {
        let budget = outbox.room()?;
        let id = self.turns.pop_front()?;
        let stream = self.streams.get_mut(&id)?;
        stream.awaiting_turn = false;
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
            stream.rejected = true;
            self.turns.retain(|waiting| waiting != id);
            self.refresh(id, outbox);
        }
    }

    /// At each heartbeat: resends the results that have no ack, and reads again where reading failed.
    pub fn retry(&mut self, outbox: &mut Outbox) {
        for stream in self
            .streams
            .values_mut()
            .filter(|stream| stream.told.as_ref().is_some_and(|job| job.status.is_final()))
        {
            stream.told.take_if(|_| stream.overdue);
            stream.overdue = true;
        }
        for id in self.streams.keys().cloned().collect::<Vec<_>>() {
            self.refresh(&id, outbox);
        }
    }

    pub fn remove(&mut self, id: &Id) {
        self.streams.remove(id);
        self.turns.retain(|waiting| waiting != id);
    }
}
