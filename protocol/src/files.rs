//! Files that go to a job or come from one. Each is a blob, which its digest names, and a
//! [`Manifest`] gives the blobs their paths.

use std::{borrow::Cow, collections::HashMap, fmt, str::FromStr};

use derive_new::new;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{ErrorCode, Fault, is_default};

/// Entries in one manifest.
pub const MAX_FILES: usize = 50_000;
/// The sizes of a manifest's files together.
pub const MAX_TOTAL_BYTES: u64 = 10 << 30;
/// A manifest as JSON.
pub const MAX_MANIFEST_BYTES: usize = 16 << 20;
/// A path in a manifest, or a link's target.
pub const MAX_PATH_BYTES: usize = 1024;

/// A SHA-256, written in lower-case hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

/// Names a blob.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    new,
)]
#[non_exhaustive]
pub struct BlobRef {
    /// The SHA-256 of its bytes, in hex.
    pub digest: Digest,
    /// How many bytes it has.
    pub size: u64,
}

/// A tree of files. It is itself stored and sent as a blob of JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Manifest {
    /// No path is given twice, and none lies below another. Parent folders are implied.
    pub entries: Vec<Entry>,
}

/// One file, link or empty folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Entry {
    /// Relative, with `/` between its parts, none of which is empty, `.` or `..`.
    pub path: String,
    /// What is there.
    #[serde(flatten)]
    pub kind: EntryKind,
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EntryKind {
    /// A plain file.
    File {
        /// Its content.
        #[serde(flatten)]
        blob: BlobRef,
        /// It can be run as a program.
        #[serde(default, skip_serializing_if = "is_default")]
        executable: bool,
    },
    /// A symbolic link to a place inside the tree.
    Link {
        /// Relative to the link's folder. Any `..` comes first.
        target: String,
    },
    /// An empty folder.
    Folder,
}

/// What a job's artifact patterns have collected.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Artifacts {
    /// The blob that lists them. It is absent if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<BlobRef>,
    /// How many entries that has.
    pub count: u64,
    /// The sizes of its files together.
    pub bytes: u64,
    /// The patterns that matched nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<String>,
    /// A sentence for each thing that matched and is missing. At most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
}

impl Manifest {
    /// Reads a manifest, and [checks](Self::check) it.
    pub fn parse(json: &[u8]) -> Result<Self, Fault> {
        if json.len() > MAX_MANIFEST_BYTES {
            let mib = MAX_MANIFEST_BYTES >> 20;
            return Err(too_large(format!("a list of files may take at most {mib} MiB")));
        }
        let manifest: Self = serde_json::from_slice(json)
            .map_err(|error| invalid(format!("invalid manifest: {:.200}", error.to_string())))?;
        manifest.check().map(|()| manifest)
    }

    /// Refuses a manifest that is past a limit, or that could reach outside its folder.
    pub fn check(&self) -> Result<(), Fault> {
        check_size(self.entries.len(), self.bytes())?;
        let mut kinds = HashMap::new();
        for Entry { path, kind } in &self.entries {
            check_path(path)?;
            if kinds.insert(path.as_str(), kind).is_some() {
                return Err(invalid(format!("{path:?} is given twice")));
            }
            if let EntryKind::Link { target } = kind
                && link_destination(path, target).is_none()
            {
                return Err(invalid(format!("the link {path:?} leads outside its folder")));
            }
        }
        for Entry { path, .. } in &self.entries {
            let mut parents = path.match_indices('/').map(|(at, _)| &path[..at]);
            if let Some(parent) = parents.find(|parent| kinds.contains_key(parent)) {
                return Err(invalid(format!(
                    "{path:?} lies below {parent:?}, which is listed too"
                )));
            }
        }
        Ok(())
    }

    /// The blob of each file. Files with the same content give the same one.
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> {
        self.entries.iter().filter_map(|entry| match entry.kind {
            EntryKind::File { blob, .. } => Some(blob),
            EntryKind::Link { .. } | EntryKind::Folder => None,
        })
    }

    /// The sizes of its files together.
    pub fn bytes(&self) -> u64 {
        self.blobs().fold(0, |sum, blob| sum.saturating_add(blob.size))
    }
}

impl Artifacts {
    /// The most [`problems`](Self::problems) that are listed.
    pub const MAX_PROBLEMS: usize = 20;

    /// Says that nothing could be kept.
    pub fn lost(problem: String) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }

    /// A sentence for each pattern that matched nothing, and then for each problem.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unmatched =
            self.unmatched.iter().map(|it| format!("the artifact pattern {it:?} matched nothing"));
        unmatched.chain(self.problems.iter().cloned())
    }
}

