//! Structured records: a JSONL file for each namespace, which is only ever appended to.

use std::{
    collections::HashSet,
    fs::{File, TryLockError},
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use ac_config::{Format, FormatError};
use cap_std::fs::OpenOptions;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{MAX_FILE_BYTES, Memory, MemoryError, Query, bytes_left_on_page, json_bytes};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const FOLDER: &str = "records";
const LOCK: &str = "records/.lock";
const MAX_NAMESPACES: usize = 100;
const MAX_NAMESPACE_BYTES: usize = 64;
/// So that any record fits on a page.
const MAX_FACT_BYTES: usize = 8 << 10;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// What a record says. With its namespace, this alone decides its id.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fact {
    pub text: String,
    pub kind: String,
    pub subjects: Vec<String>,
    pub source: Option<String>,
    /// The day that it happened, if that is known.
    pub event_date: Option<String>,
    pub importance: f64,
    pub confidence: f64,
    /// The id of the record that it corrects.
    pub supersedes: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryRecord {
    id: String,
    namespace: String,
    created_at: String,
    /// A stored line stays `active`: it is a later line that supersedes it.
    status: RecordStatus,
    #[serde(flatten)]
    fact: Fact,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RecordStatus {
    Active,
    Superseded,
}

#[derive(Serialize)]
pub struct Saved {
    /// False if it was there already.
    created: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<&'static str>,
    record: MemoryRecord,
}

#[derive(Default)]
pub struct Selection<'a> {
    pub namespace: Option<&'a str>,
    pub query: Option<&'a str>,
    pub with_history: bool,
    /// How many of the selected records to pass over.
    pub offset: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    records: Vec<MemoryRecord>,
    next_offset: usize,
    eof: bool,
    /// Lines that were passed over, such as one that a crash cut short.
    damaged_lines: usize,
}

#[derive(Default)]
struct Namespace {
    records: Vec<MemoryRecord>,
    damaged_lines: usize,
    bytes: usize,
    has_partial_line: bool,
}

impl Memory {
    pub fn namespaces(&self) -> Result<Vec<String>, MemoryError> {
        let entries = match self.0.read_dir(FOLDER) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(MemoryError::io("list", FOLDER))?,
        };
        let files = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let names = files.filter_map(|file| Some(file.strip_suffix(".jsonl")?.to_owned()));
        let mut names: Vec<_> =
            names.filter(|name| file_of(name).is_ok()).take(MAX_NAMESPACES + 1).collect();
        names.sort();
        if names.len() > MAX_NAMESPACES { Err(too_many_namespaces()) } else { Ok(names) }
    }

    /// Returns a page of records, by namespace and then oldest first.
    pub fn records(&self, selection: &Selection) -> Result<Listing, MemoryError> {
        let query = selection.query.map(Query::new).transpose()?;
        let is_selected = |MemoryRecord { status, fact, .. }: &MemoryRecord| {
            let mut texts = [&fact.text].into_iter().chain(&fact.subjects);
            (selection.with_history || *status == RecordStatus::Active)
                && query.as_ref().is_none_or(|query| texts.any(|it| query.find(it).is_some()))
        };
        let names = selection.namespace.map_or_else(|| self.namespaces(), |it| Ok(vec![it.into()]));
        let mut listing = Listing::default();
        let mut bytes_left = bytes_left_on_page(&listing);
        for name in names? {
            let namespace = self.namespace(&file_of(&name)?)?;
            listing.damaged_lines += namespace.damaged_lines;
            for record in namespace.records.into_iter().filter(is_selected) {
                if listing.next_offset >= selection.offset {
                    let Some(left) = bytes_left.checked_sub(json_bytes(&record) + ",".len()) else {
                        return Ok(listing);
                    };
                    bytes_left = left;
                    listing.records.push(record);
                }
                listing.next_offset += 1;
            }
        }
        Ok(Listing { eof: true, ..listing })
    }

    pub fn save(&self, name: &str, fact: Fact) -> Result<Saved, MemoryError> {
        let file = file_of(name)?;
        let fact = fact.normalised()?;
        let id = hex::encode(&Sha256::digest(json!([name, fact]).to_string())[..10]);
        let _lock = self.lock_records()?;
        let namespace = self.namespace(&file)?;
        let find = |id: &str| namespace.records.iter().find(|record| record.id == id);
        if let Some(record) = find(&id) {
            let warning = (record.status != RecordStatus::Active)
                .then_some("this was corrected since; to go back to it, supersede the correction");
            return Ok(Saved { created: false, warning, record: record.clone() });
        }
        if let Some(old) = &fact.supersedes
            && find(old).is_none_or(|record| record.status != RecordStatus::Active)
        {
            return Err(MemoryError::Refused(format!(
                "{name} has no active record {old}; load it, and correct the newest one"
            )));
        }
        if !self.0.exists(&file) && self.namespaces()?.len() >= MAX_NAMESPACES {
            return Err(too_many_namespaces());
        }
        let created_at = format!("{:.0}", jiff::Timestamp::now());
        let record = MemoryRecord {
            id,
            namespace: name.into(),
            created_at,
            status: RecordStatus::Active,
            fact,
        };
        let json =
            FORMAT.encode(&record).map_err(|it| MemoryError::Stored(file.clone(), it.into()))?;
        let line =
            [if namespace.has_partial_line { &b"\n"[..] } else { b"" }, &json, b"\n"].concat();
        if (namespace.bytes + line.len()) as u64 > MAX_FILE_BYTES {
            return Err(MemoryError::Refused(format!("{name} is full; use another namespace")));
        }
        let append = || {
            let mut file = self.open_to_append(&file)?;
            file.write_all(&line)?;
            file.sync_all()?;
            ac_os::files::sync_open_dir(&self.0.open_dir(FOLDER)?)
        };
        append().map_err(MemoryError::io("write", &file))?;
        Ok(Saved { created: true, warning: None, record })
    }

    fn namespace(&self, file: &str) -> Result<Namespace, MemoryError> {
        let bytes = self.read_all(file)?.unwrap_or_default();
        let has_partial_line = bytes.last().is_some_and(|&last| last != b'\n');
        let mut namespace =
            Namespace { bytes: bytes.len(), has_partial_line, ..Namespace::default() };
        for line in bytes.split(|&byte| byte == b'\n').filter(|it| !it.trim_ascii().is_empty()) {
            match FORMAT.decode::<MemoryRecord>(line) {
                Ok(record) if json_bytes(&record) < bytes_left_on_page(&Listing::default()) => {
                    namespace.records.push(record);
                }
                Ok(_) | Err(FormatError::Damaged(_)) => namespace.damaged_lines += 1,
                Err(error) => return Err(MemoryError::Stored(file.into(), error)),
            }
        }
        let corrected: HashSet<_> =
            namespace.records.iter().filter_map(|it| it.fact.supersedes.clone()).collect();
        for record in namespace.records.iter_mut().filter(|it| corrected.contains(&it.id)) {
            record.status = RecordStatus::Superseded;
        }
        Ok(namespace)
    }

    /// Takes the writers' lock. Readers need none, since the worst that they can see is an
    /// unfinished last line.
    fn lock_records(&self) -> Result<File, MemoryError> {
        let file = self.0.create_dir_all(FOLDER).and_then(|()| self.open_to_append(LOCK));
        let file = file.map_err(MemoryError::io("write", FOLDER))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => {
                    return Err(MemoryError::io("lock", LOCK)(error));
                }
                Err(_) if began.elapsed() > LOCK_TIMEOUT => return Err(MemoryError::Busy),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY),
            }
        }
    }

    /// Opens a file for appending. It is opened for reading too, so that a pipe in its place does
    /// not block.
    fn open_to_append(&self, name: &str) -> io::Result<File> {
        let file =
            self.0.open_with(name, OpenOptions::new().read(true).append(true).create(true))?;
        let is_plain = file.metadata()?.is_file();
        if !is_plain {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok(file.into_std())
    }
}

