//! Keeps where a log has its undecided approvals, so that one is found however much follows it.

use ac_protocol::{Id, coding::Report, job::Event};
use serde::{Deserialize, Serialize};

/// A job waits on fewer than these. Any more have lost their decisions in a gap.
const MAX_UNDECIDED: usize = 64;

/// Each with the position of its event, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Undecided(Vec<(Id, u64)>);

impl Undecided {
    pub fn position_of(&self, approval: &Id) -> Option<u64> {
        self.0.iter().rfind(|(id, _)| id == approval).map(|(_, at)| *at)
    }

    pub(super) fn note(&mut self, event: &Event, at: u64) {
        let kind @ ("approval" | "decision") = event.kind.as_str() else { return };
        match Report::from_event(kind, &event.data) {
            Some(Report::Approval(approval)) => self.0.push((approval.id, at)),
            Some(Report::Decision(decision)) => self.0.retain(|(id, _)| *id != decision.approval),
            _ => {}
        }
        if self.0.len() > MAX_UNDECIDED {
            self.0.remove(0);
        }
    }
}
