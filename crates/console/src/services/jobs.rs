//! Finds, lists, waits for, cancels and reruns jobs.

use std::{sync::Arc, time::Duration};

use ac_console_api::{Dispatched, JobFilter, JobView, MachineState, NewDispatch, NewRequest, Role};
use ac_console_store::{
    Db, Error, JobRow, LabelJob, NewAuditEntry, Result, Store, Submission, no_such_job, now,
};
use ac_protocol::{
    ErrorCode, Fault, Id,
    coding::{Content, DiffScope},
    job::{self, JobRef, JobSpec, Status},
};
use derive_new::new;
use serde_json::value::{RawValue, to_raw_value};
use tracing::debug;

use super::{
    auth::Caller,
    changes::Changes,
    connections::Connections,
    placement::Placement,
    request_span,
    requests::{AfterCommit, MAX_HOLD, Requests},
    topics::Topic,
};

pub const MAX_CANCELLED_AT_ONCE: usize = 1000;

#[derive(new)]
pub struct Jobs {
    store: Store,
    connections: Arc<Connections>,
    changes: Arc<Changes>,
    requests: Arc<Requests>,
    placement: Arc<Placement>,
}

impl Jobs {
    /// Cancels jobs, or the attempts that have followed them, and returns those. One that was never
    /// sent ends here. For any other, a cancel request is queued for its machine, with no deadline.
    pub async fn cancel(&self, caller: &Caller, ids: Vec<Id>) -> Result<Vec<JobView>> {
        if ids.len() > MAX_CANCELLED_AT_ONCE {
            let message = format!("cancel at most {MAX_CANCELLED_AT_ONCE} jobs at a time");
            return Err(Error::refused(ErrorCode::TooLarge, message));
        }
        let own = caller.clone();
        let cancel_all = move |db: Db, after: &mut AfterCommit| {
            let cancel_one = |id: &Id| {
                let row = db.typed_job(id)?.filter(|row| own.sees(&row.view));
                let row = db.latest_attempt(row.ok_or_else(|| no_such_job(id))?)?;
                cancel(db, after, &own.name, &row)?;
                Ok(db.job_by_seq(row.seq)?.view)
            };
            ids.iter().map(cancel_one).collect::<Result<Vec<_>>>()
        };
        let mut views = self.requests.commit(cancel_all).await?;
        for view in &mut views {
            request_span(&view.job.id).in_scope(|| debug!(by = caller.name, "cancel requested"));
            self.refresh_presence(view);
        }
        Ok(views)
    }

    /// Asks the same machine for the same job again, under a new id. A job by label whose machine is
    /// gone, that never had one or that has retries is started by its labels again.
    pub async fn rerun(&self, caller: &Caller, earlier: Id, id: Option<Id>) -> Result<JobView> {
        let id = id.unwrap_or_else(ac_os::new_id);
        let row = self.get_as(caller, earlier).await?;
        if row.view.job.stdin {
            let advice = "that job's input was not kept; repeat it with `console run -i`";
            return Err(Error::refused(ErrorCode::Conflict, advice));
        }
        let (row, by_label) = self
            .store
            .read(move |db| Ok((db.requested_attempt(row.clone())?, db.label_job(row.seq)?)))
            .await?;
        let has_machine = row.view.machine_state.is_some_and(|it| it != MachineState::Revoked);
        let has_retries = |spec: &JobSpec| spec.retries > 0 && !spec.command.is_empty();
        if let Some(job) = by_label.filter(|it| !has_machine || has_retries(&it.input.spec)) {
            self.placement.place(caller, dispatch_again(id.clone(), job)?).await?;
            return Ok(self.get(id).await?.view);
        }
        let key = row.machine()?.to_string();
        let JobRow { view, request, .. } = row;
        let machine = self.store.read(move |db| db.machine(&key)).await?;
        if machine.profile.offer.signature_required {
            let advice =
                "its machine takes only signed requests; repeat it with `console run --sign-key`";
            return Err(Error::refused(ErrorCode::Conflict, advice));
        }
        let unknown = || {
            Error::refused(
                ErrorCode::Conflict,
                "this console has only heard of that job, and lacks its request",
            )
        };
        let body = self.store.read(move |db| db.request_body(request.ok_or_else(unknown)?)).await?;
        let request = NewRequest {
            id: Some(id.clone()),
            plugin: Some(view.job.plugin),
            verb: job::START.into(),
            body: Some(RawValue::from_string(body)?),
            wait_ms: None,
            signature: None,
            agent: None,
            requires: Vec::new(),
        };
        self.requests.submit(caller, machine.id.to_string(), request).await?;
        Ok(self.get(id).await?.view)
    }

