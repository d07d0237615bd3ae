//! What the agent does for each [`Ask`].

use std::sync::Arc;

use ac_protocol::{ErrorCode, Fault, Id, limits::MAX_PIECE_BYTES};
use tokio::sync::watch;

use super::channel::{Ask, Channel, DaemonStatus, Told};
use crate::{
    config::VERSION,
    doors::{
        House,
        link::Link,
        metrics,
        site::{Site, listener::ListenerStatus},
    },
    jobs::Snapshot,
    journal::{PairingKey, Scope},
    os::environment,
};

/// The other doors, which the owner can ask about.
#[derive(Clone)]
pub struct Doors {
    pub link: Link,
    pub listener: watch::Receiver<ListenerStatus>,
    pub mcp: watch::Receiver<ListenerStatus>,
    pub site: Arc<Site>,
}

/// Gives the last thing to tell.
pub async fn answer(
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
        Ask::Metrics => metrics::read(house, doors.link.status().connected)
            .await
            .map(|text| Told::Body(text.into())),
        Ask::Environment => {
            environment::settled().await;
            Ok(Told::Environment(environment::whole(
                house.config.settled().await.job_environment(),
            )))
        }
        Ask::Call { verb, body } => house.gate.call_as_owner(&verb, &body).await.map(Told::Body),
        Ask::Stream { job, offset, follow } => stream(channel, house, job, offset, follow).await,
    }
}

async fn status(house: &House, doors: &Doors) -> Result<Told, Fault> {
    // The owner who has just changed a file expects it to be in force by now.
    let policy = house.config.settled().await.policy.summary();
    house.standing.refresh();
    let jobs = house.gate.load().await?;
    Ok(Told::Status(Box::new(DaemonStatus {
        pid: std::process::id(),
        version: VERSION.into(),
        is_service: house.standing.is_service(),
        config_path: house.config.path().display().to_string(),
        has_settings: house.config.has_settings(),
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
