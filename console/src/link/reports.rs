//! Stores what a machine tells unasked, in its order: its jobs, their output, and its own state.

use std::sync::Arc;

use ac_protocol::{
    Frame, Id,
    frame::{Hello, JobResult, Update},
    limits::MAX_PAGE_ENTRIES,
};
use tokio::sync::{Notify, mpsc};

use super::{
    allowance::{Allowance, PROFILE_COST},
    intake::Intake,
    outgoing::Outgoing,
    records, violation,
};
use crate::{
    error::Result,
    hub::Hub,
    store::Db,
    types::{Audit, Profile},
};

pub struct Reports {
    hub: Arc<Hub>,
    out: Arc<Outgoing>,
    allowance: Arc<Allowance>,
    machine: Id,
    journal: Id,
    intake: Intake,
}

impl Reports {
    pub fn new(
        hub: Arc<Hub>,
        out: Arc<Outgoing>,
        allowance: Arc<Allowance>,
        hello: &Hello,
    ) -> Self {
        let intake = Intake::new(hub.clone(), out.clone(), hello);
        Self {
            hub,
            out,
            allowance,
            machine: hello.machine.clone(),
            journal: hello.journal.clone(),
            intake,
        }
    }

    /// Goes on until the frames end, and then records what has come. `room` is told when the
    /// machine may have room for another job.
    pub async fn run(mut self, frames: mpsc::Receiver<Box<Frame>>, room: &Notify) -> Result<()> {
        let result = self.take_all(frames, room).await;
        self.intake.finish().await;
        result
    }

    async fn take_all(
        &mut self,
        mut frames: mpsc::Receiver<Box<Frame>>,
        room: &Notify,
    ) -> Result<()> {
        self.intake.resume_unfinished().await?;
        loop {
            tokio::select! {
                frame = frames.recv() => match frame {
                    Some(frame) => self.take(*frame, room).await?,
                    None => return Ok(()),
                },
                stored = self.intake.next_ack() => {
                    let ack = stored?;
                    let has_ended = ack.result;
                    self.out.push(Frame::Ack(ack));
                    if has_ended {
                        room.notify_one();
                    }
                }
            }
        }
    }

    async fn take(&mut self, mut frame: Frame, room: &Notify) -> Result<()> {
        self.screen(&mut frame).await?;
        match frame {
            Frame::Jobs(list) => self.intake.resume(list.jobs).await,
            Frame::Missing(list) => self.intake.take_missing(list.jobs).await,
            Frame::Update(update) => self.intake.take_update(*update.job).await,
            Frame::Events(events) => self.intake.take_events(events).await,
            Frame::Result(result) => self.intake.take_result(result).await,
            Frame::Offer(offer) => {
                self.edit_profile(|profile| profile.offer = offer).await.map(|()| room.notify_one())
            }
            Frame::Audit(mut head) => {
                let journal = self.journal.clone();
                let keep = move |profile: &mut Profile| {
                    head.lost =
                        head.lost.or(profile.audit.as_ref().and_then(|audit| audit.head.lost));
                    profile.audit = Some(Audit { journal, head });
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

    /// Holds a frame to its bounds, and the machine to its pace.
    async fn screen(&self, frame: &mut Frame) -> Result<()> {
        let cost = match frame {
            Frame::Jobs(list) | Frame::Missing(list) if list.jobs.len() > MAX_PAGE_ENTRIES => {
                return Err(violation("a page has too many entries"));
            }
            Frame::Jobs(list) | Frame::Missing(list) => list.jobs.len(),
            Frame::Update(Update { job, .. }) | Frame::Result(JobResult { job, .. }) => {
                records::fit(&self.hub.store, &self.machine, job).await?.div_ceil(1024)
            }
            Frame::Events(events) if !self.intake.has(&events.job) => 1,
            Frame::Offer(_) | Frame::Audit(_) | Frame::Warning(_) => PROFILE_COST,
            _ => return Ok(()),
        };
        self.allowance.spend(cost).await;
        Ok(())
    }

    async fn edit_profile(&self, edit: impl FnOnce(&mut Profile) + Send + 'static) -> Result<()> {
        let machine = self.machine.clone();
        let update = move |db: Db| {
            let mut profile = db.machine(machine.as_str())?.profile;
            edit(&mut profile);
            db.set_profile(&machine, &profile)
        };
        self.hub.store.run_unsynced(update).await
    }
}