    /// What was asked for, unless the job's machine started it by itself.
    pub async fn input(&self, row: &JobRow) -> Result<Option<JobSpec>> {
        let row = row.clone();
        let read = move |db: Db| {
            let row = db.requested_attempt(row)?;
            let Some(request) = row.request else {
                return Ok(db.label_job(row.seq)?.map(|job| job.input.spec));
            };
            Ok(serde_json::from_str(&db.request_body(request)?).ok())
        };
        self.store.read(read).await
    }

    /// Returns a job once it has ended, or after `hold` if that comes first.
    pub async fn await_end(&self, caller: &Caller, id: Id, hold: Duration) -> Result<JobView> {
        let row = self.get_as(caller, id).await?;
        if hold.is_zero() {
            return Ok(row.view);
        }
        let topic = self.changes.jobs.get(row.seq);
        let mut changed = topic.subscribe();
        let deadline = tokio::time::Instant::now() + hold.min(MAX_HOLD);
        loop {
            let seen = changed.borrow_and_update().revision;
            let view = self.get_by_seq(row.seq).await?.view;
            let next = async { changed.wait_for(|it| it.revision != seen).await.map(drop) };
            if view.job.status.is_final() || tokio::time::timeout_at(deadline, next).await.is_err()
            {
                return Ok(view);
            }
        }
    }

    /// The machines that a run on many reached or skipped, and how many of its jobs have each status.
    pub async fn run(&self, id: Id) -> Result<(Id, Dispatched, Vec<(Status, u32)>)> {
        let find = move |db: Db| {
            let (id, run) = db.dispatch(&id)?;
            db.count_jobs_of_run(&id).map(|counts| (id, run, counts))
        };
        self.store.read(find).await
    }

    /// Reads a job's patch, if the console has it.
    pub async fn stored_diff(
        &self,
        caller: &Caller,
        id: Id,
        scope: DiffScope,
    ) -> Result<Option<Content>> {
        let row = self.get_as(caller, id).await?;
        self.store.read(move |db| db.diff(&row, scope)).await
    }

    /// Finds a job that the caller may see.
    pub async fn get_as(&self, caller: &Caller, id: Id) -> Result<JobRow> {
        let row = self.get(id.clone()).await?;
        if caller.sees(&row.view) { Ok(row) } else { Err(no_such_job(&id)) }
    }

    pub async fn get(&self, id: Id) -> Result<JobRow> {
        self.find(move |db| db.typed_job(&id)?.ok_or_else(|| no_such_job(&id))).await
    }

    pub async fn get_by_seq(&self, seq: i64) -> Result<JobRow> {
        self.find(move |db| db.job_by_seq(seq)).await
    }

    /// The caller's role for a job.
    pub async fn role_for(&self, view: JobView) -> Result<Option<Role>> {
        self.store.read(move |db| db.role_for(&view)).await
    }

    /// Refuses a job that a caller, whose rights may have changed, can no longer see.
    pub(super) async fn check_still_visible(&self, caller: &Caller, seq: i64) -> Result<()> {
        let store = self.store.restricted(caller.requester(), Role::Viewer);
        store.read(move |db| db.job_by_seq(seq).map(drop)).await
    }

    async fn find(
        &self,
        find: impl FnOnce(Db) -> Result<JobRow> + Send + 'static,
    ) -> Result<JobRow> {
        let row =
            read_recorded(&self.store, |db| find(db).map(|row| (row.clone(), vec![row]))).await?;
        self.completed(row).await
    }

    pub async fn list(&self, caller: &Caller, mut filter: JobFilter) -> Result<Vec<JobView>> {
        filter.plugin = caller.plugin.clone().or(filter.plugin);
        let list = move |db: Db| {
            let rows = db.jobs(&filter)?;
            let watched = Vec::from_iter(rows.iter().filter(|it| it.is_shared_by_console).cloned());
            Ok((Vec::from_iter(rows.into_iter().map(|row| row.view)), watched))
        };
        let mut views = read_recorded(&self.store, list).await?;
        for view in &mut views {
            self.refresh_presence(view);
        }
        Ok(views)
    }

