//! What a process must note at its start, where there is no `/proc/self` or parent-death signal.

use std::{env, path::PathBuf, sync::LazyLock};

const PARENT_VARIABLE: &str = "AC_AGENT_STOP_WITH";

/// This build's file. Its links are resolved once, so that switching one later changes nothing.
pub static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| super::paths::real_path(&env::current_exe().unwrap_or_default()));

/// Notes [`PROGRAM`], and gives the id of the process that this one is to stop with.
///
/// It must run before any thread is started.
#[expect(unsafe_code, reason = "std makes changing the environment unsafe")]
pub fn note() -> Option<u32> {
    LazyLock::force(&PROGRAM);
    let parent = env::var(PARENT_VARIABLE).ok()?;
    // SAFETY: there is no other thread to read it. Supervisors must not inherit it.
    unsafe { env::remove_var(PARENT_VARIABLE) };
    parent.parse().ok()
}

pub fn stop_with_parent(command: &mut std::process::Command) {
    command.env(PARENT_VARIABLE, std::process::id().to_string());
}
