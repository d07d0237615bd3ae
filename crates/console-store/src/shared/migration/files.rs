//! Copies the logs and the blobs, and reads each back.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use ac_os::thread::blocking;
use ac_protocol::files::BlobRef;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Migrated;
use crate::{
    Db, Folder, JobLog, OpenError, Result, crash_point,
    shared::{
        Parts, Shared, SharedBlobs, blobs,
        parts::{MAX_PART_BYTES, MIN_OBJECT_BYTES, OBJECTS_AT_ONCE},
        unusable,
    },
};

/// Each log's job and length.
type Logs = Vec<(i64, i64)>;

/// The logs and the blobs that the folder has.
pub fn list(db: Db, folder: &Folder) -> Result<(Logs, BTreeSet<BlobRef>), OpenError> {
    let is_current = db
        .first("PRAGMA user_version", [], |row| row.get::<u32>(0))?
        .is_some_and(|it| it as u16 > 1);
    if !is_current || !db.logs_to_convert(1)?.is_empty() {
        return Err(OpenError::Unusable(
            "its data is an earlier release's; start the console once with this one, and stop it"
                .into(),
        ));
    }
    let logs =
        db.all("SELECT seq, log_bytes FROM jobs WHERE log_bytes > 0", [], |row| row.try_into())?;
    let names: Vec<String> =
        db.all("SELECT name FROM blobs WHERE uses > 0", [], |row| row.get(0))?;
    Ok((
        logs,
        names
            .iter()
            .flat_map(|name| name.parse())
            .filter(|&blob| folder.blobs().has(blob))
            .collect(),
    ))
}

pub async fn copy(
    shared: &Shared,
    folder: &Folder,
    logs: Logs,
    blobs: BTreeSet<BlobRef>,
) -> Result<Migrated> {
    let (parts, dir) = (&shared.parts, folder.logs());
    let mut migrated =
        Migrated { logs: logs.len() as u64, files: blobs.len() as u64, ..Migrated::default() };
    // The console may have run, and removed some, since an earlier attempt.
    let owners =
        logs.iter().map(|it| JobLog::owner(it.0)).chain(blobs.iter().map(|&it| blobs::owner(it)));
    let owners = BTreeSet::from_iter(owners);
    let forget_others = move |db: Db| {
        let stored: Vec<String> =
            db.all("SELECT DISTINCT owner FROM parts", [], |row| row.get(0))?;
        stored.iter().filter(|it| !owners.contains(*it)).try_for_each(|it| db.remove_parts(it))
    };
    parts.store.write(forget_others).await?;

    let mut copies = stream::iter(logs)
        .map(|(job, length)| copy_log(parts, &dir, job, length.cast_unsigned()))
        .buffer_unordered(OBJECTS_AT_ONCE);
    while let Some(bytes) = copies.try_next().await? {
        migrated.bytes += bytes;
        crash_point("log-migrated");
    }
    let target = SharedBlobs { parts: parts.clone(), scratch: dir.clone() };
    target.add_from(&folder.blobs(), target.missing(blobs.clone()).await?).await?;
    for blob in blobs {
        let path = folder.blobs().path(blob);
        verify(
            parts,
            &blobs::owner(blob),
            blocking(move || ac_blobs::blob_of(File::open(path)?)).await?,
        )
        .await?;
        migrated.bytes += blob.size;
    }
    Ok(migrated)
}

/// Returns its size. What its file lacks reads as a gap there too.
async fn copy_log(parts: &Parts, dir: &Path, job: i64, length: u64) -> Result<u64> {
    let (owner, path) = (JobLog::owner(job), dir.join(JobLog::file_name(job)));
    let records = move |start: u64, length: u64| -> io::Result<Box<dyn Read + Send>> {
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Box::new(io::empty()));
            }
            file => file?,
        };
        file.seek(SeekFrom::Start(ac_log::HEADER_BYTES + start))?;
        Ok(Box::new(file.take(length)))
    };
    let name = [owner.clone()];
    let mut start = parts.store.read(move |db| db.ends_of_parts(&name)).await?[0].unwrap_or(0);
    while start < length {
        let (mut source, mut bytes) =
            (records(start, (length - start).min(MAX_PART_BYTES as u64))?, Vec::new());
        let bytes =
            Bytes::from(blocking(move || source.read_to_end(&mut bytes).map(|_| bytes)).await?);
        if bytes.is_empty() {
            break;
        }
        let (part, name) =
            (parts.put(&owner, start, bytes, MIN_OBJECT_BYTES).await?, owner.clone());
        start = part.end();
        parts
            .store
            .write_own_rows(ac_database::Durability::Synced, move |db| db.add_part(&name, &part))
            .await?;
    }
    let source = records(0, length)?;
    let expected = blocking(move || ac_blobs::blob_of(source)).await?;
    verify(parts, &owner, expected).await.map(|()| expected.size)
}

/// A copy that differs is deleted, so that the next run makes it again.
async fn verify(parts: &Parts, owner: &str, expected: BlobRef) -> Result<()> {
    let name = [owner.to_owned()];
    let length = parts.store.read(move |db| db.ends_of_parts(&name)).await?[0].unwrap_or(0);
    if blobs::digest(parts, owner, length, Bytes::new()).await? == expected {
        return Ok(());
    }
    let name = owner.to_owned();
    parts.store.write(move |db| db.remove_parts(&name)).await?;
    Err(unusable(format!("the copy of {owner} differs from the original; run this again")))
}
