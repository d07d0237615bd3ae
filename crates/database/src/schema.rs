//! Bringing a database up to date, or refusing one that is too new.

use std::path::Path;

use ac_os::format::{self, TooNew};
use refinery_core::{Migration, Runner};
use rusqlite::Connection;

/// A database's migrations as SQL, from version 1 on. Each is one transaction.
///
/// A migration ends by setting `user_version`: its own number in the low 16 bits, and in the high
/// 16 that of the oldest version whose code can still use the database.
#[derive(Debug, Clone, Copy)]
pub struct Schema(pub &'static [&'static str]);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    TooNew(#[from] TooNew),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("it could not be brought up to date, and nothing in it was lost")]
    Migration(#[from] refinery_core::Error),
}

impl Schema {
    /// Opens or creates a database, and applies the migrations that it lacks.
    pub fn open(self, path: &Path) -> Result<Connection, OpenError> {
        let mut connection = Connection::open(path)?;
        self.check(&connection)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        // Without this, a sync on macOS leaves the data in the drive's cache.
        connection.pragma_update(None, "fullfsync", true)?;
        crate::tune(&connection)?;
        self.migrate(&mut connection)?;
        Ok(connection)
    }

    /// Returns the database's version, or an error if it is too new for these migrations. It writes
    /// nothing.
    pub fn check(self, connection: &Connection) -> Result<u16, OpenError> {
        let stamp: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let version = stamp as u16;
        format::check(self.0.len() as u16, version, (stamp >> 16) as u16)?;
        Ok(version)
    }

    fn migrate(self, connection: &mut Connection) -> Result<(), refinery_core::Error> {
        let name = |(number, sql)| Migration::unapplied(&format!("V{number}__schema"), sql);
        let numbered = (1..).zip(self.0.iter().copied());
        let migrations: Vec<_> = numbered.map(name).collect::<Result<_, _>>()?;
        Runner::new(&migrations)
            // Otherwise a migration and the note that it was applied are two transactions.
            .set_grouped(true)
            // Accept a later release's migrations, since `check` has found the result readable.
            .set_abort_missing(false)
            // Accept a migration whose text has changed, such as by a reworded comment.
            .set_abort_divergent(false)
            .run(connection)
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('kept');
        PRAGMA user_version = 0x10001";
    const ADDS: &str = "ALTER TABLE notes ADD COLUMN tag TEXT; UPDATE notes SET tag = 'new';
        PRAGMA user_version = 0x10002";
    const RENAMES: &str = "ALTER TABLE notes RENAME TO memos; PRAGMA user_version = 0x30003";

    fn text(connection: &Connection, sql: &str) -> String {
        connection.query_one(sql, [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn an_older_release_opens_what_was_only_added_to_and_refuses_the_rest_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("test.db");
        Schema(&[FIRST, ADDS]).open(&path).unwrap();
        let older = Schema(&[FIRST]).open(&path).unwrap();
        assert_eq!(text(&older, "SELECT text FROM notes"), "kept");
        assert_eq!(Schema(&[FIRST]).check(&older).unwrap(), 2);
        drop(older);

        Schema(&[FIRST, ADDS, RENAMES]).open(&path).unwrap();
        let before = std::fs::read(&path).unwrap();
        let refusal = Schema(&[FIRST, ADDS]).open(&path).unwrap_err().to_string();
        assert!(refusal.contains("format 3, which is too new"), "{refusal}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }

    #[test]
    fn a_migration_that_is_interrupted_at_any_instruction_is_finished_later() {
        let latest = Schema(&[FIRST, ADDS, RENAMES]);
        for allowed in 0.. {
            let mut connection = Connection::open_in_memory().unwrap();
            Schema(&[FIRST]).migrate(&mut connection).unwrap();
            let mut steps = 0..;
            connection.progress_handler(1, Some(move || steps.next() == Some(allowed))).unwrap();
            let was_interrupted = latest.migrate(&mut connection).is_err();
            connection.progress_handler(0, None::<fn() -> bool>).unwrap();
            // As the end of the process would.
            let _ = connection.execute_batch("ROLLBACK");
            latest.migrate(&mut connection).unwrap();
            assert_eq!(text(&connection, "SELECT text || tag FROM memos"), "keptnew");
            assert_eq!(latest.check(&connection).unwrap(), 3);
            if !was_interrupted {
                return assert!(allowed > 100);
            }
        }
    }
}
