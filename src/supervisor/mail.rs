//! The supervisor's end of a coding job's [`Mailbox`].

use std::io;

use ac_protocol::coding::Decision;

use crate::journal::{JobFolder, Letter, Mailbox};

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
    pub fn take(&mut self) -> Vec<Letter> {
        if Mailbox::size(self.job) == self.taken.1 {
            return Vec::new();
        }
        Mailbox::open(self.job).map(|mailbox| self.take_from(&mailbox)).unwrap_or_default()
    }

    /// As [`take`](Self::take), and closes the mailbox unless there is a follow-up to `spare` it for.
    pub fn close(&mut self, spare: bool) -> Vec<Letter> {
        let Ok(mut mailbox) = Mailbox::open(self.job) else { return Vec::new() };
        let letters = self.take_from(&mailbox);
        let is_spared = spare && letters.iter().any(|it| matches!(it, Letter::FollowUp(_)));
        if !is_spared && !mailbox.letters().contains(&Letter::Closed) {
            // Failing this, the job's end closes it a moment later.
            let _ = mailbox.post(Letter::Closed);
        }
        letters
    }

    pub fn post(&self, letter: Letter) -> io::Result<()> {
        Mailbox::open(self.job)?.post(letter)
    }

    /// Gives the decision that stands: this one, unless another was first.
    pub fn propose(&self, decision: Decision) -> Decision {
        let Ok(mut mailbox) = Mailbox::open(self.job) else { return decision };
        mailbox.decision(&decision.approval).cloned().unwrap_or_else(|| {
            // The stream has it in any case. This only tells a late answer why it is refused.
            let _ = mailbox.post(Letter::Decision(decision.clone()));
            decision
        })
    }

    fn take_from(&mut self, mailbox: &Mailbox) -> Vec<Letter> {
        let letters = mailbox.letters();
        let (taken, _) =
            std::mem::replace(&mut self.taken, (letters.len(), Mailbox::size(self.job)));
        letters.get(taken..).unwrap_or_default().to_vec()
    }
}
