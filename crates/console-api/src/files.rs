//! The files that are sent to jobs, and their artifacts.

use ac_protocol::files::{Artifacts, BlobRef, Entry};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far the console is with the files of a manifest.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FilesState {
    /// The value for a job's `files`, which can be used once nothing is missing.
    pub files: BlobRef,
    pub missing: Vec<BlobState>,
}

/// How much the console has of a blob.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct BlobState {
    #[serde(flatten)]
    pub blob: BlobRef,
    /// Where the next piece must start.
    pub offset: u64,
    /// It is whole, checked and stored.
    pub stored: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ArtifactList {
    #[serde(flatten)]
    pub summary: Artifacts,
    /// By path.
    pub entries: Vec<Entry>,
}
