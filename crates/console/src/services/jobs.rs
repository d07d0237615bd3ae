//! Finds, lists, cancels and reruns jobs.

use std::sync::Arc;

use ac_console_api::{Dispatched, JobFilter, JobView, NewRequest};
use ac_console_store::{
    Db, Error, JobRow, NewAuditEntry, Result, Store, Submission, no_such_job, now,
};
use ac_protocol::{
    ErrorCode, Fault, Id,
    coding::{Content, DiffScope},
    job::{self, JobRef, JobSpec, Status},
};
use derive_new::new;
use serde_json::value::RawValue;
use tracing::debug;

use super::{
    auth::Caller,
    connections::Connections,
    request_span,
    requests::{AfterCommit, Requests},
    topics::Topic,
};

#[derive(new)]
pub struct Jobs {
    store: Store,
    connections: Arc<Connections>,
    requests: Arc<Requests>,
}

impl Jobs {
    /// Cancels a job. One that was never sent ends here. For any other, a cancel request is queued
    /// for its machine, with no deadline.
    pub async fn cancel(&self, caller: &Caller, id: Id) -> Result<JobView> {
        self.get_as(caller, id.clone()).await?;
        let by = caller.name.clone();
        let job = id.clone();
        self.requests.commit(move |db, after| cancel(db, after, by, &job)).await?;
        request_span(&id).in_scope(|| debug!(by = caller.name, "cancel requested"));
        Ok(self.get(id).await?.view)
    }

    /// Asks the same machine for the same job again, under a new id.
    pub async fn rerun(&self, caller: &Caller, earlier: Id, id: Option<Id>) -> Result<JobView> {
        let JobRow { view, request, .. } = self.get_as(caller, earlier).await?;
        let key = view.machine.to_string();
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
        let id = id.unwrap_or_else(ac_os::new_id);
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
        self.requests.submit(caller, view.machine.to_string(), request).await?;
        Ok(self.get(id).await?.view)
    }

    /// What was asked for, unless the job's machine started it by itself.
    pub async fn input(&self, row: &JobRow) -> Result<Option<JobSpec>> {
        let Some(request) = row.request else { return Ok(None) };
        self.store.read(move |db| Ok(serde_json::from_str(&db.request_body(request)?).ok())).await
    }

    /// The machines that a run on many reached or skipped, and how many of its jobs have each status.
    pub async fn run(&self, id: Id) -> Result<(Dispatched, Vec<(Status, u32)>)> {
        self.store.read(move |db| Ok((db.dispatch(&id)?, db.count_jobs_of_run(&id)?))).await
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
        let mut row = self.store.read(move |db| db.existing_job(&id)).await?;
        self.refresh_presence(&mut row.view);
        Ok(row)
    }

    pub async fn get_by_seq(&self, seq: i64) -> Result<JobRow> {
        let mut row = self.store.read(move |db| db.job_by_seq(seq)).await?;
        self.refresh_presence(&mut row.view);
        Ok(row)
    }

    pub async fn list(&self, caller: &Caller, mut filter: JobFilter) -> Result<Vec<JobView>> {
        filter.plugin = caller.plugin.clone().or(filter.plugin);
        let rows = self.store.read(move |db| db.jobs(&filter)).await?;
        let mut views: Vec<_> = rows.into_iter().map(|row| row.view).collect();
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
        self.connections.presence(&view.machine)
    }

    /// Sets whether the job's machine is online, which the database does not know.
    pub(super) fn refresh_presence(&self, view: &mut JobView) {
        view.machine_state = self.connections.current_state(&view.machine, view.machine_state);
    }
}

fn cancel(db: Db, after: &mut AfterCommit, by: String, id: &Id) -> Result<()> {
    let JobRow { view, request, is_unsent, remote_id, .. } = db.existing_job(id)?;
    if is_unsent && let Some(request) = request {
        db.add_audit_entry(
            NewAuditEntry::new(&by, job::CANCEL, "").machine(&view.machine).job(id),
        )?;
        let fault = Fault::new(ErrorCode::Conflict, "the job was cancelled before it was sent");
        after.changed = Some(db.refuse(request, fault, Status::Cancelled, now())?);
        return Ok(());
    }
    let body = serde_json::to_string(&JobRef::new(remote_id))?;
    if !view.job.status.is_final() && !db.has_open_request(&view.machine, job::CANCEL, &body)? {
        let submission = Submission {
            by,
            machine: view.machine.clone(),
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
    after.wake.push(view.machine);
    Ok(())
}
