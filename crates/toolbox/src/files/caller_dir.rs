//! A file of one caller's own notes.

use std::path::PathBuf;

use ac_config::{ConfigError, Format};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::Context;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::OwnedMutexGuard;

use super::change;

/// No other call opens the same notes until these are dropped.
pub struct Notes<T> {
    pub content: T,
    path: PathBuf,
    format: Format,
    _turn: OwnedMutexGuard<()>,
}

impl<T: Default + Serialize + DeserializeOwned> Notes<T> {
    pub fn open(context: &Context, file: &str, format: Format) -> Result<Self, Fault> {
        let path = context.caller_dir().join(file);
        let turn = change::turn(&path);
        let content = format.load(&path).map_err(internal)?.unwrap_or_default();
        Ok(Self { content, path, format, _turn: turn })
    }

    pub fn save(&self) -> Result<(), Fault> {
        self.format.save(&self.path, &self.content).map_err(internal)
    }
}

/// Short enough for a model to copy.
pub fn new_id(kind: &str) -> String {
    format!("{kind}-{}", hex::encode(ac_os::random::<5>()))
}

/// Names the ids that there are, for a caller that has lost its own.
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
