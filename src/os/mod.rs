//! Everything that depends on the operating system, behind small portable functions.

#[cfg(not(target_os = "linux"))]
compile_error!("ac-agent can track a job's processes on Linux only");

pub mod files;
pub mod host;
pub mod ipc;
pub mod platform;
pub mod process;
mod procfs;
pub mod programs;
pub mod run;
pub mod tree;

use std::time::SystemTime;

use ac_protocol::Timestamp;

/// The wall clock. It dates records; timers use the monotonic clock.
pub fn now() -> Timestamp {
    ac_protocol::timestamp(SystemTime::now())
}

/// Bytes from the system's secure generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel's random generator does not fail");
    bytes
}

/// In a debug build, dies as if by `kill -9` when `AC_AGENT_CRASH_AT` names this step.
pub fn crash_point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("AC_AGENT_CRASH_AT").is_ok_and(|at| at == step) {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
