//! What the agent does for each [`AdminRequest`].

use std::sync::Arc;

use ac_config::VERSION;
use ac_dispatch::AppState;
use ac_jobs::Snapshot;
use ac_journal::{Principal, Scope};
use ac_os::environment;
use ac_protocol::{ErrorCode, Fault, Id, limits::MAX_PIECE_BYTES};
use tokio::sync::watch;

use super::channel::{AdminRequest, AdminResponse, Channel, DaemonStatus};
use crate::{
    http::{HttpServer, listener::ListenerStatus},
    link::Link,
    metrics,
};

/// The other doors, which the owner can ask about.
#[derive(Clone)]
pub struct Transports {
    pub link: Link,
    pub listener: watch::Receiver<ListenerStatus>,
    pub mcp: watch::Receiver<ListenerStatus>,
    pub site: Arc<HttpServer>,
}

/// Gives the last thing to tell.
pub async fn answer(
    ask: AdminRequest,
    channel: &mut Channel,
    app: &AppState,
    doors: &Transports,
) -> Result<AdminResponse, Fault> {
    match ask {
        AdminRequest::Status => status(app, doors).await,
        AdminRequest::Reload => {
            doors.link.reload();
            status(app, doors).await
        }
        AdminRequest::TokensChanged { revoked } => {
            doors.site.mcp.reload();
            if let Some(token) = revoked {
                app.dispatcher.dismiss(Principal::token(&token)).await?;
            }
            // The owner is about to be told the port.
            let (mut port, is_wanted) = (doors.mcp.clone(), *doors.site.mcp.has_tokens().borrow());
            let _ = port.wait_for(|it| is_wanted == (*it != ListenerStatus::default())).await;
            status(app, doors).await
        }
        AdminRequest::ExtensionsChanged => {
            app.dispatcher.reload_extensions();
            status(app, doors).await
        }
        AdminRequest::McpOp { token, errand } => tokio::select! {
            answer = doors.site.mcp.run_local(token, errand) => answer.map(|it| AdminResponse::Body(it.into())),
            () = channel.closed() => Err(left()),
        },
        AdminRequest::Metrics => metrics::read(app, doors.link.status().connected)
            .await
            .map(|text| AdminResponse::Body(text.into())),
        AdminRequest::Environment => {
            environment::settled().await;
            Ok(AdminResponse::Environment(environment::whole(
                app.config.settled().await.job_environment(),
            )))
        }
        AdminRequest::Call { verb, body } => {
            app.dispatcher.call_as_owner(&verb, &body).await.map(AdminResponse::Body)
        }
        AdminRequest::Stream { job, offset, follow } => {
            stream(channel, app, job, offset, follow).await
        }
    }
}

async fn status(app: &AppState, doors: &Transports) -> Result<AdminResponse, Fault> {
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
        link: doors.link.status(),
        listener: doors.listener.borrow().clone(),
        mcp: doors.mcp.borrow().clone(),
        jobs,
        policy,
        witnessed: app.reported_audit_head.borrow().clone(),
    })))
}

async fn stream(
    channel: &mut Channel,
    app: &AppState,
    id: Id,
    mut offset: u64,
    follow: bool,
) -> Result<AdminResponse, Fault> {
    let mut handle = app.jobs.get(Scope::default(), id).await?;
    loop {
        let Snapshot { job, stream_end } = handle.snapshot();
        while offset < stream_end {
            let batch = handle.read(offset, MAX_PIECE_BYTES).await?;
            offset = batch.end;
            channel
                .send(&AdminResponse::Events { events: batch.events, end: offset })
                .await
                .map_err(|_| left())?;
        }
        if job.status.is_final() || !follow {
            return Ok(AdminResponse::Job(job.into()));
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
