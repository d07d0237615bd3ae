//! JSON files that carry their format's version.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::ConfigError;

/// The version of something stored, and the oldest version whose reader can still open it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Format {
    pub version: u16,
    pub oldest_reader: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error(transparent)]
    TooNew(#[from] ac_os::format::TooNew),
    #[error("it is damaged")]
    Damaged(#[from] serde_json::Error),
}

/// Unlike [`Stamped`], it keeps no copy of the other fields while it is read.
#[derive(Deserialize)]
struct Stamp {
    format: Format,
}

#[derive(Serialize)]
struct Stamped<T> {
    format: Format,
    #[serde(flatten)]
    content: T,
}

impl Format {
    /// Serialises content as a JSON object whose first field is this format.
    pub fn encode(self, content: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Stamped { format: self, content })
    }

    /// Reads what [`encode`](Self::encode) wrote, looking at the format before anything else.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, FormatError> {
        let stored = serde_json::from_slice::<Stamp>(bytes)?.format;
        self.check_reads(stored)?;
        Ok(serde_json::from_slice(bytes)?)
    }

    /// Refuses something that was stored in a format too new for this one's reader.
    pub fn check_reads(self, stored: Self) -> Result<(), ac_os::format::TooNew> {
        ac_os::format::check(self.version, stored.version, stored.oldest_reader)
    }

    /// Reads a file in this format, or gives `None` if there is no such file.
    pub fn load<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>, ConfigError> {
        match fs::read(path) {
            Ok(bytes) => self
                .decode(&bytes)
                .map(Some)
                .map_err(|source| ConfigError::Stored { path: path.to_owned(), source }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(ConfigError::io("read", path)(error)),
        }
    }

    /// Replaces a file atomically and durably. Only its owner can read it.
    pub fn save(self, path: &Path, content: &impl Serialize) -> Result<(), ConfigError> {
        let write = || ac_os::files::replace(path, &self.encode(content)?);
        write().map_err(ConfigError::io("write", path))
    }
}
