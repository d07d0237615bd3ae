//! Requests are stored before they are sent, and stay open until they are answered.

use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp,
    frame::{Answer, Request},
    job::{self, Job, JobAnswer, JobRef, JobSpec, Status},
    limits::MAX_OPEN_REQUESTS,
};
use rusqlite::Row;
use serde_json::value::RawValue;

use super::{Db, Deed, id, json};
use crate::{
    access::READING_VERBS,
    bounds,
    error::{Error, Result},
    secret::Hash,
    types::{Dispatched, RequestState, RequestView},
};

/// Requests that may wait for one machine. A cancel is always taken.
const MAX_OPEN_PER_MACHINE: u32 = 10_000;
/// So that viewers cannot take the room that jobs need.
const MAX_OPEN_FOR_READS: u32 = MAX_OPEN_PER_MACHINE / 2;

pub struct Submission {
    /// The name of the token that asks.
    pub by: String,
    pub machine: Id,
    pub plugin: Id,
    pub id: Id,
    pub verb: String,
    pub body: String,
    /// As JSON.
    pub signature: Option<String>,
    /// `None` to wait for ever.
    pub wait_until: Option<Timestamp>,
    /// The machine's journal if it is online, which saves a second sync before sending.
    pub journal: Option<Id>,
}

pub struct Due {
    pub seq: i64,
    pub is_cancel: bool,
    pub marked_sent: bool,
    pub size: usize,
}

/// A request that has just got its answer.
pub struct Closed {
    pub seq: i64,
    /// The job that it was to start.
    pub job: Option<Id>,
}