/// Such as `3 files, 1.2 MiB`.
impl fmt::Display for Artifacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.count == 1 { "file" } else { "files" };
        write!(f, "{} {unit}, {}", self.count, bytesize::ByteSize(self.bytes))
    }
}

/// Refuses a number of entries, or a total size, that no manifest may have.
pub fn check_size(count: usize, bytes: u64) -> Result<(), Fault> {
    if count <= MAX_FILES && bytes <= MAX_TOTAL_BYTES {
        return Ok(());
    }
    let gib = MAX_TOTAL_BYTES >> 30;
    Err(too_large(format!(
        "a job may have at most {MAX_FILES} files of {gib} GiB in all, each way"
    )))
}

/// Refuses a path that no [`Entry`] may have.
pub fn check_path(path: &str) -> Result<(), Fault> {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
    if path.len() <= MAX_PATH_BYTES && path.split('/').all(is_name) {
        return Ok(());
    }
    Err(invalid(format!(
        "{:?} is not a relative path of at most {MAX_PATH_BYTES} bytes inside the job's folder",
        format!("{path:.200}")
    )))
}

/// The path in the tree that a link names, or `None` if that may lie outside. A `..` after a name
/// counts as outside, since the name could be another link.
pub fn link_destination(link: &str, target: &str) -> Option<String> {
    let mut parts: Vec<_> = link.split('/').collect();
    parts.pop();
    // Windows reads these as a separator and a drive.
    if target.is_empty() || target.starts_with('/') || target.contains(['\\', ':', '\0']) {
        return None;
    }
    let mut steps = target.split('/').filter(|step| !matches!(*step, "" | ".")).peekable();
    while steps.next_if_eq(&"..").is_some() {
        parts.pop()?;
    }
    parts.extend(steps);
    (target.len() <= MAX_PATH_BYTES && !parts.contains(&"..")).then(|| parts.join("/"))
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| invalid("a digest is a SHA-256 as 64 hex digits".into()))?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Digest {
    type Error = Fault;

    fn try_from(text: String) -> Result<Self, Fault> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl JsonSchema for Digest {
    fn schema_name() -> Cow<'static, str> {
        "Digest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[0-9a-f]{64}$" })
    }
}

/// The digest, a dash and the size.
impl fmt::Display for BlobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.digest, self.size)
    }
}

impl FromStr for BlobRef {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let malformed = || invalid("a blob's name is its SHA-256, a dash and its size".into());
        let (digest, size) = text.split_once('-').ok_or_else(malformed)?;
        Ok(Self::new(digest.parse()?, size.parse().map_err(|_| malformed())?))
    }
}

fn invalid(message: String) -> Fault {
    Fault::new(ErrorCode::Invalid, message)
}

fn too_large(message: String) -> Fault {
    Fault::new(ErrorCode::TooLarge, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(entries: Value) -> Result<Manifest, String> {
        let json = json!({ "entries": entries }).to_string();
        Manifest::parse(json.as_bytes()).map_err(|fault| fault.message)
    }

    fn file(path: &str, size: u64) -> Value {
        json!({ "path": path, "type": "file", "digest": "ab".repeat(32), "size": size })
    }

    fn link(path: &str, target: &str) -> Value {
        json!({ "path": path, "type": "link", "target": target })
    }

    #[test]
    fn no_entry_can_lie_outside_the_folder() {
        for path in ["", "/etc/passwd", "../x", "a/../../x", "a//b", "./a", "a/", "a\0"] {
            assert!(parse(json!([file(path, 1)])).is_err(), "{path:?}");
        }
        for target in ["/etc", "../../x", "b/../../..", "c/..", "..\\..\\x", "C:/x", ""] {
            assert!(parse(json!([link("a/l", target)])).is_err(), "{target:?}");
        }
        let through_a_link = parse(json!([link("a", "b"), file("a/x", 1)])).unwrap_err();
        assert!(through_a_link.contains("lies below"), "{through_a_link}");
        assert!(parse(json!([file("a", 1), link("a", "b")])).unwrap_err().contains("twice"));
    }

    #[test]
    fn a_link_inside_the_folder_is_taken() {
        assert_eq!(link_destination("a/b/l", "../c/./d").as_deref(), Some("a/c/d"));
        assert_eq!(parse(json!([link("a/l", "../b"), file("b", 3)])).unwrap().bytes(), 3);
    }

    #[test]
    fn sizes_that_would_overflow_are_past_the_limit() {
        let refusal = parse(json!([file("a", u64::MAX), file("b", 2)])).unwrap_err();
        assert!(refusal.contains("10 GiB"), "{refusal}");
    }
}
