//! Everything that depends on the operating system, behind small portable functions.
//!
//! The public modules define the portable behaviour. `unix` and `windows` implement it, and `unix`
//! calls `linux` or `macos` where those differ. `docs/platforms.md` compares the three.
//!
//! The crate starts threads only for a caller's work: those of a sandbox's helper process, and on
//! macOS and Windows one that waits for the parent process to exit.

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("ac-agent can track a job's processes only on Linux, macOS and Windows");

pub mod confine;
pub mod disks;
pub mod environment;
pub mod files;
pub mod format;
pub mod host;
pub mod ipc;
pub mod limits;
pub mod metadata;
pub mod paths;
pub mod platform;
pub mod ports;
pub mod process;
pub mod programs;
pub mod pty;
pub mod run;
pub mod secrets;
pub mod service;
pub mod terminal;
pub mod thread;
pub mod token;
pub mod tree;

mod keyed_locks;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(not(target_os = "linux"))]
mod parent;
#[cfg(unix)]
mod unix;
mod walk;
#[cfg(windows)]
mod windows;

use std::time::SystemTime;

use ac_protocol::Timestamp;
pub use keyed_locks::KeyedLocks;
pub use thread::blocking;

#[cfg(unix)]
use self::unix as sys;
#[cfg(windows)]
use self::windows as sys;

/// Reads the wall clock. Use it to date records; timers use the monotonic clock.
pub fn now() -> Timestamp {
    ac_protocol::timestamp(SystemTime::now())
}

/// A time in UTC, to the second.
pub fn rfc3339(at: Timestamp) -> String {
    // The formatter stops at the year 9999, and the time may be another machine's.
    let seconds = (at / 1000).clamp(0, 253_402_300_799).unsigned_abs();
    let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Makes text one word for a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,@%+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A new random id.
pub fn new_id() -> ac_protocol::Id {
    ac_protocol::Id::from_random(random())
}

/// Bytes from the system's secure generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel's random generator does not fail");
    bytes
}

/// Formats an error and its causes on one line, for a log or an answer.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let mut causes: Vec<_> = causes.map(ToString::to_string).collect();
    // Some libraries both quote a cause and give it as the source.
    causes.dedup_by(|cause, effect| effect.ends_with(&format!(": {cause}")));
    causes.join(": ")
}

/// In a debug build, dies as if by `kill -9` when `AC_AGENT_CRASH_AT` names this step.
///
/// It first creates the file that `AC_AGENT_CRASH_NOTE` names, so that a test can simulate a power
/// cut at that moment.
pub fn crash_point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("AC_AGENT_CRASH_AT").is_ok_and(|at| at == step) {
        let _ = std::env::var_os("AC_AGENT_CRASH_NOTE").map(std::fs::File::create);
        sys::process::kill_self();
    }
}
