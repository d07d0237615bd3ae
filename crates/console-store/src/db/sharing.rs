//! Whose a machine is, and with whom its person has shared it.

use ac_console_api::{Machine, Role, Sharing, SharingChange};
use ac_protocol::{ErrorCode, Id};

use super::{Db, JobRow, NewAuditEntry, Row, Submission, id, json, people::parse_address};
use crate::{Error, Result, Rights, person_of};

/// The columns of `machines` that [`read`] takes.
pub const SHARING: &str = "paired_by, is_private, is_shared_by_console,
    CASE WHEN paired_by NOTNULL THEN
        (SELECT '{' || string_agg(json_quote(person) || ':' || json_quote(role), ',') || '}' FROM shares WHERE machine = id)
    END";
const MAX_SHARES_PER_MACHINE: usize = 100;
const READ_JOB: &str = "job.read";

impl Db<'_> {
    /// Gives a person or the whole console a role on a person's machine, or takes it away. The
    /// caller is that person, or else an owner of the console.
    pub fn change_sharing(
        self,
        machine: &Machine,
        change: &SharingChange,
        is_shared: bool,
    ) -> Result<String> {
        let (id, name) = (machine.id.as_str(), &machine.name);
        let Some(person) = &machine.sharing.paired_by else {
            return Err(conflict(format!(
                "{name} belongs to the whole console, and to no one person"
            )));
        };
        let is_theirs = self.requester.is_some_and(|it| it.rights.person.as_ref() == Some(person));
        if !is_theirs && self.requester.is_some_and(|it| !it.rights.owns_console()) {
            let message =
                format!("only {person} and the console's owners can change who has {name}");
            return Err(Error::refused(ErrorCode::NotGranted, message));
        }
        let detail = match (&change.with, change.role) {
            (None, Some(_)) => {
                let message = "on a machine that is shared with the whole console, everyone has their usual role";
                return Err(Error::refused(ErrorCode::Invalid, message).about("role"));
            }
            (None, None) => {
                self.execute("UPDATE machines SET is_private = ? WHERE id = ?", (!is_shared, id))?;
                "the whole console".into()
            }
            (Some(other), role) => {
                let other = parse_address(other).map_err(|error| error.about("with"))?;
                self.share_with(machine, &other, is_shared.then(|| role.unwrap_or(Role::Operator)))?
            }
        };
        if !is_theirs && is_shared {
            self.execute("UPDATE machines SET is_shared_by_console = true WHERE id = ?", [id])?;
        } else if is_theirs {
            // Until it is theirs alone again, what an owner has opened may still be open.
            let sql = "UPDATE machines SET is_shared_by_console = false
                WHERE id = ?1 AND is_private AND NOT EXISTS (SELECT 1 FROM shares WHERE machine = ?1)";
            self.execute(sql, [id])?;
        }
        Ok(detail)
    }

    /// Whether a job is on a machine that an owner of the console has shared without its person,
    /// and someone else now reads it for the first time.
    pub fn must_record_read(self, row: &JobRow) -> Result<bool> {
        let Some(caller) = self.requester.filter(|_| row.is_shared_by_console) else {
            return Ok(false);
        };
        let sql = "SELECT 1 FROM machines WHERE id = ?1 AND paired_by IS DISTINCT FROM ?2
            AND NOT EXISTS (SELECT 1 FROM actions INDEXED BY actions_by_job WHERE job = ?3 AND who = ?4 AND what IN (?5, 'jobs.start'))";
        let job = row.view.job.id.as_str();
        let params =
            (row.machine()?.as_str(), person_of(&caller.name), job, &caller.name, READ_JOB);
        Ok(self.count(sql, params)? > 0)
    }

    /// The same for a verb that reads the machine's jobs.
    pub(super) fn must_record_call(self, call: &Submission) -> Result<bool> {
        if call.by.is_empty() || !call.verb.starts_with("jobs.") {
            return Ok(false);
        }
        let sharing = self.machine(call.machine.as_str())?.sharing;
        Ok(sharing.shared_by_console && sharing.paired_by.as_deref() != person_of(&call.by))
    }

    /// Makes all of a person's machines private, and returns them.
    pub fn unshare_machines_of(self, person: &str) -> Result<Vec<Id>> {
        let sql = "UPDATE machines SET is_private = true WHERE paired_by = ? RETURNING id";
        self.all(sql, [person], |row| id(row, 0))
    }

    pub fn record_read(self, row: &JobRow) -> Result<()> {
        let (Some(caller), true) = (self.requester, self.must_record_read(row)?) else {
            return Ok(());
        };
        let entry = NewAuditEntry::new(&caller.name, READ_JOB, "");
        self.add_audit_entry(entry.machine(row.machine()?).job(&row.view.job.id))
    }

    /// The caller's role on a machine.
    pub fn role_on_machine(self, machine: &Id) -> Result<Option<Role>> {
        self.restricted_to().map_or(Ok(Some(Role::Owner)), |it| self.role_of(&it.rights, machine))
    }

    pub fn role_of(self, rights: &Rights, machine: &Id) -> Result<Option<Role>> {
        let sql = format!("SELECT role_labels, {SHARING} FROM machines WHERE id = ?");
        let id = machine.as_str();
        Ok(self
            .first(&sql, [id], |row| Ok(rights.role_on(id, &json(row, 0)?, &read(row, 1)?)))?
            .flatten())
    }

    /// The highest role that a person has on their own machines, and on those shared with them.
    pub fn personal_role(self, person: &str) -> Result<Option<Role>> {
        let sql = "SELECT '\"owner\"' FROM machines WHERE paired_by = ?1 AND NOT is_forgotten
            UNION SELECT json_quote(role) FROM shares WHERE person = ?1";
        Ok(self.all(sql, [person], |row| json(row, 0))?.into_iter().max())
    }

    pub(super) fn make_private(self, machine: &Id, person: &str) -> Result<()> {
        let sql = "UPDATE machines SET paired_by = ?, is_private = true WHERE id = ?";
        self.execute(sql, (person, machine.as_str())).map(drop)
    }

    fn share_with(self, machine: &Machine, other: &str, role: Option<Role>) -> Result<String> {
        let Machine { id, name, sharing, .. } = machine;
        let is_known = sharing.shared_with.contains_key(other);
        self.execute("DELETE FROM shares WHERE machine = ? AND person = ?", [id.as_str(), other])?;
        let Some(role) = role else {
            let unknown = || conflict(format!("{name} is not shared with {other}")).about("with");
            return is_known.then(|| other.into()).ok_or_else(unknown);
        };
        // A typo must not give the machine to whoever has that address later.
        if self.person(other)?.is_none_or(|it| it.person.roles.is_empty()) {
            let message = format!("{other} has not signed in to this console, or may not any more");
            return Err(Error::refused(ErrorCode::NotFound, message).about("with"));
        } else if sharing.paired_by.as_deref() == Some(other) {
            return Err(conflict(format!("{name} belongs to {other} already")).about("with"));
        } else if !is_known && sharing.shared_with.len() >= MAX_SHARES_PER_MACHINE {
            let message = format!("a machine can be shared with {MAX_SHARES_PER_MACHINE} people");
            return Err(Error::refused(ErrorCode::TooLarge, message));
        }
        self.execute("INSERT INTO shares VALUES (?, ?, ?)", [id.as_str(), other, role.as_str()])?;
        Ok(format!("{other}, as {role}"))
    }
}

/// Reads [`SHARING`], from the column `first` on.
pub fn read(row: &Row, first: usize) -> Result<Sharing> {
    Ok(Sharing {
        paired_by: row.get(first)?,
        private: row.get(first + 1)?,
        shared_by_console: row.get(first + 2)?,
        shared_with: json::<Option<_>>(row, first + 3)?.unwrap_or_default(),
    })
}

fn conflict(message: String) -> Error {
    Error::refused(ErrorCode::Conflict, message)
}
