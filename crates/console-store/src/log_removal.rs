//! Deletes the log files that the database has listed for removal.

use std::{fs, io, path::Path};

use crate::{Result, Store};

/// Deletes the listed files. One that cannot be deleted is logged, and stays listed.
pub async fn remove_unneeded_files(store: &Store, folder: &Path) -> Result<()> {
    let mut names = store.read(|db| db.files_to_remove()).await?;
    if names.is_empty() {
        return Ok(());
    }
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
    let removed = ac_os::thread::background(remove).await?;
    store
        .write_unsynced(move |db| removed.iter().try_for_each(|name| db.record_removed(name)))
        .await
}
