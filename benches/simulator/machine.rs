use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use ac_net::Backoff;
use ac_protocol::{
    Codec, Frame, Inbox, LINK_PATH, Outbox, Received,
    frame::{Answer, AuditHead, Events, Hello, JobResult, Offer, Request, Update},
    job::{self, Event, Job, JobSpec, Status},
    limits::MISSED_HEARTBEATS,
    pairing::Token,
};
use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, interval_at, sleep, sleep_until, timeout},
};
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{ClientRequestBuilder, Message, protocol::WebSocketConfig},
};

use crate::dialler::Dialler;

/// The agent's defaults.
const HEARTBEAT: Duration = Duration::from_secs(15);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const PATIENCE: Duration = HEARTBEAT.saturating_mul(MISSED_HEARTBEATS);
const CODEC: Codec = Codec::MessagePack;
/// The default would take over a gigabyte for 10,000 sockets.
const READ_BUFFER: usize = 4 << 10;

type Socket = WebSocketStream<TlsStream<TcpStream>>;

pub struct Machine {
    credential: Token,
    offer: Arc<Offer>,
    dialler: Dialler,
    /// How many of the fleet are connected.
    connected: watch::Sender<usize>,
    grants_revision: Option<String>,
    /// The length of its audit log, and the length that the console has been told.
    audited: u64,
    witnessed: u64,
    /// By when each will end.
    running: BTreeMap<Instant, Job>,
    /// When its last job ended.
    freed_at: Option<Instant>,
}

impl Machine {
    pub fn new(
        credential: Token,
        offer: Arc<Offer>,
        dialler: Dialler,
        connected: watch::Sender<usize>,
    ) -> Self {
        let grants_revision = None;
        let audited = 1;
        let witnessed = 0;
        let (running, freed_at) = Default::default();
        Self {
            credential,
            offer,
            dialler,
            connected,
            grants_revision,
            audited,
            witnessed,
            running,
            freed_at,
        }
    }

