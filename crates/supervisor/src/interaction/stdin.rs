//! Passes a client's stream to a program's standard input.

use ac_channel::{Bridge, Stopped};
use ac_protocol::{ErrorCode, Fault};
use tokio::process::ChildStdin;

use super::{Clients, Phase};
use crate::lifecycle::StopReason;

/// The pipe is closed only at the stream's end. If that cannot come, the job is stopped, since the
/// program would take a part of its input for the whole.
pub async fn serve(stdin: ChildStdin, clients: Clients) {
    let Clients { mut attachments, mut phase, stop, max_idle } = clients;
    let (mut bridge, mut ends) = Bridge::new(max_idle);
    let mut pipe = Some(stdin);
    let write = async {
        if let Some(stdin) = &mut pipe {
            // The program need not read all of its input.
            let _ = ends.incoming.write_to(stdin).await;
        }
        pipe = None;
    };
    let mut write = std::pin::pin!(write);
    let (mut client, mut is_wanted, mut is_open) = (None, true, true);
    loop {
        tokio::select! {
            () = &mut write, if is_wanted => is_wanted = false,
            Some(attachment) = attachments.recv() => {
                if is_open && *client.get_or_insert_with(|| attachment.resume.stream.clone()) == attachment.resume.stream {
                    bridge.stream.accept(attachment);
                } else {
                    attachment.refuse(Fault::new(ErrorCode::Conflict, "the job takes its input from another client"));
                }
            }
            stopped = bridge.run(), if is_open => if let Stopped::Closed(fault) = stopped {
                is_open = false;
                if is_wanted && !bridge.stream.has_taken_end() {
                    let is_late = fault.as_ref().is_some_and(|it| it.code == ErrorCode::Expired);
                    let reason = if is_late { StopReason::TimedOut } else { StopReason::Cancelled };
                    let cause = fault.map_or("its client has left".into(), |it| it.message);
                    let _ = stop.try_send((reason, format!("stopping the job, since the rest of its input cannot come: {cause:.200}")));
                }
            },
            _ = phase.wait_for(|phase| *phase >= Phase::Ended) => return,
        }
    }
}
