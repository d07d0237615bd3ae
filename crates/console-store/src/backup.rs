//! Copying a console's folder as it was at one moment, whether or not the console runs.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use rusqlite::{Connection, OpenFlags};

use crate::{
    JobLog, OldLog, OpenError, Result,
    db::{SCHEMA, unusable},
    folder,
};

/// Copies a data folder, and returns the number of logs. `to` must not exist, and appears only when
/// the copy is complete.
pub fn backup(dir: &Path, to: &Path) -> Result<usize, OpenError> {
    if to.exists() {
        let taken = io::Error::new(io::ErrorKind::AlreadyExists, "it exists; name a new folder");
        return Err(OpenError::io("create", to)(taken));
    }
    if dir.join(folder::REPLICA).exists() {
        return Err(OpenError::Unusable("this console is a replica, whose data is not here; back up its database and its object store".into()));
    }
    let source = dir.join(folder::DATABASE);
    source.metadata().map_err(OpenError::io("read", &source))?;
    let parent = to.parent().unwrap_or(to);
    let staging = fs::create_dir_all(parent)
        .and_then(|()| tempfile::TempDir::with_prefix_in(".backup", parent));
    let staging = staging.map_err(OpenError::io("write in", parent))?;
    let copy = staging.path().join("copy");
    let logs = Path::new(folder::LOGS);
    ac_os::files::create_private_dir(&copy.join(logs)).map_err(OpenError::io("create", &copy))?;

    let database = copy.join(folder::DATABASE);
    let original = Connection::open_with_flags(&source, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    SCHEMA.check(&original).map_err(unusable(&source))?;
    original.execute("VACUUM INTO ?", [database.to_string_lossy()])?;
    let connection = Connection::open(&database)?;
    // The copy is not migrated, so that one made before an upgrade is a way back from it.
    let version = SCHEMA.check(&connection).map_err(unusable(&source))?;
    // A console then knows it for a backup even if it is written over the original file.
    connection.execute("UPDATE console SET place = ''", [])?;
    let is_converting =
        version > 1 && connection.prepare("SELECT 1 FROM logs_to_convert")?.exists([])?;
    let log_lengths: Vec<(i64, i64)> = connection
        .prepare("SELECT seq, log_bytes FROM jobs WHERE log_bytes > 0")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    // A log only grows, so its prefix matches the copy of the database.
    for &(job, len) in &log_lengths {
        let name = logs.join(if version > 1 {
            JobLog::file_name(job)
        } else {
            OldLog { job, ..OldLog::default() }.file_name()
        });
        match copy_prefix(
            &dir.join(&name),
            &copy.join(&name),
            ac_log::HEADER_BYTES + len.cast_unsigned(),
        ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let sql = "UPDATE jobs SET log_bytes = 0, ledger_bytes = 0, log_expired = 1 WHERE seq = ? AND ended";
                connection.execute(sql, [job])?;
            }
            copied => copied.map_err(OpenError::io("copy", &dir.join(&name)))?,
        }
    }
    if is_converting || SCHEMA.check(&original).map_err(unusable(&source))? != version {
        let cause =
            io::Error::other("an upgrade is converting it; try again once the console serves");
        return Err(OpenError::io("copy", dir)(cause));
    }
    if version > 1 {
        copy_blobs(&connection, dir, &copy)?;
    }
    for name in folder::SECRETS.into_iter().filter(|name| dir.join(name).exists()) {
        copy_prefix(&dir.join(name), &copy.join(name), u64::MAX)
            .map_err(OpenError::io("copy", &dir.join(name)))?;
    }
    let count = log_lengths.len();
    let finish = || {
        File::options().write(true).open(&database)?.sync_all()?;
        [&copy.join(logs), &copy].into_iter().try_for_each(|dir| ac_os::files::sync_dir(dir))?;
        fs::rename(&copy, to)?;
        ac_os::files::sync_dir(parent)
    };
    connection.close().map_err(|(_, error)| error)?;
    finish().map(|()| count).map_err(OpenError::io("create", to))
}

/// Copies the blobs that the copy of the database knows. One can still be on its way, or have gone.
fn copy_blobs(database: &Connection, dir: &Path, copy: &Path) -> Result<(), OpenError> {
    let [from, to] = [dir, copy].map(|folder| folder.join(folder::BLOBS));
    ac_os::files::create_private_dir(&to).map_err(OpenError::io("create", &to))?;
    let mut names = database.prepare("SELECT name FROM blobs WHERE uses > 0")?;
    for name in names.query_map([], |row| row.get::<_, String>(0))? {
        let name = name?;
        match copy_prefix(&from.join(&name), &to.join(&name), u64::MAX) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            copied => copied.map_err(OpenError::io("copy", &from.join(&name)))?,
        }
    }
    ac_os::files::sync_dir(&to).map_err(OpenError::io("create", &to))
}

fn copy_prefix(from: &Path, to: &Path, len: u64) -> io::Result<()> {
    let source = File::open(from)?;
    let mut copy = File::create_new(to)?;
    copy.set_permissions(source.metadata()?.permissions())?;
    io::copy(&mut source.take(len), &mut copy)?;
    copy.sync_all()
}