    /// Keeps its link up. The benchmark notices a machine that cannot.
    pub async fn run(mut self) -> Infallible {
        let mut backoff = Backoff::new(MAX_BACKOFF);
        loop {
            if let Ok(Ok(socket)) = timeout(PATIENCE, self.connect()).await {
                self.connected.send_modify(|count| *count += 1);
                let Err(_) = self.serve(socket).await;
                self.connected.send_modify(|count| *count -= 1);
                backoff = Backoff::new(MAX_BACKOFF);
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn connect(&mut self) -> Result<Socket> {
        let url = format!("wss://{}/{LINK_PATH}", self.dialler.address);
        let request = ClientRequestBuilder::new(url.parse()?)
            .with_header("authorization", format!("Bearer {}", self.credential.access_token))
            .with_sub_protocol(CODEC.subprotocol());
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
        let stream = self.dialler.connect().await?;
        let (mut socket, _) = client_async_with_config(request, stream, Some(config)).await?;
        send(&mut socket, Frame::Hello(self.hello()?.into())).await?;
        let Frame::Welcome(welcome) = receive(&mut socket).await? else { bail!("not welcome") };
        self.witnessed = welcome.audit.map_or(0, |head| head.seq);
        Ok(socket)
    }

    fn hello(&self) -> Result<Hello> {
        let Token { machine_id, machine_name, .. } = &self.credential;
        let mut hello = Hello::new(
            env!("CARGO_PKG_VERSION").into(),
            machine_id.clone(),
            format!("journal-{machine_id}").parse()?,
            HEARTBEAT.as_millis().try_into()?,
            Offer::clone(&self.offer),
        );
        hello.hostname = machine_name.clone();
        hello.os = "linux".into();
        hello.arch = "x86_64".into();
        hello.grants_revision.clone_from(&self.grants_revision);
        Ok(hello)
    }

    async fn serve(&mut self, mut socket: Socket) -> Result<Infallible> {
        let mut inbox = Inbox::default();
        let mut outbox = Outbox::default();
        let mut heard_at = Instant::now();
        let mut heartbeat = interval_at(heard_at + HEARTBEAT, HEARTBEAT);
        self.tell_audit_head(&mut outbox);
        loop {
            while let Some(frame) = outbox.poll(false, Instant::now().into_std()) {
                send(&mut socket, frame).await?;
            }
            let next_end = self.running.keys().next().copied();
            tokio::select! {
                () = async { sleep_until(next_end.unwrap_or(heard_at)).await }, if next_end.is_some() => {
                    if let Some((_, job)) = self.running.pop_first() {
                        self.end_job(job, &mut outbox);
                    }
                }
                frame = receive(&mut socket) => {
                    heard_at = Instant::now();
                    match inbox.receive(frame?, &mut outbox, heard_at.into_std())? {
                        Received::Frame(Frame::Grants(grants)) => self.grants_revision = Some(grants.revision),
                        Received::Frame(Frame::Request(request)) => self.take_job(request, &mut outbox)?,
                        Received::Frame(Frame::Bye(fault)) => bail!(fault),
                        _ => {}
                    }
                }
                _ = heartbeat.tick() => {
                    ensure!(heard_at.elapsed() < PATIENCE, "the console is silent");
                    outbox.push(Frame::Ping);
                    self.tell_audit_head(&mut outbox);
                }
            }
        }
    }

    /// Accepts and starts a job. Any but a `sleep` ends at once.
    #[expect(clippy::print_stdout, reason = "the benchmark reads it")]
    fn take_job(&mut self, request: Request, outbox: &mut Outbox) -> Result<()> {
        let Request { id, plugin, verb, body, .. } = request;
        ensure!(verb == job::START, "{verb} is not simulated");
        let now = ac_protocol::timestamp(SystemTime::now());
        let mut job = Job::new(id.clone(), plugin.clone(), Status::Queued, now);
        let accepted = json!({ "ok": true, "job": job }).to_string();
        outbox.push(Frame::Answer(Answer::new(id.clone(), plugin, accepted.into())));

        job.status = Status::Running;
        job.started_at = Some(now);
        outbox.push(Frame::Update(Update::new(job.clone().into())));
        match &serde_json::from_slice::<JobSpec>(&body)?.command[..] {
            [program, seconds] if program == "sleep" => {
                let idle = self.freed_at.map(|at| at.elapsed().as_secs_f64());
                println!("{}", json!({ "job": id, "idleSeconds": idle }));
                self.running
                    .insert(Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?, job);
            }
            _ => self.end_job(job, outbox),
        }
        Ok(())
    }

    fn end_job(&mut self, mut job: Job, outbox: &mut Outbox) {
        let output = Event::stdout(format!("{}\n", job.id));
        let end = output.data.len() as u64;
        let events = Events::new(0, job.id.clone(), 0, end, vec![output]);
        let events = outbox.stamp(events, Instant::now().into_std());
        outbox.push(events);

        job.status = Status::Done;
        job.ended_at = Some(ac_protocol::timestamp(SystemTime::now()));
        job.exit_code = Some(0);
        outbox.push(Frame::Result(JobResult::new(job.into(), end)));
        self.audited += 1;
        self.freed_at = Some(Instant::now());
    }

    fn tell_audit_head(&mut self, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.witnessed, self.audited) != self.audited {
            let hash = format!("{:064x}", self.audited);
            outbox.push(Frame::Audit(AuditHead::new(self.audited, hash)));
        }
    }
}

async fn send(socket: &mut Socket, frame: Frame) -> Result<()> {
    Ok(socket.send(Message::binary(CODEC.encode(&frame)?)).await?)
}

async fn receive(socket: &mut Socket) -> Result<Frame> {
    let message = socket.next().await.context("the console closed the link")??;
    Ok(CODEC.decode(&message.into_data())?)
}
