//! An [`Outbox`] and an [`Inbox`] at the two ends of a connection.

use std::{iter, time::Instant};

use ac_protocol::{
    Blob, ErrorCode, Fault, Frame, Inbox, Outbox, Received,
    frame::{Ack, Answer, Credit, Events, JobList, Part},
    job::Event,
    limits::{MAX_BODY_BYTES, MAX_OPEN_REQUESTS, MAX_PIECE_BYTES},
};

use crate::id;

/// Many times the first window.
const LONG: usize = 2 << 20;

/// One end. Its clock stands still, so that the window does not depend on the test's speed.
struct End {
    outbox: Outbox,
    inbox: Inbox,
    now: Instant,
}

impl End {
    fn new() -> Self {
        Self { outbox: Outbox::default(), inbox: Inbox::default(), now: Instant::now() }
    }

    fn poll(&mut self) -> Option<Frame> {
        self.outbox.poll(false, self.now)
    }

    /// Polls as an agent does whose job always has output.
    fn poll_with_events(&mut self) -> Option<Frame> {
        self.outbox.poll(true, self.now).or_else(|| {
            let room = self.outbox.room()?;
            let output = vec![Event::stdout(vec![0; room])];
            Some(self.outbox.stamp(Events::new(0, id("job"), 0, room as u64, output), self.now))
        })
    }

    fn drain(&mut self) -> Vec<Frame> {
        iter::from_fn(|| self.poll()).collect()
    }

    fn receive(&mut self, frame: Frame) -> Result<Received, Fault> {
        self.inbox.receive(frame, &mut self.outbox, self.now)
    }

    /// Sends all that is queued, with credits coming back. Gives what the peer's caller sees.
    fn deliver(&mut self, peer: &mut Self) -> Vec<Received> {
        let mut seen = Vec::new();
        while let Some(frame) = self.poll() {
            assert!(frame.payload_len() <= MAX_PIECE_BYTES);
            seen.extend(Some(peer.receive(frame).unwrap()).filter(|it| *it != Received::Handled));
            for credit in peer.drain() {
                assert_eq!(self.receive(credit), Ok(Received::Handled));
            }
        }
        seen
    }
}

fn answer(name: &str, body: impl Into<Blob>) -> Frame {
    Frame::Answer(Answer::new(id(name), id("console"), body.into()))
}

fn part(seq: u64, name: &str, data: &'static str) -> Frame {
    Frame::Part(Part::new(seq, id(name), id("console"), data.into()))
}

/// Its period is prime, so that pieces out of order would show.
fn pattern(len: usize) -> Vec<u8> {
    (0..251).cycle().take(len).collect()
}

#[test]
fn a_long_body_arrives_whole_in_pieces() {
    for len in [MAX_PIECE_BYTES, MAX_PIECE_BYTES + 1, LONG + 7] {
        let (mut sender, frame) = (End::new(), answer("long", pattern(len)));
        sender.outbox.push(frame.clone());
        assert!(sender.deliver(&mut End::new()) == [Received::Frame(frame)], "{len} bytes");
    }
}

#[test]
fn control_frames_and_short_bodies_overtake_a_long_body() {
    let mut sender = End::new();
    sender.outbox.push(answer("long", pattern(LONG)));
    assert!(matches!(sender.poll(), Some(Frame::Part(_))));

    for frame in [Frame::Ack(Ack::new(id("job"), 1)), answer("short", "{}")] {
        sender.outbox.push(frame.clone());
        assert_eq!(sender.poll(), Some(frame));
    }
    assert!(matches!(sender.poll(), Some(Frame::Part(_))));
}

#[test]
fn a_full_window_holds_back_bulk_and_nothing_else() {
    let mut sender = End::new();
    sender.outbox.push(answer("long", pattern(LONG)));
    let Some(Frame::Part(last)) = sender.drain().pop() else { panic!("the whole body went out") };
    assert!(!sender.outbox.is_ready(true));
    assert_eq!(sender.poll_with_events(), None);

    sender.outbox.push(Frame::Ping);
    assert!(sender.outbox.is_ready(false));
    assert_eq!(sender.drain(), [Frame::Ping]);

    sender.receive(Frame::Credit(Credit::new(last.seq))).unwrap();
    assert!(sender.outbox.is_ready(false));
    assert!(matches!(sender.poll(), Some(Frame::Part(next)) if next.seq == last.seq + 1));
}

