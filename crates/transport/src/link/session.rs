//! One connection, from `welcome` to its end. Its state can all be rebuilt after a reconnect.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use ac_channel::Multiplexer;
use ac_config::Credential;
use ac_dispatch::{Caller, ConsoleClock, Origin, Reply};
use ac_jobs::Jobs;
use ac_journal::{Principal, Scope, StoredGrants};
use ac_net::Socket;
use ac_os::blocking;
use ac_protocol::{
    Codec, ErrorCode, Fault, Frame, Grants, Id, Inbox, Outbox, Received,
    channel::{ChannelClose, ChannelOpen},
    frame::{Ack, Answer, JobList, Offer, Position, Reject},
    limits::MAX_PAGE_ENTRIES,
};
use futures_util::{
    SinkExt, Stream, StreamExt,
    stream::{self, BoxStream, SplitSink},
};
use tokio::{
    sync::{broadcast::error::RecvError, mpsc, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::task::AbortOnDropHandle;

use super::{
    AppState, HttpServer, LinkError,
    fetches::Fetches,
    handshake::{Established, Incoming, encode, receive},
    liveness::Liveness,
    relays::Relays,
    requests::InflightRequests,
    streams::Streams,
    throttled_log,
};

/// More results than a console can have left unacknowledged.
const MAX_UNRECORDED_ACKS: usize = 2048;

struct Session<'a> {
    app: &'a AppState,
    caller: Arc<Caller>,
    codec: Codec,
    heartbeat: Duration,
    liveness: Liveness,
    inbox: Inbox,
    outbox: Outbox,
    streams: Streams,
    relays: Relays,
    fetches: Fetches,
    channels: Multiplexer,
    requests: InflightRequests,
    /// The offer that the console last received.
    offer: Offer,
    clock: Arc<ConsoleClock>,
    /// Jobs that the console is done with. Another task records them, because that waits for the disk.
    acked_jobs: mpsc::Sender<Id>,
}

/// Serves the connection, and returns why it ended.
pub async fn run(
    app: &AppState,
    http: Arc<HttpServer>,
    credential: &Credential,
    connection: Established,
) -> LinkError {
    let Established { socket, codec, heartbeat, offer, welcome } = connection;
    let clock = Arc::new(ConsoleClock::new(welcome.time));
    let caller = Arc::new(Caller {
        pairing: Principal::link(&credential.console_id),
        machine_name: welcome.name,
        origin: Origin::Link { machine: credential.machine_id.clone(), clock: clock.clone() },
    });
    let (acked_jobs, acks) = mpsc::channel(MAX_UNRECORDED_ACKS);
    tokio::spawn(record_acks(app.jobs.clone(), caller.pairing.clone(), acks));
    app.reported_audit_head.send_replace(welcome.audit);
    let mut session = Session {
        app,
        requests: InflightRequests::new(app.dispatcher.clone(), caller.clone()),
        fetches: Fetches::new(app.jobs.clone(), caller.pairing.clone(), welcome.timestamps),
        caller,
        codec,
        heartbeat,
        liveness: Liveness::new(heartbeat, Instant::now(), SystemTime::now()),
        inbox: Inbox::default(),
        outbox: Outbox::default(),
        streams: Streams::new(),
        channels: Multiplexer::default(),
        relays: Relays::new(http),
        offer,
        clock,
        acked_jobs,
    };
    let Err(error) = session.serve(socket).await;
    error
}

impl Session<'_> {
    async fn serve(&mut self, socket: Socket) -> Result<Infallible, LinkError> {
        let (sink, mut source) = socket.split();
        // Writing has its own task so that a full socket never stops us reading. It is handed one
        // message at a time, so that the outbox decides as late as possible what goes next.
        let (writer, messages) = mpsc::channel(1);
        let _writer_task = AbortOnDropHandle::new(tokio::spawn(write_all(messages, sink)));
        let mut offer_changes = offer_changes(self.app);
        // Subscribe before listing the jobs, so that no job is missed between the two.
        let mut announcements = self.app.dispatcher.announcements();
        self.app.maintenance.report_connected().await;
        self.update_offer();
        self.list_unacked_jobs().await?;
        self.report_audit_head().await;

        while !self.outbox.is_overflowing() {
            let can_send = self.outbox.is_ready(self.streams.have_events());
            let is_backed_up = self.outbox.is_backed_up();
            tokio::select! {
                message = receive(&mut source, self.codec) => self.on_message(message?, &writer).await?,
                // After a failed write, reading goes on: it finds a `bye` or the same failure.
                Ok(permit) = writer.reserve(), if can_send => self.send_next(permit).await?,
                reply = self.requests.next(is_backed_up) => self.on_reply(reply?),
                job = announcements.recv() => self.on_new_job(job).await?,
                id = self.streams.changed() => self.streams.refresh(&id, &mut self.outbox),
                frame = self.relays.next(is_backed_up) => self.outbox.push(frame),
                Some(frame) = self.fetches.next() => self.outbox.push(frame),
                frame = self.channels.next(), if self.outbox.wants_channel_data() => self.outbox.push(frame),
                Some(()) = offer_changes.next() => self.update_offer(),
                () = sleep_until(self.liveness.next_timer()) => self.on_heartbeat().await?,
            }
        }
        Err(LinkError::Protocol("it sends but does not read".into()))
    }

    /// Handles a message, and keeps pinging meanwhile: storing grants waits for an fsync, which the
    /// console must not mistake for a dead connection.
    async fn on_message(
        &mut self,
        message: Incoming,
        writer: &mpsc::Sender<Message>,
    ) -> Result<(), LinkError> {
        let codec = self.codec;
        let heartbeat = self.heartbeat;
        let mut handling = pin!(async {
            self.handle(message).await?;
            self.liveness.on_message(Instant::now());
            Ok(())
        });
        loop {
            if let Ok(result) = timeout(heartbeat, &mut handling).await {
                return result;
            }
            let _ = writer.try_send(encode(codec, &Frame::Ping)?);
        }
    }

    async fn on_heartbeat(&mut self) -> Result<(), LinkError> {
        self.liveness.on_timer(Instant::now(), SystemTime::now())?;
        self.outbox.push(Frame::Ping);
        self.streams.retry(&mut self.outbox);
        self.report_audit_head().await;
        Ok(())
    }

    /// Sends the next queued frame, or else some job's events.
    async fn send_next(&mut self, permit: mpsc::Permit<'_, Message>) -> Result<(), LinkError> {
        let frame = match self.outbox.poll(self.streams.have_events(), std::time::Instant::now()) {
            Some(frame) => Some(frame),
            None => self.streams.next_events(&mut self.outbox).await,
        };
        if let Some(frame) = frame {
            permit.send(encode(self.codec, &frame)?);
        }
        Ok(())
    }

    async fn handle(&mut self, incoming: Incoming) -> Result<(), LinkError> {
        let frame = match incoming {
            Incoming::Frame(frame) => frame,
            Incoming::Malformed(reply) => {
                self.outbox.push(reply);
                return Ok(());
            }
        };
        let received = self.inbox.receive(frame, &mut self.outbox, std::time::Instant::now());
        let frame = match received.map_err(|fault| LinkError::Protocol(fault.message))? {
            Received::Frame(frame) => frame,
            Received::Handled => return Ok(()),
            Received::TooLarge { id, plugin, fault } => {
                self.outbox.push(Frame::Answer(Answer::refusal(id, plugin, &fault)));
                return Ok(());
            }
        };
        let weight = frame.weight();
        match frame {
            Frame::Request(request) => self.requests.start(request, weight)?,
            // Awaited here, so that the requests behind it see the new grants.
            Frame::Grants(grants) => self.store_grants(grants).await,
            Frame::Resume(resume) => self.resume(resume.jobs).await?,
            Frame::Clock(clock) => self.clock.set(clock.time),
            Frame::Ack(ack) => self.acknowledge(ack).await?,
            Frame::Reject(reject) => self.on_reject(reject),
            Frame::FetchBlob(fetch) => self.fetches.serve(fetch, &mut self.outbox),
            Frame::Fetched(fetched) => self.fetches.fetcher.handle(fetched),
            Frame::ChannelOpen(open) => self.open_channel(open),
            Frame::ChannelData(message) => self.channels.receive(message),
            Frame::ChannelClose(close) => self.channels.close(&close.id),
            Frame::Relay(relay) => self.relays.start(relay, weight, &mut self.outbox),
            Frame::Pull(exchange) => self.relays.pull(&exchange.id),
            Frame::Hangup(exchange) => self.relays.hang_up(&exchange.id),
            _ => {}
        }
        Ok(())
    }

    fn open_channel(&mut self, open: ChannelOpen) {
        let Ok(client) = self.channels.open(open.id.clone()) else {
            // Its client tries again.
            return self.outbox.push(Frame::ChannelClose(ChannelClose::new(open.id)));
        };
        let (dispatcher, caller) = (self.app.dispatcher.clone(), self.caller.clone());
        tokio::spawn(async move { dispatcher.serve_channel(&caller, open, client).await });
    }

    async fn store_grants(&mut self, grants: Grants) {
        let grants = Some(StoredGrants { grants, revision_is_number: false });
        if let Err(error) = self.app.dispatcher.replace_grants(&self.caller.pairing, grants).await {
            let message = format!("cannot store the grants, so requests will be refused: {error}");
            throttled_log::warn(&message);
        }
    }

    fn on_reject(&mut self, Reject { job, reason, .. }: Reject) {
        throttled_log::warn(&format!("the console rejects the output of job {job}: {reason}"));
        self.streams.reject(&job, &mut self.outbox);
        self.mark_acked(job);
    }

    fn on_reply(&mut self, Reply { answer, started }: Reply) {
        self.outbox.push(Frame::Answer(answer));
        if let Some(job) = started {
            self.streams.follow(job, 0, &mut self.outbox);
        }
    }

    /// Tells the console of a new job, unless that job is already being streamed.
    async fn on_new_job(
        &mut self,
        announced: Result<(Principal, Id), RecvError>,
    ) -> Result<(), LinkError> {
        let Ok((principal, job)) = announced else {
            // Some announcements were missed.
            return self.list_unacked_jobs().await;
        };
        if principal == self.caller.pairing && self.streams.job(&job).is_none() {
            self.outbox.push(Frame::Jobs(JobList::new(vec![job])));
        }
        Ok(())
    }

    async fn list_unacked_jobs(&mut self) -> Result<(), LinkError> {
        let principal = self.caller.pairing.clone();
        let jobs = self.app.journal.read(move |db| db.unacked_jobs(&principal)).await?;
        for page in jobs.chunks(MAX_PAGE_ENTRIES) {
            self.outbox.push(Frame::Jobs(JobList::new(page.to_vec())));
        }
        Ok(())
    }

    async fn resume(&mut self, positions: Vec<Position>) -> Result<(), LinkError> {
        if positions.len() > MAX_PAGE_ENTRIES {
            return Err(LinkError::Protocol(format!(
                "a `resume` has over {MAX_PAGE_ENTRIES} entries"
            )));
        }
        let mut missing = Vec::new();
        for Position { job, offset, .. } in positions {
            match self.app.jobs.find(Scope::of(&self.caller.pairing), job.clone()).await? {
                Some(found) => self.streams.follow(found, offset, &mut self.outbox),
                None => missing.push(job),
            }
        }
        if !missing.is_empty() {
            self.outbox.push(Frame::Missing(JobList::new(missing)));
        }
        Ok(())
    }

    async fn acknowledge(
        &mut self,
        Ack { job: id, offset, result, .. }: Ack,
    ) -> Result<(), LinkError> {
        self.streams.acknowledge(&id, offset);
        if !result {
            return Ok(());
        }
        let job = match self.streams.job(&id) {
            Some(job) => Some(job.clone()),
            None => self.app.jobs.find(Scope::of(&self.caller.pairing), id.clone()).await?,
        };
        if job.is_some_and(|job| !job.job().status.is_final()) {
            let cause = format!("job {id} has not ended, so `result` in its `ack` is ignored");
            if throttled_log::warn(&cause) {
                self.outbox.push(Frame::Warning(Fault::new(ErrorCode::Protocol, cause)));
            }
        } else {
            self.streams.remove(&id);
            self.mark_acked(id);
        }
        Ok(())
    }

    fn mark_acked(&self, job: Id) {
        // If the queue is full, the job stays unacknowledged, and the next connection lists it again.
        let _ = self.acked_jobs.try_send(job);
    }

    /// Sends the audit log's head, if it has moved since it was last sent.
    async fn report_audit_head(&mut self) {
        let audit = self.app.dispatcher.audit();
        let reported = self.app.reported_audit_head.borrow().clone();
        if audit.head().as_ref().map(|head| &head.hash) != reported.as_ref().map(|head| &head.hash)
            && let Some(head) = blocking(move || audit.head_after(reported.as_ref())).await
        {
            self.app.reported_audit_head.send_replace(Some(head.clone()));
            self.outbox.push(Frame::Audit(head));
        }
    }

    /// Sends the offer, if it has changed.
    fn update_offer(&mut self) {
        let offer = self.app.dispatcher.offer();
        if offer != self.offer {
            self.offer = offer.clone();
            self.outbox.push(Frame::Offer(offer));
        }
    }
}

