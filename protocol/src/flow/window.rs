use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::limits::MAX_PIECE_BYTES;

/// Small enough to drain in a second on a poor mobile link.
const MIN_WINDOW: usize = 32 << 10;
/// Fills a 600 Mbit/s link with a round trip of 100 ms.
const MAX_WINDOW: usize = 8 << 20;
/// The queue that we put up with however short the round trip, since scheduling alone adds some.
const MIN_QUEUE_DELAY: Duration = Duration::from_millis(25);
/// How long a shortest round trip is believed. Routes change, as when a laptop changes networks.
const BASE_LIFETIME: Duration = Duration::from_secs(120);
/// What a frame costs beside its payload, which also bounds the number in flight.
const FRAME_OVERHEAD: usize = 128;

/// Bounds the bulk bytes in flight so that the link is full and its queues are short.
///
/// A control frame cannot overtake what is already in a kernel's or a router's buffer, so the way
/// to keep it quick is to keep those buffers nearly empty. As in FAST TCP, the window grows while
/// round trips stay near the shortest seen, and shrinks in proportion once they stretch.
#[derive(Debug)]
pub(super) struct Window {
    size: usize,
    in_flight: usize,
    next_seq: u64,
    sent: VecDeque<Sent>,
    base: Option<Base>,
}

/// The shortest round trip seen, and the frame that made it.
#[derive(Debug, Clone, Copy)]
struct Base {
    round_trip: Duration,
    cost: usize,
    seen: Instant,
}

#[derive(Debug)]
struct Sent {
    seq: u64,
    cost: usize,
    at: Instant,
    /// Itself included.
    in_flight: usize,
    /// Only a window that was in use has shown that it may grow.
    filled_window: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: 2 * MIN_WINDOW, in_flight: 0, next_seq: 1, sent: VecDeque::new(), base: None }
    }
}

impl Window {
    /// How much payload the next frame should carry, or `None` while the window is full.
    pub(super) fn room(&self) -> Option<usize> {
        (self.in_flight < self.size).then(|| (self.size / 4).min(MAX_PIECE_BYTES))
    }

    /// Counts a frame as in flight and gives its `seq`.
    pub(super) fn send(&mut self, payload: usize, now: Instant) -> u64 {
        let seq = self.next_seq;
        let cost = payload + FRAME_OVERHEAD;
        self.next_seq += 1;
        self.in_flight += cost;
        self.sent.push_back(Sent {
            seq,
            cost,
            at: now,
            in_flight: self.in_flight,
            filled_window: self.in_flight >= self.size / 2,
        });
        seq
    }

    pub(super) fn credit(&mut self, seq: u64, now: Instant) {
        while let Some(sent) = self.sent.pop_front_if(|sent| sent.seq <= seq) {
            self.in_flight -= sent.cost;
            self.adapt(&sent, now);
        }
    }

    fn adapt(&mut self, sent: &Sent, now: Instant) {
        let round_trip = now.duration_since(sent.at).max(Duration::from_micros(1));
        // With nothing ahead of it, a frame measures the route and not our own queue.
        let is_outdated =
            |base: &Base| sent.in_flight == sent.cost && now - base.seen > BASE_LIFETIME;
        self.base.take_if(|base| round_trip <= base.round_trip || is_outdated(base));
        let base = self.base.get_or_insert(Base { round_trip, cost: sent.cost, seen: now });
        // A frame that is larger than the base's takes longer to transmit, which is no queue.
        let excess = sent.cost.saturating_sub(base.cost) as f64 / sent.in_flight as f64;
        let goal = base.round_trip
            + round_trip.mul_f64(excess)
            + (base.round_trip / 4).max(MIN_QUEUE_DELAY);
        // Summed over one window of frames, this scales the window by goal / round trip.
        let gain = (goal.div_duration_f64(round_trip) - 1.0).clamp(-0.5, 1.0);
        if gain < 0.0 || sent.filled_window {
            let change = (sent.cost as f64 * gain) as isize;
            self.size = self.size.saturating_add_signed(change).clamp(MIN_WINDOW, MAX_WINDOW);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MAX_EVENT_BYTES;

    /// Floods a simulated link for a minute. Gives the share of its rate that was used in the last
    /// 50 seconds, and the longest that a control frame would have queued in that time.
    fn flood(bytes_per_second: f64, round_trip: Duration, event_bytes: usize) -> (f64, Duration) {
        let start = Instant::now();
        let settled = start + Duration::from_secs(10);
        let stop = start + Duration::from_secs(60);
        let mut window = Window::default();
        let mut credits = VecDeque::new();
        let mut now = start;
        let mut link_free = start;
        let mut delivered = 0;
        let mut worst_queue = Duration::ZERO;
        // A job's first line is short.
        let first = window.send(1, now);
        now += round_trip;
        window.credit(first, now);
        while now < stop {
            // A frame holds whole events, and at least one.
            while let Some(payload) =
                window.room().map(|it| (it / event_bytes).max(1) * event_bytes)
            {
                let transmission = Duration::from_secs_f64(payload as f64 / bytes_per_second);
                link_free = link_free.max(now) + transmission;
                credits.push_back((window.send(payload, now), payload, link_free + round_trip));
            }
            let (seq, payload, arrival) = credits.pop_front().unwrap();
            if now > settled {
                worst_queue = worst_queue.max(link_free - now);
                delivered += payload;
            }
            now = arrival;
            window.credit(seq, now);
        }
        (delivered as f64 / (50.0 * bytes_per_second), worst_queue)
    }

    #[test]
    fn a_flood_fills_the_link_and_keeps_its_queue_short() {
        for (megabits, round_trip_ms) in [(10.0, 100), (2.0, 300), (100.0, 20), (300.0, 100)] {
            let round_trip = Duration::from_millis(round_trip_ms);
            let (used, queue) = flood(megabits * 125_000.0, round_trip, 100);
            assert!(used > 0.9, "{megabits} Mbit/s: {used} used");
            assert!(queue < 2 * round_trip.max(MIN_QUEUE_DELAY), "{megabits} Mbit/s: {queue:?}");
        }
    }

    #[test]
    fn events_that_take_long_to_transmit_do_not_pass_for_a_queue() {
        for (megabits, least_used) in [(2.0, 0.8), (5.0, 0.95), (10.0, 0.95), (20.0, 0.95)] {
            let rate = megabits * 125_000.0;
            let round_trip = Duration::from_millis(100);
            let (used, queue) = flood(rate, round_trip, MAX_EVENT_BYTES);
            assert!(used > least_used, "{megabits} Mbit/s: {used} used");
            let one_event = Duration::from_secs_f64(MAX_EVENT_BYTES as f64 / rate);
            assert!(queue < round_trip + 2 * one_event, "{megabits} Mbit/s: {queue:?}");
        }
    }

    #[test]
    fn a_trickle_does_not_inflate_the_window() {
        let mut window = Window::default();
        let mut now = Instant::now();
        for _ in 0..100_000 {
            let seq = window.send(80, now);
            now += Duration::from_millis(1);
            window.credit(seq, now);
        }
        assert_eq!(window.size, Window::default().size);
    }

    #[test]
    fn a_credit_for_frames_never_sent_frees_only_what_was_sent() {
        let mut window = Window::default();
        let now = Instant::now();
        window.credit(u64::MAX, now);
        window.send(MAX_PIECE_BYTES, now);
        assert_eq!(window.room(), None);
    }
}
