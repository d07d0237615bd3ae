//! One connection, from `welcome` to its end. Nothing of value is lost with it.

use std::{convert::Infallible, pin::pin, sync::Arc, time::SystemTime};

use ac_config::Credential;
use ac_dispatch::{Caller, ConsoleClock, Origin, Reply};
use ac_jobs::Jobs;
use ac_journal::{HeldGrants, Principal, Scope};
use ac_os::blocking;
use ac_protocol::{
    ErrorCode, Fault, Frame, Id, Inbox, Outbox, Received,
    frame::{Ack, Answer, AuditHead, JobList, Offer, Position},
    limits::MAX_PAGE_ENTRIES,
};
use futures_util::{SinkExt, StreamExt};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    AppState, HttpServer, LinkError,
    handshake::{Established, Incoming, encode, receive},
    liveness::Liveness,
    relays::Relays,
    requests::InflightRequests,
    streams::Streams,
    throttled_log::complain,
};

/// More results than a console can have left unacknowledged.
const MAX_UNRECORDED_ACKS: usize = 2048;

struct Session<'a> {
    app: &'a AppState,
    caller: Arc<Caller>,
    inbox: Inbox,
    outbox: Outbox,
    streams: Streams,
    relays: Relays,
    calls: InflightRequests,
    offer: Offer,
    clock: Arc<ConsoleClock>,
    /// The jobs that the console wants no more of. Another task records that, which can wait for the disk.
    to_settle: mpsc::Sender<Id>,
}

/// Serves the connection, and says why it ended.
pub async fn run(
    app: &AppState,
    site: Arc<HttpServer>,

    credential: &Credential,
    greeted: Established,
) -> LinkError {
    let clock = Arc::new(ConsoleClock::new(greeted.welcome.time));
    let caller = Arc::new(Caller {
        pairing: Principal::link(&credential.console_id),
        machine_name: greeted.welcome.name.clone(),
        origin: Origin::Link { machine: credential.machine_id.clone(), clock: clock.clone() },
    });
    let (to_settle, settled) = mpsc::channel(MAX_UNRECORDED_ACKS);
    tokio::spawn(record_settled(app.jobs.clone(), caller.pairing.clone(), settled));
    let mut session = Session {
        app,

        calls: InflightRequests::new(app.dispatcher.clone(), caller.clone()),
        caller,
        inbox: Inbox::default(),
        outbox: Outbox::default(),
        streams: Streams::new(),
        relays: Relays::new(site),
        offer: greeted.offer.clone(),
        clock,
        to_settle,
    };
    let Err(error) = session.serve(greeted).await;
    error
}

