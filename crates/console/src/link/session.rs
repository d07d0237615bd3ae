//! One connected machine, from `welcome` on.
//!
//! Three loops run side by side. This one moves frames and never waits for the disk, so heartbeats
//! continue whatever the others do. [`RequestSender`] sends requests, and [`Reports`] stores what
//! the machine reports, so a slow log and a slow answer do not delay each other.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_channel::Multiplexer;
use ac_console_store::{CredentialRow, Durability, Error, Result, now};
use ac_protocol::{
    Blob, ErrorCode, Fault, Frame, Inbox, Received,
    frame::{Answer, Hello},
    limits::MISSED_HEARTBEATS,
    relay::RelayRef,
};
use futures_util::SinkExt;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    FrameSocket, LinkContext, encode,
    fetches::Fetches,
    lost,
    outgoing::Outgoing,
    read_frame,
    relayed::RelayedRequests,
    reports::Reports,
    sender::{Channels, RequestSender},
    violation,
};
use crate::services::{
    connections::{SessionCommand, SessionGuard},
    quota::MachineQuota,
};

/// The range of the silence timeout, which follows from the agent's heartbeat interval.
const MIN_SILENCE: Duration = Duration::from_secs(2);
const MAX_SILENCE: Duration = Duration::from_secs(3600);
const MIN_HEARTBEAT: Duration = Duration::from_millis(50);
/// Frames that wait for each of the other loops. Past that, the socket is not read.
const QUEUED_FRAMES: usize = 2;

type Queue = mpsc::Sender<Box<Frame>>;

#[derive(PartialEq)]
enum Writing {
    Idle,
    Busy,
    Failed,
}

struct Session {
    out: Arc<Outgoing>,
    inbox: Inbox,
    relayed: RelayedRequests,
    fetches: Fetches,
    channels: Multiplexer,
    to_sender: Queue,
    to_reports: Queue,
    probe: Option<oneshot::Sender<()>>,
}

/// Runs a machine's session, unregisters it, and returns why it ended.
pub async fn run(
    context: Arc<LinkContext>,
    credential: CredentialRow,
    quota: Arc<MachineQuota>,
    hello: Box<Hello>,
    socket: &mut FrameSocket,
    mut guard: SessionGuard,
) -> Error {
    let out = Arc::<Outgoing>::default();
    let room = Notify::new();
    let (to_sender, answers) = mpsc::channel(QUEUED_FRAMES);
    let (to_reports, unsolicited) = mpsc::channel(QUEUED_FRAMES);
    let channels = Channels {
        frames: answers,
        wake: &guard.wake,
        room: &room,
        to_reports: to_reports.clone(),
    };
    let sender = Box::new(RequestSender::new(context.clone(), out.clone(), credential, &hello));
    let relayed = RelayedRequests::new(quota.relayed_bytes.clone());
    let fetches = Fetches::new(context.clone(), out.clone(), hello.machine.clone());
    let reports = Box::new(Reports::new(
        context.clone(),
        out.clone(),
        fetches.fetcher.clone(),
        quota,
        &hello,
    ));
    let session = Box::new(Session {
        out,
        inbox: Inbox::default(),
        relayed,
        fetches,
        channels: Multiplexer::default(),
        to_sender,
        to_reports,
        probe: None,
    });
    let heartbeat = Duration::from_millis(hello.heartbeat_ms);
    let (machine, journal) = (hello.machine.clone(), hello.journal.clone());
    drop(hello);

    // No loop is cancelled. The last two end when their channels close, and the first ends when
    // either of them has.
    let (Err(end_reason), sent, reported) = tokio::join!(
        session.serve(socket, &mut guard.commands, heartbeat),
        sender.run(channels),
        reports.run(unsolicited, &room),
    );
    let end_reason = sent.and(reported).err().unwrap_or(end_reason);

    let seen = machine.clone();
    let cause = super::cause_of(&end_reason);
    let name = context.store.write_own_rows(Durability::Lazy, move |db| {
        db.set_last_error(&seen, &cause, now())?;
        db.set_seen(&seen, &journal, now()).and_then(|()| db.machine(seen.as_str()))
    });
    if let Ok(machine) = Box::pin(name).await {
        tracing::info!("{:?} is offline: {end_reason}", machine.name);
    }
    drop(guard);
    context.connections.presence_changed(&machine);
    end_reason
}

