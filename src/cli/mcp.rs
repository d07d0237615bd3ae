//! `ac-agent mcp`: an MCP server on stdio, which forwards each operation to the daemon.

use std::path::PathBuf;

use ac_config::{Folders, Tokens};
use ac_mcp::{McpBackend, McpOp, stdio};
use ac_protocol::{ErrorCode, Fault, Id};
use ac_transport::admin::{AdminRequest, AdminResponse, Channel};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::Args;
use futures_util::future::BoxFuture;

use super::{local, token};

#[derive(Args)]
pub struct Mcp {
    /// Limit the client to what the MCP token of this name may do [default: all that the policy
    /// allows]
    #[arg(long, value_name = "NAME")]
    token: Option<String>,
}

/// Connects to the daemon for each operation, so that a client's session survives a restart.
struct DaemonBackend {
    state: PathBuf,
    token: Option<Id>,
}

impl Mcp {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let mut tokens = Tokens::of(&folders.state).all()?;
        let token = self.token.map(|name| token::named(&mut tokens, &name).map(|it| it.id.clone()));
        let daemon = DaemonBackend { state: folders.state.clone(), token: token.transpose()? };
        if local::status(folders).await?.is_none() {
            bail!(local::not_running(folders));
        }
        stdio::serve(daemon).await.context("this command is for an MCP client to start")
    }
}

impl McpBackend for DaemonBackend {
    fn run(&self, op: McpOp) -> BoxFuture<'_, Result<Bytes, Fault>> {
        Box::pin(self.ask(op))
    }
}

impl DaemonBackend {
    async fn ask(&self, op: McpOp) -> Result<Bytes, Fault> {
        let ask = AdminRequest::McpOp { token: self.token.clone(), op };
        let mut channel = Channel::ask(&self.state, &ask).await.map_err(|_| {
            Fault::new(ErrorCode::Expired, "the agent is not running, so nothing was done")
        })?;
        match channel.receive().await {
            Ok(AdminResponse::Body(body)) => Ok(body.0),
            Ok(AdminResponse::Refusal(fault)) => Err(fault),
            _ => Err(Fault::new(
                ErrorCode::OutcomeUnknown,
                "the agent stopped before it answered; jobs_list shows any job that the call started",
            )),
        }
    }
}