impl Session<'_> {
    async fn serve(
        &mut self,
        Established { socket, codec, heartbeat, welcome, .. }: Established,
    ) -> Result<Infallible, LinkError> {
        let (mut sink, mut source) = socket.split();
        // Writing has its own task so that a full socket never stops us reading. It is handed one
        // message at a time, so that the outbox decides as late as possible what goes next.
        let (to_writer, mut messages) = mpsc::channel(1);
        let _writer = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(message) = messages.recv().await
                && sink.send(message).await.is_ok()
            {}
        }));
        let mut liveness = Liveness::new(heartbeat, Instant::now(), SystemTime::now());
        let (mut settings, mut maintenance) =
            (self.app.config.subscribe(), self.app.maintenance.subscribe());
        let (mut runtimes, mut verbs) =
            (self.app.dispatcher.runtimes().subscribe(), self.app.dispatcher.verbs().subscribe());
        // Before the listing, so that no job falls between the two.
        let mut announcements = self.app.dispatcher.announcements();
        self.app.maintenance.report_arrived().await;
        self.renew_offer();
        self.list_unsettled_jobs().await?;
        self.app.reported_audit_head.send_replace(welcome.audit);
        self.tell_audit_head().await;

        while !self.outbox.is_overflowing() {
            tokio::select! {
                incoming = receive(&mut source, codec) => {
                    let mut handled = pin!(self.receive(incoming?));
                    // Storing grants waits for a sync, and the console must not take that for silence.
                    loop {
                        match timeout(heartbeat, &mut handled).await {
                            Ok(result) => break result?,
                            Err(_) => drop(to_writer.try_send(encode(codec, &Frame::Ping)?)),
                        }
                    }
                    liveness.heard(Instant::now());
                }
                // After a failed write, reading goes on: it finds a `bye` or the same failure.
                Ok(slot) = to_writer.reserve(), if self.outbox.is_ready(self.streams.have_events()) => {
                    if let Some(frame) = self.next_frame().await {
                        slot.send(encode(codec, &frame)?);
                    }
                }
                reply = self.calls.next(self.outbox.is_backed_up()) => self.reply(reply?),
                announced = announcements.recv() => match announced {
                    Ok((pairing, job)) => self.announce(&pairing, job),
                    Err(_lagged) => self.list_unsettled_jobs().await?,
                },
                id = self.streams.changed() => self.streams.refresh(&id, &mut self.outbox),
                frame = self.relays.next(self.outbox.is_backed_up()) => self.outbox.push(frame),
                Ok(()) = settings.changed() => self.renew_offer(),
                Ok(()) = maintenance.changed() => self.renew_offer(),
                Ok(()) = verbs.changed() => self.renew_offer(),
                Ok(()) = runtimes.changed() => self.renew_offer(),
                () = sleep_until(liveness.timer()) => {
                    liveness.on_timer(Instant::now(), SystemTime::now())?;
                    self.outbox.push(Frame::Ping);

                    self.streams.retry(&mut self.outbox);
                    self.tell_audit_head().await;
                }
            }
        }
        Err(LinkError::Protocol("it sends but does not read".into()))
    }

    async fn next_frame(&mut self) -> Option<Frame> {
        match self.outbox.poll(self.streams.have_events(), std::time::Instant::now()) {
            Some(frame) => Some(frame),
            None => self.streams.next_events(&mut self.outbox).await,
        }
    }

    async fn receive(&mut self, incoming: Incoming) -> Result<(), LinkError> {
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
            Frame::Request(request) => self.calls.start(request, weight)?,
            // Awaited here, so that the requests behind it see the new grants.
            Frame::Grants(grants) => {
                let held = Some(HeldGrants { grants, revision_is_number: false });
                if let Err(error) =
                    self.app.dispatcher.replace_grants(&self.caller.pairing, held).await
                {
                    complain(format_args!(
                        "cannot store the grants, so requests will be refused: {error}"
                    ));
                }
            }
            Frame::Resume(resume) => self.resume(resume.jobs).await?,
            Frame::Clock(clock) => self.clock.set(clock.time),
            Frame::Ack(ack) => self.acknowledge(ack).await?,
            Frame::Reject(reject) => {
                complain(format_args!(
                    "the console rejects the output of job {}: {}",
                    reject.job, reject.reason
                ));
                self.streams.reject(&reject.job, &mut self.outbox);
                self.settle(reject.job);
            }
            Frame::Relay(relay) => self.relays.start(relay, weight, &mut self.outbox),
            Frame::Pull(exchange) => self.relays.pull(&exchange.id),
            Frame::Hangup(exchange) => self.relays.hang_up(&exchange.id),
            _ => {}
        }
        Ok(())
    }

    fn reply(&mut self, Reply { answer, started }: Reply) {
        self.outbox.push(Frame::Answer(answer));
        if let Some(job) = started {
            self.streams.follow(job, 0, &mut self.outbox);
        }
    }

    /// Has the console ask for a new job that no answer is about to tell it of.
    fn announce(&mut self, pairing: &Principal, job: Id) {
        if *pairing == self.caller.pairing && !self.streams.has(&job) {
            self.outbox.push(Frame::Jobs(JobList::new(vec![job])));
        }
    }

    async fn list_unsettled_jobs(&mut self) -> Result<(), LinkError> {
        let pairing = self.caller.pairing.clone();
        let jobs = self.app.journal.read(move |db| db.unsettled_jobs(&pairing)).await?;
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
        let job = self.app.jobs.find(Scope::of(&self.caller.pairing), id.clone()).await?;
        if job.is_some_and(|job| !job.job().status.is_final()) {
            let cause = format!("job {id} has not ended, so `result` in its `ack` is ignored");
            if complain(format_args!("{cause}")) {
                self.outbox.push(Frame::Warning(Fault::new(ErrorCode::Protocol, cause)));
            }
        } else {
            self.streams.remove(&id);
            self.settle(id);
        }
        Ok(())
    }

    fn settle(&self, job: Id) {
        // With no room the job stays listed as unacknowledged, and the next connection settles it.
        let _ = self.to_settle.try_send(job);
    }

    /// Gives the console the audit log's head, if that has moved since it was last told.
    async fn tell_audit_head(&mut self) {
        let (audit, witnessed) =
            (self.app.dispatcher.audit(), self.app.reported_audit_head.borrow().clone());
        let hash_of = |head: Option<AuditHead>| head.map(|head| head.hash);
        if hash_of(audit.head()) != hash_of(witnessed.clone())
            && let Some(head) = blocking(move || audit.head_after(witnessed.as_ref())).await
        {
            self.app.reported_audit_head.send_replace(Some(head.clone()));
            self.outbox.push(Frame::Audit(head));
        }
    }

    fn renew_offer(&mut self) {
        let offer = self.app.dispatcher.offer();
        if offer != self.offer {
            self.offer = offer.clone();
            self.outbox.push(Frame::Offer(offer));
        }
    }
}

async fn record_settled(jobs: Jobs, pairing: Principal, mut settled: mpsc::Receiver<Id>) {
    while let Some(job) = settled.recv().await {
        if let Err(fault) = jobs.settle(pairing.clone(), job).await {
            tracing::warn!("cannot record an acknowledgement: {fault}");
        }
    }
}
