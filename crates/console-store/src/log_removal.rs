//! Deletes the files or objects that the database has listed for removal.

use std::{fs, io, path::Path};

use crate::{LogStore, Result, Store};

/// So that other writes are not held up.
const BATCH: usize = 500;

/// Deletes the listed files. One that cannot be deleted is logged, and stays listed.
pub async fn remove_unneeded_files(store: &Store, logs: &LogStore) -> Result<()> {
    for names in store.read(|db| db.files_to_remove()).await?.chunks(BATCH).map(<[_]>::to_vec) {
        let removed = match logs {
            LogStore::Folder(folder) => remove_files(folder, names).await?,
            LogStore::Shared(parts) => parts.delete(names).await?,
        };
        store
            .write_unsynced(move |db| removed.iter().try_for_each(|name| db.record_removed(name)))
            .await?;
    }
    Ok(())
}

async fn remove_files(folder: &Path, mut names: Vec<String>) -> io::Result<Vec<String>> {
    let folder = folder.to_owned();
    let remove = move || {
        names.retain(|name| match fs::remove_file(folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::error!("cannot remove {}: {error}", folder.join(name).display());
                false
            }
            _ => true,
        });
        // Without this fsync, a power cut could bring back a file that is no longer listed.
        ac_os::files::sync_dir(&folder).map(|()| names)
    };
    ac_os::thread::background(remove).await
}
