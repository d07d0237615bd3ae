//! The audit log: one JSON object to a line, each with the hash of the one before it.
//!
//! A line ends in `,"hash":"…"}`, which is the SHA-256 of all of the line before that. The daemon,
//! an upgrader and the owner's commands all append, each under a file lock.

mod verify;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_config::masking;
use ac_protocol::{Timestamp, frame::AuditHead};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
pub use verify::verify;

static EVENT_COUNTS: LazyLock<watch::Sender<BTreeMap<String, u64>>> =
    LazyLock::new(Default::default);

const FORMAT: u32 = 1;
const MAX_FILE_BYTES: u64 = 8 << 20;
const KEPT_FILES: usize = 16;
/// A longer detail is replaced by its start and its hash.
const MAX_DETAIL_BYTES: usize = 24 << 10;
/// Most lines are far shorter than they may be, so a small read comes first.
const TAIL_READS: [u64; 2] = [4 << 10, 64 << 10];
const CURRENT: &str = "audit.jsonl";
const HASH_KEY: &str = r#","hash":""#;
/// Older files were removed, and the chain now starts after the entry that this names.
const PRUNED: &str = "audit.pruned";
/// The console was told of an entry that the log no longer has.
const LOST: &str = "audit.lost";

#[derive(Debug, Clone)]
pub struct Audit {
    dir: PathBuf,
    max_file_bytes: u64,
}

/// What every entry has.
#[derive(Debug, Deserialize)]
pub struct Entry {
    pub seq: u64,
    pub at: Timestamp,
    pub event: String,
    prev: String,
    pub hash: String,
    #[serde(default)]
    pub detail: Value,
}

impl Audit {
    pub fn of(state: &Path) -> Self {
        Self { dir: state.join("audit"), max_file_bytes: MAX_FILE_BYTES }
    }

    /// Appends an entry. A failure is only logged, since a full disk must not stop a cancel.
    pub fn record(&self, event: &str, mut detail: Value) {
        EVENT_COUNTS
            .send_modify(|event_counts| *event_counts.entry(event.into()).or_default() += 1);
        masking::current().mask_json(&mut detail);
        let text = detail.to_string();
        if text.len() > MAX_DETAIL_BYTES {
            let start = &text[..text.floor_char_boundary(MAX_DETAIL_BYTES / 8)];
            detail = json!({ "start": start, "sha256": hex::encode(Sha256::digest(&text)) });
        }
        if let Err(error) = self.append(event, detail) {
            tracing::error!("cannot write {event} to the audit log: {error}");
        }
    }

    /// How often this process has recorded each event.
    pub fn event_counts() -> watch::Receiver<BTreeMap<String, u64>> {
        EVENT_COUNTS.subscribe()
    }

    /// Records the rules that differ between two summaries of the policy, if any do.
    pub fn record_policy_change(&self, old: &Value, new: &Value) {
        let changed =
            new.as_object().into_iter().flatten().filter(|(key, value)| old[key] != **value);
        let changed: serde_json::Map<_, _> =
            changed.map(|(key, value)| (key.clone(), value.clone())).collect();
        if !changed.is_empty() {
            self.record("policy.changed", changed.into());
        }
    }

    pub fn head(&self) -> Option<AuditHead> {
        self.files().iter().rev().find_map(|path| last_entry(&mut File::open(path).ok()?).ok()?.0)
    }

    /// Returns a head that is synced, marked if the log has lost the entry that was `reported` to a console.
    pub fn head_after(&self, reported: Option<&AuditHead>) -> Option<AuditHead> {
        let lost = reported.filter(|head| !self.holds(head)).map(|head| head.seq);
        if let Some(seq) = lost {
            tracing::error!(
                "the audit log has been cut or rewritten: it lacks entry {seq}, which the console was told of"
            );
            self.record(LOST, json!({ "seq": seq }));
        }
        let mut head = self.head()?;
        head.lost = lost;
        // Otherwise a power cut could take an entry that the console knows, which looks like tampering.
        let synced =
            self.sync().inspect_err(|it| tracing::error!("cannot sync the audit log: {it}"));
        synced.ok().map(|()| head)
    }

    fn sync(&self) -> io::Result<()> {
        match File::options().append(true).open(self.dir.join(CURRENT)) {
            // It has just been rotated, which syncs it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => file?.sync_data()?,
        }
        self.dir.ancestors().take(2).try_for_each(ac_os::files::sync_dir)
    }

