//! Sending typed lines to a coding job. A line answers the waiting approval if there is one, and is
//! otherwise a follow-up.

use std::{convert::Infallible, io};

use ac_protocol::{
    Id,
    coding::{self, Approval, ApprovalKind, FollowUp, Verdict},
};
use ac_terminal::note;
use anyhow::Result;
use serde::de::IgnoredAny;
use tokio::sync::{mpsc, watch};

use crate::{client::Client, requests::MachineRequest};

pub async fn forward_input(
    request: &MachineRequest,
    job: &Id,
    mut waiting: watch::Receiver<Option<Approval>>,
) -> Infallible {
    let (typed, mut lines) = mpsc::channel(1);
    // A read of the terminal cannot be cancelled, so it is left behind with its thread.
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| typed.blocking_send(line))
    });
    let mut asked = None;
    loop {
        tokio::select! {
            Ok(()) = waiting.changed() => {
                asked.clone_from(&waiting.borrow_and_update());
                prompt(asked.as_ref());
            }
            Some(line) = lines.recv() => {
                match send_line(request, job, asked.as_ref(), line.trim()).await {
                    Ok(true) => asked = None,
                    Ok(false) => prompt(asked.as_ref()),
                    Err(error) => note!("{error:#}"),
                }
            }
            else => return std::future::pending().await,
        }
    }
}

fn prompt(approval: Option<&Approval>) {
    let Some(approval) = approval else { return };
    match approval.kind {
        ApprovalKind::Question => note!("type your answer to {}", approval.id),
        _ => note!("allow {}? Type y, n, or why not", approval.id),
    }
}

/// Sends a line as an answer or a follow-up. Returns false if the line is empty.
async fn send_line(
    request: &MachineRequest,
    job: &Id,
    asked: Option<&Approval>,
    line: &str,
) -> Result<bool> {
    if line.is_empty() {
        return Ok(false);
    }
    let request = request.for_new_request();
    let client = &mut Client::connect().await?;
    let Some(approval) = asked else {
        return request
            .call(client, coding::SEND, &FollowUp::new(job.clone(), line.into()))
            .await
            .map(|IgnoredAny| true);
    };
    let (allow, text) = match &*line.to_lowercase() {
        _ if approval.kind == ApprovalKind::Question => (true, Some(line.into())),
        "y" | "yes" => (true, None),
        "n" | "no" => (false, None),
        _ => (false, Some(line.into())),
    };
    let verdict = Verdict::new(job.clone(), approval.id.clone(), allow, text);
    request.call(client, coding::ANSWER, &verdict).await.map(|IgnoredAny| true)
}
