use std::sync::Arc;

use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{self, JobRef, Status},
};
use serde_json::value::RawValue;

use super::Hub;
use crate::{
    access::Caller,
    error::{Error, Result},
    log::JobLog,
    now, secret,
    store::{Deed, JobFilter, JobRow, Submission, no_such_job},
    types::{JobView, MachineState, NewRequest},
};

impl Hub {
    /// Ends a job that was never sent, and otherwise asks its machine to, however long that takes.
    pub async fn cancel(self: &Arc<Self>, caller: &Caller, id: Id) -> Result<JobView> {
        let (by, cancelled) =
            (caller.name.clone(), self.job_for(caller, id.clone()).await?.view.job.id);
        self.send(move |db| {
            let JobRow { view, request, is_unsent, remote_id, .. } = db.existing_job(&cancelled)?;
            if let Some(request) = request.filter(|_| is_unsent) {
                db.record(Deed {
                    who: &by,
                    what: job::CANCEL,
                    machine: Some(&view.machine),
                    job: Some(&cancelled),
                    detail: "",
                })?;
                let fault =
                    Fault::new(ErrorCode::Conflict, "the job was cancelled before it was sent");
                return Ok((
                    (),
                    Vec::new(),
                    Some(db.refuse(request, fault, Status::Cancelled, now())?),
                ));
            }
            let body = serde_json::to_string(&JobRef::new(remote_id))?;
            if !view.job.status.is_final()
                && !db.has_open_request(&view.machine, job::CANCEL, &body)?
            {
                let (machine, plugin, id, verb) = (
                    view.machine.clone(),
                    Id::console_plugin(),
                    secret::new_id(),
                    job::CANCEL.into(),
                );
                db.submit(
                    &Submission {
                        by,
                        machine,
                        plugin,
                        id,
                        verb,
                        body: body.into(),
                        signature: None,
                        wait: None,
                        requires: Default::default(),
                        is_read: false,
                    },
                    now(),
                )?;
            }
            Ok(((), vec![view.machine], None))
        })
        .await?;
        Ok(self.job(id).await?.view)
    }

    /// Asks the same machine for the same job again, under a new id.
    pub async fn rerun(
        self: &Arc<Self>,
        caller: &Caller,
        earlier: Id,
        id: Option<Id>,
    ) -> Result<JobView> {
        let JobRow { view, request, .. } = self.job_for(caller, earlier).await?;
        if self.machine(view.machine.to_string()).await?.profile.offer.signature_required {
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
        let (id, body) = (id.unwrap_or_else(secret::new_id), Some(RawValue::from_string(body)?));
        let request = NewRequest {
            id: Some(id.clone()),
            plugin: Some(view.job.plugin),
            verb: job::START.into(),
            body,
            wait_ms: None,
            signature: None,
            agent: None,
            requires: Vec::new(),
        };
        self.submit(caller, view.machine.to_string(), request).await?;
        Ok(self.job(id).await?.view)
    }

    pub async fn job_for(&self, caller: &Caller, id: Id) -> Result<JobRow> {
        Some(self.job(id.clone()).await?)
            .filter(|row| caller.sees(&row.view))
            .ok_or_else(|| no_such_job(&id))
    }

    pub async fn job(&self, id: Id) -> Result<JobRow> {
        let mut row = self.store.read(move |db| db.existing_job(&id)).await?;
        self.refresh_presence(&mut row.view);
        Ok(row)
    }

    pub async fn job_by_seq(&self, seq: i64) -> Result<JobRow> {
        let mut row = self.store.read(move |db| db.job_by_seq(seq)).await?;
        self.refresh_presence(&mut row.view);
        Ok(row)
    }

    pub async fn list_jobs(&self, caller: &Caller, mut filter: JobFilter) -> Result<Vec<JobView>> {
        filter.plugin = caller.plugin.clone().or(filter.plugin);
        let rows = self.store.read(move |db| db.jobs(&filter)).await?;
        let mut views: Vec<_> = rows.into_iter().map(|row| row.view).collect();
        views.iter_mut().for_each(|view| self.refresh_presence(view));
        Ok(views)
    }

    pub fn refresh_presence(&self, view: &mut JobView) {
        view.machine_state = match (view.machine_state, self.fleet.journal(&view.machine)) {
            (MachineState::Revoked, _) => MachineState::Revoked,
            (_, Some(_)) => MachineState::Online,
            (_, None) => MachineState::Offline,
        };
    }

    pub fn log_of(&self, job: &JobRow) -> JobLog {
        JobLog::new(&self.folder.logs(), job.seq)
    }
}
