//! What a daemon and a supervisor tell each other.
//!
//! Each side sends its whole state, as a JSON line, on connecting and whenever it changes. So a
//! lost connection needs no recovery, and a new field is all that a later version needs to add.

use std::time::Duration;

use ac_os::ipc;
use ac_protocol::coding::Conversation;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{io::AsyncWriteExt, sync::watch};
use tokio_util::codec::{FramedRead, LinesCodec};

const MAX_LINE_BYTES: usize = 256 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What the daemon wants of a supervisor. Each line, changed or not, makes it check for input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DesiredState {
    /// The console has stored the stream up to here.
    pub acknowledged: u64,
    /// Pause the job rather than drop output that is not acknowledged.
    pub wait_for_acks: bool,
    pub cancel: bool,
    /// How many of the job's retries have been given a slot.
    pub retries_granted: u8,
}

/// What a supervisor reports about its job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedState {
    /// The stream can be read up to here.
    pub stream_end: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Box<Conversation>>,
}

/// The stage of a coding job, which decides the limits that it counts towards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Starting,
    Working,
    /// The job runs nothing until the retry of this number is granted.
    #[serde(rename = "parked")]
    AwaitingRetry(u8),
}

/// Sends each change of `ours`, and passes the peer's states to `on_state`, until the connection
/// ends.
pub async fn exchange<Ours: Serialize, Theirs: DeserializeOwned>(
    stream: ipc::Stream,
    mut ours: watch::Receiver<Ours>,
    mut on_state: impl FnMut(Theirs),
) {
    let (reader, mut writer) = tokio::io::split(stream);
    let send = async {
        ours.mark_changed();
        while ours.changed().await.is_ok() {
            let mut line = serde_json::to_vec(&*ours.borrow_and_update())?;
            line.push(b'\n');
            writer.write_all(&line).await?;
        }
        // There is no more to send, but disconnecting would look like this process ending.
        std::future::pending::<std::io::Result<()>>().await
    };
    let receive = async {
        let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        while let Some(Ok(line)) = lines.next().await {
            if let Ok(state) = serde_json::from_str(&line) {
                on_state(state);
            }
        }
    };
    tokio::select! {
        _ = send => {}
        () = receive => {}
    }
}

/// Serves the supervisor's control socket. There is only one daemon, so one connection is enough.
pub(super) async fn serve(
    listener: ipc::Listener,
    reported: watch::Receiver<ReportedState>,
    desired: watch::Sender<DesiredState>,
) {
    loop {
        let Ok(stream) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        // A new daemon starts from nothing, and must not take back an ack or a cancel.
        let merge = |new: DesiredState| {
            desired.send_modify(|desired| {
                desired.acknowledged = desired.acknowledged.max(new.acknowledged);
                desired.cancel |= new.cancel;
                desired.retries_granted = desired.retries_granted.max(new.retries_granted);
                desired.wait_for_acks = new.wait_for_acks;
            });
        };
        exchange(stream, reported.clone(), merge).await;
    }
}
