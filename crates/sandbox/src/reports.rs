//! What the helper process has seen. It adds lines to a file, so that they outlast a crash.
//!
//! The same file is locked for as long as its session is in use.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use ac_egress::Attempt;
use serde::{Deserialize, Serialize};

const FILE: &str = "reports";
pub const RESERVED_BYTES: u64 = 4096;

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Host(Attempt),
    /// The job has changed something at or below this path that must be looked at. The path is in
    /// bytes, since it need not be text.
    Inspect(std::ffi::OsString),
    /// A change to a git folder was refused.
    Denied(PathBuf),
    NoSandbox(String),
    /// A full disk kept the sandbox from being set up.
    NoSpace,
    /// The system's number for why the program could not be run.
    NoProgram(i32),
}

pub struct Reporter(File);

impl Reporter {
    pub fn open(session: &Path) -> io::Result<Self> {
        open(session).map(Self)
    }

    /// Waits until the session is open. All of the helper's processes share the lock.
    pub fn lock(&self) -> io::Result<()> {
        self.0.lock_shared()
    }

    pub fn add(&self, report: &Report) -> io::Result<()> {
        // A line that a full disk has cut short must not spoil the next.
        (&self.0).write_all(format!("\n{}", serde_json::to_string(report)?).as_bytes())
    }
}

pub fn open(session: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(session.join(FILE))
}

pub fn read(session: &Path) -> Vec<Report> {
    let bytes = fs::read(session.join(FILE)).unwrap_or_default();
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

pub fn clear(session: &Path) {
    let _ = fs::remove_file(session.join(FILE));
}
