//! Converts the logs of data version 1, which hold the records of the API's binary stream.
//!
//! A new file is fsynced, then the database is switched to it, and only then is the old file
//! deleted. So after an interruption at any step, the next start continues and nothing is lost.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use ac_console_api::record::Record;
use ac_protocol::{job::Event, limits::MAX_EVENT_BYTES};
use bytes::BytesMut;

use ac_log::LogFile;

use crate::{
    ConvertedLog, Db, JobLog, LogStore, OldLog, OpenError, Result, Store, crash_point,
    job_log::READ_BYTES, remove_unneeded_files,
};

/// Logs in one transaction. Most are small, and syncing them together is far quicker.
const BATCH: u32 = 200;
/// A batch ends early at this size, so that little disk is needed twice.
const BATCH_BYTES: u64 = 64 << 20;

pub async fn convert_old_logs(store: &Store, folder: &Path) -> Result<(), OpenError> {
    let failed = |error| OpenError::io("convert the logs in", folder)(io::Error::other(error));
    loop {
        remove_unneeded_files(store, &LogStore::Folder(folder.into())).await.map_err(failed)?;
        let old = store.read(|db| db.logs_to_convert(BATCH)).await.map_err(failed)?;
        let Some(first) = old.first() else { return Ok(()) };
        tracing::info!("converting logs to the format with checksums, from number {}", first.job);
        let logs = folder.to_owned();
        let converted = ac_os::thread::blocking(move || convert_batch(&logs, &old)).await?;
        crash_point("logs-converted");
        let switch = move |db: Db| converted.iter().try_for_each(|log| db.switch_log(log));
        store.write(switch).await.map_err(failed)?;
        crash_point("logs-switched");
    }
}

fn convert_batch(folder: &Path, old: &[OldLog]) -> Result<Vec<ConvertedLog>, OpenError> {
    let mut converted = Vec::new();
    let mut bytes = 0;
    for log in old {
        let path = folder.join(log.file_name());
        converted.push(
            convert(&path, log, &JobLog::new(folder, log.job))
                .map_err(OpenError::io("convert", &path))?,
        );
        crash_point("log-written");
        bytes += log.bytes;
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    let mut written = converted.iter().filter(|log| log.end.cursor > 0);
    written
        .try_for_each(|log| LogFile::new(folder.join(JobLog::file_name(log.old.job)), 0).sync())
        .and_then(|()| ac_os::files::sync_dir(folder))
        .map_err(OpenError::io("sync", folder))?;
    Ok(converted)
}

fn convert(path: &Path, old: &OldLog, new: &JobLog) -> io::Result<ConvertedLog> {
    let mut log = ConvertedLog { old: *old, ..ConvertedLog::default() };
    let mut source = File::open(path).map(|file| file.take(old.bytes));
    // One log that cannot be read must not keep the console from starting.
    let mut read = |chunk: &mut [u8]| {
        let read =
            source.as_mut().map_err(|error| error.kind().into()).and_then(|it| it.read(chunk));
        read.unwrap_or_else(|error: io::Error| {
            tracing::error!("cannot read {}: {error}", path.display());
            0
        })
    };
    let mut unread = BytesMut::new();
    let mut chunk = vec![0; READ_BYTES];
    let mut position = 0;
    // No valid record is as long as a chunk, so more unparsed bytes than that mean damage.
    while unread.len() < READ_BYTES
        && let len @ 1.. = read(&mut chunk)
    {
        unread.extend_from_slice(&chunk[..len]);
        let start = log.end;
        let mut events = Vec::new();
        while let Some((event, len)) = take_event(&mut unread) {
            position += len;
            log.end.advance(&event);
            if position <= old.usage_cursor {
                log.usage_cursor = log.end.cursor;
            }
            events.push(event);
        }
        new.write(start.cursor, &events)?;
        if log.end.is_due_after(&start) {
            log.checkpoints.push(log.end);
        }
    }
    if position < old.bytes {
        let gap =
            Event::gap("the rest of this output was damaged or missing on the console's disk");
        new.write(log.end.cursor, std::slice::from_ref(&gap))?;
        log.end.advance(&gap);
        log.is_damaged = true;
        tracing::error!("not all of {} could be converted, so it is left as it is", path.display());
    }
    Ok(log)
}

/// Takes a valid record off the front, and returns it with its length.
fn take_event(unread: &mut BytesMut) -> Option<(Event, u64)> {
    let (kind, data, len) = Record::peek(unread)?;
    let kind = str::from_utf8(kind).ok()?.parse().ok().filter(|_| data.len() <= MAX_EVENT_BYTES)?;
    Some((Event::new(kind, Record::take(unread)?.data.into()), len as u64))
}