#[test]
fn events_and_pieces_take_turns_in_one_sequence() {
    let mut sender = End::new();
    sender.outbox.push(answer("long", pattern(LONG)));
    for turn in 1..=8 {
        match sender.poll_with_events() {
            Some(Frame::Part(part)) if turn % 2 == 1 => assert_eq!(part.seq, turn),
            Some(Frame::Events(events)) if turn % 2 == 0 => assert_eq!(events.seq, turn),
            _ => panic!("turn {turn} went to the wrong side"),
        }
        sender.receive(Frame::Credit(Credit::new(turn))).unwrap();
    }
}

#[test]
fn a_body_past_the_limit_is_too_large_and_the_next_one_arrives() {
    let bytes = Blob::from(vec![7; MAX_BODY_BYTES + LONG]).0;
    let (mut sender, mut receiver) = (End::new(), End::new());
    // The first overflows in its last piece, and the second with many still to come.
    for len in [MAX_BODY_BYTES + 1, bytes.len()] {
        sender.outbox.push(answer("huge", bytes.slice(..len)));
        let seen = sender.deliver(&mut receiver);
        assert!(matches!(
            &seen[..],
            [Received::TooLarge { id, fault, .. }]
                if id.as_str() == "huge" && fault.code == ErrorCode::TooLarge
        ));
    }
    // A body of exactly the limit fits only if nothing of the others is still held.
    let largest = answer("next", bytes.slice(..MAX_BODY_BYTES));
    sender.outbox.push(largest.clone());
    assert!(sender.deliver(&mut receiver) == [Received::Frame(largest)]);
}

#[test]
fn interleaved_bodies_are_kept_apart_and_one_credit_covers_them() {
    let mut receiver = End::new();
    for frame in [part(1, "a", "[1"), part(2, "b", "[2"), part(3, "a", ",3")] {
        assert_eq!(receiver.receive(frame), Ok(Received::Handled));
    }
    assert_eq!(receiver.drain(), [Frame::Credit(Credit::new(3))]);
    assert_eq!(receiver.receive(answer("b", "]")), Ok(Received::Frame(answer("b", "[2]"))));
    assert_eq!(receiver.receive(answer("a", "]")), Ok(Received::Frame(answer("a", "[1,3]"))));
}

#[test]
fn too_many_unfinished_bodies_break_the_protocol() {
    let mut receiver = End::new();
    let mut begin = |seq: usize| receiver.receive(part(seq as u64, &format!("q{seq}"), "{"));
    for seq in 1..=MAX_OPEN_REQUESTS {
        assert_eq!(begin(seq), Ok(Received::Handled));
    }
    assert_eq!(begin(MAX_OPEN_REQUESTS + 1).unwrap_err().code, ErrorCode::Protocol);
}

#[test]
fn an_outbox_is_backed_up_only_until_its_long_bodies_have_gone() {
    let mut sender = End::new();
    sender.outbox.push(answer("long", vec![7; 8 * LONG]));
    assert!(sender.outbox.is_backed_up());
    sender.drain();
    assert!(!sender.outbox.is_backed_up());
}

#[test]
fn heavy_frames_overflow_an_outbox_only_while_they_are_unread() {
    let page = Frame::Missing(JobList::new(vec![id(&"a".repeat(128)); 256]));
    let (mut sender, count) = (End::new(), (64 << 20) / page.weight());
    for _ in 0..2 {
        (0..count).for_each(|_| sender.outbox.push(page.clone()));
        assert!(!sender.outbox.is_overflowing());
        sender.outbox.push(page.clone());
        assert!(sender.outbox.is_overflowing());
        sender.drain();
    }
}

#[test]
fn a_ping_is_answered_and_an_unknown_frame_is_not() {
    let mut receiver = End::new();
    for frame in [Frame::Unknown, Frame::Ping] {
        assert_eq!(receiver.receive(frame), Ok(Received::Handled));
    }
    assert_eq!(receiver.drain(), [Frame::Pong]);
}
