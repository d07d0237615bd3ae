//! Lists, searches and counts the jobs that a caller may see.

use ac_console_api::JobFilter;
use ac_protocol::{Id, job::Status};
use serde_json::to_string;

use super::{
    Db, JobRow,
    jobs::{SELECT, job_row},
    json, page_size, validate_labels,
    visibility::Conditions,
};
use crate::Result;

/// SQL for a job in which an approval waits. A revoked machine's do not count, since it cannot be
/// answered.
const AWAITS_APPROVAL: &str =
    "asks AND EXISTS (SELECT 1 FROM credentials WHERE machine = j.machine AND NOT revoked)";
/// SQL for a job that was started by no person, or by the one in its parameter. With NULL it is any job.
pub const IS_NOT_ANOTHERS: &str =
    "(coalesce(actor, '') NOT LIKE '%@%' OR actor = coalesce(?, actor))";
/// The trigram index cannot find shorter text.
const MIN_INDEXED_CHARS: usize = 3;

impl Db<'_> {
    /// Newest first.
    pub fn jobs(self, filter: &JobFilter) -> Result<Vec<JobRow>> {
        let before = filter.before.as_ref().map(|id| self.existing_job(id)).transpose()?;
        let words =
            filter.q.as_ref().map(|it| it.trim().to_lowercase()).filter(|it| !it.is_empty());
        let wanted = self.conditions_of(filter, words.as_deref())?;
        let (join, key) = match words {
            Some(_) => ("JOIN job_words ON job_words.rowid = j.seq", "job_words.rowid"),
            None => ("", "j.seq"),
        };
        let is_broad = words.is_none()
            && filter.machine.is_none()
            && filter.conversation.is_none()
            && filter.run.is_none()
            && !filter.waiting
            && !filter.unfinished
            && filter.status.is_none_or(Status::is_final);
        let visible = self.visible_machines()?;
        let tables = format!("jobs AS j {join}");
        let mut parts = Vec::new();
        if self.console_role().is_some() {
            let sql = format!("(j.machine IS NULL OR {})", self.visible("+j.machine")?);
            parts.push((tables, if visible.is_all() { wanted } else { wanted.with(sql) }));
        } else {
            parts.push(if is_broad && visible.is_few() {
                let few = wanted.clone().with(self.visible("j.machine")?);
                match filter.status {
                    Some(_) => ("jobs AS j INDEXED BY jobs_by_outcome".into(), few.with("ended")),
                    None => ("jobs AS j INDEXED BY jobs_by_machine".into(), few),
                }
            } else {
                (tables, wanted.clone().with(self.visible("+j.machine")?))
            });
            let own = wanted.and(self.callers_own("started_by")).with("j.machine IS NULL");
            let join = join.replace("JOIN", "CROSS JOIN");
            parts.push((format!("jobs AS j INDEXED BY jobs_without_machines {join}"), own));
        }
        let before = before.map_or(i64::MAX, |row| row.seq);
        let keys = self.newest_keys(key, parts, before, page_size(filter.limit)?)?;
        let sql = format!(
            "{SELECT} WHERE j.seq IN (SELECT CAST(value AS BIGINT) FROM json_each(?)) ORDER BY j.seq DESC"
        );
        self.all(&sql, [keys], job_row)
    }

    /// Leaves out the jobs that other people have started, since they are to answer those.
    pub fn count_jobs_awaiting_approval(self) -> Result<u32> {
        let visible = self.visible("+machine")?;
        let sql = format!(
            "SELECT count(*) FROM jobs AS j WHERE {AWAITS_APPROVAL} AND {visible} AND {IS_NOT_ANOTHERS}"
        );
        self.count(&sql, [self.restricted_to().and_then(|it| it.rights.person.as_deref())])
    }

    pub fn count_jobs_of_run(self, run: &Id) -> Result<Vec<(Status, u32)>> {
        let visible = self.visible("+machine")?;
        let sql = format!(
            "SELECT json_quote(status), count(*) FROM jobs WHERE id BETWEEN ? AND ? AND {visible} GROUP BY +status"
        );
        self.all(&sql, jobs_of_run(run), |row| Ok((json(row, 0)?, row.get(1)?)))
    }

    /// Only the conditions in use go in a query, so that SQLite can choose an index for them.
    fn conditions_of(self, filter: &JobFilter, words: Option<&str>) -> Result<Conditions> {
        let machine = filter.machine.as_deref().map(|key| self.machine(key)).transpose()?;
        let indexed = words.filter(|words| words.chars().count() >= MIN_INDEXED_CHARS);
        let phrase = indexed.map(|words| {
            let quoted = format!("\"{}\"", words.replace('"', "\"\"").replace('\0', " "));
            let escaped = words.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
            self.by_backend(quoted, format!("%{escaped}%"))
        });
        let whole = |run: &Id| self.dispatch(run).map_or_else(|_| run.clone(), |found| found.0);
        let run = filter.run.as_ref().map(|run| jobs_of_run(&whole(run)));
        let labels = validate_labels(filter.label.iter().flat_map(|it| it.split(',')))?;
        let labels = (!labels.is_empty()).then(|| to_string(&labels)).transpose()?;
        // The plus keeps SQLite from looking for a run among all jobs that have the status.
        let has_status = if run.is_some() { "+status = ?" } else { "status = ?" };
        let person = self.requester.and_then(|it| it.rights.person.as_deref());
        let conversation = self.whole_id(filter.conversation.as_ref())?;
        let mut conditions = Conditions::default();
        for (sql, value) in [
            ("j.machine = ?", machine.as_ref().map(|machine| machine.id.as_str())),
            (has_status, filter.status.map(Status::as_str)),
            ("j.plugin = ?", filter.plugin.as_ref().map(Id::as_str)),
            (
                "conversation = (SELECT conversation FROM jobs WHERE id = ?)",
                conversation.as_ref().map(Id::as_str),
            ),

            (
                "EXISTS (SELECT 1 FROM label_jobs AS it WHERE it.job_seq = j.seq AND NOT EXISTS (
                    SELECT value FROM json_each(?) EXCEPT SELECT value FROM json_each(it.lane -> 'labels')))",
                labels.as_deref(),
            ),
            (self.by_backend("job_words MATCH ?", "words LIKE ?"), phrase.as_deref()),
            ("instr(words, ?) > 0", words.filter(|_| phrase.is_none())),
            (IS_NOT_ANOTHERS, person.filter(|_| filter.mine)),
        ] {
            conditions.add_given(sql, value);
        }
        if let Some(ids) = run {
            conditions.add("j.seq IN (SELECT seq FROM jobs WHERE id BETWEEN ? AND ?)", ids);
        }
        if filter.unfinished {
            conditions = conditions
                .with("j.seq IN (SELECT seq FROM jobs INDEXED BY jobs_open WHERE NOT ended)");
        }
        Ok(if filter.waiting { conditions.with(AWAITS_APPROVAL) } else { conditions })
    }
}

/// The range of the ids of a run on many machines.
fn jobs_of_run(run: &Id) -> [String; 2] {
    [format!("{run}."), format!("{run}.~")]
}
