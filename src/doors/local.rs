//! The owner's door: a socket in the state folder, which only the owner can enter.
//!
//! A connection carries one [`Ask`] and its [`Told`]s, each a line of JSON.

use std::{io, path::Path, sync::Arc};

use ac_protocol::{
    Blob, ErrorCode, Fault, Id,
    frame::AuditHead,
    job::{Event, Job},
    limits::{MAX_BODY_BYTES, MAX_PIECE_BYTES},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::{Semaphore, SemaphorePermit, watch},
    time::{sleep, timeout},
};

use super::{
    House,
    bounds::{ACCEPT_RETRY, LARGE_BODY, MAX_LARGE_BODIES, MAX_TURNED_AWAY, SLOW_CLIENT},
    lines,
    link::Link,
    link_status::LinkStatus,
    mcp::Errand,
    site::{Site, listener::ListenerStatus},
};
use crate::{
    config::VERSION,
    jobs::{Load, Snapshot},
    journal::{PairingKey, Scope},
    os::{
        environment::{self, Variables},
        ipc,
    },
    verbs,
};

const MAX_CONNECTIONS: usize = 64;
/// Room for the longest MCP message.
const MAX_ASK_BYTES: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Status,
    /// The credential has changed.
    Reload,
    TokensChanged {
        revoked: Option<Id>,
    },
    ExtensionsChanged,
    /// From `ac-agent mcp`.
    Errand {
        token: Option<Id>,
        errand: Errand,
    },
    Metrics,
    /// What a job would get if it started now.
    Environment,
    Call {
        verb: String,
        body: Blob,
    },
    /// Gives `Events` from the offset on, and then the `Job`.
    Stream {
        job: Id,
        offset: u64,
        follow: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    Status(Box<DaemonStatus>),
    Environment(Variables),
    Body(Blob),
    Events { events: Vec<Event>, end: u64 },
    Job(Box<Job>),
    Refusal(Fault),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub version: String,
    pub is_service: bool,
    pub config_path: String,
    pub link: LinkStatus,
    pub listener: ListenerStatus,
    #[serde(default)]
    pub mcp: ListenerStatus,
    pub jobs: Load,
    /// As it is in force, which a broken file does not show.
    pub policy: serde_json::Value,
    pub witnessed: Option<AuditHead>,
}

/// The other doors, which the owner can ask about.
#[derive(Clone)]
pub struct Doors {
    pub link: Link,
    pub listener: watch::Receiver<ListenerStatus>,
    pub mcp: watch::Receiver<ListenerStatus>,
    pub site: Arc<Site>,
}

/// One end of a connection.
pub struct Channel(BufReader<ipc::Stream>);

struct Server {
    house: House,
    doors: Doors,
    connections: Semaphore,
    large_asks: Semaphore,
}

impl Channel {
    /// Asks the agent that serves a state folder. An error means that none does.
    pub async fn ask(state: &Path, ask: &Ask) -> io::Result<Self> {
        let mut channel = Self(BufReader::new(ipc::connect(state).await?));
        channel.send(ask).await?;
        Ok(channel)
    }

    pub async fn receive(&mut self) -> io::Result<Told> {
        let mut line = Vec::new();
        if !lines::read_within(&mut self.0, &mut line, MAX_BODY_BYTES).await? {
            return Err(io::Error::other("the answer is too long"));
        }
        Ok(serde_json::from_slice(&line)?)
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    /// A client says nothing after its ask, so whatever comes is its end.
    async fn closed(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}

/// Serves the door, and never ends.
pub async fn serve(listener: ipc::Listener, house: House, doors: Doors) {
    let (connections, large_asks) =
        (Semaphore::new(MAX_CONNECTIONS), Semaphore::new(MAX_LARGE_BODIES));
    let server = Arc::new(Server { house, doors, connections, large_asks });
    let sockets = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_TURNED_AWAY));
    // Any further client waits in the system's queue. Were it cut off, it would think that no agent runs.
    while let Ok(socket) = sockets.clone().acquire_owned().await {
        let Ok(stream) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (server, channel) = (server.clone(), Channel(BufReader::new(stream)));
        tokio::spawn(async move { (server.converse(channel).await, socket) });
    }
}

