//! The queue of frames for a machine, which the loops of its session share.

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use ac_protocol::{Frame, Id, Outbox};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Outgoing {
    outbox: Mutex<Outbox>,
    /// The plugins and ids of the requests that have no answer yet.
    awaited: Mutex<HashSet<(Id, Id)>>,
    pushed: Notify,
}

impl Outgoing {
    pub fn push(&self, frame: Frame) {
        if let Frame::Request(request) = &frame {
            self.awaited().insert((request.plugin.clone(), request.id.clone()));
        }
        self.outbox().push(frame);
        self.pushed.notify_one();
    }

    /// Waits for a [`push`](Self::push).
    pub async fn changed(&self) {
        self.pushed.notified().await;
    }

    pub fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn awaited(&self) -> MutexGuard<'_, HashSet<(Id, Id)>> {
        self.awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
