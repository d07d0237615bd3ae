//! Notifiers: the console's shared ones, and each person's own.

use ac_console_api::{NewNotifier, Role};
use ac_protocol::{ErrorCode, Id};

use super::{Db, Row, json};
use crate::{Error, Result};

/// For each person, and for the shared ones.
const MAX_NOTIFIERS: u32 = 16;
/// The columns of `notifiers` that [`notifier_row`] reads.
pub const COLUMNS: &str = "n.name, n.notifier, person, last_error, must_be_public";

#[derive(Clone)]
pub struct NotifierRow {
    /// Its name, after its person's address and a slash if it has a person.
    pub key: String,
    pub settings: NewNotifier,
    pub person: Option<String>,
    /// Why its last delivery failed.
    pub last_error: Option<String>,
    /// No owner of the console has chosen its URL, so it must not reach the console's own network.
    pub must_be_public: bool,
}

impl Db<'_> {
    pub fn add_notifier(self, row: &NotifierRow) -> Result<()> {
        let NotifierRow { key, settings, person, must_be_public, .. } = row;
        let sql = "INSERT INTO notifiers (name, notifier, person, must_be_public)
            SELECT ?1, ?2, ?3, ?4 WHERE (SELECT count(*) FROM notifiers WHERE person IS NOT DISTINCT FROM ?3) < ?5 ON CONFLICT DO NOTHING";
        let values = (key, serde_json::to_string(settings)?, person, must_be_public, MAX_NOTIFIERS);
        if self.notifier(&settings.name).is_ok() || self.execute(sql, values)? == 0 {
            let message = format!(
                "there is a notifier {} already, or there are {MAX_NOTIFIERS}; remove one first",
                settings.name
            );
            return Err(Error::refused(ErrorCode::Conflict, message).about("name"));
        }
        Ok(())
    }

    /// The caller's own, and for an owner of the console the shared ones.
    pub fn notifiers(self) -> Result<Vec<NotifierRow>> {
        self.notifiers_of(self.in_person(), self.console_role() == Some(Role::Owner))
    }

    pub fn notifier(self, name: &Id) -> Result<NotifierRow> {
        let is_named =
            |it: &NotifierRow| it.settings.name.as_str().eq_ignore_ascii_case(name.as_str());
        let unknown =
            || Error::refused(ErrorCode::NotFound, format!("there is no notifier {name}"));
        self.notifiers()?.into_iter().find(is_named).ok_or_else(unknown)
    }

    pub fn remove_notifier(self, row: &NotifierRow) -> Result<()> {
        self.execute("DELETE FROM notifiers WHERE name = ?", [&row.key]).map(drop)
    }

    pub(super) fn notifiers_of(
        self,
        person: Option<&str>,
        with_shared: bool,
    ) -> Result<Vec<NotifierRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM notifiers AS n WHERE person = ? OR person IS NULL AND ? ORDER BY person IS NULL, name COLLATE NOCASE"
        );
        self.all(&sql, (person, with_shared), notifier_row)
    }
}

pub fn notifier_row(row: &Row) -> Result<NotifierRow> {
    Ok(NotifierRow {
        key: row.get(0)?,
        settings: json(row, 1)?,
        person: row.get(2)?,
        last_error: row.get(3)?,
        must_be_public: row.get(4)?,
    })
}
