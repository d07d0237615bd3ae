use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use tempfile::TempDir;

use super::{Ran, read, wait_for};

/// Defines `hold NAME`, which waits until the test has called [`Home::release`].
const PRELUDE: &str = r#"hold() { while [ ! -e "$HOME/$1" ]; do sleep 0.02; done; }; "#;

/// A user's home folder. Commands get an empty environment but for it and the `PATH`.
pub struct Home {
    dir: TempDir,
    pub env: Vec<(String, String)>,
    /// What its commands run.
    pub binary: PathBuf,
    spawned: AtomicU32,
}

/// A running command, with its output in files. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Home {
    pub fn new() -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            env: Vec::new(),
            binary: super::binary(),
            spawned: AtomicU32::new(0),
        }
    }

    /// A job's command line that runs a shell script.
    pub fn shell(script: &str) -> [String; 3] {
        ["sh".into(), "-c".into(), format!("{PRELUDE}{script}")]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<Path>) {
        self.env.push((name.into(), value.as_ref().to_str().unwrap().into()));
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.path(name).to_str().unwrap().into()
    }

    /// Puts a shell script in `~/bin`, in the place of a program. It can `hold`.
    #[cfg(unix)]
    pub fn fake(&self, program: &str, script: &str) {
        use std::os::unix::fs::PermissionsExt;
        let draft = self.write("bin/draft", format!("#!/bin/sh\n{PRELUDE}\n{script}\n"));
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        fs::rename(draft, self.path("bin").join(program)).unwrap();
    }

    /// Gives it a copy of the binary, which `upgrade` may then replace.
    pub fn own_binary(&mut self) {
        let copy = self.path("ac-agent");
        // In another process, or a test that forks meanwhile would keep the file busy.
        assert!(Command::new("cp").args([&self.binary, &copy]).status().unwrap().success());
        self.binary = copy;
    }

    pub fn release(&self, name: &str) {
        self.write(name, "");
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.dir.path())
            .env("PATH", std::env::var_os("PATH").unwrap());
        if cfg!(not(target_os = "linux")) {
            // Windows needs its root for sockets, and neither system has Linux's default folders.
            command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
            command.env("USERPROFILE", self.dir.path());
            command.env("AC_AGENT_CONFIG_DIR", self.path(".config/ac-agent"));
            command.env("AC_AGENT_STATE_DIR", self.path(".local/state/ac-agent"));
            command.env("AC_CONSOLE_DIR", self.path(".local/share/ac-agent/console"));
        }
        // The usual port may belong to the user's own agent.
        command.env("AC_AGENT_PORT", "0");
        // So that a test does not depend on the kernel. Those of the sandbox set this again.
        command.env("AC_AGENT_SANDBOX", "none");
        command.env("GIT_CONFIG_NOSYSTEM", "1").envs(self.env.iter().cloned());
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(self.binary.to_str().unwrap());
        command.args(args);
        command
    }

    pub fn start(&self, command: &mut Command) -> Process {
        let number = self.spawned.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] =
            ["out", "err"].map(|end| self.write(&format!(".output/{number}.{end}"), "").into());
        let child = command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn();
        Process { child: child.unwrap(), stdout, stderr }
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        self.start(&mut self.command(args))
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).finish()
    }

    pub fn run_with_input(&self, args: &[&str], input: &[u8]) -> Ran {
        let mut process = self.start(self.command(args).stdin(Stdio::piped()));
        process.type_in(input);
        process.finish()
    }

    /// The living processes that have this home, which are those that its commands started.
    #[cfg(target_os = "linux")]
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("HOME={}", self.dir.path().display());
        let has_mark = |pid: &u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|entry| entry.file_name().to_string_lossy().parse());
        pids.filter(has_mark).collect()
    }
}

#[cfg(target_os = "linux")]
impl Drop for Home {
    fn drop(&mut self) {
        for pid in self.processes() {
            super::signal(pid, rustix::process::Signal::KILL);
        }
    }
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn out(&self) -> String {
        read(&self.stdout)
    }

    pub fn err(&self) -> String {
        read(&self.stderr)
    }

    /// Gives the process its whole input.
    pub fn type_in(&mut self, input: &[u8]) {
        // It may have refused its arguments, and be gone already.
        let _ = self.child.stdin.take().unwrap().write_all(input);
    }

    /// Gives it a line, and leaves its input open.
    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn first_json_line(&self) -> serde_json::Value {
        wait_for("a line of JSON", || serde_json::from_str(self.out().split_once('\n')?.0).ok())
    }

    #[track_caller]
    pub fn await_out(&self, text: &str) {
        super::wait_until(text, || self.out().contains(text));
    }

    #[track_caller]
    pub fn await_err(&self, text: &str) {
        super::wait_until(text, || self.err().contains(text));
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self) -> Ran {
        let status = wait_for("a command to exit", || self.child.try_wait().unwrap());
        Ran(Output {
            status,
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: fs::read(&self.stderr).unwrap(),
        })
    }
}

impl Drop for Process {
    #[expect(clippy::print_stderr, reason = "the test harness shows it with the failure")]
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            let log = self.err();
            let tail: Vec<_> = log.lines().rev().take(20).collect();
            eprintln!(
                "--- the end of {}, last line first\n{}",
                self.stderr.display(),
                tail.join("\n")
            );
        }
    }
}
