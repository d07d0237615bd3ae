//! Running a short-lived program to completion, with no terminal, within limits of time and output.

use std::{
    io,
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use super::process::{Group, Stop};

/// How long a program that timed out has to remove its lock files.
const CLEAN_UP_GRACE: Duration = Duration::from_secs(2);
/// How long to read after the program exits. A helper, such as an `ssh` master, can keep the pipe
/// open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    /// What is kept of each output. The rest is read and discarded.
    pub output_bytes: usize,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Captured,
    pub stderr: Captured,
}

#[derive(Debug, Default)]
pub struct Captured {
    pub bytes: Vec<u8>,
    pub truncated: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Start(#[from] io::Error),
    #[error("it did not finish within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
}

/// Runs the command with no input. Dropping the future ends it and its helpers.
pub async fn run(command: Command, limits: Limits) -> Result<Finished, RunError> {
    run_on(command, Stdio::null(), limits).await
}

/// Like [`run`], with an input.
pub async fn run_on(
    mut command: Command,
    input: Stdio,
    limits: Limits,
) -> Result<Finished, RunError> {
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group::spawn(command)?;
    let stdout_pipe = group.leader.stdout.take();
    let stderr_pipe = group.leader.stderr.take();
    let mut stdout = Captured::default();
    let mut stderr = Captured::default();
    let finish = async {
        let mut capture = std::pin::pin!(async {
            tokio::join!(
                stdout.fill(stdout_pipe, limits.output_bytes),
                stderr.fill(stderr_pipe, limits.output_bytes)
            )
        });
        tokio::select! {
            _ = &mut capture => group.leader.wait().await,
            status = group.leader.wait() => {
                let _ = timeout(DRAIN_TIMEOUT, capture).await;
                status
            }
        }
    };
    let Ok(status) = timeout(limits.time, finish).await else {
        group.end(Stop::Terminate);
        let _ = timeout(CLEAN_UP_GRACE, group.leader.wait()).await;
        return Err(RunError::Timeout(limits.time));
    };
    Ok(Finished { status: status?, stdout, stderr })
}

impl Captured {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    async fn fill(&mut self, pipe: Option<impl AsyncRead + Unpin>, limit: usize) {
        let Some(mut pipe) = pipe else { return };
        let mut chunk = vec![0; 16 << 10];
        while let Ok(len @ 1..) = pipe.read(&mut chunk).await {
            let kept = len.min(limit - self.bytes.len());
            self.bytes.extend(&chunk[..kept]);
            self.truncated |= kept < len;
        }
    }
}
