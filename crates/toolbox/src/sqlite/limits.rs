//! Bounds on a statement's time, memory and disk.
//!
//! SQLite's own limit on memory is one for the whole process, and would fail the journal's writes
//! too. So memory is bounded by the size of the compiled statement instead.

use std::{
    env,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use ac_os::files::free_space;
use rusqlite::{Connection, config::DbConfig, limits::Limit};

use super::error::SqlError;

const MAX_TIME: Duration = Duration::from_secs(10);
/// For another program's lock on the database.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// Shared out among a statement's instructions, each of which can hold a value.
const MEMORY_BYTES: usize = 256 << 20;
/// Also for a row. Searching one value in another cannot be interrupted, and is quadratic.
const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_SQL_BYTES: i32 = 256 << 10;
const MAX_INSTRUCTIONS: usize = 50_000;
/// Each sort or temporary table has a cache of 2 MB before it goes to disk.
const MAX_SCRATCH_TABLES: usize = 64;
const SCRATCH_OPCODES: [&str; 3] = ["OpenAutoindex", "OpenEphemeral", "SorterOpen"];
const MAX_GROWTH_BYTES: i64 = 256 << 20;
/// For journals and sorts, which SQLite does not count. It is measured as the fall in free space.
const MAX_DISK_BYTES: u64 = 1 << 30;
/// The agent's journal may be on the same disk.
const RESERVED_DISK_BYTES: u64 = 64 << 20;
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const INSTRUCTIONS_PER_CHECK: i32 = 50;

/// Interrupts a statement that runs too long or fills the disk, and records why.
pub struct Watchdog(Arc<OnceLock<String>>);

impl Watchdog {
    /// Hardens a new connection, and starts its clock.
    pub fn start(connection: &mut Connection, folder: &Path) -> rusqlite::Result<Self> {
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES as i32)?;
        connection.set_limit(Limit::SQLITE_LIMIT_SQL_LENGTH, MAX_SQL_BYTES)?;
        connection.set_limit(Limit::SQLITE_LIMIT_VDBE_OP, 2 * MAX_INSTRUCTIONS as i32)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)?;
        let floors = [folder.to_owned(), scratch_folder()].map(|disk| {
            let free = free_space(&disk).unwrap_or(0);
            (disk, free.saturating_sub(MAX_DISK_BYTES).max(RESERVED_DISK_BYTES.min(free / 2)))
        });
        let reason = Arc::new(OnceLock::new());
        let started = Instant::now();
        let watchdog = Self(reason.clone());
        let mut checked = started;
        let must_stop = move || {
            if started.elapsed() > MAX_TIME {
                reason.get_or_init(|| format!("it ran for over {} s", MAX_TIME.as_secs()));
            } else if checked.elapsed() > DISK_CHECK_INTERVAL {
                checked = Instant::now();
                if floors.iter().any(|(disk, floor)| free_space(disk).is_ok_and(|it| it < *floor)) {
                    reason.get_or_init(|| "the disk was filling up".into());
                }
            }
            reason.get().is_some()
        };
        connection.progress_handler(INSTRUCTIONS_PER_CHECK, Some(must_stop))?;
        Ok(watchdog)
    }

    pub fn explain(&self, error: SqlError) -> SqlError {
        self.0.get().map_or(error, |reason| SqlError::Limit(reason.clone()))
    }
}

/// Bounds the file's growth, and the cache, whose size the file's header could otherwise set.
pub fn limit_pages(connection: &Connection) -> rusqlite::Result<()> {
    let read = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let most = read("page_count")? + MAX_GROWTH_BYTES / read("page_size")?.max(1);
    connection.pragma_update(None, "cache_size", -2000)?;
    connection.pragma_update(None, "cell_size_check", true)?;
    connection.pragma_update_and_check(None, "max_page_count", most, |_| Ok(()))
}

/// Lowers the limit on a value, so that all of a statement's values fit in [`MEMORY_BYTES`].
pub fn share_memory(connection: &Connection, sql: &str) -> Result<(), SqlError> {
    let sql = sql.trim_start_matches(|it: char| it == ';' || it.is_whitespace());
    let mut listing = connection.prepare(&format!("EXPLAIN {sql}"))?;
    let mut instructions = 0;
    let mut scratch_tables = 0;
    for opcode in listing.query_map([], |row| row.get::<_, String>(1))? {
        instructions += 1;
        scratch_tables += usize::from(SCRATCH_OPCODES.contains(&opcode?.as_str()));
        if instructions > MAX_INSTRUCTIONS || scratch_tables > MAX_SCRATCH_TABLES {
            return Err(SqlError::Limit("it is too complex; split it up".into()));
        }
    }
    let share = (MEMORY_BYTES / instructions.max(1)).min(MAX_VALUE_BYTES);
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, share as i32)?;
    Ok(())
}

/// Where SQLite puts its nameless temporary files, found as it finds it.
pub fn scratch_folder() -> PathBuf {
    let named = ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let mut folders = named.chain(["/var/tmp", "/usr/tmp"].map(PathBuf::from));
    folders.find(|folder| folder.is_dir()).unwrap_or_else(env::temp_dir)
}
