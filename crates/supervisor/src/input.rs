//! The supervisor's end of a coding job's [`InputQueue`].

use std::io;

use ac_journal::{InputMessage, InputQueue, JobFolder};
use ac_protocol::coding::Decision;

pub struct Input<'a> {
    job: &'a JobFolder,
    /// How many messages have been taken.
    taken: usize,
    /// The queue's size when they were.
    size_when_taken: u64,
}

impl<'a> Input<'a> {
    pub fn new(job: &'a JobFolder) -> Self {
        Self { job, taken: 0, size_when_taken: 0 }
    }

    /// Returns the messages that have not been taken yet.
    pub fn take(&mut self) -> Vec<InputMessage> {
        if InputQueue::size(self.job) == self.size_when_taken {
            return Vec::new();
        }
        InputQueue::open(self.job).map(|queue| self.take_from(&queue)).unwrap_or_default()
    }

    /// Takes the remaining messages, and closes the queue.
    pub fn close(&mut self) -> Vec<InputMessage> {
        self.close_unless(|_| false)
    }

    /// As [`close`](Self::close), but the queue stays open if a follow-up has arrived.
    pub fn close_unless_followed_up(&mut self) -> Vec<InputMessage> {
        self.close_unless(InputMessage::is_follow_up)
    }

    pub fn post(&self, message: InputMessage) -> io::Result<()> {
        InputQueue::open(self.job)?.post(message)
    }

    /// Returns the decision that counts: this one, unless another was first.
    pub fn propose(&self, decision: Decision) -> Decision {
        let Ok(mut queue) = InputQueue::open(self.job) else { return decision };
        if let Some(first) = queue.decision(&decision.approval) {
            return first.clone();
        }
        // The stream records it in any case. This only lets a late answer be told why it is
        // refused.
        let _ = queue.post(InputMessage::Decision(decision.clone()));
        decision
    }

    fn close_unless(&mut self, keeps_open: fn(&InputMessage) -> bool) -> Vec<InputMessage> {
        let Ok(mut queue) = InputQueue::open(self.job) else { return Vec::new() };
        let messages = self.take_from(&queue);
        if !messages.iter().any(keeps_open) && !queue.messages().contains(&InputMessage::Closed) {
            // If this fails, the job's end closes the queue a moment later.
            let _ = queue.post(InputMessage::Closed);
        }
        messages
    }

    fn take_from(&mut self, queue: &InputQueue) -> Vec<InputMessage> {
        let new = queue.messages().get(self.taken..).unwrap_or_default().to_vec();
        self.taken = queue.messages().len();
        self.size_when_taken = InputQueue::size(self.job);
        new
    }
}
