//! Requests are stored before they are sent, and stay open until they are answered.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ac_console_api::{Dispatched, RequestState, RequestView};
use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp, coding,
    frame::{Answer, Request},
    job::{self, Job, JobAnswer, JobRef, JobSpec, Status},
};
use serde_json::value::RawValue;

use super::{Db, NewAuditEntry, Row, diffs, id, json};
use crate::{Error, Result, after, json_bounds};

/// Requests that may wait for one machine. A cancel is always taken.
const MAX_OPEN_PER_MACHINE: u32 = 10_000;
/// Read-only requests get half of that, so that viewers cannot block jobs.
const MAX_OPEN_FOR_READS: u32 = MAX_OPEN_PER_MACHINE / 2;

/// A machine refuses a longer job, so no more of one is worth indexing.
const MAX_JOB_BYTES: usize = 1 << 20;

pub struct Submission {
    /// The caller's name, which is empty for the console's own requests.
    pub by: String,
    pub machine: Id,
    pub plugin: Id,
    pub id: Id,
    pub verb: String,
    pub body: Arc<str>,
    /// The features that its machine must have.
    pub requires: BTreeSet<String>,
    /// Its verb is one that a viewer may call.
    pub is_read: bool,
    /// As JSON.
    pub signature: Option<String>,
    /// `None` to wait for ever.
    pub wait: Option<Duration>,
}

/// A request that has no answer yet.
pub struct OpenRequest {
    pub seq: i64,
    pub is_sent: bool,
    pub bytes: usize,
    /// How long it was given to reach its machine.
    pub wait: Option<Duration>,
}

pub struct UnsentRequest {
    pub seq: i64,
    pub by: String,
    pub machine: Id,
    /// The number of the job that it is to start.
    pub job: Option<i64>,
}

/// A request whose state has changed: it was answered, requeued, or lost its deadline.
pub struct RequestChange {
    pub seq: i64,
    /// The number of the job that it was to start.
    pub job: Option<i64>,
}

