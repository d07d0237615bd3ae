//! OpenCode and Hermes keep all their sessions in one SQLite database, and OpenCode some logins too.

use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use super::{JobSessions, check_unchanged};

/// A job has one session, and one more for each subagent.
const MAX_SESSIONS: i64 = 1000;
const MAX_BYTES: u64 = 1 << 30;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// The job has written one of the databases, and could have made a query endless.
const COPY_TIMEOUT: Duration = Duration::from_secs(120);
const STEPS_BETWEEN_CHECKS: i32 = 100_000;

/// A table that is not listed is not copied. A listed one may be missing.
pub struct Schema {
    pub file: &'static str,
    /// The table of sessions, and its column for the session that another one came from.
    sessions: &'static str,
    parent: &'static str,
    /// The tables that belong to a session, each with the column that has the session's id. The
    /// first has its messages.
    parts: &'static [(&'static str, &'static str)],
    /// The table that sessions refer to, and their column for it. A row there is never replaced.
    projects: Option<(&'static str, &'static str)>,
    /// The tables that say which version the database has.
    versions: &'static [&'static str],
    /// Columns that could make the owner's runtime run a command, allow a tool or send a key
    /// elsewhere. Each has the SQL for the value that is saved, in which `?1` is the job's folder.
    replaced: &'static [(&'static str, &'static str)],
}

pub static OPENCODE: Schema = Schema {
    file: "opencode.db",
    sessions: "session",
    parent: "parent_id",
    parts: &[
        ("message", "session_id"),
        ("part", "session_id"),
        ("todo", "session_id"),
        ("session_context_epoch", "session_id"),
        ("session_input", "session_id"),
        ("session_message", "session_id"),
        ("event_sequence", "aggregate_id"),
        ("event", "aggregate_id"),
    ],
    projects: Some(("project", "project_id")),
    versions: &["data_migration", "migration", "__drizzle_migrations"],
    replaced: &[
        ("commands", "NULL"),
        ("directory", "?1"),
        ("permission", "NULL"),
        ("revert", "NULL"),
        ("share_url", "NULL"),
        ("workspace_id", "NULL"),
    ],
};

pub static HERMES: Schema = Schema {
    file: "state.db",
    sessions: "sessions",
    parent: "parent_session_id",
    parts: &[("messages", "session_id"), ("session_model_usage", "session_id")],
    projects: None,
    versions: &["schema_version"],
    replaced: &[
        ("billing_base_url", "''"),
        ("chat_id", "NULL"),
        ("cwd", "?1"),
        ("model_config", "json_object('cwd', ?1)"),
        ("session_key", "NULL"),
        // No two sessions may have one title.
        ("title", "iif(title IN (SELECT title FROM main.sessions), NULL, title)"),
    ],
};

impl Schema {
    /// Makes the job's database, with the owner's tables and only the session to resume. With no
    /// such session, the runtime makes its own. Returns the session's length in messages.
    pub fn copy_in(&self, job: &JobSessions) -> rusqlite::Result<u64> {
        let owners = job.owners.join(self.file);
        let Some(session) = job.session.as_ref().filter(|_| owners.exists()) else {
            return Ok(0);
        };
        let mut database = Connection::open(job.own.join(self.file))?;
        attach_source(&mut database, &owners)?;
        // The rows are in the order of creation. A full-text table makes its own inner tables.
        let definitions = texts(
            &database,
            "SELECT sql FROM source.sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite_%'
             AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')",
        )?;
        let copying = database.transaction()?;
        definitions.iter().try_for_each(|sql| copying.execute_batch(sql))?;
        self.choose_family(&copying, "source", Some(session))?;
        for table in self.versions {
            copy_rows(&copying, table, "true", &[], "")?;
        }
        self.copy_chosen(&copying, &[], "")?;
        let length = self.count_chosen_messages(&copying)?;
        copying.commit().map(|()| length)
    }

