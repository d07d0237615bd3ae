//! One connected machine, from `welcome` on.
//!
//! Three loops run side by side. This one moves frames and never waits for the disk, so heartbeats
//! go on whatever the others do. [`Dispatch`] sends requests, and [`Reports`] stores what the
//! machine tells, so neither a slow log nor a slow answer holds the other up.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_protocol::{
    Blob, ErrorCode, Fault, Frame, Inbox, Received,
    frame::{Answer, Hello},
    limits::MISSED_HEARTBEATS,
    relay::RelayRef,
};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    Wire,
    allowance::Allowance,
    dispatch::{Dispatch, Inputs},
    encode,
    exchanges::Exchanges,
    fleet::{Command, Occupancy},
    outgoing::Outgoing,
    read_frame,
    reports::Reports,
    violation,
};
use crate::{
    error::{Error, Result},
    hub::Hub,
    now,
    store::CredentialRow,
};

/// The range within which an agent's own heartbeat sets how long it may be silent.
const MIN_SILENCE: Duration = Duration::from_secs(2);
const MAX_SILENCE: Duration = Duration::from_secs(3600);
const MIN_HEARTBEAT: Duration = Duration::from_millis(50);
/// Frames that wait for each of the other loops. Past that, the socket is not read.
const QUEUED_FRAMES: usize = 2;

type Queue = mpsc::Sender<Box<Frame>>;

struct Session {
    out: Arc<Outgoing>,
    inbox: Inbox,
    exchanges: Exchanges,
    to_dispatch: Queue,
    to_reports: Queue,
    probe: Option<oneshot::Sender<()>>,
}

/// Serves the machine, frees its seat, and says why it ended.
pub async fn run(
    hub: Arc<Hub>,
    credential: CredentialRow,
    allowance: Arc<Allowance>,
    hello: Hello,
    wire: &mut Wire,
    mut occupancy: Occupancy,
) -> Error {
    let (out, room) = (Arc::<Outgoing>::default(), Notify::new());
    let (to_dispatch, answers) = mpsc::channel(QUEUED_FRAMES);
    let (to_reports, told) = mpsc::channel(QUEUED_FRAMES);
    let inputs = Inputs {
        frames: answers,
        wake: &occupancy.wake,
        room: &room,
        to_intake: to_reports.clone(),
    };
    let dispatch = Dispatch::new(hub.clone(), out.clone(), credential, &hello);
    let exchanges = Exchanges::new(allowance.relayed_bytes.clone());
    let reports = Reports::new(hub.clone(), out.clone(), allowance, &hello);
    let session =
        Session { out, inbox: Inbox::default(), exchanges, to_dispatch, to_reports, probe: None };

    // None is dropped midway: each ends when its queue closes, and the first ends when either has.
    let heartbeat = Duration::from_millis(hello.heartbeat_ms);
    let (Err(ending), dispatched, reported) = tokio::join!(
        session.serve(wire, &mut occupancy.commands, heartbeat),
        dispatch.run(inputs),
        reports.run(told, &room),
    );
    let ending = dispatched.and(reported).err().unwrap_or(ending);

    let Hello { machine, journal, .. } = hello;
    let (seen, cause) = (machine.clone(), ending.to_string());
    let name = hub.store.run_unsynced(move |db| {
        db.set_last_error(&seen, &cause, now())?;
        db.set_seen(&seen, &journal, now()).and_then(|()| db.machine(seen.as_str()))
    });
    if let Ok(machine) = name.await {
        tracing::info!("{:?} is offline: {ending}", machine.name);
    }
    drop(occupancy);
    hub.fleet.announce(&machine);
    ending
}

