//! The audit log, which the API calls "activity" and the database `actions`. An entry is saved in
//! the same transaction as the change that it describes.

use ac_console_api::{ActivityKind, AuditEntry, AuditFilter, Outcome, Role, Subject};
use ac_protocol::{Id, job};
use serde_json::to_string;

use super::{Db, Row, json, optional_id, page_size, visibility::Conditions};
use crate::{Result, now, outcome_of, subject_of};

const MAX_DETAIL_CHARS: usize = 300;
/// How many waiting actions, and how many others, a machine's page is given.
const MAX_MACHINE_ACTIONS: u32 = 20;

const SELECT: &str = "SELECT seq, at, who, what, machine, name, job, detail, subject, outcome, request NOTNULL, address FROM actions";
const WITH_MACHINE: &str = "LEFT JOIN machines ON id = machine";

/// The action of approving a private machine. Its entry names that machine, and has no machine's id.
pub const PAIRED_PRIVATELY: &str = "pairing.approved-privately";

/// One thing that someone did.
pub struct NewAuditEntry<'a> {
    who: &'a str,
    what: &'a str,
    machine: Option<&'a Id>,
    job: Option<&'a Id>,
    detail: &'a str,
    request: Option<i64>,
    is_done: bool,
}

impl<'a> NewAuditEntry<'a> {
    /// `who` is a caller's name, and `what` is a verb or an action such as `machine.revoked`.
    pub fn new(who: &'a str, what: &'a str, detail: &'a str) -> Self {
        Self { who, what, machine: None, job: None, detail, request: None, is_done: false }
    }

    pub fn machine(self, machine: &'a Id) -> Self {
        Self { machine: Some(machine), ..self }
    }

    pub fn job(self, job: &'a Id) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Marks a verb that the console has carried out by itself.
    pub fn done(self) -> Self {
        Self { is_done: true, ..self }
    }

    /// Marks the entry as waiting for the answer to this request.
    pub(super) fn request(self, seq: i64) -> Self {
        Self { request: Some(seq), ..self }
    }
}

impl Db<'_> {
    pub fn add_audit_entry(self, entry: NewAuditEntry) -> Result<()> {
        let NewAuditEntry { who, what, machine, job, detail, request, is_done } = entry;
        // Its number is the time, since the gaps in a count would show how many entries are hidden.
        let sql = "INSERT INTO actions (seq, at, who, what, machine, job, detail, request, subject, outcome, address)
            VALUES ((SELECT CASE WHEN max(seq) >= ?1 THEN max(seq) + 1 ELSE ?1 END FROM actions), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let subject =
            request.filter(|_| what != job::START).map(|_| to_string(&subject_of(detail)));
        let detail = format!("{detail:.MAX_DETAIL_CHARS$}");
        let [machine, job] = [machine, job].map(|id| id.map(Id::as_str));
        let outcome = is_done.then(|| to_string(&Outcome::Done { note: None })).transpose()?;
        let address = self.requester.filter(|it| it.name == who).and_then(|it| it.address);
        let address = address.map(|it| it.to_string());
        self.execute(
            sql,
            (
                jiff::Timestamp::now().as_microsecond(),
                now(),
                who,
                what,
                machine,
                job,
                detail,
                request,
                subject.transpose()?,
                outcome,
                address,
            ),
        )
        .map(drop)
    }

    /// Completes the entry that waits for a request, if there is one.
    pub(super) fn record_outcome(
        self,
        request: i64,
        is_refusal: bool,
        answer: &[u8],
    ) -> Result<()> {
        let sql = "SELECT what, subject FROM actions WHERE request = ?";
        let read = |row: &Row| Ok((row.get::<String>(0)?, json::<Option<Subject>>(row, 1)?));
        let Some((verb, subject)) = self.first(sql, [request], read)? else { return Ok(()) };
        let outcome = outcome_of(&verb, &subject.unwrap_or_default(), is_refusal, answer);
        let sql = "UPDATE actions SET request = NULL, outcome = ? WHERE request = ?";
        self.execute(sql, (to_string(&outcome)?, request)).map(drop)
    }

    /// Newest first.
    pub fn audit_entries(self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let machine = filter.machine.as_deref().map(|key| self.machine(key)).transpose()?;
        let mut wanted = Conditions::default().with(filter.kind.map_or("true", condition_of));
        if let Some(who) = &filter.who {
            wanted.add_actor("who", who.trim());
        }
        wanted.add_given("machine = ?", machine.as_ref().map(|it| it.id.as_str()));
        let job = self.whole_id(filter.job.as_ref())?;
        wanted.add_given("job = ?", job.as_ref().map(Id::as_str));
        let before = filter.before.unwrap_or(i64::MAX);
        let parts = self.visible_entries(filter, wanted)?;
        let keys = self.newest_keys("seq", parts, before, page_size(filter.limit)?)?;
        let sql = format!(
            "{SELECT} {WITH_MACHINE} WHERE seq IN (SELECT CAST(value AS BIGINT) FROM json_each(?)) ORDER BY seq DESC"
        );
        self.all(&sql, [keys], |row| self.entry(row))
    }

    /// A caller sees the entries of their machines. Those with no machine are the whole console's,
    /// and whoever's made them.
    fn visible_entries(
        self,
        filter: &AuditFilter,
        wanted: Conditions,
    ) -> Result<Vec<(String, Conditions)>> {
        let visible = self.visible_machines()?;
        let index = index_for(filter);
        let table = format!("actions {index}");
        let on_machines = self.visible("+machine")?;
        let own = wanted.clone().and(self.callers_own("who"));
        let by_actor =
            if index.is_empty() { "actions INDEXED BY actions_by_actor" } else { &table }
                .to_owned();
        let own_without_machine = (
            "actions INDEXED BY actions_without_machines".into(),
            own.clone().with("machine IS NULL"),
        );
        Ok(match self.console_role() {
            Some(Role::Owner) if visible.is_all() => vec![(table, wanted)],
            // What an owner has done to private machines is theirs to see too.
            Some(Role::Owner) => {
                vec![
                    (table, wanted.with(format!("(machine IS NULL OR {on_machines})"))),
                    (by_actor, own),
                ]
            }
            Some(_) => {
                let sql =
                    format!("(machine IS NULL AND what != '{PAIRED_PRIVATELY}' OR {on_machines})");
                vec![(table, wanted.with(sql)), own_without_machine]
            }
            None if visible.is_few() && index.is_empty() => {
                let table = "actions INDEXED BY actions_by_machine".into();
                vec![(table, wanted.with(self.visible("machine")?)), own_without_machine]
            }
            None => vec![(table, wanted.with(on_machines)), own_without_machine],
        })
    }

    /// What waits for a machine, and the latest that was done to it apart from jobs. Newest first.
    pub fn machine_actions(self, machine: &Id) -> Result<Vec<AuditEntry>> {
        self.machine(machine.as_str())?;
        let sql = format!(
            "{SELECT} {WITH_MACHINE} WHERE seq IN (
                SELECT * FROM (SELECT seq FROM actions INDEXED BY actions_by_job WHERE job IS NULL AND machine = ?1 ORDER BY seq DESC LIMIT ?2)
                UNION SELECT * FROM (SELECT seq FROM actions INDEXED BY actions_waiting
                    WHERE request IS NOT NULL AND machine = ?1 AND what != 'jobs.start' ORDER BY request DESC LIMIT ?2)
            ) ORDER BY seq DESC"
        );
        self.all(&sql, (machine.as_str(), MAX_MACHINE_ACTIONS), |row| self.entry(row))
    }

