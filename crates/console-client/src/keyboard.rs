//! Steering a coding job from the terminal that shows it: a line answers the approval that waits,
//! and is else a follow-up.

use std::{convert::Infallible, io};

use ac_protocol::{
    Id,
    coding::{self, Approval, ApprovalKind, FollowUp, Verdict},
};
use ac_terminal::note;
use anyhow::Result;
use serde::de::IgnoredAny;
use tokio::sync::{mpsc, watch};

use crate::{client::Client, requests::Target};

pub async fn steer(
    target: &Target,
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
                asked.iter().for_each(ask);
            }
            Some(line) = lines.recv() => {
                match act(target, job, asked.as_ref(), line.trim()).await {
                    Ok(true) => asked = None,
                    Ok(false) => asked.iter().for_each(ask),
                    Err(error) => note!("{error:#}"),
                }
            }
            else => return std::future::pending().await,
        }
    }
}

fn ask(approval: &Approval) {
    match approval.kind {
        ApprovalKind::Question => note!("type your answer to {}", approval.id),
        _ => note!("allow {}? Type y, n, or why not", approval.id),
    }
}

/// Says whether the line meant anything.
async fn act(target: &Target, job: &Id, asked: Option<&Approval>, line: &str) -> Result<bool> {
    if line.is_empty() {
        return Ok(false);
    }
    let target = target.again();
    let client = &mut Client::connect().await?;
    let Some(approval) = asked else {
        return target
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
    target.call(client, coding::ANSWER, &verdict).await.map(|IgnoredAny| true)
}
