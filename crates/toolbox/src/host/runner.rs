//! Runs the host's own programs, with no shell, in a job's environment, and within limits.

use std::{path::PathBuf, time::Duration};

use ac_os::{
    environment,
    environment::Variables,
    programs,
    programs::SearchPath,
    run::{Limits, RunError, run},
};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::Context;

use super::text;

/// For a program that only reports. A list of every package fits.
pub const QUERY_LIMITS: Limits = Limits { time: Duration::from_secs(60), output_bytes: 4 << 20 };
/// How much of a failed program's output goes into the error.
const MAX_ERROR_BYTES: usize = 2000;
/// A user's `PATH` often lacks these.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

pub struct Runner {
    variables: Variables,
    /// The working directory. No caller can write here, so no program can mistake a caller's file
    /// for a setting or a package.
    directory: PathBuf,
}

pub struct ProgramOutput {
    program: &'static str,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

impl Runner {
    pub async fn new(context: &Context) -> Self {
        environment::wait_until_loaded().await;
        let runner = Self {
            variables: context.config.job_environment(),
            directory: context.folders.state.clone(),
        };
        // What they print is parsed, and goes to no terminal.
        runner.with(&[("LANGUAGE", "en"), ("NO_COLOR", "1"), ("SYSTEMD_COLORS", "0")])
    }

    pub fn with(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }

    pub fn has(&self, program: &str) -> bool {
        self.locate(program).is_some()
    }

    /// Runs a read-only program, and returns its stdout. A failure or truncated output is an error.
    pub async fn query(&self, program: &'static str, arguments: &[&str]) -> Result<String, Fault> {
        let ran = self.run(program, arguments, QUERY_LIMITS).await?.succeeded()?;
        if ran.truncated {
            let message = format!("{program} printed over {} MiB", QUERY_LIMITS.output_bytes >> 20);
            return Err(Fault::new(ErrorCode::TooLarge, message));
        }
        Ok(ran.stdout)
    }

    /// Runs a PowerShell script. Any caller's text in it must have been checked to hold no quote.
    pub async fn powershell(&self, script: &str, limits: Limits) -> Result<String, Fault> {
        let script = format!("$ErrorActionPreference = 'Stop'; {script}");
        let arguments = ["-NoProfile", "-NonInteractive", "-Command", &script];
        Ok(self.run("powershell", &arguments, limits).await?.succeeded()?.stdout)
    }

    pub async fn run(
        &self,
        program: &'static str,
        arguments: &[&str],
        limits: Limits,
    ) -> Result<ProgramOutput, Fault> {
        let missing = || Fault::new(ErrorCode::SpawnFailed, format!("{program} not found on PATH"));
        let path = self.locate(program).ok_or_else(missing)?;
        let command = programs::as_typed(&path.to_string_lossy(), &self.directory);
        let mut command = environment::apply(command, &self.variables);
        command.args(arguments);
        let finished = run(command, limits).await.map_err(|error| {
            let code = match error {
                RunError::Start(_) => ErrorCode::SpawnFailed,
                RunError::Timeout(_) => ErrorCode::TimedOut,
            };
            Fault::new(code, format!("cannot run {program}: {error}"))
        })?;
        let truncated = finished.stdout.truncated;
        let [stdout, stderr] =
            [finished.stdout, finished.stderr].map(|it| text::decode(&it.bytes, it.truncated));
        Ok(ProgramOutput { program, code: finished.status.code(), stdout, stderr, truncated })
    }

    fn locate(&self, program: &str) -> Option<PathBuf> {
        let mut path = self.variables.get("PATH").map_or_else(SearchPath::current, SearchPath::of);
        path.0.extend(SYSTEM_FOLDERS.map(PathBuf::from).into_iter().filter(|it| it.is_absolute()));
        let (programs::Found::Program(found) | programs::Found::Shim(found)) =
            path.find(program)?;
        Some(found)
    }
}

impl ProgramOutput {
    pub fn succeeded(self) -> Result<Self, Fault> {
        if self.code == Some(0) {
            return Ok(self);
        }
        let output = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let (tail, _) = text::end(output.trim(), MAX_ERROR_BYTES);
        Err(Fault::new(ErrorCode::Failed, format!("{} failed: {tail}", self.program)))
    }
}