    pub async fn count_awaiting_approval(&self) -> Result<u32> {
        self.store.read(|db| db.count_jobs_awaiting_approval()).await
    }

    /// A signal for each time that a job's machine connects, disconnects or is revoked.
    pub(super) fn presence(&self, view: &JobView) -> Topic<()> {
        view.machine.as_ref().map(|machine| self.connections.presence(machine)).unwrap_or_default()
    }

    /// Sets whether the job's machine is online, which the database does not know.
    pub(super) fn refresh_presence(&self, view: &mut JobView) {
        let stored = view.machine.as_ref().zip(view.machine_state);
        view.machine_state = stored.map(|(id, state)| self.connections.current_state(id, state));
    }

    /// Adds what the database does not know: whether its machine is online, or why it has none.
    async fn completed(&self, mut row: JobRow) -> Result<JobRow> {
        self.refresh_presence(&mut row.view);
        if let Some((queue, lane)) = row.view.queue.as_mut().zip(row.lane.clone()) {
            queue.reason = Some(self.placement.explain(lane).await?);
        }
        Ok(row)
    }
}

/// Runs a read that also gives the jobs which it shows. Those on a machine that an owner of the console
/// has shared are recorded for the machine's person.
pub(super) async fn read_recorded<T: Send + 'static>(
    store: &Store,
    read: impl FnOnce(Db) -> Result<(T, Vec<JobRow>)> + Send + 'static,
) -> Result<T> {
    let read = |db: Db| {
        let (value, shown) = read(db)?;
        let mut unrecorded = Vec::new();
        for row in shown {
            unrecorded.extend(db.must_record_read(&row)?.then_some(row));
        }
        Ok((value, unrecorded))
    };
    let (value, unrecorded) = store.read(read).await?;
    if !unrecorded.is_empty() {
        store.write(move |db| unrecorded.iter().try_for_each(|row| db.record_read(row))).await?;
    }
    Ok(value)
}

pub(super) fn cancel(db: Db, after: &mut AfterCommit, by: &str, row: &JobRow) -> Result<()> {
    if row.view.job.status.is_final() {
        return Ok(());
    }
    db.make_last_attempt(row.seq)?;
    let entry = NewAuditEntry::new(by, job::CANCEL, "").job(&row.view.job.id).done();
    let unsent = Fault::new(ErrorCode::Conflict, "the job was cancelled before it was sent");
    let Some(machine) = &row.view.machine else {
        db.add_audit_entry(entry)?;
        after.jobs.push(row.seq);
        return db.end_waiting_job(row.seq, Status::Cancelled, unsent, now());
    };
    if let Some(request) = row.request.filter(|_| row.is_unsent) {
        db.add_audit_entry(entry.machine(machine))?;
        after.requests.push(db.refuse(request, unsent, Status::Cancelled, now())?);
        after.free.push(machine.clone());
        return Ok(());
    }
    let body = serde_json::to_string(&JobRef::new(row.remote_id.clone()))?;
    if !db.has_open_request(machine, job::CANCEL, &body)? {
        let submission = Submission {
            by: by.into(),
            machine: machine.clone(),
            plugin: Id::console_plugin(),
            id: ac_os::new_id(),
            verb: job::CANCEL.into(),
            body: body.into(),
            signature: None,
            wait: None,
            requires: Default::default(),
            is_read: false,
        };
        db.submit(&submission, now())?;
    }
    after.wake.push(machine.clone());
    Ok(())
}

fn dispatch_again(id: Id, LabelJob { lane, mut input, wait }: LabelJob) -> Result<NewDispatch> {
    if input.script.is_some() {
        input.spec.command.clear();
    }
    Ok(NewDispatch {
        id: Some(id),
        plugin: Some(lane.plugin),
        labels: lane.labels,
        all: false,
        wait_ms: wait.as_millis().try_into().ok().filter(|_| lane.is_patient),
        agent: input.agent,
        requires: Vec::new(),
        script: input.script,
        job: to_raw_value(&input.spec)?,
    })
}