impl Db<'_> {
    /// Stores a request, and its job if it starts one. The same request again changes nothing.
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
        let machine = self.machine(key.0)?;
        if machine.revoked && new.verb != job::CANCEL {
            return Err(Error::refused(
                ErrorCode::Revoked,
                format!("{} is revoked; pair it again first", machine.name),
            ));
        }
        let open = self
            .count("SELECT count(*) FROM requests WHERE machine = ? AND answered = 0", [key.0])?;
        let is_read = READING_VERBS.contains(&&*new.verb);
        if open >= if is_read { MAX_OPEN_FOR_READS } else { MAX_OPEN_PER_MACHINE }
            && new.verb != job::CANCEL
        {
            return Err(Error::refused(
                ErrorCode::Busy,
                format!("{open} requests already wait for {}", machine.name),
            ));
        }
        let sql = "INSERT INTO requests (machine, plugin, id, verb, body, wait_until, issued_at, sent, journal, signature)
                   SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8 NOTNULL, coalesce(?8, journal), ?9 FROM machines WHERE id = ?1";
        let (body, journal) = (new.body.as_bytes(), new.journal.as_ref().map(Id::as_str));
        self.execute(
            sql,
            (key.0, key.1, key.2, &new.verb, body, new.wait_until, now, journal, &new.signature),
        )?;
        let seq = self.0.last_insert_rowid();
        let deed = Deed {
            who: &new.by,
            what: &new.verb,
            machine: Some(&new.machine),
            job: None,
            detail: &new.body,
        };
        if new.verb == job::START {
            self.record(Deed {
                job: Some(&new.id),
                detail: &self.submit_job(new, seq, now)?,
                ..deed
            })?;
        } else if !is_read {
            let named = new
                .verb
                .starts_with("jobs.")
                .then(|| serde_json::from_str::<JobRef>(&new.body).ok());
            self.record(Deed { job: named.flatten().map(|it| it.id).as_ref(), ..deed })?;
        }
        Ok(seq)
    }

    /// Gives its number and its verb.
    pub fn find_request(self, machine: &Id, plugin: &Id, id: &Id) -> Result<(i64, String)> {
        let sql = "SELECT seq, verb FROM requests WHERE machine = ? AND plugin = ? AND id = ?";
        let found = self
            .first(sql, [machine.as_str(), plugin.as_str(), id.as_str()], |row| row.try_into())?;
        found.ok_or_else(no_such_request)
    }

    pub fn request(self, seq: i64) -> Result<RequestView> {
        let sql = "SELECT id, sent, wait_until, answer FROM requests WHERE seq = ?";
        let read = |row: &Row| {
            Ok((id(row, 0)?, row.get(1)?, row.get(2)?, row.get::<_, Option<Vec<u8>>>(3)?))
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

    /// The next requests for a machine, cancels first.
    pub fn due_requests(self, machine: &Id, now: Timestamp) -> Result<Vec<Due>> {
        let sql = "SELECT seq, verb = ?2, sent, octet_length(body) FROM requests
                   WHERE machine = ?1 AND answered = 0
                   AND (sent OR wait_until IS NULL OR wait_until > ?3)
                   ORDER BY 2 DESC, 1 LIMIT ?4";
        self.all(sql, (machine.as_str(), job::CANCEL, now, MAX_OPEN_REQUESTS as u32), |row| {
            Ok(Due {
                seq: row.get(0)?,
                is_cancel: row.get(1)?,
                marked_sent: row.get(2)?,
                size: row.get::<_, u32>(3)? as usize,
            })
        })
    }

    /// Fixes what was not known when a request was stored. It must be synced before the first send.
    pub fn mark_sent(self, seq: i64, journal: &Id) -> Result<()> {
        let sql = "UPDATE requests SET sent = 1, journal = coalesce(journal, ?) WHERE seq = ?";
        self.execute(sql, (journal.as_str(), seq)).map(drop)
    }

    /// The frame of a request that is marked as sent.
    pub fn outgoing(self, seq: i64, grants_revision: &str) -> Result<Request> {
        let read = |row: &Row| {
            let (verb, body) = (row.get::<_, String>(2)?, row.get::<_, Vec<u8>>(3)?);
            let request = Request::new(
                id(row, 0)?,
                id(row, 1)?,
                verb,
                body.into(),
                row.get(4)?,
                id(row, 5)?,
                grants_revision.into(),
            );
            Ok((request, row.get::<_, Option<String>>(6)?))
        };
        let sql = "SELECT id, plugin, verb, body, issued_at, journal, signature FROM requests WHERE seq = ?";
        let (mut request, signature) = self.first(sql, [seq], read)?.ok_or_else(no_such_request)?;
        request.signature = signature.map(|json| serde_json::from_str(&json)).transpose()?;
        Ok(request)
    }

    /// Stores a machine's answer. A refusal of a job's request is that job's end.
    pub fn store_answer(self, seq: i64, answer: &Answer, now: Timestamp) -> Result<Closed> {
        if serde_json::from_slice::<&RawValue>(&answer.body).is_err() {
            let fault = Fault::new(ErrorCode::OutcomeUnknown, "the machine's answer is not JSON");
            return self.refuse(seq, fault, Status::Interrupted, now);
        }
        let closed = self.close(seq, &answer.body)?;
        let Some(job) = &closed.job else { return Ok(closed) };
        if let Some(code) = &answer.code {
            let fault = bounds::refusal(&answer.body)
                .unwrap_or_else(|| Fault::new(code.clone(), "the machine refused"));
            let status = if *code == ErrorCode::OutcomeUnknown {
                Status::Interrupted
            } else {
                Status::Failed
            };
            self.end_pending_job(job, status, fault, now)?;
        } else if let Some(row) =
            self.job(job)?.filter(|row| row.view.job.status == Status::Pending)
        {
            // An ending counts only when it comes as a `result`, behind the job's output.
            let told = bounds::JOB.parse::<JobAnswer>(&answer.body).map(|answer| answer.job);
            let mut job =
                told.ok().filter(|job| !job.status.is_final()).unwrap_or(row.view.job.clone());
            job.status = Status::Queued;
            self.update_job(&row, job)?;
        }
        Ok(closed)
    }

    /// Answers in the machine's place, which is right only for a request that it never got.
    pub fn refuse(
        self,
        seq: i64,
        fault: Fault,
        job_status: Status,
        now: Timestamp,
    ) -> Result<Closed> {
        let closed = self.close(seq, &fault.to_body())?;
        if let Some(job) = &closed.job {
            self.end_pending_job(job, job_status, fault, now)?;
        }
        Ok(closed)
    }

    /// Refuses the requests that have waited too long, and says when the next one will have.
    pub fn expire_requests(self, now: Timestamp) -> Result<(Vec<Closed>, Option<Timestamp>)> {
        const UNSENT: &str = "FROM requests WHERE answered = 0 AND sent = 0";
        let fault = Fault::new(
            ErrorCode::Expired,
            "the machine stayed offline for as long as this could wait; it was never sent",
        );
        let expired =
            self.all(&format!("SELECT seq {UNSENT} AND wait_until <= ?"), [now], |row| row.get(0))?;
        let closed = expired
            .into_iter()
            .map(|seq| self.refuse(seq, fault.clone(), Status::Failed, now))
            .collect::<Result<_>>()?;
        Ok((
            closed,
            self.first(&format!("SELECT min(wait_until) {UNSENT}"), [], |row| row.get(0))?
                .flatten(),
        ))
    }

    /// Refuses everything that waits for a machine and was never sent.
    pub fn withdraw_requests(self, machine: &Id, now: Timestamp) -> Result<Vec<Closed>> {
        let sql = "SELECT seq FROM requests WHERE machine = ? AND answered = 0 AND sent = 0 AND verb != ?";
        let fault = Fault::new(ErrorCode::Revoked, "the machine was revoked before this was sent");
        let unsent = self.all(sql, [machine.as_str(), job::CANCEL], |row| row.get(0))?;
        unsent
            .into_iter()
            .map(|seq| self.refuse(seq, fault.clone(), Status::Cancelled, now))
            .collect()
    }

    pub fn request_body(self, seq: i64) -> Result<String> {
        let sql = "SELECT CAST(body AS TEXT) FROM requests WHERE seq = ?";
        self.first(sql, [seq], |row| row.get(0))?.ok_or_else(no_such_request)
    }

    pub fn count_open_requests(self) -> Result<u32> {
        self.count("SELECT count(*) FROM requests WHERE answered = 0", [])
    }

    /// Where an earlier copy of a dispatch went.
    pub fn dispatched(self, id: &Id, digest: &Hash) -> Result<Option<Dispatched>> {
        let sql = "SELECT digest = ?, outcome FROM dispatches WHERE id = ?";
        match self.first(sql, (digest, id.as_str()), |row| Ok((row.get(0)?, json(row, 1)?)))? {
            Some((false, _)) => Err(id_taken(id)),
            found => Ok(found.map(|(_, outcome)| outcome)),
        }
    }

    pub fn add_dispatch(
        self,
        id: &Id,
        digest: &Hash,
        outcome: &Dispatched,
        now: Timestamp,
    ) -> Result<()> {
        let row = (id.as_str(), now, digest, serde_json::to_string(outcome)?);
        self.execute("INSERT INTO dispatches VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn has_open_request(self, machine: &Id, verb: &str, body: &str) -> Result<bool> {
        let sql = "SELECT count(*) FROM requests WHERE machine = ? AND answered = 0 AND verb = ? AND body = ?";
        Ok(self.count(sql, (machine.as_str(), verb, body.as_bytes()))? > 0)
    }

    /// Gives its label.
    fn submit_job(self, new: &Submission, request: i64, now: Timestamp) -> Result<String> {
        let spec: JobSpec = serde_json::from_str(&new.body)
            .map_err(|error| Error::refused(ErrorCode::Invalid, format!("invalid job: {error}")))?;
        let label = spec.label();
        match self.job(&new.id)? {
            None => {
                let mut job = Job::new(new.id.clone(), new.plugin.clone(), Status::Pending, now);
                (job.label, job.repo) = (label.clone(), spec.repo.clone());
                self.add_job(&new.machine, Some((request, &new.by)), &job)?;
                self.set_agent(&new.id, &spec).map(|()| label)
            }
            // We know it from the machine alone, whose receipt will judge this request.
            Some(row) if row.request.is_none() && row.view.machine == new.machine => Ok(label),
            Some(_) => Err(id_taken(&new.id)),
        }
    }

    fn close(self, seq: i64, answer: &[u8]) -> Result<Closed> {
        let sql =
            "UPDATE requests SET answered = 1, answer = ? WHERE seq = ? RETURNING id, verb = ?";
        let job = self.first(sql, (answer, seq, job::START), |row| {
            row.get::<_, bool>(1)?.then(|| id(row, 0)).transpose()
        })?;
        Ok(Closed { seq, job: job.flatten() })
    }

    fn end_pending_job(self, id: &Id, status: Status, fault: Fault, now: Timestamp) -> Result<()> {
        match self.job(id)? {
            Some(row) if row.view.job.status == Status::Pending => {
                self.update_job(&row, row.ended_by(status, fault, now))
            }
            _ => Ok(()),
        }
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
