//! A job's files, and what they show about it after a crash.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read},
    path::{Path, PathBuf},
};

use ac_blobs::BlobStore;
use ac_config::{ConfigError, Format, FormatError};
use ac_os::tree::JobTag;
use ac_protocol::{
    Fault, Timestamp,
    coding::{Conversation, Diff, DiffScope},
    files::Artifacts,
    job::{HostAccess, Signal, Status},
    resources::ResourceUsage,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::JournalError;

const RESULT_FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// The result is written over this much padding, so that it needs no new disk space.
const RESULT_RESERVED_BYTES: usize = 4096;
/// Written at the end of the padding after the result's fsync, so that a reader can skip its own.
const SYNCED_MARK: &[u8] = b"\n";
/// A message can quote a job's own text, and the result must still fit in a frame.
const MAX_ERROR_BYTES: usize = 2048;

/// One job's files. Together they say, after any crash, whether the job may have run.
///
/// The daemon creates the folder and `lock`. The supervisor holds `lock` for its whole life,
/// syncs `started` before any program of the job runs, and writes the event segments and `result`.
#[derive(Debug, Clone)]
pub struct JobFolder {
    state: PathBuf,
    tag: JobTag,
}

/// Holds a job's lock until it is dropped.
#[derive(Debug)]
pub struct FolderLock(File);

/// What a job's folder shows.
#[derive(Debug)]
pub enum DiskState {
    /// Nothing was ever spawned, and nothing can be while this lock is held.
    Unstarted(Option<FolderLock>),
    /// A supervisor holds the lock.
    Supervised,
    Finished(Box<Outcome>),
    /// The job may have run, and its supervisor died.
    Abandoned,
}

/// How a job ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub status: Status,
    pub exit_code: Option<i32>,
    pub signal: Option<Signal>,
    pub error: Option<Fault>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    pub stream_end: u64,
    #[serde(default)]
    pub masked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Box<Conversation>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<ResourceUsage>,
    /// The hosts that a confined job reached or was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostAccess>,
    /// Files that the job changed and that tools run by themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auto_run_files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Box<Artifacts>>,
    /// The commit of the job's clean checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl Outcome {
    /// Makes an outcome dated now, with no exit status and no output.
    pub fn new(status: Status, mut error: Option<Fault>) -> Self {
        if let Some(Fault { message, .. }) = &mut error {
            message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
        }
        Self {
            status,
            exit_code: None,
            signal: None,
            error,
            started_at: None,
            ended_at: ac_os::now(),
            stream_end: 0,
            masked: false,
            conversation: None,
            usage: None,
            hosts: Vec::new(),
            auto_run_files: Vec::new(),
            artifacts: None,
            commit: None,
        }
    }
}

impl JobFolder {
    pub fn new(state: &Path, tag: JobTag) -> Self {
        Self { state: state.to_owned(), tag }
    }

