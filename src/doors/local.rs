//! The owner's door: a socket in the state folder, which only the owner can enter.
//!
//! A connection carries one [`Ask`] and its [`Told`]s, each a line of JSON.

use std::{io, path::Path, sync::Arc, time::Duration};

use ac_protocol::{
    Blob, ErrorCode, Fault, Id,
    frame::AuditHead,
    job::{Event, Job},
    limits::MAX_PIECE_BYTES,
};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, watch};
use tokio_util::codec::{Framed, LinesCodec};

use super::{
    House,
    http::{Site, listener::ListenerStatus},
    link::{Link, LinkStatus},
    mcp::Errand,
};
use crate::{
    config::VERSION,
    jobs::{Load, Snapshot},
    journal::{PairingKey, Scope},
    os::{
        environment::{self, Variables},
        ipc,
    },
};

const MAX_CONNECTIONS: usize = 64;
const MAX_LINE_BYTES: usize = 16 << 20;
const ASK_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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
pub struct Channel(Framed<ipc::Stream, LinesCodec>);

impl Channel {
    /// Asks the agent that serves a state folder. An error means that none does.
    pub async fn ask(state: &Path, ask: &Ask) -> io::Result<Self> {
        let mut channel = Self::new(ipc::connect(state).await?);
        channel.send(ask).await?;
        Ok(channel)
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line =
            self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
        Ok(serde_json::from_str(&line)?)
    }

    fn new(stream: ipc::Stream) -> Self {
        Self(Framed::new(stream, LinesCodec::new_with_max_length(MAX_LINE_BYTES)))
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.send(serde_json::to_string(message)?).await.map_err(io::Error::other)
    }
}

/// Serves the door, and never ends.
pub async fn serve(listener: ipc::Listener, house: House, doors: Doors) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok(stream) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (house, doors, slot) =
            (house.clone(), doors.clone(), slots.clone().try_acquire_owned());
        tokio::spawn(async move {
            let mut channel = Channel::new(stream);
            let ask = tokio::time::timeout(ASK_TIMEOUT, channel.receive()).await??;
            let last = match &slot {
                Ok(_) => answer(ask, &mut channel, &house, &doors).await,
                Err(_) => Err(Fault::new(
                    ErrorCode::Busy,
                    format!("{MAX_CONNECTIONS} commands are connected already"),
                )),
            };
            channel.send(&last.unwrap_or_else(Told::Refusal)).await
        });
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
            _ = channel.receive::<Ask>() => Err(left()),
        },
        Ask::Metrics => {
            super::metrics::read(house, &doors.link).await.map(|text| Told::Body(text.into()))
        }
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
            _ = channel.receive::<Ask>() => return Err(left()),
        }
    }
}

fn left() -> Fault {
    Fault::new(ErrorCode::Internal, "the reader left")
}
