//! How much of its machine a job may use, and how much it used.

use std::{fmt, ops::RangeInclusive};

use bytesize::ByteSize;
use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Limits on all of a job's processes together. An absent one is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceLimits {
    /// Memory, from 1 MiB. Past it the system kills one of the job's processes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// CPU time, in thousandths of one CPU, from 10. Past it the job is slowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millicpus: Option<u64>,
    /// Processes and threads at once. Past it the job cannot start another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<u64>,
}

/// What a job's processes used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceUsage {
    /// The most memory at one time: of the whole job, with its cached files, if it has limits and
    /// its system can tell, and otherwise of its largest process.
    pub peak_memory_bytes: u64,
    /// User and system time, added up over all CPUs.
    pub cpu_ms: u64,
}

impl ResourceLimits {
    const MEMORY_BYTES: RangeInclusive<u64> = 1 << 20..=1 << 50;
    /// Linux hands out CPU time in no less than 1 ms of each 100 ms.
    const MILLICPUS: RangeInclusive<u64> = 10..=10_000_000;
    /// Linux has no more process ids than this.
    const PROCESSES: RangeInclusive<u64> = 1..=4_000_000;

    /// Converts a number of CPUs, such as 1.5. [`check`](Self::check) refuses the result of a
    /// negative or infinite number.
    pub fn millicpus_of(cpus: f64) -> u64 {
        (cpus * 1000.0).round() as u64
    }

    /// The CPU limit as a number of CPUs.
    pub fn cpus(&self) -> Option<f64> {
        self.millicpus.map(|millicpus| millicpus as f64 / 1000.0)
    }

    /// Whether nothing is limited.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses a limit that is out of range.
    pub fn check(&self) -> Result<(), &'static str> {
        let ranges = [
            (self.memory_bytes, Self::MEMORY_BYTES, "a memory limit must be from 1 MiB to 1 PiB"),
            (self.millicpus, Self::MILLICPUS, "a CPU limit must be from 0.01 to 10000 CPUs"),
            (self.processes, Self::PROCESSES, "a process limit must be from 1 to 4000000"),
        ];
        for (limit, range, refusal) in ranges {
            if limit.is_some_and(|limit| !range.contains(&limit)) {
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Lowers each limit to its ceiling. Where there is no limit, the ceiling becomes the limit.
    #[must_use]
    pub fn within(self, ceilings: Self) -> Self {
        self.combine(ceilings, |limit, ceiling| limit.into_iter().chain(ceiling).min())
    }

    /// Takes each absent limit from `defaults`.
    #[must_use]
    pub fn or(self, defaults: Self) -> Self {
        self.combine(defaults, Option::or)
    }

    /// Keeps only the limits that differ in `other`.
    #[must_use]
    pub fn differing_from(self, other: Self) -> Self {
        self.combine(other, |limit, other| limit.filter(|_| limit != other))
    }

    fn combine(self, other: Self, choose: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            memory_bytes: choose(self.memory_bytes, other.memory_bytes),
            millicpus: choose(self.millicpus, other.millicpus),
            processes: choose(self.processes, other.processes),
        }
    }
}

/// Such as `2.0 GiB of memory, 1.5 CPUs`.
impl fmt::Display for ResourceLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.memory_bytes.map(|bytes| format!("{} of memory", ByteSize(bytes))),
            self.cpus().map(|cpus| format!("{cpus} {}", if cpus == 1.0 { "CPU" } else { "CPUs" })),
            self.processes.map(|count| {
                format!("{count} {}", if count == 1 { "process" } else { "processes" })
            }),
        ];
        f.pad(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// Such as `12.5 MiB of memory at most, 0.31 s of CPU time`.
impl fmt::Display for ResourceUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = ByteSize(self.peak_memory_bytes);
        write!(f, "{memory} of memory at most, {:.2} s of CPU time", self.cpu_ms as f64 / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ceiling_lowers_a_higher_limit_and_stands_in_for_an_absent_one() {
        let asked = ResourceLimits::new(Some(8 << 30), Some(500), None);
        let given = asked.within(ResourceLimits::new(Some(1 << 30), Some(2000), Some(64)));
        assert_eq!(given, ResourceLimits::new(Some(1 << 30), Some(500), Some(64)));
        assert_eq!(given.to_string(), "1.0 GiB of memory, 0.5 CPUs, 64 processes");
        assert_eq!(asked.differing_from(given).to_string(), "8.0 GiB of memory");
        assert_eq!(asked.within(ResourceLimits::default()), asked);
    }

    #[test]
    fn a_limit_out_of_range_is_refused() {
        let cpus = |cpus| ResourceLimits::new(None, Some(ResourceLimits::millicpus_of(cpus)), None);
        for number in [0.0, 0.004, -1.0, f64::NAN, f64::INFINITY] {
            assert!(cpus(number).check().is_err(), "{number}");
        }
        assert_eq!(cpus(0.01).check(), Ok(()));
        assert!(ResourceLimits::new(Some(512), None, None).check().is_err());
        assert!(ResourceLimits::new(None, None, Some(0)).check().is_err());
    }
}
