//! Passes messages between a client's side and a machine's, as the console and the agent both do.

use ac_protocol::{
    Fault,
    channel::{Control, Message},
};
use bytes::Bytes;
use tokio::sync::mpsc;

use crate::Connection;

/// What has passed through one channel.
#[derive(Debug, Default)]
pub struct Traffic {
    pub to_machine: u64,
    pub from_machine: u64,
    /// The error with which it was closed.
    pub error: Option<Fault>,
}

/// Relays until one side ends. `check` sees each of the client's messages, and gives the one to pass
/// on. If it fails, or `revoked` completes, both sides are closed with that error.
pub async fn relay(
    mut client: Connection,
    mut machine: Connection,
    check: impl FnMut(Bytes) -> Result<Bytes, Fault>,
    revoked: impl Future<Output = Fault>,
) -> Traffic {
    let (mut up, mut down) = (Direction::default(), Direction::default());
    let relayed = tokio::select! {
        biased;
        fault = revoked => Err(fault),
        ended = async {
            tokio::select! {
                ended = up.pass(&mut client.receiver, &machine.sender, check) => ended,
                ended = down.pass(&mut machine.receiver, &client.sender, Ok) => ended,
            }
        } => ended,
    };
    let error = relayed.err();
    if error.is_some() {
        tokio::spawn(client.close(error.clone()));
        tokio::spawn(machine.close(error.clone()));
    }
    Traffic {
        to_machine: up.bytes,
        from_machine: down.bytes,
        error: error.or(down.error).or(up.error),
    }
}

#[derive(Default)]
struct Direction {
    bytes: u64,
    error: Option<Fault>,
}

impl Direction {
    async fn pass(
        &mut self,
        from: &mut mpsc::Receiver<Bytes>,
        to: &mpsc::Sender<Bytes>,
        mut check: impl FnMut(Bytes) -> Result<Bytes, Fault>,
    ) -> Result<(), Fault> {
        while let Some(message) = from.recv().await {
            let message = check(message)?;
            match Message::decode(&Message::split_signature(&message).1) {
                Ok(Message::Data(data)) => self.bytes += data.len() as u64,
                Ok(Message::Control(Control::Close { error })) => self.error = error,
                _ => {}
            }
            // If that side has gone, the other direction ends once its last messages are through.
            let _ = to.send(message).await;
        }
        Ok(())
    }
}
