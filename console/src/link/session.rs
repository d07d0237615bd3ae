use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_protocol::{
    Blob, ErrorCode, Fault, Frame, Inbox, Outbox, Received,
    frame::{Answer, Hello, JobResult, Update},
    limits::{MAX_PAGE_ENTRIES, MISSED_HEARTBEATS},
    relay::RelayRef,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use super::{
    Wire,
    allowance::{Allowance, PROFILE_COST},
    dispatch::Dispatch,
    encode,
    exchanges::Exchanges,
    fleet::{Command, Occupancy},
    intake::Intake,
    read_frame, records, violation,
};
use crate::{
    error::{Error, Result},
    hub::Hub,
    now,
    store::{CredentialRow, Db},
    types::{Audit, Profile},
};

/// The range within which an agent's own heartbeat sets how long it may be silent.
const MIN_SILENCE: Duration = Duration::from_secs(2);
const MAX_SILENCE: Duration = Duration::from_secs(3600);

/// One connected machine, from `welcome` on.
pub struct Session {
    hub: Arc<Hub>,
    allowance: Arc<Allowance>,
    hello: Hello,
    inbox: Inbox,
    outbox: Outbox,
    dispatch: Dispatch,
    intake: Intake,
    exchanges: Exchanges,
    probe: Option<oneshot::Sender<()>>,
}

impl Session {
    pub fn new(
        hub: Arc<Hub>,
        credential: CredentialRow,
        allowance: Arc<Allowance>,
        hello: Hello,
    ) -> Self {
        Self {
            dispatch: Dispatch::new(hub.clone(), credential, &hello),
            intake: Intake::new(hub.clone(), &hello),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            exchanges: Exchanges::new(allowance.relayed_bytes.clone()),
            probe: None,
            hub,
            allowance,
            hello,
        }
    }

    /// Serves the machine, frees its seat, and says why it ended.
    pub async fn run(mut self, wire: &mut Wire, mut occupancy: Occupancy) -> Error {
        let Err(ending) = self.serve(wire, &mut occupancy).await;
        self.intake.finish().await;
        let Hello { machine, journal, .. } = self.hello;
        let (seen, cause) = (machine.clone(), ending.to_string());
        let name = self.hub.store.run_unsynced(move |db| {
            db.set_last_error(&seen, &cause, now())?;
            db.set_seen(&seen, &journal, now()).and_then(|()| db.machine(seen.as_str()))
        });
        if let Ok(machine) = name.await {
            tracing::info!("{:?} is offline: {ending}", machine.name);
        }
        drop(occupancy);
        self.hub.fleet.announce(&machine);
        ending
    }

    async fn serve(&mut self, wire: &mut Wire, occupancy: &mut Occupancy) -> Result<Infallible> {
        let heartbeat = Duration::from_millis(self.hello.heartbeat_ms);
        let silence = heartbeat.saturating_mul(MISSED_HEARTBEATS).clamp(MIN_SILENCE, MAX_SILENCE);
        let mut heard_at = Instant::now();
        self.intake.resume_unfinished(&mut self.outbox).await?;
        occupancy.wake.notify_one();

        while !self.outbox.is_overflowing() {
            tokio::select! {
                frame = read_frame(&mut wire.source, wire.codec) => {
                    self.probe.take().map(|reply| reply.send(()));
                    self.receive(frame?).await?;
                    self.exchanges.hang_up_abandoned(&mut self.outbox);
                    heard_at = Instant::now();
                }
                Ok(slot) = wire.to_writer.reserve(), if self.outbox.is_ready(false) => {
                    if let Some(frame) = self.outbox.poll(false, std::time::Instant::now()) {
                        slot.send(encode(wire.codec, &frame)?);
                    }
                }
                () = occupancy.wake.notified() => self.dispatch.send_due(&mut self.outbox).await?,
                stored = self.intake.next_ack() => self.outbox.push(Frame::Ack(stored?)),
                Some(command) = occupancy.commands.recv() => match command {
                    Command::Probe(reply) => {
                        self.probe = Some(reply);
                        self.outbox.push(Frame::Ping);
                    }
                    Command::Leave(fault) => return Err(fault.into()),
                    Command::Relay(relay, opened) => self.exchanges.open(*relay, opened, &mut self.outbox),
                    Command::Pull(id) => self.outbox.push(Frame::Pull(RelayRef::new(id))),
                },
                () = sleep_until(heard_at + silence) => return Err(violation("the agent went silent")),
            }
        }
        Err(violation("the agent sends but does not read"))
    }

    async fn receive(&mut self, mut frame: Frame) -> Result<()> {
        if let Frame::Part(part) = &mut frame
            && !self.dispatch.awaits(&part.plugin, &part.id)
            && !self.exchanges.awaits(&part.id)
        {
            // It still earns its credit: it may be of an exchange that was just hung up.
            part.data = Blob::default();
        }
        let frame = match self.inbox.receive(frame, &mut self.outbox, std::time::Instant::now())? {
            Received::Frame(frame) => frame,
            Received::Handled => return Ok(()),
            Received::TooLarge { id, plugin, fault } => {
                let fault = Fault::new(
                    ErrorCode::OutcomeUnknown,
                    format!("the machine answered, but {fault}"),
                );
                Frame::Answer(Answer::refusal(id, plugin, &fault))
            }
        };
        let frame = self.screen(frame).await?;
        let outbox = &mut self.outbox;
        match frame {
            Frame::Answer(answer) => match self.dispatch.take_answer(answer, outbox).await? {
                Some(job) => self.intake.resume(vec![job], outbox).await,
                None => Ok(()),
            },
            Frame::Jobs(list) => self.intake.resume(list.jobs, outbox).await,
            Frame::Missing(list) => self.intake.take_missing(list.jobs).await,
            Frame::Update(update) => self.intake.take_update(*update.job, outbox).await,
            Frame::Events(events) => self.intake.take_events(events, outbox).await,
            Frame::Result(result) => self.intake.take_result(result, outbox).await,
            Frame::Relayed(piece) => {
                self.exchanges.take(piece, outbox);
                Ok(())
            }
            Frame::Offer(offer) => self.edit_profile(|profile| profile.offer = offer).await,
            Frame::Audit(mut head) => {
                let journal = self.hello.journal.clone();
                let keep = move |profile: &mut Profile| {
                    head.lost =
                        head.lost.or(profile.audit.as_ref().and_then(|audit| audit.head.lost));
                    profile.audit = Some(Audit { journal, head });
                };
                self.edit_profile(keep).await
            }
            Frame::Bye(fault) => {
                Err(violation(&format!("the agent left: {:.200?}", fault.message)))
            }
            _ => Ok(()),
        }
    }

    /// Holds what the machine sends unasked to its bounds and to its pace.
    async fn screen(&self, mut frame: Frame) -> Result<Frame> {
        let cost = match &mut frame {
            Frame::Jobs(list) | Frame::Missing(list) if list.jobs.len() > MAX_PAGE_ENTRIES => {
                return Err(violation("a page has too many entries"));
            }
            Frame::Jobs(list) | Frame::Missing(list) => list.jobs.len(),
            Frame::Update(Update { job, .. }) | Frame::Result(JobResult { job, .. }) => {
                records::fit(&self.hub.store, &self.hello.machine, job).await?.div_ceil(1024)
            }
            Frame::Events(events) if !self.intake.has(&events.job) => 1,
            Frame::Offer(_) | Frame::Audit(_) => PROFILE_COST,
            _ => return Ok(frame),
        };
        self.allowance.spend(cost).await;
        Ok(frame)
    }

    async fn edit_profile(&self, edit: impl FnOnce(&mut Profile) + Send + 'static) -> Result<()> {
        let machine = self.hello.machine.clone();
        let update = move |db: Db| {
            let mut profile = db.machine(machine.as_str())?.profile;
            edit(&mut profile);
            db.set_profile(&machine, &profile)
        };
        self.hub.store.run_unsynced(update).await
    }
}