    /// Saves the job's sessions. They replace none of the owner's but the one that was resumed.
    pub fn copy_out(&self, job: &JobSessions) -> io::Result<()> {
        let own = job.own.join(self.file);
        let mut bytes = 0;
        for ending in ["", "-journal", "-shm", "-wal"] {
            match job.own.join(format!("{}{ending}", self.file)).symlink_metadata() {
                Ok(file) if file.is_file() => bytes += file.len(),
                Ok(_) => return Err(io::Error::other("the job has replaced its database")),
                Err(_) if ending.is_empty() => return Ok(()),
                Err(_) => {}
            }
        }
        if bytes > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.save(job, &own).map_err(io::Error::other)?
    }

    fn save(&self, job: &JobSessions, own: &Path) -> rusqlite::Result<io::Result<()>> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
        let mut database = Connection::open_with_flags(job.owners.join(self.file), flags)?;
        attach_source(&mut database, own)?;
        let saving = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let sessions = self.sessions;
        if columns(&saving, "source", sessions)?.is_empty() {
            return Ok(Ok(()));
        }
        self.choose_family(&saving, "main", job.session.as_ref())?;
        if let changed @ Err(_) = check_unchanged(job, self.count_chosen_messages(&saving)?) {
            return Ok(changed);
        }
        saving.execute_batch(&format!(
            "DELETE FROM chosen WHERE id NOT IN (SELECT id FROM source.{sessions});
             INSERT INTO chosen SELECT id FROM source.{sessions}
             WHERE id NOT IN (SELECT id FROM main.{sessions}) LIMIT {MAX_SESSIONS}"
        ))?;
        for (table, column) in self.parts.iter().chain([&(sessions, "id")]) {
            if !columns(&saving, "main", table)?.is_empty() {
                saving
                    .execute_batch(&format!("DELETE FROM main.{table} WHERE {column} IN chosen"))?;
            }
        }
        self.copy_chosen(&saving, self.replaced, &job.directory.to_string_lossy())?;
        saving.commit().map(Ok)
    }

    fn count_chosen_messages(&self, database: &Connection) -> rusqlite::Result<u64> {
        let Some((table, column)) = self.parts.first() else { return Ok(0) };
        let sql = format!("SELECT count(*) FROM main.{table} WHERE {column} IN chosen");
        database.query_row(&sql, [], |row| row.get(0)).map(i64::cast_unsigned)
    }

    /// Makes the table `chosen`, with a session and those that came from it.
    fn choose_family(
        &self,
        database: &Connection,
        from: &str,
        session: Option<&String>,
    ) -> rusqlite::Result<()> {
        let Self { sessions, parent, .. } = self;
        database.execute_batch("CREATE TEMP TABLE chosen (id TEXT)")?;
        let sql = format!(
            "WITH RECURSIVE family (id) AS (
               SELECT id FROM {from}.{sessions} WHERE id = ?1
               UNION SELECT it.id FROM {from}.{sessions} it JOIN family ON it.{parent} = family.id
             ) INSERT INTO chosen SELECT id FROM family"
        );
        database.execute(&sql, [session]).map(drop)
    }

    fn copy_chosen(
        &self,
        database: &Connection,
        replaced: &[(&str, &str)],
        directory: &str,
    ) -> rusqlite::Result<()> {
        let sessions = self.sessions;
        if let Some((table, column)) = self.projects {
            let rows = format!(
                "id IN (SELECT {column} FROM source.{sessions} WHERE id IN chosen)
                 AND id NOT IN (SELECT id FROM main.{table})"
            );
            copy_rows(database, table, &rows, replaced, directory)?;
        }
        for (table, column) in [&(sessions, "id")].into_iter().chain(self.parts) {
            copy_rows(database, table, &format!("{column} IN chosen"), replaced, directory)?;
        }
        Ok(())
    }
}

fn attach_source(database: &mut Connection, path: &Path) -> rusqlite::Result<()> {
    let began = Instant::now();
    database.busy_timeout(BUSY_TIMEOUT)?;
    database
        .progress_handler(STEPS_BETWEEN_CHECKS, Some(move || began.elapsed() > COPY_TIMEOUT))?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    database.execute("ATTACH ?1 AS source", [path.to_string_lossy()]).map(drop)
}

