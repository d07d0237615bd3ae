//! The parts of which replicas' logs and blobs are made. Only PostgreSQL has this table.
//!
//! An owner is a name such as `logs/12`. A part never changes.

use bytes::Bytes;

use super::{Db, logs::unsigned};
use crate::Result;

#[derive(Debug, Clone)]
pub struct Part {
    pub start: u64,
    pub length: u64,
    /// The object that has its bytes. A small part has none, and keeps them in the database.
    pub object: Option<String>,
    pub bytes: Bytes,
}

impl Part {
    pub fn end(&self) -> u64 {
        self.start + self.length
    }
}

impl Db<'_> {
    /// Returns whether it was added, which it is not if the owner has a part that starts there.
    pub(crate) fn add_part(self, owner: &str, part: &Part) -> Result<bool> {
        let row = (
            owner,
            part.start.cast_signed(),
            part.length.cast_signed(),
            &part.object,
            &*part.bytes,
        );
        Ok(self.execute("INSERT INTO parts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)?
            > 0)
    }

    /// The parts that overlap a range, in order.
    pub(crate) fn parts(self, owner: &str, start: u64, end: u64) -> Result<Vec<Part>> {
        let sql = "SELECT start, length, object, bytes FROM parts WHERE owner = ?1 AND start < ?3
            AND start >= coalesce((SELECT max(start) FROM parts WHERE owner = ?1 AND start <= ?2), 0) ORDER BY start";
        self.all(sql, (owner, start.cast_signed(), end.cast_signed()), |row| {
            Ok(Part {
                start: unsigned(row, 0)?,
                length: unsigned(row, 1)?,
                object: row.get(2)?,
                bytes: row.get::<Vec<u8>>(3)?.into(),
            })
        })
    }

    /// Where the last part of each of these owners ends, if it has one.
    pub(crate) fn ends_of_parts(self, owners: &[String]) -> Result<Vec<Option<u64>>> {
        let sql = "SELECT (SELECT start + length FROM parts WHERE owner = it.value ORDER BY start DESC LIMIT 1)
            FROM json_each(?) WITH ORDINALITY AS it (value, place) ORDER BY place";
        self.all(sql, [serde_json::to_string(owners)?], |row| {
            Ok(row.get::<Option<i64>>(0)?.map(i64::cast_unsigned))
        })
    }

    /// The objects that these owners have, each after its owner.
    pub(crate) fn objects_of(self, owners: &[String]) -> Result<Vec<(String, String)>> {
        let sql = "SELECT owner, object FROM json_each(?) JOIN parts ON owner = value WHERE object NOTNULL";
        self.all(sql, [serde_json::to_string(owners)?], |row| row.try_into())
    }

    /// Where the run of small parts at an owner's end starts.
    pub(crate) fn start_of_small_parts(self, owner: &str) -> Result<u64> {
        let sql = "SELECT start + length FROM parts WHERE owner = ? AND object NOTNULL ORDER BY start DESC LIMIT 1";
        Ok(self.first(sql, [owner], |row| unsigned(row, 0))?.unwrap_or(0))
    }

    /// Deletes the small parts from a position on, which one larger part is to replace.
    pub(crate) fn remove_small_parts(self, owner: &str, start: u64) -> Result<()> {
        let sql = "DELETE FROM parts WHERE owner = ? AND start >= ? AND object IS NULL";
        self.execute(sql, (owner, start.cast_signed())).map(drop)
    }

    pub(crate) fn move_parts(self, from: &str, to: &str) -> Result<()> {
        self.execute("UPDATE parts SET owner = ? WHERE owner = ?", [to, from]).map(drop)
    }

    /// Deletes the parts of an owner and of those below it, and lists their objects for removal.
    pub(crate) fn remove_parts(self, owner: &str) -> Result<()> {
        let sql = "WITH gone AS (DELETE FROM parts WHERE owner BETWEEN ?1 AND ?1 || '/~' RETURNING object)
            INSERT INTO files_to_remove SELECT object FROM gone WHERE object NOTNULL ON CONFLICT DO NOTHING";
        self.execute(sql, [owner]).map(drop)
    }

    /// Lists for removal those of these objects that no part has.
    pub(crate) fn remove_unless_parts(self, objects: &[String]) -> Result<()> {
        let sql = "INSERT INTO files_to_remove SELECT value FROM json_each(?)
            WHERE NOT EXISTS (SELECT 1 FROM parts WHERE object = value) ON CONFLICT DO NOTHING";
        self.execute(sql, [serde_json::to_string(objects)?]).map(drop)
    }
}
