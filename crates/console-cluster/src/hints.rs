//! What one replica tells the others, and the queue in which that waits. It does no I/O.

use std::sync::{Mutex, PoisonError};

use ac_console_store::{Lease, Membership};
use ac_protocol::Id;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::changes::Task;

/// Past this, one [`Hint::Missed`] takes their place.
const MAX_QUEUED: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    Job(i64),
    /// A job, and the length of its log.
    Output(i64, u64),
    Request(i64),
    Access,
    Slot(Id),
    Task(Task),
    /// A machine may have something to be sent.
    Wake(Id),
    Presence(Id),
    Leased(Lease),
    Released(Lease),
    /// Some hints were lost, or a replica has gone with its leases. Its sender acts on it too.
    Missed,
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Vec<Hint>>,
    pushed: Notify,
}

impl Outbox {
    pub fn push(&self, hint: Hint) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if queue.len() >= MAX_QUEUED {
            *queue = vec![Hint::Missed];
        }
        queue.push(hint);
        self.pushed.notify_one();
    }

    pub async fn pushed(&self) {
        self.pushed.notified().await;
    }

    pub fn take(&self) -> Vec<Hint> {
        std::mem::take(&mut self.queue.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Packs hints into messages, of which there is always one. Each has its sender on its first line.
pub fn encode(sender: &Id, hints: &[Hint]) -> Vec<String> {
    let (mut messages, mut message) = (Vec::new(), sender.to_string());
    for line in hints.iter().flat_map(serde_json::to_string) {
        if message.len() + 1 + line.len() > Membership::MAX_HINT_BYTES {
            messages.push(std::mem::replace(&mut message, sender.to_string()));
        }
        message.extend(["\n", &line]);
    }
    messages.push(message);
    messages
}

/// Leaves out the hints of a later release, and those that `reader` has sent and so acted on already.
pub fn decode(reader: &Id, message: &str) -> Vec<Hint> {
    let mut lines = message.lines();
    let is_own = lines.next() == Some(reader.as_str());
    let hints = lines.flat_map(serde_json::from_str);
    hints.filter(|hint| !is_own || *hint == Hint::Missed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_arrive_in_order_in_messages_that_fit_and_unknown_ones_are_skipped() {
        let (sender, reader) = (ac_os::new_id(), ac_os::new_id());
        let hints = Vec::from_iter((0..2000).map(Hint::Job));
        let messages = encode(&sender, &hints);
        assert!(messages.iter().all(|it| it.len() <= Membership::MAX_HINT_BYTES));
        let read = |reader| {
            Vec::from_iter(
                messages.iter().flat_map(|it| decode(reader, &format!("{it}\n{{\"later\":1}}"))),
            )
        };
        assert_eq!((read(&reader), read(&sender)), (hints, Vec::new()));
    }
}
