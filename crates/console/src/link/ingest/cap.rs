//! Caps the size of a job's log. Past the cap, one gap event stands for the rest.

use ac_console_store::LogPosition;
use ac_log::encoded_len;
use ac_protocol::job::Event;

/// A coding job's usage, approvals and final answer are kept up to this multiple of the cap.
const ESSENTIALS_FACTOR: u64 = 2;

/// The size that a log may grow to, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cap {
    pub bytes: u64,
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    OneLog,
    /// Its share of the total for all logs.
    Total,
    /// What its machine has left for agent-initiated jobs, of which a machine can invent any
    /// number.
    AgentInitiated,
}

impl Cap {
    /// Cuts `events` down to those that the log takes, and moves `log` past them.
    pub fn apply(self, events: &mut Vec<Event>, log: &mut LogPosition) {
        for mut event in std::mem::take(events) {
            let room = self.bytes.saturating_sub(log.end.cursor);
            let is_last = !log.is_capped && encoded_len(&event) > room;
            let is_kept = match event.kind.as_str() {
                "usage" | "approval" | "decision" | "final" | Event::NOTICE => {
                    log.end.cursor < self.bytes.saturating_mul(ESSENTIALS_FACTOR)
                }
                Event::STDOUT | Event::STDERR if is_last => {
                    event.data.0.truncate(room.try_into().unwrap_or(usize::MAX));
                    room > 0
                }
                _ => !log.is_capped && room > 0,
            };
            if is_kept {
                log.advance(&event);
                events.push(event);
            }
            if is_last {
                let gap = self.gap();
                log.is_capped = true;
                log.advance(&gap);
                events.push(gap);
            }
        }
    }

    fn gap(self) -> Event {
        let bytes = self.bytes;
        Event::gap(match self.reason {
            Reason::OneLog => format!("this log has reached the console's cap of {bytes} bytes"),
            Reason::Total => format!(
                "this log has reached {bytes} bytes, which is its share of the console's total for logs"
            ),
            Reason::AgentInitiated => "the logs of the jobs that this machine started itself have reached their share of the console's total".into(),
        })
    }
}