impl Db<'_> {
    /// Stores a request, and its job if it starts one. Returns the request's sequence number.
    /// Submitting the same request again is idempotent.
    pub fn submit(self, new: &Submission, now: Timestamp) -> Result<i64> {
        let key = (new.machine.as_str(), new.plugin.as_str(), new.id.as_str());
        let sql = "SELECT seq, verb = ?4 AND body = ?5 FROM requests WHERE machine = ?1 AND plugin = ?2 AND id = ?3";
        match self.first(sql, (key.0, key.1, key.2, &new.verb, new.body.as_bytes()), |row| {
            row.try_into()
        })? {
            Some((seq, true)) => return Ok(seq),
            Some(_) => return Err(id_taken(&new.id)),
            None => {}
        }
        let seq = self.add_request(new, now)?;
        let entry = |detail| {
            NewAuditEntry::new(&new.by, &new.verb, detail).machine(&new.machine).request(seq)
        };
        if new.verb == job::START {
            let label = self.submit_job(new, seq, now)?;
            self.add_audit_entry(entry(&label).job(&new.id))?;
        } else if !new.is_read || self.must_record_call(new)? {
            self.record_schedule_uses(new, seq)?;
            if new.verb.starts_with("jobs.")
                && let Ok(named) = serde_json::from_str::<JobRef>(&new.body)
            {
                self.add_audit_entry(entry(&new.body).job(&named.id))?;
            } else {
                self.add_audit_entry(entry(&new.body))?;
            }
        }
        Ok(seq)
    }

    /// Inserts a request if its machine can be given one, and returns its sequence number.
    pub(super) fn add_request(self, new: &Submission, now: Timestamp) -> Result<i64> {
        let machine = self.machine(new.machine.as_str())?;
        if machine.revoked && new.verb != job::CANCEL {
            return Err(Error::refused(
                ErrorCode::Revoked,
                format!("{} is revoked; pair it again first", machine.name),
            ));
        }
        let sql = "SELECT count(*) FROM requests WHERE machine = ? AND NOT answered";
        let open = self.count(sql, [new.machine.as_str()])?;
        if open >= if new.is_read { MAX_OPEN_FOR_READS } else { MAX_OPEN_PER_MACHINE }
            && new.verb != job::CANCEL
        {
            return Err(Error::refused(
                ErrorCode::Busy,
                format!("{open} requests already wait for {}", machine.name),
            ));
        }
        let sql = "INSERT INTO requests (machine, plugin, id, verb, body, wait_until, issued_at, sent, journal, signature, requires, is_read, who)
            SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, false, journal, ?8, ?9, ?10, nullif(?11, '') FROM machines WHERE id = ?1 ON CONFLICT DO NOTHING RETURNING seq";
        let row = (
            new.machine.as_str(),
            new.plugin.as_str(),
            new.id.as_str(),
            &new.verb,
            new.body.as_bytes(),
            new.wait.map(|wait| after(now, wait)),
            now,
            &new.signature,
            serde_json::to_string(&new.requires)?,
            new.is_read,
            &new.by,
        );
        self.first(sql, row, |row| row.get(0))?.ok_or_else(|| id_taken(&new.id))
    }

    /// Finds a request, and returns its sequence number and its verb.
    pub fn find_request(self, machine: &Id, plugin: &Id, id: &Id) -> Result<(i64, String)> {
        let sql = "SELECT seq, verb FROM requests WHERE machine = ? AND plugin = ? AND id = ?";
        let find = |id: &Id| {
            self.first(sql, [machine.as_str(), plugin.as_str(), id.as_str()], |row| row.try_into())
        };
        self.find_by_typed_id(id, find)?.ok_or_else(no_such_request)
    }

    /// Reads a request's state. One that is about to go to a connected machine counts as sent.
    pub fn request(self, seq: i64, is_online: impl Fn(&Id) -> bool) -> Result<RequestView> {
        let sql = "SELECT id, sent, wait_until, answer, machine FROM requests WHERE seq = ?";
        let read = |row: &Row| {
            let wait_until: Option<Timestamp> = row.get(2)?;
            let sent = row.get(1)? || (wait_until.is_some() && is_online(&id(row, 4)?));
            Ok((id(row, 0)?, sent, wait_until, row.get::<Option<Vec<u8>>>(3)?))
        };
        let (id, sent, wait_until, answer) =
            self.first(sql, [seq], read)?.ok_or_else(no_such_request)?;
        let answer: Option<Box<RawValue>> =
            answer.map(|answer| serde_json::from_slice(&answer)).transpose()?;
        Ok(match (answer, sent) {
            (Some(answer), _) => RequestView {
                id,
                state: RequestState::Answered,
                wait_until: None,
                answer: Some(answer),
            },
            (None, true) => {
                RequestView { id, state: RequestState::Sent, wait_until: None, answer: None }
            }
            (None, false) => {
                RequestView { id, state: RequestState::Waiting, wait_until, answer: None }
            }
        })
    }

    /// The verbs of a machine's open requests.
    pub fn open_verbs(self, machine: &Id) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT verb FROM requests INDEXED BY requests_open WHERE machine = ? AND NOT answered";
        self.all(sql, [machine.as_str()], |row| row.get(0))
    }

    /// Lists a machine's oldest open, unexpired requests of one verb, except those in `other_than`.
    pub fn open_requests(
        self,
        machine: &Id,
        verb: &str,
        other_than: &[i64],
        now: Timestamp,
        limit: u32,
    ) -> Result<Vec<OpenRequest>> {
        let sql = "SELECT seq, sent, octet_length(body), wait_until - issued_at FROM requests INDEXED BY requests_open
            WHERE machine = ? AND verb = ? AND NOT answered AND seq NOT IN (SELECT CAST(value AS BIGINT) FROM json_each(?))
                AND (sent OR wait_until IS NULL OR wait_until > ?)
            ORDER BY seq LIMIT ?";
        self.all(
            sql,
            (machine.as_str(), verb, serde_json::to_string(other_than)?, now, limit),
            |row| {
                let wait_ms: Option<i64> = row.get(3)?;
                Ok(OpenRequest {
                    seq: row.get(0)?,
                    is_sent: row.get(1)?,
                    bytes: row.get::<u32>(2)? as usize,
                    wait: wait_ms.map(|millis| Duration::from_millis(millis.max(0).unsigned_abs())),
                })
            },
        )
    }

    /// The lowest and highest sequence numbers of a machine's unsent requests of one verb whose
    /// deadlines can be cleared.
    pub fn expiring_requests(self, machine: &Id, verb: &str) -> Result<Option<(i64, i64)>> {
        let sql = "SELECT min(seq), max(seq) FROM requests INDEXED BY requests_unsent
            WHERE NOT answered AND NOT sent AND wait_until NOTNULL AND signature ISNULL AND machine = ? AND verb = ? HAVING count(*) > 0";
        self.first(sql, [machine.as_str(), verb], |row| row.try_into())
    }

    /// Clears the deadlines of unsent requests up to a sequence number. A signed request keeps its
    /// deadline, since its signature expires soon after.
    pub fn clear_deadlines(
        self,
        machine: &Id,
        verb: &str,
        through: i64,
    ) -> Result<Vec<RequestChange>> {
        let sql = "UPDATE requests INDEXED BY requests_unsent SET wait_until = NULL
            WHERE NOT answered AND NOT sent AND wait_until NOTNULL AND signature ISNULL AND machine = ? AND verb = ? AND seq <= ?
            RETURNING seq";
        let cleared = self.all(sql, (machine.as_str(), verb, through), |row| row.get(0))?;
        cleared.into_iter().map(|seq| self.changed(seq)).collect()
    }

    /// Marks a request as unsent again, after its machine had no room for it and did nothing.
    pub fn requeue(self, seq: i64) -> Result<RequestChange> {
        let sql = "UPDATE requests SET sent = false, wait_until = CASE WHEN signature NOTNULL THEN wait_until END WHERE seq = ?";
        self.execute(sql, [seq])?;
        self.changed(seq)
    }

    fn changed(self, seq: i64) -> Result<RequestChange> {
        Ok(RequestChange {
            seq,
            job: self.first("SELECT seq FROM jobs WHERE request = ?", [seq], |row| row.get(0))?,
        })
    }

    /// Marks a request as sent, and addresses it to a journal if it has none. Returns `false` if it
    /// has been answered or has expired. The transaction must be fsynced before the request is
    /// sent.
    pub fn mark_sent(self, seq: i64, journal: &Id, now: Timestamp) -> Result<bool> {
        let sql = "UPDATE requests SET sent = true, journal = coalesce(journal, ?)
            WHERE seq = ? AND NOT answered AND NOT sent AND (wait_until IS NULL OR wait_until > ?)";
        self.execute(sql, (journal.as_str(), seq, now))?;
        Ok(self.count("SELECT sent AND NOT answered FROM requests WHERE seq = ?", [seq])? > 0)
    }

    /// The frame of a request that is marked as sent.
    pub fn request_frame(self, seq: i64, grants_revision: &str) -> Result<Request> {
        let read = |row: &Row| {
            let (verb, body) = (row.get::<String>(2)?, row.get::<Vec<u8>>(3)?);
            let mut request = Request::new(
                id(row, 0)?,
                id(row, 1)?,
                verb,
                body.into(),
                row.get(4)?,
                id(row, 5)?,
                grants_revision.into(),
            );
            request.signature = json(row, 6)?;
            request.deadline = row.get(7)?;
            request.requires = json::<Option<_>>(row, 8)?.unwrap_or_default();
            request.by = row.get(9)?;
            Ok(request)
        };
        let sql = "SELECT id, plugin, verb, body, issued_at, journal, signature, wait_until, requires, who FROM requests WHERE seq = ?";
        self.first(sql, [seq], read)?.ok_or_else(no_such_request)
    }

    /// Stores a machine's answer. If it refuses a job's request, the job ends.
    pub fn store_answer(self, seq: i64, answer: &Answer, now: Timestamp) -> Result<RequestChange> {
        if serde_json::from_slice::<&RawValue>(&answer.body).is_err() {
            let fault = Fault::new(ErrorCode::OutcomeUnknown, "the machine's answer is not JSON");
            return self.refuse(seq, fault, Status::Interrupted, now);
        }
        let sql = "SELECT verb, machine FROM requests WHERE seq = ?";
        let asked = self.first(sql, [seq], |row| Ok((row.get::<String>(0)?, id(row, 1)?)))?;
        let mut kept: &[u8] = &answer.body;
        match asked.filter(|_| answer.code.is_none()) {
            Some((verb, machine)) if verb == coding::PUBLISH => {
                self.record_pull_request(&machine, &self.request_body(seq)?, &answer.body)?;
            }
            Some((verb, _)) if diffs::is_own_request(&verb, &answer.id) => kept = br#"{"ok":true}"#,
            _ => {}
        }
        let change = self.set_answer(seq, answer.code.is_some(), kept)?;
        let Some(job) = change.job else { return Ok(change) };
        if let Some(code) = &answer.code {
            let fault = json_bounds::refusal(&answer.body)
                .unwrap_or_else(|| Fault::new(code.clone(), "the machine refused"));
            let status = if *code == ErrorCode::OutcomeUnknown {
                Status::Interrupted
            } else {
                Status::Failed
            };
            self.end_pending_job(job, status, fault, now)?;
            return Ok(change);
        }
        let row = self.job_by_seq(job)?;
        if row.view.job.status == Status::Pending {
            // A final status counts only in a `result` frame, which follows the job's output.
            let reported =
                json_bounds::JOB.parse::<JobAnswer>(&answer.body).map(|answer| answer.job);
            let mut job =
                reported.ok().filter(|job| !job.status.is_final()).unwrap_or(row.view.job.clone());
            job.status = Status::Queued;
            self.update_job(row.seq, job)?;
        }
        Ok(change)
    }

    /// Answers a request with an error on the machine's behalf. That is safe only if the machine
    /// can no longer run it.
    pub fn refuse(
        self,
        seq: i64,
        fault: Fault,
        job_status: Status,
        now: Timestamp,
    ) -> Result<RequestChange> {
        let change = self.set_answer(seq, true, &fault.to_body())?;
        if let Some(job) = change.job {
            self.end_pending_job(job, job_status, fault, now)?;
        }
        Ok(change)
    }

    /// Refuses the requests that have waited too long.
    pub fn expire_requests(self, now: Timestamp) -> Result<Vec<RequestChange>> {
        let fault = Fault::new(
            ErrorCode::Expired,
            "the machine was offline, did not respond or had no room for as long as this could wait; nothing was done",
        );
        let sql = "SELECT seq FROM requests WHERE NOT answered AND NOT sent AND wait_until <= ?";
        let expired = self.all(sql, [now], |row| row.get(0))?;
        expired
            .into_iter()
            .map(|seq| self.refuse(seq, fault.clone(), Status::Failed, now))
            .collect()
    }

    /// The earliest deadline of any unsent request.
    pub fn next_deadline(self) -> Result<Option<Timestamp>> {
        let sql = "SELECT min(wait_until) FROM requests WHERE NOT answered AND NOT sent";
        Ok(self.first(sql, [], |row| row.get(0))?.flatten())
    }

    /// Refuses everything that waits for a machine and was never sent.
    pub fn refuse_unsent_requests(
        self,
        machine: &Id,
        now: Timestamp,
    ) -> Result<Vec<RequestChange>> {
        let sql = "SELECT seq FROM requests WHERE machine = ? AND NOT answered AND NOT sent AND verb != ?";
        let fault = Fault::new(ErrorCode::Revoked, "the machine was revoked before this was sent");
        let unsent = self.all(sql, [machine.as_str(), job::CANCEL], |row| row.get(0))?;
        unsent
            .into_iter()
            .map(|seq| self.refuse(seq, fault.clone(), Status::Cancelled, now))
            .collect()
    }

    /// The callers' requests that would change something and have not left the console, by caller and
    /// machine. A cancel is left out, since it does no harm.
    pub fn unsent_changes(self) -> Result<Vec<UnsentRequest>> {
        let sql = "SELECT r.seq, who, r.machine, j.seq FROM requests AS r INDEXED BY requests_unsent LEFT JOIN jobs AS j ON request = r.seq
            WHERE NOT answered AND NOT sent AND NOT is_read AND who NOTNULL AND verb != ? ORDER BY who, r.machine";
        self.all(sql, [job::CANCEL], |row| {
            Ok(UnsentRequest {
                seq: row.get(0)?,
                by: row.get(1)?,
                machine: id(row, 2)?,
                job: row.get(3)?,
            })
        })
    }

    pub fn request_body(self, seq: i64) -> Result<String> {
        let sql = "SELECT CAST(body AS TEXT) FROM requests WHERE seq = ?";
        self.first(sql, [seq], |row| row.get(0))?.ok_or_else(no_such_request)
    }

    pub fn count_open_requests(self) -> Result<u32> {
        self.count("SELECT count(*) FROM requests WHERE NOT answered", [])
    }

    /// Finds the outcome of an earlier dispatch with this id. One with other content is a conflict.
    pub fn find_dispatch(self, id: &Id, digest: &[u8; 32]) -> Result<Option<Dispatched>> {
        let sql = "SELECT digest = ?, outcome FROM dispatches WHERE id = ?";
        match self.first(sql, (digest, id.as_str()), |row| Ok((row.get(0)?, json(row, 1)?)))? {
            Some((false, _)) => Err(id_taken(id)),
            found => Ok(found.map(|(_, outcome)| outcome)),
        }
    }

    /// The whole id of a run on many machines, and the part of it that the caller may see.
    pub fn dispatch(self, id: &Id) -> Result<(Id, Dispatched)> {
        let find = |id: &Id| Ok(self.visible_dispatch(id)?.map(|run| (id.clone(), run)));
        let found = self.find_by_typed_id(id, find)?;
        found.ok_or_else(|| Error::refused(ErrorCode::NotFound, format!("there is no run {id}")))
    }

    fn visible_dispatch(self, id: &Id) -> Result<Option<Dispatched>> {
        let sql = "SELECT outcome FROM dispatches WHERE id = ?";
        let mut run = self.first(sql, [id.as_str()], |row| json::<Dispatched>(row, 0))?;
        let visible = self.visible_machines()?;
        if let Some(Dispatched { jobs, skipped }) = run.as_mut().filter(|_| !visible.is_all()) {
            let machine = |job: &Id| job.as_str().rsplit('.').next().unwrap_or_default().to_owned();
            jobs.retain(|it| it.id != *id && visible.contains(&machine(&it.id)));
            skipped.retain(|name, _| self.machine(name).is_ok());
            run = run.filter(|it| !it.jobs.is_empty() || !it.skipped.is_empty());
        }
        Ok(run)
    }

    pub fn add_dispatch(
        self,
        id: &Id,
        digest: &[u8; 32],
        outcome: &Dispatched,
        now: Timestamp,
    ) -> Result<()> {
        let row = (id.as_str(), now, digest, serde_json::to_string(outcome)?);
        self.execute("INSERT INTO dispatches VALUES (?, ?, ?, ?)", row).map(drop)
    }

    /// Whether a machine owes the console an answer, or a patch.
    pub fn awaits_answer_of(self, machine: &Id) -> Result<bool> {
        let sql = "SELECT count(*) FROM requests WHERE machine = ? AND NOT answered AND (sent OR verb = ?)";
        Ok(self.count(sql, (machine.as_str(), coding::DIFF))? > 0)
    }

    pub fn has_open_request(self, machine: &Id, verb: &str, body: &str) -> Result<bool> {
        let sql = "SELECT count(*) FROM requests WHERE machine = ? AND NOT answered AND verb = ? AND body = ?";
        Ok(self.count(sql, (machine.as_str(), verb, body.as_bytes()))? > 0)
    }

    /// Inserts the job that a request starts, and returns its label.
    fn submit_job(self, new: &Submission, request: i64, now: Timestamp) -> Result<String> {
        let spec: JobSpec = serde_json::from_str(&new.body)
            .map_err(|error| Error::refused(ErrorCode::Invalid, format!("invalid job: {error}")))?;
        let label = spec.label();
        // The console knows this job only from the machine, whose idempotency record will decide on
        // this request.
        if self.unrestricted().job(&new.id)?.is_some_and(|row| row.is_reported_by(&new.machine)) {
            return Ok(label);
        }
        self.free_job_id(&new.id)?;
        self.check_persons_budget(&new.by, &spec, now)?;
        self.check_secret_labels(&spec.secrets, &new.machine)?;
        let job = Job::new(new.id.clone(), new.plugin.clone(), Status::Pending, now);
        let seq = self.add_requested_job(Some((&new.machine, request)), &new.by, job, &spec)?;
        self.record_uses(seq, &spec)?;
        if let Some(earlier) = spec.continues.as_ref().or(spec.in_folder_of.as_ref()) {
            self.join_as_requested(seq, &new.machine, earlier)?;
        }
        if let Some(key) = &spec.session_key {
            self.execute("UPDATE jobs SET session_key = ? WHERE seq = ?", (key, seq))?;
        }
        Ok(label)
    }

    /// Refuses an id that a caller has used. A job that a machine has reported under it gives way,
    /// since no machine must be able to block a job.
    pub(super) fn free_job_id(self, id: &Id) -> Result<()> {
        match self.unrestricted().job(id)? {
            _ if self.sees_same_chosen_id(id)? => Err(id_taken(id)),
            Some(row) if row.is_requested() => Err(id_taken(id)),
            Some(row) => self.move_to_alias(&row),
            None => Ok(()),
        }
    }

    /// Inserts a job that a caller has asked for. `bound` has its machine and its request.
    pub(super) fn add_requested_job(
        self,
        bound: Option<(&Id, i64)>,
        by: &str,
        mut job: Job,
        spec: &JobSpec,
    ) -> Result<i64> {
        job.label = spec.label();
        job.repo.clone_from(&spec.repo);
        let words = spec.command.iter().chain(&spec.runtime).chain(&spec.prompt);
        let mut text = words.map(String::as_str).collect::<Vec<_>>().join(" ");
        text.truncate(text.floor_char_boundary(MAX_JOB_BYTES));
        let text = text.replace(char::is_control, " ");
        let (machine, request) = bound.unzip();
        let seq = self.add_job(machine, request, Some(by), &job, &text)?;
        self.set_agent(&job.id, spec).map(|()| seq)
    }

    fn set_answer(self, seq: i64, is_refusal: bool, answer: &[u8]) -> Result<RequestChange> {
        self.record_outcome(seq, is_refusal, answer)?;
        self.settle_schedule_uses(seq, Some(answer).filter(|_| !is_refusal))?;
        self.execute(
            "UPDATE requests SET answered = true, answer = ? WHERE seq = ?",
            (answer, seq),
        )?;
        self.changed(seq)
    }

    fn end_pending_job(self, seq: i64, status: Status, fault: Fault, now: Timestamp) -> Result<()> {
        let row = self.job_by_seq(seq)?;
        if row.view.job.status != Status::Pending || self.return_to_queue(&row, &fault, now)? {
            return Ok(());
        }
        self.update_job(seq, row.ended_by(status, fault, now))
    }
}

fn id_taken(id: &Id) -> Error {
    Error::refused(
        ErrorCode::Conflict,
        format!("the id {id} was used for another request; choose a new one"),
    )
}

fn no_such_request() -> Error {
    Error::refused(ErrorCode::NotFound, "no such request")
}
