//! Tracking our parent and our own executable, on systems without a parent-death signal or
//! `/proc/self`.

use std::{env, path::PathBuf, sync::LazyLock};

const PARENT_VARIABLE: &str = "AC_AGENT_STOP_WITH";

/// This executable. Its links are resolved once, so that an upgrade cannot change what it names.
pub static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| super::paths::real_path(&env::current_exe().unwrap_or_default()));

/// Initialises [`PROGRAM`], and returns the id of the parent that this process must stop with.
///
/// It must run before any thread is started.
#[expect(unsafe_code, reason = "std makes changing the environment unsafe")]
pub fn initialize() -> Option<u32> {
    LazyLock::force(&PROGRAM);
    let parent = env::var(PARENT_VARIABLE).ok()?;
    // SAFETY: there is no other thread to read it. Supervisors must not inherit it.
    unsafe { env::remove_var(PARENT_VARIABLE) };
    parent.parse().ok()
}

pub fn stop_with_parent(command: &mut std::process::Command) {
    command.env(PARENT_VARIABLE, std::process::id().to_string());
}
