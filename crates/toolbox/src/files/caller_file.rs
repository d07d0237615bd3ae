//! A JSON file in a caller's own folder, such as its plans or its index of snapshots.

use std::path::PathBuf;

use ac_config::{ConfigError, Format};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::Context;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::OwnedMutexGuard;

use super::change;

/// The file's content. It stays locked against other calls until this is dropped.
pub struct CallerFile<T> {
    pub content: T,
    path: PathBuf,
    format: Format,
    _lock: OwnedMutexGuard<()>,
}

impl<T: Default + Serialize + DeserializeOwned> CallerFile<T> {
    pub fn open(context: &Context, file: &str, format: Format) -> Result<Self, Fault> {
        let path = context.caller_dir().join(file);
        let lock = change::lock(&path);
        let content = format.load(&path).map_err(internal)?.unwrap_or_default();
        Ok(Self { content, path, format, _lock: lock })
    }

    pub fn save(&self) -> Result<(), Fault> {
        self.format.save(&self.path, &self.content).map_err(internal)
    }
}

/// Makes a random id that is short enough for a model to copy.
pub fn new_id(kind: &str) -> String {
    format!("{kind}-{}", hex::encode(ac_os::random::<5>()))
}

/// Makes a not-found error that lists the existing ids, for a caller that has lost its id.
pub fn no_such<'a>(kind: &str, ids: impl Iterator<Item = &'a str>) -> Fault {
    let ids: Vec<_> = ids.collect();
    Fault::new(
        ErrorCode::NotFound,
        format!("no such {kind}; those kept, oldest first, are {ids:?}"),
    )
}

fn internal(error: ConfigError) -> Fault {
    Fault::new(ErrorCode::Internal, describe(&error))
}