/// Copies the columns that both databases have. It fails if a row would replace another.
fn copy_rows(
    database: &Connection,
    table: &str,
    condition: &str,
    replaced: &[(&str, &str)],
    directory: &str,
) -> rusqlite::Result<()> {
    let theirs = columns(database, "source", table)?;
    let mut names = columns(database, "main", table)?;
    names.retain(|name| theirs.contains(name));
    if names.is_empty() {
        return Ok(());
    }
    let quoted = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let value = |name: &String| {
        let found = replaced.iter().find(|(column, _)| column == name);
        found.map_or_else(|| quoted(name), |(_, sql)| (*sql).to_owned())
    };
    let targets = names.iter().map(quoted).collect::<Vec<_>>().join(", ");
    let values = names.iter().map(value).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "INSERT INTO main.{table} ({targets})
         SELECT {values} FROM source.{table} WHERE ?1 NOT NULL AND {condition} ORDER BY rowid"
    );
    database.execute(&sql, [directory]).map(drop)
}

/// The columns of a real table. A row's number is left out, since it differs between databases.
fn columns(database: &Connection, from: &str, table: &str) -> rusqlite::Result<Vec<String>> {
    let sql = format!(
        "SELECT name FROM pragma_table_info('{table}', '{from}')
         WHERE NOT (name = 'id' AND pk AND upper(type) = 'INTEGER')
         AND '{table}' IN (SELECT name FROM pragma_table_list WHERE schema = '{from}' AND type = 'table')"
    );
    texts(database, &sql)
}

fn texts(database: &Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    database.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLES: &str = "
        CREATE TABLE sessions (id TEXT PRIMARY KEY, parent_session_id, title UNIQUE, model_config);
        CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, content);
        CREATE TABLE logins (token);
        INSERT INTO logins VALUES ('secret');
        INSERT INTO sessions VALUES ('ours', NULL, 'a', NULL), ('other', NULL, 'b', NULL);
        INSERT INTO messages VALUES (1, 'ours', 'one'), (2, 'other', 'private');";

    #[test]
    fn a_job_gets_one_session_and_changes_no_other_and_no_turn_of_the_owners() {
        for is_used_meanwhile in [false, true] {
            let [owners, own] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let open = |dir: &Path| Connection::open(dir.join(HERMES.file)).unwrap();
            open(owners.path()).execute_batch(TABLES).unwrap();
            let mut job = JobSessions {
                runtime: "hermes".into(),
                owners: owners.path().into(),
                own: own.path().into(),
                directory: "/app".into(),
                session: Some("ours".into()),
                length: 0,
            };
            job.length = HERMES.copy_in(&job).unwrap();
            let all = "SELECT content FROM messages UNION ALL SELECT token FROM logins";
            assert_eq!(texts(&open(own.path()), all).unwrap(), ["one"]);

            let work = "INSERT INTO sessions VALUES ('other', NULL, 'c', NULL), ('child', 'ours', 'b', 'elsewhere');
                INSERT INTO messages VALUES (2, 'ours', 'two'), (3, 'other', 'planted'), (4, 'child', 'three')";
            open(own.path()).execute_batch(work).unwrap();
            if is_used_meanwhile {
                open(owners.path())
                    .execute_batch("INSERT INTO messages VALUES (3, 'ours', 'typed')")
                    .unwrap();
            }
            assert_eq!(HERMES.copy_out(&job).is_err(), is_used_meanwhile);
            let saved = "SELECT content FROM messages JOIN sessions ON sessions.id = session_id
                WHERE model_config IS NOT 'elsewhere' ORDER BY content";
            let expected: &[_] = match is_used_meanwhile {
                true => &["one", "private", "typed"],
                false => &["one", "private", "three", "two"],
            };
            assert_eq!(texts(&open(owners.path()), saved).unwrap(), expected);
        }
    }
}
