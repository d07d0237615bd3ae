//! Copies an embedded console to the shared storage, and checks the copy. Its folder is only read.
//!
//! Logs and blobs go first, and a further run goes on from those that are there. The tables follow in
//! one transaction, so the console can be served only when all of it has arrived.

mod files;
mod tables;

use std::path::PathBuf;

use ac_os::thread::blocking;
use serde::Serialize;

use super::{Shared, SharedSettings};
use crate::{Db, Folder, OpenError, crash_point, folder, sql::Connection};

/// What has been copied and read back.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Migrated {
    pub rows: u64,
    pub logs: u64,
    pub files: u64,
    /// Of the logs and the files.
    pub bytes: u64,
    /// The machines that have a port of their own, which replicas do not serve.
    pub relay_ports: Vec<String>,
}

/// The console must not be running, and is kept from starting meanwhile.
pub async fn migrate(dir: PathBuf, settings: SharedSettings) -> Result<Migrated, OpenError> {
    if !dir.join(folder::DATABASE).exists() {
        return Err(OpenError::Unusable(format!("{} has no console to move", dir.display())));
    }
    let folder = blocking(move || Folder::lock(&dir)).await?;
    let source = folder.open_read_only()?;
    let id = Db::of(Connection::Sqlite(&source)).console_id()?;
    let (logs, blobs) = files::list(Db::of(Connection::Sqlite(&source)), &folder)?;

    let shared = Shared::connect(&settings, id.clone()).await?;
    if Some(&shared.identity.console) != id.as_ref() {
        return Err(OpenError::Unusable(
            "the database has another console; give an empty one".into(),
        ));
    } else if shared.parts.store.read(|db| db.console_id()).await?.is_some() {
        return Err(OpenError::Unusable(
            "this console has been moved there already, and may have changed since".into(),
        ));
    }
    let mut migrated = files::copy(&shared, &folder, logs, blobs).await?;
    shared.parts.store.write(|db| db.execute("DELETE FROM key_files", [])).await?;
    shared.store_key_files(&folder).await?;
    crash_point("files-migrated");

    let path = folder.path(folder::DATABASE);
    let place = ac_os::files::identity(&path).map_err(OpenError::io("inspect", &path))?;
    let copy = move |to: Db| {
        let from = Db::of(Connection::Sqlite(&source));
        migrated.rows = tables::copy(from, to)?;
        migrated.relay_ports = to.all(
            "UPDATE machines SET relay_port = NULL WHERE relay_port NOTNULL RETURNING name",
            [],
            |row| row.get(0),
        )?;
        if from.is_copy(&place)? {
            to.fence_restored_work()?;
        }
        crash_point("tables-migrated");
        Ok(migrated)
    };
    Ok(shared.parts.store.write(copy).await?)
}
