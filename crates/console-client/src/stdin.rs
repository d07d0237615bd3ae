//! `run -i`: sending this process's input to a job.

use std::{future, io, slice};

use ac_channel::Stream;
use ac_protocol::{ErrorCode, Fault, Id, channel::Target};
use anyhow::Result;
use tokio::sync::oneshot;

use crate::{
    channel::{Channel, Session},
    client::Client,
    many_jobs,
    requests::MachineRequest,
};

/// Returns only if the input cannot be delivered, once it has cancelled the job.
pub async fn send(request: &MachineRequest, job: &Id) -> anyhow::Error {
    let Err(error) = deliver(request, job).await else { return future::pending().await };
    // The program must not take a part of its input for the whole.
    let cancelled = many_jobs::cancel(&mut Client::later(), slice::from_ref(job)).await;
    let outcome = if cancelled.is_ok() { ", so it is cancelled" } else { "" };
    error.context(format!("cannot send job {job} its input{outcome}"))
}

async fn deliver(request: &MachineRequest, job: &Id) -> Result<()> {
    let target = Target::Stdin { job: job.clone() };
    let channel = Channel::new(
        &mut Client::later(),
        &request.machine,
        target,
        (&request.request_options).into(),
    )
    .await?;
    let (mut session, ends) = Session::new();
    let failure = read_in_background(ends.outgoing);
    let delivered = tokio::select! {
        delivered = session.run(&channel, Stream::is_delivered) => delivered,
        Ok(fault) = failure => Err(fault),
    };
    session.bridge.close(delivered.clone().err()).await;
    match delivered {
        // The job has ended, and need not have read it all.
        Err(fault) if fault.code != ErrorCode::NotFound => Err(fault.into()),
        _ => Ok(()),
    }
}

/// Sends all of stdin and its end. The receiver gets a failure to read it.
pub fn read_in_background(mut outgoing: ac_channel::Outgoing) -> oneshot::Receiver<Fault> {
    let (failed, failure) = oneshot::channel();
    // A read of stdin cannot be cancelled, so it is left behind with its thread.
    std::thread::spawn(move || {
        if let Err(error) = outgoing.send_all(io::stdin()) {
            let _ =
                failed.send(Fault::new(ErrorCode::Failed, format!("cannot read stdin: {error}")));
        }
    });
    failure
}
