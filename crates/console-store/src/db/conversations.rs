//! Conversations: which jobs belong to one, what it has cost, and its pull request.

use ac_console_api::{
    ConversationChanges, ConversationFilter, ConversationJob, ConversationView, NextTurn,
    PullRequest,
};
use ac_protocol::{
    ErrorCode, Id,
    coding::Usage,
    job::{Job, JobRef, JobSpec},
};
use serde::Deserialize;

use super::{Db, JobRow, id, job_lists::IS_NOT_ANOTHERS, jobs::no_machine, json, page_size};
use crate::{Error, Result, json_bounds};

/// How many of a conversation's jobs are listed with it.
const MAX_LISTED_JOBS: u32 = 100;
const MAX_URL_BYTES: usize = 2048;
/// SQL for when a job ended. This is the order in which a conversation's jobs ran. Their sequence
/// numbers are not, since a command can pass a turn that awaits a limit's reset.
const ENDED_AT: &str = "coalesce(CAST(job ->> 'endedAt' AS BIGINT), ended_at)";

/// A choice among a conversation's jobs, by their sequence numbers.
#[derive(Debug, Clone, Copy)]
pub enum Members {
    /// Newest first.
    Before(i64),
    /// Oldest first.
    From(i64),
    /// Oldest first.
    Unfinished,
}

/// The part of the answer to `jobs.publish` that is kept.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    url: String,
    #[serde(default)]
    needs_opening: bool,
}

