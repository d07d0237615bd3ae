//! Real agents and consoles in temporary folders, and the faults to put between them.

#![allow(dead_code, reason = "each test binary uses a part")]

#[cfg(target_os = "linux")]
pub mod chaos;
mod home;
pub mod http;
mod https;
#[cfg(target_os = "linux")]
mod legacy;
mod log;
mod mcp;
mod origin;
mod relay;
mod releases;
mod script;
pub mod shared_storage;
#[cfg(target_os = "linux")]
mod terminal;
mod world;

use std::{
    fs,
    path::Path,
    process::{Command, Output},
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use home::{Home, Process};
pub use https::{Incoming, Pinned};
#[cfg(target_os = "linux")]
pub use legacy::{
    Answer, CAPABILITIES, Legacy, Transport, on_both_http_transports, on_every_transport,
    publication,
};
pub use log::StoredLog;
pub use mcp::{Events, McpClient, Reply, ToolResult};
pub use origin::Origin;
pub use relay::{Relay, Verdict};
pub use releases::{Source, binary_with_version, copy_with_version, serve_folder, stub_binary};
pub use script::{Peer, Script};
use serde_json::Value;
#[cfg(target_os = "linux")]
pub use terminal::Terminal;
pub use world::{Agent, Console, World};

/// A coding runtime whose prompts are shell scripts.
pub const ACP_AGENT: &str = include_str!("acp_agent.sh");
/// Follows a script that defines `on_prompt`, to make a stand-in for Claude Code.
pub const CLAUDE_LOOP: &str = include_str!("claude.sh");

/// Only a failing test waits this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// The program under test, or the copy of it that a test run as another user was given.
pub fn binary() -> std::path::PathBuf {
    std::env::var_os("AC_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ac-agent").into()).into()
}

/// The declaration of every built-in verb.
pub fn verbs() -> &'static [Value] {
    static VERBS: LazyLock<Vec<Value>> = LazyLock::new(|| {
        serde_json::from_value(Home::new().run(&["verbs", "--json"]).ok().json()).unwrap()
    });
    &VERBS
}

/// The name of the verb that MCP offers as this tool.
#[track_caller]
pub fn verb_of(tool: &str) -> &'static str {
    let found = verbs().iter().find(|verb| verb["tool"] == tool);
    found
        .and_then(|verb| verb["name"].as_str())
        .unwrap_or_else(|| panic!("there is no tool {tool}"))
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let slowdown = if std::env::var_os("AC_TEST_IS_EMULATED").is_some() { 6 } else { 1 };
    let deadline = Instant::now() + WAIT_TIMEOUT * slowdown;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, wanted: &str) {
    assert!(text.as_ref().contains(wanted), "{wanted:?} is not in:\n{}", text.as_ref());
}

/// A finished command.
#[derive(Debug)]
pub struct Ran(pub Output);

impl Ran {
    #[track_caller]
    pub fn code(self, expected: i32) -> Self {
        assert_eq!(self.0.status.code(), Some(expected), "{:.500}\n{}", self.out(), self.err());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.code(0)
    }

    /// Exits with the code and says this on stderr.
    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert_has(self.err(), saying);
        self.code(code)
    }

    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.0.stdout).into_owned()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.0.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// The text of a file, or nothing while it does not exist.
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Waits for a process to write its id to a file.
pub fn pid_in(path: impl AsRef<Path>) -> u32 {
    wait_for("a pid", || read(&path).strip_suffix('\n')?.parse().ok())
}

#[cfg(target_os = "linux")]
pub fn is_alive(pid: u32) -> bool {
    let stat = read(format!("/proc/{pid}/stat"));
    stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
}

#[cfg(target_os = "linux")]
pub fn signal(pid: u32, signal: rustix::process::Signal) {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
    let _ = rustix::process::kill_process(pid, signal);
}

/// `kill -9` of a process that this test started.
#[cfg(target_os = "linux")]
pub fn kill(pid: u32) {
    signal(pid, rustix::process::Signal::KILL);
    wait_until("a process to die", || !is_alive(pid));
}

pub fn copy_tree(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-aT").args([from, to]).status().unwrap().success());
}

/// Every file below a folder.
pub fn files(dir: &Path) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// What `seq 1 N` prints.
pub fn counted(to: usize) -> String {
    (1..=to).map(|number| format!("{number}\n")).collect()
}
