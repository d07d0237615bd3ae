use std::{collections::BTreeMap, fmt};

use super::Fault;

/// What was done to some jobs, and what became of them.
#[derive(Default)]
pub struct Tally {
    faults: BTreeMap<Fault, FaultCounts>,
    outcomes: BTreeMap<&'static str, usize>,
    sundries: BTreeMap<&'static str, usize>,
}

/// Each fault finds a job unfinished. Some also find one's process running.
#[derive(Default)]
struct FaultCounts {
    all: usize,
    on_running: usize,
}

impl Tally {
    pub fn fault(&mut self, kind: Fault, found_one_running: bool) {
        let counts = self.faults.entry(kind).or_default();
        counts.all += 1;
        counts.on_running += usize::from(found_one_running);
    }

    pub fn outcome(&mut self, name: &'static str) {
        *self.outcomes.entry(name).or_default() += 1;
    }

    pub fn count(&mut self, name: &'static str, more: usize) {
        *self.sundries.entry(name).or_default() += more;
    }

    pub fn add(&mut self, other: Self) {
        for (kind, more) in other.faults {
            let counts = self.faults.entry(kind).or_default();
            counts.all += more.all;
            counts.on_running += more.on_running;
        }
        for (name, more) in other.outcomes {
            *self.outcomes.entry(name).or_default() += more;
        }
        other.sundries.into_iter().for_each(|(name, more)| self.count(name, more));
    }

    pub fn has(&self, kind: Fault) -> bool {
        self.faults.contains_key(&kind)
    }

    pub fn summary(&self) -> String {
        let faults: usize = self.faults.values().map(|it| it.all).sum();
        format!("{} jobs under {faults} faults", self.outcomes.values().sum::<usize>())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary())?;
        for (kind, FaultCounts { all, on_running }) in &self.faults {
            writeln!(f, "{all:>12} {kind:?}, {on_running} of them while a job's process ran")?;
        }
        let mut counts = self.outcomes.iter().chain(&self.sundries);
        counts.try_for_each(|(name, count)| writeln!(f, "{count:>12} {name}"))
    }
}