    /// The jobs that have a folder of any kind.
    pub fn all(state: &Path) -> Vec<Self> {
        let entries =
            [jobs_dir(state), scratch_dir(state), temporary_dir(state), inputs_dir(state)]
                .into_iter()
                .flat_map(fs::read_dir)
                .flatten();
        let tags = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        tags.map(|tag| Self::new(state, tag)).collect()
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    pub fn tag(&self) -> JobTag {
        self.tag
    }

    pub fn path(&self) -> PathBuf {
        jobs_dir(&self.state).join(self.tag.to_string())
    }

    /// Where a job with no repository runs. It is apart from the records, which a job must not
    /// touch.
    pub fn scratch(&self) -> PathBuf {
        scratch_dir(&self.state).join(self.tag.to_string())
    }

    /// A confined job's own folder for temporary files.
    pub fn temporary(&self) -> PathBuf {
        temporary_dir(&self.state).join(self.tag.to_string())
    }

    /// The folder of the input queue. It is separate, since a queued job can get input.
    pub(super) fn input_dir(&self) -> PathBuf {
        inputs_dir(&self.state).join(self.tag.to_string())
    }

    /// Where the supervisor listens for the channels to the job's input or terminal.
    pub fn channels(&self) -> PathBuf {
        self.file("channels")
    }

    /// What the job's terminal showed last, if no client saw it.
    pub fn last_output<T: DeserializeOwned>(&self) -> Option<T> {
        RESULT_FORMAT.load(&self.file("terminal.json")).ok()?
    }

    pub fn write_last_output(&self, output: &impl Serialize) -> Result<(), ConfigError> {
        RESULT_FORMAT.save(&self.file("terminal.json"), output)
    }

    /// The files that the job's supervisor has collected, until the console has them.
    pub fn artifacts(&self) -> BlobStore {
        BlobStore::new(self.file("artifacts"))
    }

    /// What has changed in the job's working tree.
    pub fn patch(&self, scope: DiffScope) -> PathBuf {
        self.diff_file(scope, "patch")
    }

    /// Where git keeps the objects that the patches are made from.
    pub fn git_scratch(&self) -> PathBuf {
        self.file("git")
    }

    pub fn diff(&self, scope: DiffScope) -> Option<Diff> {
        RESULT_FORMAT.load(&self.diff_file(scope, "diff.json")).ok()?
    }

    pub fn write_diff(&self, scope: DiffScope, diff: &Diff) -> Result<(), ConfigError> {
        RESULT_FORMAT.save(&self.diff_file(scope, "diff.json"), diff)
    }

    fn diff_file(&self, scope: DiffScope, name: &str) -> PathBuf {
        match scope {
            DiffScope::Total => self.file(name),
            DiffScope::Turn => self.file(&format!("turn-{name}")),
        }
    }

    /// The conversation at the start of its session, so that an interrupted job can be continued.
    pub fn conversation(&self) -> Option<Conversation> {
        RESULT_FORMAT.load(&self.file("conversation.json")).ok()?
    }

    pub fn write_conversation(&self, conversation: &Conversation) -> Result<(), ConfigError> {
        RESULT_FORMAT.save(&self.file("conversation.json"), conversation)
    }

    pub fn create(&self) -> Result<(), JournalError> {
        let create = || {
            ac_os::files::create_private_dir(&self.path())?;
            ac_os::files::open_lock(&self.file("lock")).map(drop)
        };
        create().map_err(JournalError::io("create", &self.path()))
    }

    /// Takes the lock, or gives `None` while another process holds it.
    pub fn try_lock(&self) -> io::Result<Option<FolderLock>> {
        let file = File::options().write(true).open(self.file("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(FolderLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn inspect(&self) -> Result<DiskState, JournalError> {
        let lock = match self.try_lock() {
            Ok(None) => return Ok(DiskState::Supervised),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            lock => lock.map_err(JournalError::io("lock", &self.path()))?,
        };
        if !self.has_started().map_err(JournalError::io("inspect", &self.path()))? {
            return Ok(DiskState::Unstarted(lock));
        }
        Ok(self.result()?.map(Box::new).map_or(DiskState::Abandoned, DiskState::Finished))
    }

    pub fn has_started(&self) -> io::Result<bool> {
        self.file("started").try_exists()
    }

    /// Reserves disk space for the result, and records that the job may run. It may not before
    /// [`sync_started`](Self::sync_started) has succeeded.
    pub fn mark_started(&self, _: &FolderLock) -> io::Result<()> {
        fs::write(self.file("result"), [b' '; RESULT_RESERVED_BYTES])?;
        File::create_new(self.file("started")).map(drop)
    }

    pub fn sync_started(&self) -> io::Result<()> {
        ac_os::files::sync_dir(&self.path())?;
        ac_os::files::sync_dir(&jobs_dir(&self.state))
    }

    /// Tells a supervisor that is not reading its control socket yet to start no program.
    pub fn mark_cancelled(&self) -> io::Result<()> {
        File::create(self.file("cancelled")).map(drop)
    }

    pub fn is_cancelled(&self) -> bool {
        self.file("cancelled").exists()
    }

    /// The file that takes the supervisor's standard error.
    pub fn supervisor_log(&self) -> PathBuf {
        self.file("supervisor.log")
    }

    /// The file that takes the supervisor's `debug` events, if they are enabled.
    pub fn supervisor_debug_log(&self) -> PathBuf {
        self.file("supervisor-debug.log")
    }

    /// Writes the result over its reserved space, and fsyncs it.
    pub fn write_result(&self, _: &FolderLock, outcome: &Outcome) -> io::Result<()> {
        let file = File::options().write(true).open(self.file("result"))?;
        let result = RESULT_FORMAT.encode(outcome)?;
        ac_os::files::write_at(&file, &result, 0)?;
        file.sync_data()?;
        let _ = ac_os::files::write_at(
            &file,
            SYNCED_MARK,
            result.len().max(RESULT_RESERVED_BYTES - 1) as u64,
        );
        Ok(())
    }

    pub fn remove(&self) -> Result<(), JournalError> {
        remove(self.path()).and(remove(self.input_dir())).and(self.remove_scratch())
    }

    pub fn remove_scratch(&self) -> Result<(), JournalError> {
        remove(self.scratch()).and(remove(self.temporary()))
    }

    fn result(&self) -> Result<Option<Outcome>, JournalError> {
        let path = self.file("result");
        let mut bytes = Vec::new();
        // Windows syncs only a file that is open for writing.
        let read = File::options().read(true).write(true).open(&path).and_then(|mut file| {
            file.read_to_end(&mut bytes)?;
            // The supervisor may have died before its fsync, and the result is about to be
            // announced.
            if bytes.ends_with(SYNCED_MARK) { Ok(()) } else { file.sync_data() }
        });
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(JournalError::io("read", &path))?,
        }
        match RESULT_FORMAT.decode(&bytes) {
            Ok(outcome) => Ok(Some(outcome)),
            Err(FormatError::Damaged(_)) => Ok(None),
            Err(source) => Err(JournalError::Format { path, source }),
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with a child that is between fork and exec.
        let _ = self.0.unlock();
    }
}

/// The cache of the files that jobs have been sent.
pub fn input_store(state: &Path) -> BlobStore {
    BlobStore::new(state.join("blobs"))
}

pub(super) fn jobs_dir(state: &Path) -> PathBuf {
    state.join("jobs")
}

fn scratch_dir(state: &Path) -> PathBuf {
    state.join("scratch")
}

fn temporary_dir(state: &Path) -> PathBuf {
    state.join("tmp")
}

fn inputs_dir(state: &Path) -> PathBuf {
    state.join("mail")
}

fn remove(dir: PathBuf) -> Result<(), JournalError> {
    ac_os::files::remove_tree(&dir).map_err(JournalError::io("remove", &dir))
}