    /// Whether the log has this entry, or has aged past it.
    pub fn holds(&self, head: &AuditHead) -> bool {
        if self.head().is_some_and(|own| own.seq == head.seq && own.hash == head.hash) {
            return true;
        }
        let ending = format!("{HASH_KEY}{}\"}}", head.hash);
        let has_it = |path: &PathBuf| lines(path).any(|line| line.ends_with(ending.as_bytes()));
        let files = self.files();
        let oldest = || lines(files.first()?).next().and_then(|line| Entry::parse(&line));
        files.iter().rev().any(has_it) || oldest().is_some_and(|entry| entry.seq > head.seq)
    }

    /// The log's lines, oldest first, each with its file.
    pub fn lines(&self) -> impl Iterator<Item = (PathBuf, Vec<u8>)> + use<> {
        self.files().into_iter().flat_map(|path| lines(&path).map(move |line| (path.clone(), line)))
    }

    fn lock(&self) -> io::Result<File> {
        ac_os::files::lock(&self.dir.join("audit.lock"))
    }

    fn append(&self, event: &str, detail: Value) -> io::Result<()> {
        let lock = self.lock()?;
        let appended = self.append_locked(event, detail).and_then(|(head, len)| {
            if len >= self.max_file_bytes { self.rotate(head.seq) } else { Ok(()) }
        });
        // Closing alone would leave the lock with a child that is between fork and exec.
        // Wine reports a failure after it has unlocked, and the entry stands either way.
        let _ = lock.unlock();
        appended
    }

    fn append_locked(&self, event: &str, detail: Value) -> io::Result<(AuditHead, u64)> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.dir.join(CURRENT))?;
        let (last, whole) = last_entry(&mut file)?;
        let last = last.or_else(|| self.head()).unwrap_or_else(|| AuditHead::new(0, String::new()));
        let seq = last.seq + 1;
        let entry = json!({ "v": FORMAT, "seq": seq, "at": ac_os::now(), "event": event, "detail": detail, "prev": last.hash });
        let mut line = entry.to_string();
        line.pop();
        let hash = hex::encode(Sha256::digest(&line));
        line += &format!("{HASH_KEY}{hash}\"}}\n");
        // Cut off a partial line that a crash or a full disk has left.
        if file.seek(SeekFrom::End(0))? != whole {
            file.set_len(whole)?;
            file.seek(SeekFrom::Start(whole))?;
        }
        file.write_all(line.as_bytes())?;
        Ok((AuditHead::new(seq, hash), whole + line.len() as u64))
    }

    fn rotate(&self, last: u64) -> io::Result<()> {
        File::options().append(true).open(self.dir.join(CURRENT))?.sync_data()?;
        fs::rename(self.dir.join(CURRENT), self.dir.join(format!("audit-{last:020}.jsonl")))?;
        for oldest in self.files().iter().rev().skip(KEPT_FILES).rev() {
            if let Some(AuditHead { seq, hash, .. }) = last_entry(&mut File::open(oldest)?)?.0 {
                self.append_locked(PRUNED, json!({ "seq": seq, "hash": hash }))?;
            }
            fs::remove_file(oldest)?;
        }
        Ok(())
    }

    /// The log's files, oldest first. A hyphen sorts before a dot, so the current one is last.
    fn files(&self) -> Vec<PathBuf> {
        let paths =
            fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> =
            paths.filter(|path| path.extension().is_some_and(|end| end == "jsonl")).collect();
        files.sort();
        files
    }
}

impl Entry {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}

/// The whole lines of a file.
fn lines(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    let mut reader = File::open(path).ok().map(BufReader::new);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader.as_mut()?.read_until(b'\n', &mut line).ok()?;
        (line.pop()? == b'\n').then_some(line)
    })
}

/// A file's last entry, and where its last whole line ends.
fn last_entry(file: &mut File) -> io::Result<(Option<AuditHead>, u64)> {
    let len = file.seek(SeekFrom::End(0))?;
    let mut whole = 0;
    for size in TAIL_READS {
        let start = file.seek(SeekFrom::Start(len.saturating_sub(size)))?;
        let mut tail = Vec::new();
        file.read_to_end(&mut tail)?;
        let end = memchr::memrchr(b'\n', &tail).map_or(0, |at| at + 1);
        whole = start + end as u64;
        if let Some(entry) = tail[..end].rsplit(|&byte| byte == b'\n').find_map(Entry::parse) {
            return Ok((Some(AuditHead::new(entry.seq, entry.hash)), whole));
        }
    }
    Ok((None, whole))
}