/// Yields whenever something that the offer depends on has changed.
fn offer_changes(app: &AppState) -> impl Stream<Item = ()> + Unpin + use<> {
    stream::select_all([
        changes(app.config.subscribe()),
        changes(app.maintenance.subscribe()),
        changes(app.jobs.intake().subscribe()),
        changes(app.dispatcher.runtimes().subscribe()),
        changes(app.dispatcher.verbs().subscribe()),
    ])
}

fn changes<T: Send + Sync + 'static>(receiver: watch::Receiver<T>) -> BoxStream<'static, ()> {
    let changes = stream::unfold(receiver, |mut receiver| async move {
        receiver.changed().await.ok()?;
        Some(((), receiver))
    });
    changes.boxed()
}

async fn write_all(mut messages: mpsc::Receiver<Message>, mut sink: SplitSink<Socket, Message>) {
    while let Some(message) = messages.recv().await {
        if sink.send(message).await.is_err() {
            return;
        }
    }
}

async fn record_acks(jobs: Jobs, principal: Principal, mut acks: mpsc::Receiver<Id>) {
    while let Some(job) = acks.recv().await {
        if let Err(fault) = jobs.ack_result(principal.clone(), job).await {
            tracing::warn!("cannot record an acknowledgement: {fault}");
        }
    }
}
