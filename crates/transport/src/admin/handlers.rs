//! What the agent does for each [`AdminRequest`].

use std::{future::pending, pin::pin, sync::Arc};

use ac_config::VERSION;
use ac_dispatch::AppState;
use ac_journal::{Principal, Scope};
use ac_os::environment;
use ac_protocol::{ErrorCode, Fault, Id, limits::MAX_PIECE_BYTES};
use futures_util::StreamExt;
use tokio::sync::watch;

use super::channel::{AdminRequest, AdminResponse, Channel, DaemonStatus};
use crate::{
    http::{HttpServer, listener::ListenerStatus},
    link::Link,
    metrics,
};

/// The other transports, which the owner can ask about.
#[derive(Clone)]
pub struct Transports {
    pub link: Link,
    pub listener: watch::Receiver<ListenerStatus>,
    pub mcp: watch::Receiver<ListenerStatus>,
    pub http: Arc<HttpServer>,
}

/// Handles a request, and returns its last response. Only `Stream` sends others before that.
pub async fn handle(
    request: AdminRequest,
    channel: &mut Channel,
    app: &AppState,
    transports: &Transports,
) -> Result<AdminResponse, Fault> {
    match request {
        AdminRequest::Status => status(app, transports).await,
        AdminRequest::Reload => {
            transports.link.reload();
            status(app, transports).await
        }
        AdminRequest::TokensChanged { revoked } => {
            reload_tokens(app, transports, revoked).await?;
            status(app, transports).await
        }
        AdminRequest::ExtensionsChanged => {
            app.dispatcher.reload_extensions();
            status(app, transports).await
        }
        AdminRequest::McpOp { token, op } => {
            let result = transports.http.mcp.run_local(token, op);
            let body = unless_closed(channel, result).await??;
            Ok(AdminResponse::Body(body.into()))
        }
        AdminRequest::Metrics => {
            let text = metrics::render(app, transports.link.status().connected).await?;
            Ok(AdminResponse::Body(text.into()))
        }
        AdminRequest::Environment => {
            environment::wait_until_loaded().await;
            let config = app.config.settled().await;
            Ok(AdminResponse::Environment(environment::merged(config.job_environment())))
        }
        AdminRequest::Call { verb, body } => {
            app.dispatcher.call_as_owner(&verb, &body).await.map(AdminResponse::Body)
        }
        AdminRequest::Stream { job, offset, follow } => {
            stream(channel, app, job, offset, follow).await
        }
    }
}

async fn reload_tokens(
    app: &AppState,
    transports: &Transports,
    revoked: Option<Id>,
) -> Result<(), Fault> {
    let mcp = &transports.http.mcp;
    mcp.reload();
    if let Some(token) = revoked {
        app.dispatcher.end_pairing(Principal::token(&token)).await?;
    }
    // The response shows MCP's port, so wait until the listener has opened or closed it.
    let has_tokens = *mcp.has_tokens().borrow();
    let mut listener = transports.mcp.clone();
    let _ = listener.wait_for(|status| has_tokens == (*status != ListenerStatus::default())).await;
    Ok(())
}

async fn status(app: &AppState, transports: &Transports) -> Result<AdminResponse, Fault> {
    // The owner who has just changed a file expects it to be in force by now.
    let policy = app.config.settled().await.policy.summary();
    app.maintenance.refresh();
    let jobs = app.dispatcher.load().await?;
    Ok(AdminResponse::Status(Box::new(DaemonStatus {
        pid: std::process::id(),
        version: VERSION.into(),
        is_service: app.maintenance.is_service(),
        config_path: app.config.path().display().to_string(),
        has_settings: app.config.has_settings(),
        link: transports.link.status(),
        listener: transports.listener.borrow().clone(),
        mcp: transports.mcp.borrow().clone(),
        jobs,
        limits: Some(ac_os::limits::check(&ac_os::limits::Resource::ALL)),
        policy,
        reported_audit_head: app.reported_audit_head.borrow().clone(),
    })))
}

/// Sends a job's events from `offset`: until the job ends if `follow` is set, or else those so far.
async fn stream(
    channel: &mut Channel,
    app: &AppState,
    id: Id,
    mut offset: u64,
    follow: bool,
) -> Result<AdminResponse, Fault> {
    let handle = app.jobs.get(Scope::default(), id).await?;
    let at_start = handle.snapshot();
    let mut batches = pin!(handle.events(offset, MAX_PIECE_BYTES));
    while follow || offset < at_start.stream_end {
        let Some(batch) = unless_closed(channel, batches.next()).await? else { break };
        let batch = batch?;
        offset = batch.end;
        let events = AdminResponse::Events { events: batch.events, end: offset };
        channel.send(&events).await.map_err(|_| client_gone())?;
    }
    let job = if follow { handle.job() } else { at_start.job };
    if follow && !job.status.is_final() {
        // The daemon is stopping. The client reconnects once the socket closes.
        return unless_closed(channel, pending()).await;
    }
    Ok(AdminResponse::Job(job.into()))
}

/// Awaits `work`, or drops it if the client disconnects first.
async fn unless_closed<T>(
    channel: &mut Channel,
    work: impl Future<Output = T>,
) -> Result<T, Fault> {
    tokio::select! {
        output = work => Ok(output),
        () = channel.closed() => Err(client_gone()),
    }
}

fn client_gone() -> Fault {
    Fault::new(ErrorCode::Internal, "the reader left")
}