impl Db<'_> {
    /// Finds the conversation that has a job. With a `plugin`, only that plugin's jobs are seen.
    pub fn conversation(self, job: &Id, plugin: Option<&Id>) -> Result<ConversationView> {
        self.summarize(self.first_job(job, plugin)?, plugin)
    }

    /// Those that were last added to come first.
    pub fn conversations(
        self,
        filter: &ConversationFilter,
        plugin: Option<&Id>,
    ) -> Result<Vec<ConversationView>> {
        let before = filter.before.as_ref().map(|id| self.first_job(id, plugin)).transpose()?;
        let machine = filter.machine.as_deref().map(|key| self.machine(key)).transpose()?;
        let (index, column) = match self.visible_machines()?.is_few() {
            true => ("conversations_by_machine", "c.machine"),
            false => ("conversations_by_last", "+c.machine"),
        };
        let sql = format!(
            "SELECT first FROM conversations AS c INDEXED BY {index} CROSS JOIN jobs ON seq = first
            WHERE last < coalesce((SELECT last FROM conversations WHERE first = ?1), ?2) AND {}
            AND (?3 IS NULL OR c.machine = ?3) AND (?4 IS NULL OR agent = lower(?4))
            AND (?5 IS NULL OR plugin = ?5) AND {IS_NOT_ANOTHERS}
            ORDER BY last DESC LIMIT ?7",
            self.visible(column)?
        );
        let params = (
            before,
            i64::MAX,
            machine.as_ref().map(|it| it.id.as_str()),
            filter.agent.as_ref().map(Id::as_str),
            plugin.map(Id::as_str),
            self.requester.and_then(|it| it.rights.person.as_deref()).filter(|_| filter.mine),
            page_size(filter.limit)?,
        );
        let found = self.all(&sql, params, |row| row.get(0))?;
        found.into_iter().map(|first| self.summarize(first, plugin)).collect()
    }

    /// The last jobs of the conversation that has a job, oldest first.
    pub fn conversation_jobs(self, job: &Id, plugin: Option<&Id>) -> Result<Vec<ConversationJob>> {
        let rows = self.members(self.first_job(job, plugin)?, plugin, "true", MAX_LISTED_JOBS)?;
        let entry = |JobRow { view, .. }| ConversationJob {
            title: title(&view.job),
            usage: view.job.conversation.map(|it| it.usage),
            id: view.job.id,
            status: view.job.status,
            permission: view.job.permission,
            created_at: view.job.created_at,
        };
        Ok(rows.into_iter().rev().map(entry).collect())
    }

    /// The sequence numbers of up to 100 jobs of the conversation whose first job is `first`.
    pub fn conversation_members(self, first: i64, which: Members) -> Result<Vec<i64>> {
        let (rest, seq) = match which {
            Members::Before(seq) => ("seq < ? ORDER BY seq DESC", seq),
            Members::From(seq) => ("seq >= ? ORDER BY seq", seq),
            Members::Unfinished => ("seq >= ? AND NOT ended ORDER BY seq", 0),
        };
        let sql = format!(
            "SELECT seq FROM jobs INDEXED BY jobs_by_conversation WHERE conversation = ? AND {rest} LIMIT ?"
        );
        self.all(&sql, (first, seq, MAX_LISTED_JOBS), |row| row.get(0))
    }

    /// The pull request of a command that has a worktree of its own, and so no conversation.
    pub fn pull_request_of_command(self, job: i64) -> Result<Option<PullRequest>> {
        let sql = "SELECT url, needs_opening FROM command_pull_requests WHERE job = ?";
        self.first(sql, [job], |row| {
            Ok(PullRequest { url: row.get(0)?, needs_opening: row.get(1)?, is_behind: false })
        })
    }

    /// The machine that has the conversation which a job's session key names.
    pub fn machine_of_key(self, plugin: &Id, spec: &JobSpec) -> Result<Option<Id>> {
        let Some(key) = &spec.session_key else { return Ok(None) };
        let sql = "SELECT j.machine FROM jobs AS j INDEXED BY jobs_by_session_key
            CROSS JOIN requests AS r ON r.seq = j.request
            WHERE session_key = ? AND j.plugin = ? AND agent IS NOT DISTINCT FROM ? AND (is_coding OR NOT ended)
                AND CAST(body AS TEXT) ->> 'runtime' IS NOT DISTINCT FROM ? AND CAST(body AS TEXT) ->> 'repo' IS NOT DISTINCT FROM ?
                AND coalesce(CAST(body AS TEXT) -> 'worktree' = 'true', false) = ?
            ORDER BY j.seq DESC LIMIT 1";
        let agent = spec.agent.as_ref().map(|it| it.name.as_str());
        let params = (key, plugin.as_str(), agent, &spec.runtime, &spec.repo, spec.worktree);
        self.first(sql, params, |row| id(row, 0))
    }

    /// Adds a requested job to the conversation of the job that it names, if its plugin sees that.
    pub(super) fn join_as_requested(self, seq: i64, machine: &Id, earlier: &Id) -> Result<()> {
        let own = self.job_by_seq(seq)?.view;
        let is_visible = |earlier: &JobRow| {
            [&earlier.view.job.plugin, &Id::console_plugin()].contains(&&own.job.plugin)
        };
        let earlier = self.job_of_machine(machine, earlier)?.filter(is_visible);
        earlier.and_then(|it| it.conversation).map_or(Ok(()), |first| self.join(seq, first))
    }

    /// Takes a job's new state into its conversation, which a coding job begins if it has none.
    /// `row` is the job as it was. This must not be called once the job has ended.
    pub(super) fn update_conversation(self, row: &JobRow, job: &Job) -> Result<()> {
        let first = match row.conversation {
            None => self.join_as_reported(row, job)?,
            known => known,
        };
        let Some(first) = first else { return Ok(()) };
        if let Some(turn) = job.conversation.as_ref().filter(|_| job.status.is_final()) {
            let sql = "SELECT usage FROM conversations WHERE first = ?";
            let mut usage: Usage =
                self.first(sql, [first], |row| json(row, 0))?.unwrap_or_default();
            usage += turn.usage;
            let sql = "UPDATE conversations SET usage = ?, turns = turns + ? WHERE first = ?";
            self.execute(
                sql,
                (serde_json::to_string(&usage)?, i64::from(job.started_at.is_some()), first),
            )?;
        }
        Ok(())
    }

    /// Keeps the link from a machine's successful answer to `jobs.publish`.
    pub(super) fn record_pull_request(
        self,
        machine: &Id,
        input: &str,
        answer: &[u8],
    ) -> Result<()> {
        let (Ok(JobRef { id, .. }), Ok(Published { url, needs_opening })) =
            (serde_json::from_str(input), json_bounds::JOB.parse(answer))
        else {
            return Ok(());
        };
        // It becomes a link on a page.
        let is_web = url.starts_with("https://") || url.starts_with("http://");
        if let Some(row) = self.job_of_machine(machine, &id)?
            && is_web
            && url.len() <= MAX_URL_BYTES
        {
            if let Some(first) = row.conversation {
                let sql = "UPDATE conversations SET pull_request = ?, needs_opening = ?, pushed = ? WHERE first = ?";
                self.execute(sql, (url, needs_opening, row.seq, first))?;
            } else {
                let sql = "INSERT INTO command_pull_requests VALUES (?1, ?2, ?3) ON CONFLICT (job) DO UPDATE SET url = ?2, needs_opening = ?3";
                self.execute(sql, (row.seq, url, needs_opening))?;
            }
        }
        Ok(())
    }

    fn join_as_reported(self, row: &JobRow, job: &Job) -> Result<Option<i64>> {
        let continues = job.conversation.as_ref().and_then(|it| it.continues.as_ref());
        let mut first = job.conversation.as_ref().map(|_| row.seq);
        for named in job.part_of.iter().chain(continues) {
            if let Some(earlier) = self.job_of_machine(row.machine()?, named)? {
                // The machine may have listed that job, and not described it yet.
                let theirs = earlier.conversation.unwrap_or(earlier.seq);
                self.join(earlier.seq, theirs)?;
                first = Some(theirs);
                break;
            }
        }
        first.map(|first| self.join(row.seq, first).map(|()| first)).transpose()
    }

    fn join(self, seq: i64, first: i64) -> Result<()> {
        let sql = "INSERT INTO conversations (first, last, machine) VALUES (?1, ?2, (SELECT machine FROM jobs WHERE seq = ?1))
            ON CONFLICT (first) DO UPDATE SET last = ?2 WHERE conversations.last < ?2";
        self.execute(sql, (first, seq))?;
        self.execute("UPDATE jobs SET conversation = ? WHERE seq = ?", (first, seq)).map(drop)
    }

    fn first_job(self, job: &Id, plugin: Option<&Id>) -> Result<i64> {
        let sql = "SELECT first.seq FROM jobs AS j JOIN jobs AS first ON first.seq = j.conversation
            WHERE j.seq = ?1 AND (?2 IS NULL OR j.plugin = ?2 AND first.plugin = ?2)";
        let first =
            |row: JobRow| self.first(sql, (row.seq, plugin.map(Id::as_str)), |row| row.get(0));
        self.typed_job(job)?.map(first).transpose()?.flatten().ok_or_else(|| {
            let message = format!(
                "there is no conversation {job}; `ac-agent console conversations` lists them"
            );
            Error::refused(ErrorCode::NotFound, message)
        })
    }

    /// The newest jobs of a conversation that meet a condition, newest first.
    fn members(
        self,
        first: i64,
        plugin: Option<&Id>,
        condition: &str,
        limit: u32,
    ) -> Result<Vec<JobRow>> {
        let sql = format!(
            "SELECT seq FROM jobs INDEXED BY jobs_by_conversation
            WHERE conversation = ?1 AND (?2 IS NULL OR plugin = ?2) AND {condition}
            ORDER BY seq DESC LIMIT ?3"
        );
        let found = self.all(&sql, (first, plugin.map(Id::as_str), limit), |row| row.get(0))?;
        found.into_iter().map(|seq| self.job_by_seq(seq)).collect()
    }

    /// The job of a conversation that ended last, among those that meet a condition.
    fn last_ended(self, first: i64, plugin: Option<&Id>, condition: &str) -> Result<Option<Job>> {
        let sql = format!(
            "SELECT seq FROM jobs INDEXED BY jobs_by_conversation
            WHERE conversation = ?1 AND (?2 IS NULL OR plugin = ?2) AND ended AND {condition}
            ORDER BY {ENDED_AT} DESC, seq DESC LIMIT 1"
        );
        let found = self.first(&sql, (first, plugin.map(Id::as_str)), |row| row.get(0))?;
        found.map(|seq| Ok(self.job_by_seq(seq)?.view.job)).transpose()
    }

    fn pull_request(self, first: i64) -> Result<Option<PullRequest>> {
        // Retention may have taken the job that was pushed.
        let sql = format!(
            "SELECT pull_request, needs_opening, EXISTS (
                SELECT 1 FROM jobs WHERE conversation = first
                    AND coalesce({ENDED_AT} > (SELECT {ENDED_AT} FROM jobs WHERE seq = pushed), seq > pushed)
                    AND coalesce(job -> '$.turnDiff.fileCount', job -> '$.diff.fileCount') != '0'
            ) FROM conversations WHERE first = ? AND pull_request IS NOT NULL"
        );
        self.first(&sql, [first], |row| {
            Ok(PullRequest { url: row.get(0)?, needs_opening: row.get(1)?, is_behind: row.get(2)? })
        })
    }

    fn summarize(self, first: i64, plugin: Option<&Id>) -> Result<ConversationView> {
        let sql = "SELECT turns, usage, session_key FROM conversations JOIN jobs ON seq = first WHERE first = ?";
        let stored =
            self.first(sql, [first], |row| Ok((row.get(0)?, json(row, 1)?, row.get(2)?)))?;
        let (mut turns, mut usage, session_key): (u32, Usage, _) = stored.unwrap_or_default();
        let root = self.job_by_seq(first)?.view;
        // A turn that was cancelled while it awaited a reset has added nothing.
        let latest = self.last_ended(first, plugin, "is_coding AND job ->> 'startsAt' IS NULL")?;
        let latest = latest.as_ref().unwrap_or(&root.job);
        let last = self.members(first, plugin, "true", 1)?.pop().map(|row| row.view.job);
        let open = self.members(first, plugin, "NOT ended", MAX_LISTED_JOBS)?;
        let open: Vec<_> = open.into_iter().map(|row| row.view.job).collect();
        for job in &open {
            let Some(turn) = &job.conversation else { continue };
            usage += turn.usage;
            turns += u32::from(job.started_at.is_some());
        }
        let changes =
            self.last_ended(first, plugin, "job -> 'diff' IS NOT NULL")?.and_then(|job| {
                let diff = job.diff?;
                let (file_count, added, removed) = (diff.file_count, diff.added, diff.removed);
                Some(ConversationChanges { job: job.id, file_count, added, removed })
            });
        let next_turn = open.iter().find(|job| job.awaits_reset());
        let active = open.iter().rfind(|job| !job.awaits_reset()).or(next_turn);
        let (Some(machine), Some(machine_name), Some(machine_state)) =
            (root.machine, root.machine_name, root.machine_state)
        else {
            return Err(no_machine(&root.job.id));
        };
        Ok(ConversationView {
            title: title(&root.job),
            status: active.unwrap_or(latest).status,
            runtime: latest.conversation.as_ref().map(|it| it.runtime.clone()),
            latest_turn: latest.id.clone(),
            next_turn: next_turn
                .and_then(|job| Some(NextTurn { job: job.id.clone(), starts_at: job.starts_at? })),
            updated_at: last.map_or(root.job.created_at, |it| it.ended_at.unwrap_or(it.created_at)),
            pull_request: self.pull_request(first)?,
            worktree: root.job.worktree.map(|tree| *tree),
            id: root.job.id,
            machine,
            machine_name,
            machine_state,
            plugin: root.job.plugin,
            agent: root.agent,
            repo: root.job.repo,
            created_at: root.job.created_at,
            session_key,
            turns,
            usage,
            changes,
        })
    }
}

/// A job's label, without the runtime's name that begins it.
fn title(job: &Job) -> String {
    let prompt = job
        .conversation
        .as_ref()
        .and_then(|it| job.label.strip_prefix(&it.runtime)?.strip_prefix(' '));
    prompt.unwrap_or(&job.label).trim().to_owned()
}
