//! How much a job's log takes. Past a cap, one gap stands for the rest.

use ac_protocol::job::Event;

use crate::{log::Record, retention::Retention, store::LogMark};

/// A coding job's account, approvals and answer are kept up to this many times a cap.
const ESSENTIALS_FACTOR: u64 = 2;

pub struct Cap {
    one_log: u64,
    /// For a machine's unfinished logs that the console did not ask for, which it can invent without
    /// end and retention cannot remove.
    unasked: u64,
    is_reached: bool,
}

impl Cap {
    pub fn new(retention: &Retention, log: LogMark) -> Self {
        let one_log = retention.max_log_bytes;
        Self {
            one_log,
            unasked: retention.max_total_bytes.max(one_log),
            is_reached: log.log_bytes >= one_log && log.gaps > 0,
        }
    }

    /// What to append to a log of `size` bytes, which shares its cap with `others` bytes.
    pub fn admit(&mut self, events: Vec<Event>, mut size: u64, others: u64) -> Vec<Event> {
        let cap_times = |factor: u64| {
            let left = self.unasked.saturating_mul(factor).saturating_sub(others);
            self.one_log.saturating_mul(factor).min(left)
        };
        let (cap, essentials_cap) = (cap_times(1), cap_times(ESSENTIALS_FACTOR));
        let mut kept = Vec::with_capacity(events.len());
        for mut event in events {
            let room = cap.saturating_sub(size);
            let is_last = !self.is_reached && Record::len_of(&event) >= room;
            let is_kept = match event.kind.as_str() {
                "usage" | "approval" | "decision" | "final" => size < essentials_cap,
                Event::STDOUT | Event::STDERR if is_last => {
                    event.data.0.truncate(room.try_into().unwrap_or(usize::MAX));
                    room > 0
                }
                _ => !self.is_reached && room > 0,
            };
            self.is_reached |= is_last;
            let gap = is_last.then(|| self.gap_at(cap));
            for event in is_kept.then_some(event).into_iter().chain(gap) {
                size += Record::len_of(&event);
                kept.push(event);
            }
        }
        kept
    }

    fn gap_at(&self, cap: u64) -> Event {
        let (what, bytes) = match cap == self.one_log {
            true => ("this log has", self.one_log),
            false => ("the logs of the jobs that this machine started itself have", self.unasked),
        };
        Event::gap(format!("{what} reached the console's cap of {bytes} bytes"))
    }
}
