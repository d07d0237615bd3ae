//! The admin socket's messages, and a connection that carries them.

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
        #[serde(rename = "errand")]
        op: McpOp,
    },
    Metrics,
    /// Returns the environment that a job would get if it started now.
    Environment,
    Call {
        verb: String,
        body: Blob,
    },
    /// Returns `Events` from the offset on, and then the `Job`.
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
    /// Whether the settings in force were read from that file, even if it has gone since.
    #[serde(default)]
    pub has_settings: bool,
    pub link: LinkStatus,
    pub listener: ListenerStatus,
    #[serde(default)]
    pub mcp: ListenerStatus,
    pub jobs: Load,
    /// Whether the agent can enforce every kind of limit on a job. An older agent does not say.
    pub limits: Option<Result<(), ac_os::limits::Unenforceable>>,
    /// The policy in force. It differs from the file if the file is broken.
    pub policy: serde_json::Value,
    /// The last head of the audit log that the console was sent.
    #[serde(rename = "witnessed")]
    pub reported_audit_head: Option<AuditHead>,
}

/// One end of a connection.
pub struct Channel(pub(super) BufReader<ipc::Stream>);

impl Channel {
    /// Sends a request to the agent that serves a state folder. An error means that none does.
    pub async fn ask(state: &Path, request: &AdminRequest) -> io::Result<Self> {
        let mut channel = Self(BufReader::new(ipc::connect(state).await?));
        channel.send(request).await?;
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

    /// Waits for the client to disconnect. It sends nothing after its request, so any read means that.
    pub(super) async fn closed(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}
