//! What one end of a stream has sent and received. This module does no I/O.

use std::collections::VecDeque;

use ac_protocol::{
    Fault,
    channel::{Control, MAX_MESSAGE_BYTES, Message, STREAM_WINDOW},
};

use crate::violation;

const WINDOW: u64 = STREAM_WINDOW as u64;
/// Keystrokes then need no acks, and a bulk sender never waits for one.
const ACK_INTERVAL: u64 = WINDOW / 8;

/// The sender's side: the messages that the other end may still ask for.
#[derive(Default)]
pub struct SendWindow {
    /// Each with the offset at its start.
    kept: VecDeque<(u64, Message)>,
    /// How many of those have gone over this connection.
    sent: usize,
    acked: u64,
    end: u64,
    has_ended: bool,
}

/// The receiver's side: the messages that have come, and have not been passed on.
#[derive(Default)]
pub struct ReceiveWindow {
    waiting: VecDeque<Message>,
    received: u64,
    taken: u64,
    acked: u64,
    has_taken_end: bool,
}

impl SendWindow {
    pub fn starting_at(offset: u64) -> Self {
        Self { acked: offset, end: offset, ..Self::default() }
    }

    /// The offset of the last ack, and the messages from there on.
    pub fn unacked(&self) -> (u64, impl Iterator<Item = &Message>) {
        (self.acked, self.kept.iter().map(|(_, message)| message))
    }

    pub fn has_room(&self) -> bool {
        self.end - self.acked < WINDOW
    }

    /// Adds a message. One past the window is kept until there is room for it.
    pub fn push(&mut self, message: Message) {
        self.has_ended |= message == Control::End.into();
        let start = self.end;
        self.end += message.cost().unwrap_or_default();
        self.kept.push_back((start, message));
    }

    pub fn has_next(&self) -> bool {
        self.kept.get(self.sent).is_some_and(|(start, _)| start - self.acked < WINDOW)
    }

    pub fn take_next(&mut self) -> Option<Message> {
        let (_, message) = self.kept.get(self.sent).filter(|_| self.has_next())?;
        self.sent += 1;
        Some(message.clone())
    }

    pub fn ack(&mut self, offset: u64) -> Result<(), Fault> {
        let count = self.count_before(offset).filter(|&count| count <= self.sent);
        let count = count.ok_or_else(|| violation("its `ack` is not for what was sent"))?;
        self.kept.drain(..count);
        self.sent -= count;
        self.acked = offset;
        Ok(())
    }

    /// Goes back to where the other end says that it is.
    pub fn resume(&mut self, offset: u64) -> Result<(), Fault> {
        self.sent =
            self.count_before(offset).ok_or_else(|| violation("it resumes at a wrong offset"))?;
        Ok(())
    }

    /// Whether the other end has passed all of it on, to its end.
    pub fn is_delivered(&self) -> bool {
        self.has_ended && self.kept.is_empty()
    }

    fn count_before(&self, offset: u64) -> Option<usize> {
        let found = self.kept.binary_search_by_key(&offset, |(start, _)| *start).ok();
        found.or((offset == self.end).then_some(self.kept.len()))
    }
}

impl ReceiveWindow {
    pub fn starting_at(offset: u64) -> Self {
        Self { received: offset, taken: offset, ..Self::default() }
    }

    pub fn offset(&self) -> u64 {
        self.received
    }

    pub fn push(&mut self, message: Message) -> Result<(), Fault> {
        self.received += message.cost().unwrap_or_default();
        self.waiting.push_back(message);
        match self.received - self.taken <= WINDOW + MAX_MESSAGE_BYTES as u64 {
            true => Ok(()),
            false => Err(violation("it sends past its window")),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn take(&mut self) -> Option<Message> {
        let message = self.waiting.pop_front()?;
        self.taken += message.cost().unwrap_or_default();
        self.has_taken_end |= message == Control::End.into();
        Some(message)
    }

    pub fn has_taken_end(&self) -> bool {
        self.has_taken_end
    }

    pub fn is_ack_due(&self) -> bool {
        self.taken - self.acked >= if self.has_taken_end { 1 } else { ACK_INTERVAL }
    }

    pub fn take_ack(&mut self) -> Option<Message> {
        self.is_ack_due().then(|| {
            self.acked = self.taken;
            Control::Ack { offset: self.taken }.into()
        })
    }

    /// The last ack may have been lost with its connection.
    pub fn resume(&mut self) {
        self.acked = 0;
    }
}

#[cfg(test)]
mod tests {
    use ac_protocol::channel::MAX_DATA_BYTES;

    use super::*;

    #[test]
    fn every_message_arrives_once_and_in_order_whatever_is_lost() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let data = |number: usize| vec![number as u8; [1, 500, MAX_DATA_BYTES][number % 3]];
            let messages = (0..400).map(|number| Message::Data(data(number).into()));
            let messages = Vec::from_iter(messages.chain([Control::End.into()]));
            let (mut sender, mut receiver) = (SendWindow::default(), ReceiveWindow::default());
            let (mut unsent, mut arrived) = (messages.iter().cloned(), Vec::new());
            let (mut there, mut back) = (VecDeque::new(), VecDeque::new());
            // A reader that is slower than its writer fills the window.
            let reads = random.u8(81..95);
            while !sender.is_delivered() {
                match random.u8(..100) {
                    0 => {
                        (there, back) = Default::default();
                        sender.resume(receiver.offset()).unwrap();
                        receiver.resume();
                    }
                    1..20 if sender.has_room() => {
                        unsent.next().into_iter().for_each(|it| sender.push(it))
                    }
                    20..45 => there.extend(sender.take_next()),
                    45..70 => {
                        there.pop_front().into_iter().for_each(|it| receiver.push(it).unwrap())
                    }
                    70..75 => back.extend(receiver.take_ack()),
                    75..80 => {
                        if let Some(Message::Control(Control::Ack { offset })) = back.pop_front() {
                            sender.ack(offset).unwrap();
                        }
                    }
                    step if (80..reads).contains(&step) => arrived.extend(receiver.take()),
                    _ => {}
                }
                assert!(sender.end - sender.acked <= WINDOW + MAX_MESSAGE_BYTES as u64);
            }
            assert!(arrived == messages, "{seed}");
        }
    }

    #[test]
    fn an_offset_that_was_never_sent_and_a_flood_are_refused() {
        let data = Message::Data(vec![0; MAX_DATA_BYTES].into());
        let mut sender = SendWindow::default();
        sender.push(data.clone());
        assert!(sender.ack(data.cost().unwrap()).is_err());
        assert!(sender.resume(1).is_err() && sender.resume(u64::MAX).is_err());
        let mut receiver = ReceiveWindow::default();
        assert!((0..40).any(|_| receiver.push(data.clone()).is_err()));
    }
}