impl Session {
    async fn serve(
        mut self,
        wire: &mut Wire,
        commands: &mut mpsc::Receiver<Command>,
        heartbeat: Duration,
    ) -> Result<Infallible> {
        let silence = heartbeat.saturating_mul(MISSED_HEARTBEATS).clamp(MIN_SILENCE, MAX_SILENCE);
        let mut heard_at = Instant::now();
        // A frame whose queue is full.
        let mut held: Option<Box<Frame>> = None;
        while !self.out.outbox().is_overflowing() {
            let is_ready = self.out.outbox().is_ready(false);
            let is_for_dispatch = matches!(held.as_deref(), Some(Frame::Answer(_) | Frame::Pong));
            let queue = if is_for_dispatch { &self.to_dispatch } else { &self.to_reports }.clone();
            let patience =
                if held.is_some() { heartbeat.clamp(MIN_HEARTBEAT, silence) } else { silence };
            tokio::select! {
                frame = read_frame(&mut wire.source, wire.codec), if held.is_none() => {
                    self.probe.take().map(|reply| reply.send(()));
                    held = self.receive(frame?)?.map(Box::new);
                    self.exchanges.hang_up_abandoned(&mut self.out.outbox());
                    heard_at = Instant::now();
                }
                Ok(slot) = queue.reserve(), if held.is_some() => {
                    held.take().into_iter().zip([slot]).for_each(|(frame, slot)| slot.send(frame));
                    heard_at = Instant::now();
                }
                Ok(slot) = wire.to_writer.reserve(), if is_ready => {
                    let frame = self.out.outbox().poll(false, std::time::Instant::now());
                    if let Some(frame) = frame {
                        slot.send(encode(wire.codec, &frame)?);
                    }
                }
                () = self.out.changed() => {}
                Some(command) = commands.recv() => self.obey(command)?,
                () = self.to_dispatch.closed() => return Err(stopped()),
                () = self.to_reports.closed() => return Err(stopped()),
                () = sleep_until(heard_at + patience) => {
                    if held.is_none() {
                        return Err(violation("the agent went silent"));
                    }
                    // Its pings are not being read, and it must not take that for silence.
                    self.out.push(Frame::Pong);
                    heard_at = Instant::now();
                }
            }
        }
        Err(violation("the agent sends but does not read"))
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Probe(reply) => {
                self.probe = Some(reply);
                self.out.push(Frame::Ping);
            }
            Command::Leave(fault) => return Err(fault.into()),
            Command::Relay(relay, opened) => {
                self.exchanges.open(*relay, opened, &mut self.out.outbox())
            }
            Command::Pull(id) => self.out.push(Frame::Pull(RelayRef::new(id))),
        }
        Ok(())
    }

    /// Gives the frame back if it is for one of the other loops.
    fn receive(&mut self, mut frame: Frame) -> Result<Option<Frame>> {
        if let Frame::Part(part) = &mut frame
            && !self.out.awaited().contains(&(part.plugin.clone(), part.id.clone()))
            && !self.exchanges.awaits(&part.id)
        {
            // It still earns its credit: it may be of an exchange that was just hung up.
            part.data = Blob::default();
        }
        let received =
            self.inbox.receive(frame, &mut self.out.outbox(), std::time::Instant::now())?;
        let frame = match received {
            Received::Frame(frame) => frame,
            Received::Handled => return Ok(None),
            Received::TooLarge { id, plugin, fault } => {
                let fault = Fault::new(
                    ErrorCode::OutcomeUnknown,
                    format!("the machine answered, but {fault}"),
                );
                Frame::Answer(Answer::refusal(id, plugin, &fault))
            }
        };
        match frame {
            Frame::Answer(ref answer) => {
                let is_awaited =
                    self.out.awaited().remove(&(answer.plugin.clone(), answer.id.clone()));
                Ok(is_awaited.then_some(frame))
            }
            Frame::Relayed(piece) => {
                self.exchanges.take(piece, &mut self.out.outbox());
                Ok(None)
            }
            Frame::Bye(fault) => {
                Err(violation(&format!("the agent left: {:.200?}", fault.message)))
            }
            frame => Ok(Some(frame)),
        }
    }
}

/// The loop that has ended gives the true cause.
fn stopped() -> Error {
    Error::refused(ErrorCode::Internal, "the session has stopped")
}
