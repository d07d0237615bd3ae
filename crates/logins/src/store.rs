//! Where the owner's runtime keeps a settings file or a login.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use ac_os::{files, paths::real_path};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Held, Lock,
    document::Format,
    locks::{LOCK_TIMEOUT, poll},
};

/// Claude Code's `.claude.json` can hold years of history.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// macOS has it.
const KEYCHAIN_PROGRAM: &str = "/usr/bin/security";
const KEYCHAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// That program reads no longer line from its input.
const MAX_KEYCHAIN_LINE_BYTES: usize = 4000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Store {
    pub path: PathBuf,
    /// The service under which the macOS Keychain has it. If it does, the file is not used.
    pub keychain: Option<String>,
    /// The runtime holds these for the whole of a refresh.
    pub refresh_locks: Vec<Lock>,
    /// It holds these while it saves.
    pub save_locks: Vec<Lock>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{} has a mistake on line {}", .0.display(), .1)]
    Malformed(PathBuf, usize),
}

impl Store {
    /// Returns `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Value>, StoreError> {
        let in_keychain = self.keychain().and_then(|keychain| keychain.read());
        let text = match in_keychain.map_or_else(|| read_file(&self.path), Ok) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| StoreError::Unreadable(self.path.clone(), error))?,
        };
        let parsed = Format::of(&self.path).parse(&text);
        parsed.map(Some).map_err(|line| StoreError::Malformed(self.path.clone(), line))
    }

    /// Takes the runtime's own locks, so that it is in the middle of no refresh. This blocks.
    pub fn pause_refreshes(&self) -> io::Result<Vec<Held>> {
        self.refresh_locks.iter().map(|lock| lock.take(LOCK_TIMEOUT)).collect()
    }

    pub(crate) fn write(&self, login: &Value) -> io::Result<()> {
        match self.keychain().filter(|keychain| keychain.read().is_some()) {
            Some(keychain) => keychain.write(&login.to_string()),
            // The owner may have linked the file from somewhere else.
            None => files::replace(&real_path(&self.path), format!("{login:#}\n").as_bytes()),
        }
    }

    fn keychain(&self) -> Option<Keychain<'_>> {
        let program = Some(Path::new(KEYCHAIN_PROGRAM)).filter(|it| it.exists())?;
        let account = ac_os::service::account().ok()?;
        Some(Keychain { program, service: self.keychain.as_deref()?, account })
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}

pub(crate) struct Keychain<'a> {
    pub program: &'a Path,
    pub service: &'a str,
    pub account: String,
}

impl Keychain<'_> {
    pub fn read(&self) -> Option<String> {
        let mut command = Command::new(self.program);
        command.args(["find-generic-password", "-a", &self.account, "-s", self.service, "-w"]);
        run(command, "").ok().map(|found| found.trim().into())
    }

    pub fn write(&self, login: &str) -> io::Result<()> {
        let data = hex::encode(login);
        let words =
            ["add-generic-password", "-U", "-a", &self.account, "-s", self.service, "-X", &data];
        let mut line = words.map(|word| format!("{word:?}")).join(" ") + "\n";
        let mut command = Command::new(self.program);
        // Arguments show in the process list, so they are only for a login that is too long.
        if line.len() > MAX_KEYCHAIN_LINE_BYTES {
            command.args(words);
            line.clear();
        } else {
            command.arg("-i");
        }
        run(command, &line)?;
        match self.read() {
            Some(stored) if stored == login => Ok(()),
            _ => Err(io::Error::other("the Keychain did not take it")),
        }
    }
}

/// Returns what a program prints. A locked Keychain would have it wait for a password for ever.
fn run(mut command: Command, input: &str) -> io::Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    if !poll(KEYCHAIN_TIMEOUT, || Ok(child.try_wait()?.is_some()))? {
        child.kill()?;
    }
    let ended = child.wait_with_output()?;
    match ended.status.success() {
        true => Ok(String::from_utf8_lossy(&ended.stdout).into_owned()),
        false => Err(io::Error::other("the Keychain refused, or is locked")),
    }
}

pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES))
}