impl Session {
    async fn serve(
        mut self: Box<Self>,
        socket: &mut FrameSocket,
        commands: &mut mpsc::Receiver<SessionCommand>,
        heartbeat: Duration,
    ) -> Result<Infallible> {
        let silence = heartbeat.saturating_mul(MISSED_HEARTBEATS).clamp(MIN_SILENCE, MAX_SILENCE);
        let mut heard_at = Instant::now();
        // A frame whose queue is full.
        let mut held: Option<Box<Frame>> = None;
        // After a failed write, what the agent has sent can still be read.
        let mut writing = Writing::Idle;
        while !self.out.outbox().is_overflowing() {
            if writing == Writing::Idle
                && let Some(frame) = self.out.outbox().poll(false, std::time::Instant::now())
            {
                socket.sink.start_send_unpin(encode(socket.codec, &frame)?).map_err(|_| lost())?;
                writing = Writing::Busy;
            }
            let wants_channel_data = self.out.outbox().wants_channel_data();
            let is_for_sender = matches!(held.as_deref(), Some(Frame::Answer(_) | Frame::Pong));
            let queue = if is_for_sender { &self.to_sender } else { &self.to_reports }.clone();
            let timeout =
                if held.is_some() { heartbeat.clamp(MIN_HEARTBEAT, silence) } else { silence };
            tokio::select! {
                frame = read_frame(&mut socket.source, socket.codec), if held.is_none() => {
                    held = self.handle_frame(frame?)?.map(Box::new);
                    heard_at = Instant::now();
                }
                Ok(slot) = queue.reserve(), if held.is_some() => {
                    if let Some(frame) = held.take() {
                        slot.send(frame);
                    }
                    heard_at = Instant::now();
                }
                flushed = socket.sink.flush(), if writing == Writing::Busy => {
                    writing = if flushed.is_ok() { Writing::Idle } else { Writing::Failed };
                }
                frame = self.channels.next(), if wants_channel_data => self.out.outbox().push(frame),
                () = self.out.changed() => {}
                Some(command) = commands.recv() => self.handle_command(command)?,
                () = self.to_sender.closed() => return Err(stopped()),
                () = self.to_reports.closed() => return Err(stopped()),
                () = sleep_until(heard_at + timeout) => {
                    self.handle_silence(held.is_some())?;
                    heard_at = Instant::now();
                }
            }
        }
        Err(violation("the agent sends but does not read"))
    }

    /// Nothing has been read for a while. `is_blocked` means that this side has stopped reading.
    fn handle_silence(&self, is_blocked: bool) -> Result<()> {
        if !is_blocked {
            return Err(violation("the agent went silent"));
        }
        // The agent's pings are not being read, and it must not conclude that the link is dead.
        self.out.push(Frame::Pong);
        Ok(())
    }

    fn handle_command(&mut self, command: SessionCommand) -> Result<()> {
        match command {
            SessionCommand::Probe(reply) => {
                self.probe = Some(reply);
                self.out.push(Frame::Ping);
            }
            SessionCommand::Disconnect(fault) => return Err((*fault).into()),
            SessionCommand::Relay(relay, opened) => {
                self.relayed.open(*relay, opened, &mut self.out.outbox())
            }
            SessionCommand::Pull(id) => self.out.push(Frame::Pull(RelayRef::new(id))),
            SessionCommand::OpenChannel(open, reply) => {
                let opened = self.channels.open(open.id.clone());
                let _ = reply.send(opened.inspect(|_| self.out.push(Frame::ChannelOpen(*open))));
            }
        }
        Ok(())
    }

    /// Returns the frame if it is for one of the other loops.
    fn handle_frame(&mut self, frame: Frame) -> Result<Option<Frame>> {
        if let Some(reply) = self.probe.take() {
            let _ = reply.send(());
        }
        let frame = self.receive(frame)?;
        self.relayed.hang_up_abandoned(&mut self.out.outbox());
        Ok(frame)
    }

    /// Reassembles bodies, and handles the frames that the other loops do not need.
    fn receive(&mut self, mut frame: Frame) -> Result<Option<Frame>> {
        if let Frame::Part(part) = &mut frame
            && !self.out.awaited().contains(&(part.plugin.clone(), part.id.clone()))
            && !self.relayed.awaits(&part.id)
            && !self.fetches.fetcher.awaits(&part.id)
        {
            // Nothing awaits this part, so its data is dropped. It still earns flow-control credit,
            // since its relayed request may just have been hung up.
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
                self.relayed.handle_piece(piece, &mut self.out.outbox());
                Ok(None)
            }
            Frame::FetchBlob(fetch) => {
                self.fetches.serve_blob(fetch);
                Ok(None)
            }
            Frame::FetchSecret(fetch) => {
                self.fetches.serve_secret(fetch);
                Ok(None)
            }
            Frame::Fetched(fetched) => {
                self.fetches.fetcher.handle(fetched);
                Ok(None)
            }
            Frame::ChannelData(message) => {
                self.channels.receive(message);
                Ok(None)
            }
            Frame::ChannelClose(close) => {
                self.channels.close(&close.id);
                Ok(None)
            }
            Frame::Bye(fault) => {
                Err(violation(&format!("the agent left: {:.200?}", fault.message)))
            }
            frame => Ok(Some(frame)),
        }
    }
}

/// The error for when another loop has ended. That loop's own error replaces it.
fn stopped() -> Error {
    Error::refused(ErrorCode::Internal, "the session has stopped")
}
