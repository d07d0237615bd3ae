//! Running the GitHub CLI.

use std::{io, path::Path, process::Command, time::Duration};

use ac_os::{
    environment,
    run::{Finished, Limits, RunError, run},
};
use ac_protocol::{ErrorCode, Fault};

pub const MAX_OUTPUT_BYTES: usize = 1 << 20;
pub const PLAIN: Limits = Limits { time: Duration::from_secs(60), output_bytes: MAX_OUTPUT_BYTES };
pub const QUIET: [(&str, &str); 3] =
    [("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1"), ("NO_COLOR", "1")];

/// A gh that asks nothing and prints plain text.
pub fn command(gh: &Path, directory: &Path) -> Command {
    let mut command = environment::command(gh);
    command
        .current_dir(directory)
        .envs(QUIET)
        .env_remove("GH_FORCE_TTY")
        .env_remove("CLICOLOR_FORCE");
    command
}

pub async fn finish(command: Command, limits: Limits) -> Result<Finished, Fault> {
    run(command, limits).await.map_err(|error| match error {
        RunError::Start(error) => cannot_start(error),
        RunError::Timeout(limit) => {
            Fault::new(ErrorCode::TimedOut, format!("gh timed out after {} ms", limit.as_millis()))
        }
    })
}

pub fn cannot_start(error: io::Error) -> Fault {
    Fault::new(ErrorCode::SpawnFailed, format!("cannot start gh: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    #[cfg_attr(windows, ignore = "it needs POSIX programs")]
    async fn a_gh_that_hangs_is_a_timeout() {
        let mut command = Command::new("sleep");
        command.arg("300");
        let timeout = Fault::new(ErrorCode::TimedOut, "gh timed out after 60000 ms");
        assert_eq!(finish(command, PLAIN).await.unwrap_err(), timeout);
    }
}
