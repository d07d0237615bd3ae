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

/// What the daemon wants of a supervisor. Orders that say nothing new have it look at its mail.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DesiredState {
    /// The console has stored the stream up to here.
    pub acknowledged: u64,
    /// Pause the job rather than drop output that is not acknowledged.
    pub wait_for_acks: bool,
    pub cancel: bool,
    /// How many of its retries have had their turn in the queue.
    pub retries_granted: u8,
}

/// How far a job has come.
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

/// What a coding job takes of the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Starting,
    Working,
    /// It runs nothing until this retry is granted.
    Parked(u8),
}

/// Keeps the peer told of `ours`, and passes on what it tells, until the connection ends.
pub async fn exchange<Ours: Serialize, Theirs: DeserializeOwned>(
    stream: ipc::Stream,
    mut ours: watch::Receiver<Ours>,
    mut heard: impl FnMut(Theirs),
) {
    let (reader, mut writer) = tokio::io::split(stream);
    let tell = async {
        ours.mark_changed();
        while ours.changed().await.is_ok() {
            let mut line = serde_json::to_vec(&*ours.borrow_and_update())?;
            line.push(b'\n');
            writer.write_all(&line).await?;
        }
        // There is no more to tell, but hanging up would look like this process ending.
        std::future::pending::<std::io::Result<()>>().await
    };
    let listen = async {
        let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        while let Some(Ok(line)) = lines.next().await {
            serde_json::from_str(&line).into_iter().for_each(&mut heard);
        }
    };
    tokio::select! {
        _ = tell => {}
        () = listen => {}
    }
}

/// The supervisor's side. There is one daemon at a time, so one connection at a time is enough.
pub(super) async fn serve(
    listener: ipc::Listener,
    progress: watch::Receiver<ReportedState>,
    orders: watch::Sender<DesiredState>,
) {
    loop {
        let Ok(stream) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        // A new daemon starts from nothing, and must not take back an ack or a cancel.
        let merge = |new: DesiredState| {
            orders.send_modify(|orders| {
                orders.acknowledged = orders.acknowledged.max(new.acknowledged);
                orders.cancel |= new.cancel;
                orders.retries_granted = orders.retries_granted.max(new.retries_granted);
                orders.wait_for_acks = new.wait_for_acks;
            });
        };
        exchange(stream, progress.clone(), merge).await;
    }
}
