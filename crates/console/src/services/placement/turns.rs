//! Decides whose waiting job gets a free slot. It does no I/O.

use std::collections::HashMap;

use ac_console_store::WaitingLane;

/// Callers take turns, so one with a thousand jobs delays another's one by a single slot.
#[derive(Default)]
pub struct Turns {
    /// By the caller's name: the number of its last turn.
    last: HashMap<String, u64>,
    count: u64,
}

impl Turns {
    /// Chooses the oldest job of the caller that has waited longest for a turn, and counts the turn.
    pub fn take<'a>(
        &mut self,
        lanes: impl Iterator<Item = &'a WaitingLane>,
    ) -> Option<&'a WaitingLane> {
        let chosen = lanes.min_by_key(|it| (self.last.get(&it.lane.by), it.first))?;
        self.count += 1;
        self.last.insert(chosen.lane.by.clone(), self.count);
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lane(by: &str, first: i64) -> WaitingLane {
        let lane = json!({ "by": by, "role": "operator", "plugin": "console", "labels": [], "requires": [] });
        let lane = serde_json::from_value(lane).unwrap();
        WaitingLane { id: first, lane, waiting: 1, arrivals: 1, first, since: 0 }
    }

    #[test]
    fn callers_take_turns_however_many_lanes_each_has() {
        let lanes = [lane("bulk", 2), lane("bulk", 1), lane("late", 1000)];
        let mut turns = Turns::default();
        let order = [(); 4].map(|()| turns.take(lanes.iter()).unwrap().first);
        assert_eq!(order, [1, 1000, 1, 1000]);
    }
}
