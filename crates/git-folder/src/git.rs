//! Runs git's plumbing on files that a job has written. None of these commands runs a program.

use std::{
    env,
    ffi::OsStr,
    io::{self, Seek, Write},
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use ac_os::{
    files::NULL_DEVICE,
    programs::{Found, SearchPath},
    run::{Limits, run_on},
};

use crate::Scope;

/// Enough to index a large pack, and to list millions of files.
const LIMITS: Limits = Limits { time: Duration::from_secs(600), output_bytes: 512 << 20 };

pub struct Git(Command);

impl Git {
    pub fn new(scope: &Scope, git_dir: &Path) -> Self {
        // A project's own folder can be on the `PATH`.
        let path = ac_os::environment::variable("PATH").unwrap_or_default();
        let safe =
            env::split_paths(&path).filter(|it| !scope.contains(&ac_os::paths::real_path(it)));
        let found = SearchPath::of(env::join_paths(safe).unwrap_or_default()).find("git");
        let mut command = Command::new(
            found.map_or("/usr/bin/git".into(), |(Found::Program(it) | Found::Shim(it))| it),
        );
        command.env_clear().env("GIT_DIR", git_dir).current_dir("/").envs([
            ("GIT_CONFIG_GLOBAL", NULL_DEVICE),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_WORK_TREE", "/"),
        ]);
        command.args([
            "-c",
            &format!("core.hooksPath={NULL_DEVICE}"),
            "-c",
            "core.fsmonitor=false",
        ]);
        Self(command)
    }

    pub fn variable(mut self, name: &str, value: &Path) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn run(self, args: &[impl AsRef<OsStr>]) -> io::Result<String> {
        self.run_on(args, "")
    }

    pub fn run_on(mut self, args: &[impl AsRef<OsStr>], input: &str) -> io::Result<String> {
        self.0.args(args);
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(run_on(self.0, file.into(), LIMITS)).map_err(io::Error::other)
        };
        // This thread may belong to a runtime, and then cannot start another.
        let joined = thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, run).map(|it| it.join())
        });
        let ran = joined?.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        if ran.status.success() && !ran.stdout.truncated {
            return Ok(ran.stdout.text());
        }
        Err(io::Error::other(ran.stderr.text().lines().next().unwrap_or("git failed").to_owned()))
    }
}
