use std::sync::Arc;

use ac_journal::{JobFolder, JobRecord, JournalError, Phase, Plan, segments::Reader};
use ac_log::{Batch, Loss};
use ac_os::blocking;
use ac_protocol::job::{Event, Job};
use ac_supervisor::control::DesiredState;
use futures_util::{Stream, stream};
use tokio::sync::watch;

/// Follows one job, running or long ended. A live stream is a replay that has caught up.
#[derive(Debug, Clone)]
pub struct JobHandle {
    /// It is kept only to answer a resend of its request.
    pub is_deleted: bool,
    /// The part of its plan that [`Plan::retained`] keeps.
    pub plan: Option<Arc<Plan>>,
    pub folder: JobFolder,
    reader: Reader,
    snapshot: watch::Receiver<Snapshot>,
    desired: watch::Sender<DesiredState>,
}

/// A job at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub job: Job,
    /// How far its stream can be read. Once the job has ended, this is the end.
    pub stream_end: u64,
}

impl JobHandle {
    pub(super) fn new(
        folder: JobFolder,
        plan: Option<&Plan>,
        snapshot: watch::Receiver<Snapshot>,
        desired: watch::Sender<DesiredState>,
    ) -> Self {
        let plan = plan.and_then(Plan::retained).map(Arc::new);
        Self {
            is_deleted: false,
            plan,
            reader: Reader::new(folder.path()),
            folder,
            snapshot,
            desired,
        }
    }

    /// The handle of a job that is not open any more.
    pub(super) fn of_ended(folder: JobFolder, record: JobRecord) -> Self {
        let (_, snapshot) =
            watch::channel(Snapshot { job: record.job, stream_end: record.stream_end });
        let handle = Self::new(folder, record.plan.as_ref(), snapshot, watch::Sender::default());
        Self { is_deleted: record.phase == Phase::Deleted, ..handle }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.borrow().clone()
    }

    pub fn job(&self) -> Job {
        self.snapshot().job
    }

    /// Waits for a change since the last wait. Gives `false` once there can be no more.
    pub async fn changed(&mut self) -> bool {
        self.snapshot.changed().await.is_ok()
    }

    /// Follows the job's events from an offset, in batches of about `budget` bytes.
    ///
    /// The stream ends after the last batch of a job that has ended, or after an error. It also ends
    /// if the daemon is stopping; [`job`](Self::job) then shows a status that is not final.
    pub fn events(
        &self,
        from: u64,
        budget: usize,
    ) -> impl Stream<Item = Result<Batch, JournalError>> + Send + use<> {
        stream::try_unfold((self.clone(), from), move |(mut handle, offset)| async move {
            loop {
                let Snapshot { job, stream_end } = handle.snapshot();
                if offset < stream_end {
                    let batch = handle.read(offset, budget).await?;
                    let end = batch.end;
                    return Ok(Some((batch, (handle, end))));
                }
                if job.status.is_final() || !handle.changed().await {
                    return Ok(None);
                }
            }
        })
    }

    /// Reads about `budget` bytes of events, from an offset that is before the stream's end.
    /// Where none can be read, the one event is a gap that says why.
    pub async fn read(&self, offset: u64, budget: usize) -> Result<Batch, JournalError> {
        let reader = self.reader.clone();
        let limit = self.snapshot.borrow().stream_end;
        let mut batch = blocking(move || reader.read(offset, limit, budget)).await?;
        batch.events.extend(batch.loss.map(|loss| {
            Event::gap(match loss {
                Loss::Removed => "this output has aged out of the machine's journal".into(),
                Loss::Damaged => "this output was damaged or lost on the machine's disk".into(),
                Loss::BadOffset => format!(
                    "the stream was resumed at {offset}, which is not the end of an event, so the rest of that event is skipped"
                ),
            })
        }));
        Ok(batch)
    }

    /// How many line feeds came before the end of a gap, if that is known.
    pub async fn line_feeds_before(&self, gap_end: u64) -> Option<u64> {
        let reader = self.reader.clone();
        blocking(move || reader.line_feeds_before(gap_end)).await
    }

    /// Tells the job to stop. Once this returns, no program of the job's starts any more.
    pub(super) async fn stop(&self) {
        self.desired.send_modify(|desired| desired.cancel = true);
        let folder = self.folder.clone();
        // Without a folder there is no supervisor yet, and the launch will carry the cancel.
        let _ = blocking(move || folder.mark_cancelled()).await;
    }

    /// Makes the supervisor check its input queue. It also does so whenever a daemon connects.
    pub fn notify_input(&self) {
        self.desired.send_modify(|_| {});
    }

    /// Lets the stream before the offset age out, and a paused job go on.
    pub fn acknowledge(&self, offset: u64) {
        self.desired.send_if_modified(|desired| {
            let advanced = offset > desired.acknowledged;
            desired.acknowledged = desired.acknowledged.max(offset);
            advanced
        });
    }
}
