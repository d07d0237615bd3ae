//! A job's input or terminal. Its supervisor keeps the stream, and the agent only relays.

use std::{future, time::Duration};

use ac_channel::{Connection, LastOutput, relay};
use ac_jobs::JobHandle;
use ac_os::{blocking, ipc};
use ac_protocol::{ErrorCode, Fault, Id, job::Status};
use tokio::time::timeout;

use crate::Context;

/// A supervisor listens a moment after its job counts as running, or else after a set-up command.
const MIN_RETRY: Duration = Duration::from_millis(2);
const MAX_RETRY: Duration = Duration::from_millis(200);

pub async fn find(context: &Context, id: &Id, wants_terminal: bool) -> Result<JobHandle, Fault> {
    let handle = context.jobs.get(context.scope.clone(), id.clone()).await?;
    let job = handle.job();
    let (has_it, flag) = if wants_terminal { (job.terminal, "-t") } else { (job.stdin, "-i") };
    if !has_it {
        return Err(Fault::new(
            ErrorCode::Conflict,
            format!("that job was not started with {flag}"),
        ));
    } else if job.permission > Some(context.config.policy.max_permission()) {
        let message =
            "the machine's policy has changed, and no longer allows a job of that permission";
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    Ok(handle)
}

/// Waits for the job's program to start, for as long as the client does.
pub async fn serve(mut job: JobHandle, client: Connection) {
    let reached = tokio::select! {
        reached = reach_supervisor(&mut job) => reached,
        () = client.sender.closed() => return,
    };
    match reached {
        Some(socket) => {
            drop(relay(client, Connection::over_socket(socket), Ok, future::pending()).await)
        }
        None => {
            match blocking(move || Ok::<_, Fault>(job.folder.last_output::<LastOutput>())).await {
                Ok(Some(output)) => {
                    let Some(attachment) = client.into_attachment().await else { return };
                    output.serve(attachment).await;
                }
                _ => client.close(Some(has_ended())).await,
            }
        }
    }
}

async fn reach_supervisor(job: &mut JobHandle) -> Option<ipc::Stream> {
    let mut retry = MIN_RETRY;
    loop {
        let wait = match job.job().status {
            Status::Queued => Duration::MAX,
            Status::Running => match ipc::connect(&job.folder.channels()).await {
                Ok(socket) => return Some(socket),
                Err(_) => {
                    retry = (retry * 2).min(MAX_RETRY);
                    retry
                }
            },
            _ => return None,
        };
        if timeout(wait, job.changed()).await == Ok(false) && !job.job().status.is_final() {
            // The daemon is stopping, and the client will come to the next one.
            return future::pending().await;
        }
    }
}

pub fn has_ended() -> Fault {
    Fault::new(ErrorCode::NotFound, "the job has ended")
}
