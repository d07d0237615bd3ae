//! The audit log, which the API calls "activity" and the database `actions`. An entry is saved in
//! the same transaction as the change that it describes.

use ac_console_api::{AuditEntry, AuditFilter};
use ac_protocol::Id;

use super::{Db, optional_id, page_size};
use crate::{Result, now};

const MAX_DETAIL_CHARS: usize = 300;

/// One thing that someone did.
pub struct NewAuditEntry<'a> {
    who: &'a str,
    what: &'a str,
    machine: Option<&'a Id>,
    job: Option<&'a Id>,
    detail: &'a str,
}

impl<'a> NewAuditEntry<'a> {
    /// `who` is a token's name, and `what` is a verb or an action such as `machine.revoked`.
    pub fn new(who: &'a str, what: &'a str, detail: &'a str) -> Self {
        Self { who, what, machine: None, job: None, detail }
    }

    pub fn machine(self, machine: &'a Id) -> Self {
        Self { machine: Some(machine), ..self }
    }

    pub fn job(self, job: &'a Id) -> Self {
        Self { job: Some(job), ..self }
    }
}

impl Db<'_> {
    pub fn add_audit_entry(self, entry: NewAuditEntry) -> Result<()> {
        let NewAuditEntry { who, what, machine, job, detail } = entry;
        let sql =
            "INSERT INTO actions (at, who, what, machine, job, detail) VALUES (?, ?, ?, ?, ?, ?)";
        let detail = format!("{detail:.MAX_DETAIL_CHARS$}");
        self.execute(sql, (now(), who, what, machine.map(Id::as_str), job.map(Id::as_str), detail))
            .map(drop)
    }

    /// Newest first.
    pub fn audit_entries(self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let whose = if filter.who.is_some() { "who = ?2" } else { "?2 IS NULL" };
        let sql = format!("SELECT seq, at, who, what, name, job, detail FROM actions LEFT JOIN machines ON id = machine
                   WHERE seq < ?1 AND {whose} ORDER BY seq DESC LIMIT ?3");
        self.all(
            &sql,
            (filter.before.unwrap_or(i64::MAX), &filter.who, page_size(filter.limit)?),
            |row| {
                Ok(AuditEntry {
                    seq: row.get(0)?,
                    at: row.get(1)?,
                    who: row.get(2)?,
                    what: row.get(3)?,
                    machine_name: row.get(4)?,
                    job: optional_id(row, 5)?,
                    detail: row.get(6)?,
                })
            },
        )
    }
}
