//! Handles, in order, the frames in which a machine reports its jobs, their output and its own
//! state.

use std::sync::Arc;

use ac_blobs::Fetcher;
use ac_console_api::{MachineAuditHead, MachineProfile};
use ac_console_store::{Db, Durability, Result};
use ac_protocol::{
    Frame, Id,
    frame::{Hello, JobResult, Update},
    limits::MAX_PAGE_ENTRIES,
};
use tokio::sync::{Notify, mpsc};

use super::{LinkContext, ingest::LogIngest, job_records, outgoing::Outgoing, violation};
use crate::services::quota::{MachineQuota, PROFILE_COST};

pub struct Reports {
    context: Arc<LinkContext>,
    quota: Arc<MachineQuota>,
    machine: Id,
    journal: Id,
    ingest: LogIngest,
}

impl Reports {
    pub fn new(
        context: Arc<LinkContext>,
        out: Arc<Outgoing>,
        fetcher: Fetcher,
        quota: Arc<MachineQuota>,
        hello: &Hello,
    ) -> Self {
        let ingest = LogIngest::new(context.clone(), out, fetcher, hello);
        Self {
            context,
            quota,
            machine: hello.machine.clone(),
            journal: hello.journal.clone(),
            ingest,
        }
    }

    /// Runs until the channel of frames closes, and then commits what was written. `room` is
    /// notified when the machine may have room for another job.
    pub async fn run(
        mut self: Box<Self>,
        frames: mpsc::Receiver<Box<Frame>>,
        room: &Notify,
    ) -> Result<()> {
        let result = self.handle_all(frames, room).await;
        Box::pin(self.ingest.close()).await;
        result
    }

    async fn handle_all(
        &mut self,
        mut frames: mpsc::Receiver<Box<Frame>>,
        room: &Notify,
    ) -> Result<()> {
        Box::pin(self.ingest.resume_unfinished()).await?;
        loop {
            let is_backed_up = self.ingest.is_backed_up();
            tokio::select! {
                frame = frames.recv(), if !is_backed_up => match frame {
                    Some(frame) => Box::pin(self.handle_frame(*frame, room)).await?,
                    None => return Ok(()),
                },
                wakeup = self.ingest.next_wakeup() => {
                    let has_job_ended = Box::pin(self.ingest.handle_wakeup(wakeup)).await?;
                    if has_job_ended {
                        self.announce_room(room);
                    }
                }
            }
        }
    }

    async fn handle_frame(&mut self, mut frame: Frame, room: &Notify) -> Result<()> {
        self.enforce_limits(&mut frame).await?;
        match frame {
            Frame::Jobs(list) => self.ingest.resume(list.jobs).await,
            Frame::Missing(list) => self.ingest.handle_missing(list.jobs).await,
            Frame::Update(update) => self.ingest.handle_update(update.job).await,
            Frame::Events(events) => self.ingest.handle_events(events).await,
            Frame::Result(result) => self.ingest.handle_result(result).await,
            Frame::Offer(offer) => {
                self.edit_profile(|profile| profile.offer = offer).await?;
                self.announce_room(room);
                Ok(())
            }
            Frame::Audit(mut head) => {
                let journal = self.journal.clone();
                let keep = move |profile: &mut MachineProfile| {
                    head.lost =
                        head.lost.or(profile.audit.as_ref().and_then(|audit| audit.head.lost));
                    profile.audit = Some(MachineAuditHead { journal, head });
                };
                self.edit_profile(keep).await
            }
            Frame::Warning(fault) => {
                tracing::warn!(machine = %self.machine, "the agent skipped a frame: {:.300?}", fault.message);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn announce_room(&self, room: &Notify) {
        room.notify_one();
        self.context.changes.slot_freed(self.machine.clone());
    }

    /// Applies the size limits to a frame, and the rate limit to the machine.
    async fn enforce_limits(&self, frame: &mut Frame) -> Result<()> {
        let cost = match frame {
            Frame::Jobs(list) | Frame::Missing(list) if list.jobs.len() > MAX_PAGE_ENTRIES => {
                return Err(violation("a page has too many entries"));
            }
            Frame::Jobs(list) | Frame::Missing(list) => list.jobs.len(),
            Frame::Update(Update { job, .. }) | Frame::Result(JobResult { job, .. }) => {
                job_records::enforce_bounds(&self.context.store, &self.machine, job)
                    .await?
                    .div_ceil(1024)
            }
            Frame::Events(events) if !self.ingest.is_open(&events.job) => 1,
            Frame::Offer(_) | Frame::Audit(_) | Frame::Warning(_) => PROFILE_COST,
            _ => return Ok(()),
        };
        self.quota.spend(cost).await;
        Ok(())
    }

    async fn edit_profile(
        &self,
        edit: impl FnOnce(&mut MachineProfile) + Send + 'static,
    ) -> Result<()> {
        let machine = self.machine.clone();
        let update = move |db: Db| {
            let mut profile = db.machine(machine.as_str())?.profile;
            edit(&mut profile);
            db.set_profile(&machine, &profile)
        };
        self.context.store.write_own_rows(Durability::Lazy, update).await
    }
}
