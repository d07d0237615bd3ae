//! The check of whether jobs' memory, CPU time and processes can be limited.

use ac_config::{Config, Folders};
use ac_os::limits::{self, Resource};
use ac_transport::admin::DaemonStatus;

use super::Check;

/// Asks the running agent, if there is one, since its cgroup is not this command's.
pub fn check(folders: &Folders, config: &Config, daemon: Option<&DaemonStatus>) -> Check {
    let reported = daemon.and_then(|daemon| daemon.limits.clone());
    let Err(cause) = reported.unwrap_or_else(|| limits::check(&Resource::ALL)) else {
        return Check::ok("limits", "cgroup v2 can limit a job's memory, CPU time and processes");
    };
    match cause.policy_keys(config.policy.ceilings()).first() {
        Some(key) => Check::fail(
            "limits",
            format!("{cause}, so policy.{key} refuses every job"),
            format!("{}; or run {}", cause.fix, folders.command(&format!("policy unset {key}"))),
        ),
        None => Check::warn(
            "limits",
            format!("{cause}, so a job with such a limit is refused"),
            format!("if you need limits, {}", cause.fix),
        ),
    }
}
