//! How one end asks the other for a part of a blob, or an agent asks for a secret.
//!
//! A fetch changes nothing and does not outlive its connection. The asker fetches what it still
//! lacks on the next one.

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blob, Fault, Id, files::BlobRef};

/// The most bytes that one fetch may ask for.
pub const MAX_FETCH_BYTES: u32 = 512 << 10;
/// Fetches that one end may have unanswered. A further one is refused as `busy`.
pub const MAX_OPEN_FETCHES: usize = 32;

/// Asks for a part of one of a job's files, of its artifacts, or of a manifest of those.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct FetchBlob {
    /// New each time.
    pub id: Id,
    /// The job.
    pub job: Id,
    /// The blob.
    pub blob: BlobRef,
    /// Where the part starts.
    pub offset: u64,
    /// How many bytes it has.
    pub length: u32,
}

/// Asks for the value of one of a job's secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct FetchSecret {
    /// New each time.
    pub id: Id,
    /// The job, or the first job of its conversation.
    pub job: Id,
    /// The secret.
    pub name: String,
}

/// The answer to a fetch. Its whole body travels in `part` frames, so that it delays nothing else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fetched {
    /// The fetch's id.
    pub id: Id,
    /// The bytes, or the secret's value as UTF-8.
    pub body: Blob,
    /// Present in a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

impl Fetched {
    /// Answers or refuses the fetch with this id.
    pub fn new(id: Id, result: Result<Blob, Fault>) -> Self {
        match result {
            Ok(body) => Self { id, body, error: None },
            Err(fault) => Self { id, body: Blob::default(), error: Some(fault) },
        }
    }
}
