use std::{collections::VecDeque, time::Instant};

use super::{body_of, window::Window};
use crate::{
    Blob, Frame,
    frame::{Credit, Events, Part},
    limits::MAX_PIECE_BYTES,
};

/// A body up to this size goes out whole and at once, like a control frame.
const MAX_URGENT_BODY: usize = 8 << 10;
/// A peer that leaves this many frames unread has stopped reading.
const MAX_QUEUED_FRAMES: usize = 16_384;
/// So has one that leaves this weight of short frames unread.
const MAX_URGENT_WEIGHT: usize = 64 << 20;
/// Long bodies enough to keep any link full. Whoever can hold further ones back should.
const AMPLE_BACKLOG: usize = 16 << 20;
/// Enough that channels never miss their turn. A keystroke waits behind these.
const AMPLE_CHANNEL_FRAMES: usize = 2;

/// Decides what one end of a connection sends next.
///
/// Control frames go first. Channels, long bodies and job events then take turns, within a window that
/// adapts to the link. Whenever the socket can take a message, call [`poll`](Self::poll); give
/// every frame that arrives to an [`Inbox`](super::Inbox), which feeds credits back here.
#[derive(Debug, Default)]
pub struct Outbox {
    urgent: VecDeque<Frame>,
    urgent_weight: usize,
    long: VecDeque<Frame>,
    /// The bytes of body in `long`.
    backlog: usize,
    /// Their messages, and the closes that must not overtake those.
    channels: VecDeque<Frame>,
    channel_went_last: bool,
    credit_due: Option<u64>,
    window: Window,
    events_go_next: bool,
}

impl Outbox {
    /// Queues a frame. A long body is cut into pieces as it goes.
    ///
    /// Long bodies keep their order among themselves, and so do channels' frames and all others.
    pub fn push(&mut self, mut frame: Frame) {
        let is_bulk = Self::is_long(frame.payload_len()) || matches!(frame, Frame::Fetched(_));
        if matches!(frame, Frame::ChannelData(_) | Frame::ChannelClose(_)) {
            self.channels.push_back(frame);
        } else if is_bulk && body_of(&mut frame).is_some() {
            self.backlog += frame.payload_len();
            self.long.push_back(frame);
        } else {
            self.urgent_weight += frame.weight();
            self.urgent.push_back(frame);
        }
    }

    /// Whether so much is queued that the connection should be dropped.
    pub fn is_overflowing(&self) -> bool {
        self.urgent.len() + self.long.len() + self.channels.len() > MAX_QUEUED_FRAMES
            || self.urgent_weight > MAX_URGENT_WEIGHT
    }

    /// Whether a body of this length travels in pieces, behind the other long ones.
    pub fn is_long(body_len: usize) -> bool {
        body_len > MAX_URGENT_BODY
    }

    /// Whether another [long](Self::is_long) body would only wait, and take memory meanwhile.
    pub fn is_backed_up(&self) -> bool {
        self.backlog >= AMPLE_BACKLOG
    }

    /// Whether to push another message of a channel. Until then, its sender should wait.
    pub fn wants_channel_data(&self) -> bool {
        self.channels.len() < AMPLE_CHANNEL_FRAMES
    }

    /// Whether [`poll`](Self::poll) would give a frame or the turn for events.
    pub fn is_ready(&self, events_waiting: bool) -> bool {
        let bulk_waiting = events_waiting || !self.long.is_empty() || !self.channels.is_empty();
        self.credit_due.is_some()
            || !self.urgent.is_empty()
            || (bulk_waiting && self.window.room().is_some())
    }

    /// The next frame to send.
    ///
    /// With `events_waiting`, `None` can mean that it is their turn: see [`room`](Self::room).
    pub fn poll(&mut self, events_waiting: bool, now: Instant) -> Option<Frame> {
        if let Some(seq) = self.credit_due.take() {
            return Some(Frame::Credit(Credit::new(seq)));
        }
        if let Some(frame) = self.urgent.pop_front() {
            self.urgent_weight -= frame.weight();
            return Some(frame);
        }
        // A console has thousands of idle links, which would each keep the room.
        self.urgent.shrink_to_fit();
        let room = self.window.room()?;
        let must_yield = std::mem::take(&mut self.channel_went_last)
            && (events_waiting || !self.long.is_empty());
        if !must_yield && let Some(mut frame) = self.channels.pop_front() {
            if let Frame::ChannelData(message) = &mut frame {
                message.seq = self.window.send(message.data.len(), now);
            }
            self.channel_went_last = true;
            return Some(frame);
        }
        if events_waiting && std::mem::take(&mut self.events_go_next) {
            return None;
        }
        let frame = self.long.front_mut()?;
        // Many short files in a row would otherwise pass the window by.
        let max_last = if matches!(frame, Frame::Fetched(_)) { 0 } else { MAX_URGENT_BODY };
        let (plugin, id, body) = body_of(frame)?;
        self.events_go_next = true;
        if body.len() <= max_last {
            self.backlog -= body.len();
            return self.long.pop_front();
        }
        let data = Blob(body.0.split_to(room.min(body.len())));
        self.backlog -= data.len();
        let seq = self.window.send(data.len(), now);
        Some(Frame::Part(Part::new(seq, id.clone(), plugin, data)))
    }

    /// About how many bytes of events may go out now, or `None` while the window is full.
    pub fn room(&self) -> Option<usize> {
        self.window.room()
    }

    /// Numbers an `events` frame that the caller is about to send, and counts it as in flight.
    pub fn stamp(&mut self, mut events: Events, now: Instant) -> Frame {
        // Offsets include the cost of each event, so that many tiny ones still fill the window.
        let span = usize::try_from(events.end.saturating_sub(events.offset)).unwrap_or(usize::MAX);
        events.seq = self.window.send(span.min(MAX_PIECE_BYTES), now);
        Frame::Events(events)
    }

    pub(super) fn owe_credit(&mut self, seq: u64) {
        self.credit_due = Some(seq);
    }

    pub(super) fn take_credit(&mut self, seq: u64, now: Instant) {
        self.window.credit(seq, now);
    }
}