    fn entry(self, row: &Row) -> Result<AuditEntry> {
        let detail: String = row.get(7)?;
        let who: String = row.get(2)?;
        let has_address = self.console_role() == Some(Role::Owner) || self.is_callers(&who);
        Ok(AuditEntry {
            seq: row.get(0)?,
            at: row.get(1)?,
            who,
            address: if has_address { row.get(11)? } else { None },
            what: row.get(3)?,
            machine: optional_id(row, 4)?,
            machine_name: row.get(5)?,
            job: optional_id(row, 6)?,
            // An entry of version 1 has only the start of its input.
            subject: json::<Option<_>>(row, 8)?.unwrap_or_else(|| subject_of(&detail)),
            outcome: if row.get(10)? { Some(Outcome::Waiting) } else { json(row, 9)? },
            detail,
        })
    }
}

/// Names the index that leaves the fewest entries to read. SQLite has no statistics to tell by.
fn index_for(filter: &AuditFilter) -> &'static str {
    match filter.kind {
        _ if filter.job.is_some() => "INDEXED BY actions_by_job",
        Some(ActivityKind::Machines | ActivityKind::Access) => "INDEXED BY actions_by_kind",
        Some(ActivityKind::Waiting) => "INDEXED BY actions_waiting",
        Some(ActivityKind::Failed) => "INDEXED BY actions_failed",
        _ if filter.machine.is_some() => "INDEXED BY actions_by_machine",
        Some(ActivityKind::Jobs) | None => "",
    }
}

fn condition_of(kind: ActivityKind) -> &'static str {
    match kind {
        ActivityKind::Jobs => "(what LIKE 'jobs.%' OR what LIKE 'schedules.%')",
        ActivityKind::Machines => "kind = 'machines'",
        ActivityKind::Access => "kind = 'access'",
        ActivityKind::Waiting => "request IS NOT NULL",
        ActivityKind::Failed => "outcome ->> 'state' = 'failed'",
    }
}

#[cfg(test)]
mod tests {
    use ac_console_api::JobFilter;

    use super::*;
    use crate::{db::SCHEMA, sql::Connection};

    /// Every open page repeats its queries every few seconds.
    #[test]
    fn a_filter_that_matches_little_does_not_read_the_whole_history() {
        use ActivityKind::{Access, Failed, Machines, Waiting};
        const ROWS: i32 = 2000;
        let dir = tempfile::tempdir().unwrap();
        let mut connection = SCHEMA.open(&dir.path().join("console.db")).unwrap();
        let machine = Db::of(Connection::Sqlite(&connection)).add_machine("box", 0).unwrap().id;
        let numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT ?2)";
        for insert in [
            "jobs (id, machine, status, plugin, job) SELECT i, ?1, 'done', '', '{}'",
            "actions (at, who, what, machine, job, detail) SELECT 0, 'owner', 'jobs.start', ?1, i, ''",
        ] {
            let sql = format!("{numbers} INSERT INTO {insert} FROM n");
            connection.execute(&sql, (machine.as_str(), ROWS)).unwrap();
        }
        // This stops a statement that takes as many steps as there are rows.
        connection.progress_handler(ROWS, Some(|| true)).unwrap();
        let db = Db::of(Connection::Sqlite(&connection));
        for status in [None, Some(job::Status::Done)] {
            let filter = JobFilter { run: "run".parse().ok(), status, ..JobFilter::default() };
            assert!(db.jobs(&filter).unwrap().is_empty());
        }
        for kind in [Machines, Access, Waiting, Failed].map(Some) {
            for who in [None, Some("owner".into())] {
                let filter = AuditFilter { who, kind, ..AuditFilter::default() };
                assert!(db.audit_entries(&filter).unwrap().is_empty());
            }
        }
    }
}
