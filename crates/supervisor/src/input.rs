//! The supervisor's end of a coding job's [`InputQueue`].

use std::io;

use ac_journal::{InputMessage, InputQueue, JobFolder};
use ac_protocol::coding::Decision;

pub struct Mail<'a> {
    job: &'a JobFolder,
    /// How many letters have been taken, and the mailbox's size then.
    taken: (usize, u64),
}

impl<'a> Mail<'a> {
    pub fn new(job: &'a JobFolder) -> Self {
        Self { job, taken: (0, 0) }
    }

    /// The letters that have come since the last were taken.
    pub fn take(&mut self) -> Vec<InputMessage> {
        if InputQueue::size(self.job) == self.taken.1 {
            return Vec::new();
        }
        InputQueue::open(self.job)
            .map(|input_queue| self.take_from(&input_queue))
            .unwrap_or_default()
    }

    /// As [`take`](Self::take), and closes the mailbox unless there is a follow-up to `spare` it for.
    pub fn close(&mut self, spare: bool) -> Vec<InputMessage> {
        let Ok(mut input_queue) = InputQueue::open(self.job) else { return Vec::new() };
        let messages = self.take_from(&input_queue);
        let is_spared = spare && messages.iter().any(|it| matches!(it, InputMessage::FollowUp(_)));
        if !is_spared && !input_queue.messages().contains(&InputMessage::Closed) {
            // Failing this, the job's end closes it a moment later.
            let _ = input_queue.post(InputMessage::Closed);
        }
        messages
    }

    pub fn post(&self, letter: InputMessage) -> io::Result<()> {
        InputQueue::open(self.job)?.post(letter)
    }

    /// Gives the decision that stands: this one, unless another was first.
    pub fn propose(&self, decision: Decision) -> Decision {
        let Ok(mut input_queue) = InputQueue::open(self.job) else { return decision };
        input_queue.decision(&decision.approval).cloned().unwrap_or_else(|| {
            // The stream has it in any case. This only tells a late answer why it is refused.
            let _ = input_queue.post(InputMessage::Decision(decision.clone()));
            decision
        })
    }

    fn take_from(&mut self, input_queue: &InputQueue) -> Vec<InputMessage> {
        let messages = input_queue.messages();
        let (taken, _) =
            std::mem::replace(&mut self.taken, (messages.len(), InputQueue::size(self.job)));
        messages.get(taken..).unwrap_or_default().to_vec()
    }
}
