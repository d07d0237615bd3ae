//! When to stop a job's processes. This module is given the time and does no I/O.

use std::time::Duration;

use ac_os::process::Stop;
use tokio::time::Instant;

/// How long the processes that outlive a program get to finish writing.
const LINGER: Duration = Duration::from_secs(1);
/// Processes can fork while they are being killed, so killing is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// A process that outlasts this belongs to another user or is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Decides when a job's processes are told to end, and why.
///
/// Call [`on_deadline`](Self::on_deadline) at each [`deadline`](Self::deadline) until no process is
/// left.
#[derive(Debug)]
pub struct Lifecycle {
    phase: Phase,
    deadline: Instant,
    timeout_at: Instant,
    grace: Duration,
    reason: Option<StopReason>,
}

/// Why a job's program did not get to end by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    Cancelled,
    TimedOut,
    /// The supervisor itself was told to stop, as when the machine shuts down.
    Shutdown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Wait,
    End(Stop),
    GiveUp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// The program has exited, and has left other processes.
    Lingering,
    Terminating,
    Killing {
        since: Instant,
    },
}

impl Lifecycle {
    pub fn new(now: Instant, timeout: Duration, grace: Duration) -> Self {
        Self {
            phase: Phase::Running,
            deadline: now + timeout,
            timeout_at: now + timeout,
            grace,
            reason: None,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// `None` when the program ended by itself, whatever was asked afterwards.
    pub fn reason(&self) -> Option<StopReason> {
        self.reason
    }

    pub fn on_stop(&mut self, reason: StopReason, now: Instant) -> Action {
        match self.phase {
            Phase::Running => self.reason = Some(reason),
            Phase::Lingering => {}
            Phase::Terminating | Phase::Killing { .. } => return Action::Wait,
        }
        self.phase = Phase::Terminating;
        self.deadline = now + self.grace;
        Action::End(Stop::Terminate)
    }

    /// Moves the deadline, when the processes were told to end later than was asked.
    pub fn postpone(&mut self, by: Duration) {
        self.deadline += by;
    }

    pub fn on_program_exit(&mut self, now: Instant) {
        if self.phase == Phase::Running {
            self.phase = Phase::Lingering;
            self.deadline = now + LINGER;
        }
    }

    /// `paused` says that the job's output is being held back.
    pub fn on_deadline(&mut self, now: Instant, paused: bool) -> Action {
        let since = match self.phase {
            // They may only be blocked on a full pipe, and ending them would lose their output.
            Phase::Lingering if paused && now < self.timeout_at => {
                self.deadline = now + LINGER;
                return Action::Wait;
            }
            Phase::Running | Phase::Lingering => return self.on_stop(StopReason::TimedOut, now),
            Phase::Terminating => now,
            Phase::Killing { since } if now - since < KILL_TIMEOUT => since,
            Phase::Killing { .. } => return Action::GiveUp,
        };
        self.phase = Phase::Killing { since };
        self.deadline = now + KILL_INTERVAL;
        Action::End(Stop::Kill)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);
    const GRACE: Duration = Duration::from_secs(10);

    #[test]
    fn a_timeout_terminates_then_kills_then_gives_up() {
        let start = Instant::now();
        let mut job = Lifecycle::new(start, TIMEOUT, GRACE);
        assert_eq!(job.on_deadline(job.deadline(), true), Action::End(Stop::Terminate));
        assert_eq!(job.deadline(), start + TIMEOUT + GRACE);
        while job.on_deadline(job.deadline(), true) == Action::End(Stop::Kill) {}
        assert_eq!(job.deadline(), start + TIMEOUT + GRACE + KILL_TIMEOUT);
        assert_eq!(job.reason(), Some(StopReason::TimedOut));
    }

    #[test]
    fn a_second_stop_changes_neither_the_reason_nor_the_grace() {
        let start = Instant::now();
        let mut job = Lifecycle::new(start, TIMEOUT, GRACE);
        job.on_stop(StopReason::Cancelled, start);
        job.on_program_exit(start);
        assert_eq!(job.on_stop(StopReason::Shutdown, start + LINGER), Action::Wait);
        assert_eq!((job.reason(), job.deadline()), (Some(StopReason::Cancelled), start + GRACE));
    }

    #[test]
    fn a_cancel_after_the_exit_keeps_the_true_result() {
        let start = Instant::now();
        let mut job = Lifecycle::new(start, TIMEOUT, GRACE);
        job.on_program_exit(start);
        assert_eq!(job.on_stop(StopReason::Cancelled, start), Action::End(Stop::Terminate));
        assert_eq!(job.reason(), None);
    }

    #[test]
    fn leftovers_are_spared_while_paused_but_not_past_the_timeout() {
        let start = Instant::now();
        let mut job = Lifecycle::new(start, TIMEOUT, GRACE);
        job.on_program_exit(start);
        while job.on_deadline(job.deadline(), true) == Action::Wait {}
        assert_eq!((job.reason(), job.deadline()), (None, start + TIMEOUT + GRACE));
    }
}
