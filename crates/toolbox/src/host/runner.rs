//! Running the host's own programs: with no shell, in a job's environment, and within limits.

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
pub const QUERY: Limits = Limits { time: Duration::from_secs(60), output_bytes: 4 << 20 };
/// How much of a failed program's output goes into the error.
const MAX_COMPLAINT_BYTES: usize = 2000;
/// A user's `PATH` often lacks these.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

pub struct Runner {
    variables: Variables,
    /// No caller can write here, so no file of theirs is taken for a setting or a package.
    directory: PathBuf,
}

pub struct Ran {
    program: &'static str,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

impl Runner {
    pub async fn new(context: &Context) -> Self {
        environment::settled().await;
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

    /// What a program that only reports prints, if it succeeds and all of that was kept.
    pub async fn query(&self, program: &'static str, arguments: &[&str]) -> Result<String, Fault> {
        let ran = self.run(program, arguments, QUERY).await?.succeeded()?;
        if ran.truncated {
            let message = format!("{program} printed over {} MiB", QUERY.output_bytes >> 20);
            return Err(Fault::new(ErrorCode::TooLarge, message));
        }
        Ok(ran.stdout)
    }

    /// Whatever a caller gave must have been checked to hold no quote.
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
    ) -> Result<Ran, Fault> {
        let missing = || Fault::new(ErrorCode::SpawnFailed, format!("{program} not found on PATH"));
        let path = self.locate(program).ok_or_else(missing)?;
        let command = programs::as_typed(&path.to_string_lossy(), &self.directory);
        let mut command = environment::give(command, &self.variables);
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
        Ok(Ran { program, code: finished.status.code(), stdout, stderr, truncated })
    }

    fn locate(&self, program: &str) -> Option<PathBuf> {
        let mut path = self.variables.get("PATH").map_or_else(SearchPath::current, SearchPath::of);
        path.0.extend(SYSTEM_FOLDERS.map(PathBuf::from).into_iter().filter(|it| it.is_absolute()));
        let (programs::Found::Program(found) | programs::Found::Shim(found)) =
            path.find(program)?;
        Some(found)
    }
}

impl Ran {
    pub fn succeeded(self) -> Result<Self, Fault> {
        if self.code == Some(0) {
            return Ok(self);
        }
        let said = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let (complaint, _) = text::end(said.trim(), MAX_COMPLAINT_BYTES);
        Err(Fault::new(ErrorCode::Failed, format!("{} failed: {complaint}", self.program)))
    }
}
