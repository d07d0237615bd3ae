//! Joins a stream to the queues that a task or a thread works with.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use ac_protocol::{Fault, channel::Message};
use tokio::sync::mpsc;

use crate::{Ends, Incoming, Outgoing, Stopped, Stream};

const QUEUED_MESSAGES: usize = 4;

/// Once it is dropped, its [`Ends`] fail, though what has been queued can still be read.
pub struct Bridge {
    pub stream: Stream,
    from_local: mpsc::Receiver<Message>,
    to_local: mpsc::Sender<Message>,
    failure: Arc<OnceLock<Fault>>,
}

impl Bridge {
    /// See [`Stream::new`] for `patience`.
    pub fn new(patience: Duration) -> (Self, Ends) {
        let (sender, from_local) = mpsc::channel(QUEUED_MESSAGES);
        let (to_local, receiver) = mpsc::channel(QUEUED_MESSAGES);
        let failure = Arc::<OnceLock<Fault>>::default();
        let ends = Ends {
            outgoing: Outgoing::new(sender, failure.clone()),
            incoming: Incoming::new(receiver, failure.clone()),
        };
        (Self { stream: Stream::new(patience), from_local, to_local, failure }, ends)
    }

    /// Moves one message. It is cancel safe.
    pub async fn step(&mut self) -> Result<(), Stopped> {
        let Self { stream, from_local, to_local, failure } = self;
        tokio::select! {
            Some(message) = from_local.recv(), if stream.has_room() => stream.send(message),
            Ok(slot) = to_local.reserve(), if stream.has_received() => {
                if let Some(message) = stream.take() {
                    slot.send(message);
                }
            }
            stepped = stream.step() => {
                if let Err(Stopped::Closed(Some(fault))) = &stepped {
                    let _ = failure.set(fault.clone());
                }
                return stepped;
            }
        }
        Ok(())
    }

    /// Moves messages until the stream has no connection. It is cancel safe.
    pub async fn run(&mut self) -> Stopped {
        loop {
            if let Err(stopped) = self.step().await {
                return stopped;
            }
        }
    }

    /// Makes the ends fail, and then does as [`Stream::close`].
    pub async fn close(self, error: Option<Fault>) {
        let Self { mut stream, mut from_local, to_local, .. } = self;
        from_local.close();
        while let Ok(message) = from_local.try_recv() {
            stream.send(message);
        }
        drop(to_local);
        stream.close(error).await;
    }
}
