//! What crosses the socket, and either end of a connection.

use std::{io, path::Path};

use ac_jobs::Load;
use ac_mcp::McpOp;
use ac_net::lines;
use ac_os::{environment::Variables, ipc};
use ac_protocol::{
    Blob, Fault, Id,
    frame::AuditHead,
    job::{Event, Job},
    limits::MAX_BODY_BYTES,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{http::listener::ListenerStatus, link_status::LinkStatus};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminRequest {
    Status,
    /// The credential has changed.
    Reload,
    TokensChanged {
        revoked: Option<Id>,
    },
    ExtensionsChanged,
    /// From `ac-agent mcp`.
    #[serde(rename = "errand")]
    McpOp {
        token: Option<Id>,
        errand: McpOp,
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
pub enum AdminResponse {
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
    /// What is in force came from that file, whatever has become of it.
    #[serde(default)]
    pub has_settings: bool,
    pub link: LinkStatus,
    pub listener: ListenerStatus,
    #[serde(default)]
    pub mcp: ListenerStatus,
    pub jobs: Load,
    /// As it is in force, which a broken file does not show.
    pub policy: serde_json::Value,
    pub witnessed: Option<AuditHead>,
}

/// One end of a connection.
pub struct Channel(pub(super) BufReader<ipc::Stream>);

impl Channel {
    /// Asks the agent that serves a state folder. An error means that none does.
    pub async fn ask(state: &Path, ask: &AdminRequest) -> io::Result<Self> {
        let mut channel = Self(BufReader::new(ipc::connect(state).await?));
        channel.send(ask).await?;
        Ok(channel)
    }

    pub async fn receive(&mut self) -> io::Result<AdminResponse> {
        let mut line = Vec::new();
        if !lines::read_within(&mut self.0, &mut line, MAX_BODY_BYTES).await? {
            return Err(io::Error::other("the answer is too long"));
        }
        Ok(serde_json::from_slice(&line)?)
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    /// A client says nothing after its ask, so whatever comes is its end.
    pub(super) async fn closed(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}
