//! `run -i`: sending this process's input to a job.

use std::{future, io, slice, time::Duration};

use ac_channel::{Outgoing, Stream};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::{Control, Target},
};
use anyhow::Result;
use tokio::{sync::oneshot, time::sleep};

use crate::{
    channel::{Channel, Session},
    client::Client,
    many_jobs,
    requests::MachineRequest,
};

/// Ctrl-C also ends the program that writes the input. Its signal must get here before that end is sent.
const END_DELAY: Duration = Duration::from_millis(10);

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
    let delivered = tokio::select! {
        delivered = session.run(&channel, Stream::is_delivered) => delivered,
        Err(fault) = send_all(ends.outgoing) => Err(fault),
    };
    session.bridge.close(delivered.clone().err()).await;
    match delivered {
        // The job has ended, and need not have read it all.
        Err(fault) if fault.code != ErrorCode::NotFound => Err(fault.into()),
        _ => Ok(()),
    }
}

/// Sends all of stdin, and its end. Drop this on a signal, since the input may then be cut short.
pub async fn send_all(outgoing: Outgoing) -> Result<(), Fault> {
    let ((done, read), mut writer) = (oneshot::channel(), outgoing.clone());
    // A read of stdin cannot be cancelled, so it is left behind with its thread.
    std::thread::spawn(move || done.send(writer.copy_from(io::stdin())));
    let send = async {
        read.await.map_err(io::Error::other)??;
        sleep(END_DELAY).await;
        outgoing.send(Control::End.into()).await
    };
    send.await.map_err(|error| Fault::new(ErrorCode::Failed, format!("cannot read stdin: {error}")))
}