impl Server {
    async fn converse(&self, mut channel: Channel) -> io::Result<()> {
        let Ok(_slot) = self.connections.try_acquire() else {
            let message = format!("{MAX_CONNECTIONS} commands are connected already");
            let refusal = Told::Refusal(Fault::new(ErrorCode::Busy, message));
            timeout(SLOW_CLIENT, lines::skip_rest(&mut channel.0)).await??;
            return timeout(SLOW_CLIENT, channel.send(&refusal)).await?;
        };
        let last = match timeout(SLOW_CLIENT, self.read_ask(&mut channel)).await?? {
            Ok((ask, _large)) => answer(ask, &mut channel, &self.house, &self.doors).await,
            Err(fault) => Err(fault),
        };
        channel.send(&last.unwrap_or_else(Told::Refusal)).await
    }

    /// A large ask comes with its turn.
    async fn read_ask(
        &self,
        Channel(input): &mut Channel,
    ) -> io::Result<Result<(Ask, Option<SemaphorePermit<'_>>), Fault>> {
        let (mut line, mut turn) = (Vec::new(), None);
        if !lines::read_within(input, &mut line, LARGE_BODY).await? {
            turn = self.large_asks.acquire().await.ok();
            if !lines::read_within(input, &mut line, MAX_ASK_BYTES).await? {
                // The client reads only once it has written.
                return lines::skip_rest(input).await.map(|()| Err(verbs::too_large()));
            }
        }
        let ask = verbs::count_values(&line).and_then(|_| {
            serde_json::from_slice(&line).map_err(|_| {
                verbs::invalid("the agent does not know this command; it may be of another version")
            })
        });
        Ok(ask.map(|ask| (ask, turn)))
    }
}

/// Gives the last thing to tell.
async fn answer(
    ask: Ask,
    channel: &mut Channel,
    house: &House,
    doors: &Doors,
) -> Result<Told, Fault> {
    match ask {
        Ask::Status => status(house, doors).await,
        Ask::Reload => {
            doors.link.reload();
            status(house, doors).await
        }
        Ask::TokensChanged { revoked } => {
            doors.site.mcp.reload();
            if let Some(token) = revoked {
                house.gate.dismiss(PairingKey::token(&token)).await?;
            }
            // The owner is about to be told the port.
            let (mut port, is_wanted) = (doors.mcp.clone(), *doors.site.mcp.has_tokens().borrow());
            let _ = port.wait_for(|it| is_wanted == (*it != ListenerStatus::default())).await;
            status(house, doors).await
        }
        Ask::ExtensionsChanged => {
            house.gate.extensions().load(house.gate.verbs());
            status(house, doors).await
        }
        Ask::Errand { token, errand } => tokio::select! {
            answer = doors.site.mcp.run_local(token, errand) => answer.map(|it| Told::Body(it.into())),
            () = channel.closed() => Err(left()),
        },
        Ask::Metrics => super::metrics::read(house, doors.link.status().connected)
            .await
            .map(|text| Told::Body(text.into())),
        Ask::Environment => {
            environment::settled().await;
            Ok(Told::Environment(environment::whole(house.config.current().job_environment())))
        }
        Ask::Call { verb, body } => house.gate.call_as_owner(&verb, &body).await.map(Told::Body),
        Ask::Stream { job, offset, follow } => stream(channel, house, job, offset, follow).await,
    }
}

async fn status(house: &House, doors: &Doors) -> Result<Told, Fault> {
    // The owner who has just changed a file expects it to be in force by now.
    let policy = house.config.current().policy.summary();
    house.standing.refresh();
    let jobs = house.gate.load().await?;
    Ok(Told::Status(Box::new(DaemonStatus {
        pid: std::process::id(),
        version: VERSION.into(),
        is_service: house.standing.is_service(),
        config_path: house.config.path().display().to_string(),
        link: doors.link.status(),
        listener: doors.listener.borrow().clone(),
        mcp: doors.mcp.borrow().clone(),
        jobs,
        policy,
        witnessed: house.witnessed.borrow().clone(),
    })))
}

async fn stream(
    channel: &mut Channel,
    house: &House,
    id: Id,
    mut offset: u64,
    follow: bool,
) -> Result<Told, Fault> {
    let mut handle = house.jobs.get(Scope::default(), id).await?;
    loop {
        let Snapshot { job, stream_end } = handle.snapshot();
        while offset < stream_end {
            let batch = handle.read(offset, MAX_PIECE_BYTES).await?;
            offset = batch.end;
            channel
                .send(&Told::Events { events: batch.events, end: offset })
                .await
                .map_err(|_| left())?;
        }
        if job.status.is_final() || !follow {
            return Ok(Told::Job(job.into()));
        }
        tokio::select! {
            true = handle.changed() => {}
            () = channel.closed() => return Err(left()),
        }
    }
}

fn left() -> Fault {
    Fault::new(ErrorCode::Internal, "the reader left")
}