impl Fact {
    /// Validates and normalises a fact, so that the same fact always has the same id.
    fn normalised(mut self) -> Result<Self, MemoryError> {
        self.text = self.text.trim().into();
        self.subjects.sort();
        self.subjects.dedup();
        let is_day =
            |it: &String| it.parse::<jiff::civil::Date>().is_ok_and(|day| day.to_string() == *it);
        let refusal = if self.text.is_empty() {
            "a record needs some text"
        } else if ![self.importance, self.confidence].iter().all(|it| (0.0..=1.0).contains(it)) {
            "importance and confidence are between 0 and 1"
        } else if !self.event_date.iter().all(is_day) {
            "an event's date is written as 2026-01-31; leave it out if it is not known"
        } else if json_bytes(&self) > MAX_FACT_BYTES {
            "a record holds at most 8 KiB; put longer text in a file under notes/"
        } else {
            return Ok(self);
        };
        Err(MemoryError::Refused(refusal.into()))
    }
}

fn file_of(namespace: &str) -> Result<String, MemoryError> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c);
    if (1..=MAX_NAMESPACE_BYTES).contains(&namespace.len()) && namespace.chars().all(is_allowed) {
        return Ok(format!("{FOLDER}/{namespace}.jsonl"));
    }
    Err(MemoryError::Refused(format!(
        "a namespace has 1 to {MAX_NAMESPACE_BYTES} small letters, digits and any of _-"
    )))
}

fn too_many_namespaces() -> MemoryError {
    MemoryError::Refused(format!("a memory has at most {MAX_NAMESPACES} namespaces"))
}
