//! The console's shared state, and the one path to each action that the API and the pages share.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{self, JobRef, Status},
    limits::MAX_BODY_BYTES,
};
use tokio::sync::{Notify, Semaphore};

use crate::{
    after,
    error::{Error, Result},
    folder::Folder,
    limiter::Limiter,
    link::Fleet,
    log::LogFile,
    now, relay, secret,
    server::Site,
    store::{Closed, Db, Decision, JobFilter, JobRow, Store, Submission},
    topics::Topics,
    types::{Applicant, GrantChange, JobView, Machine, MachineState, NewRequest},
};

/// How long a request waits for an offline machine, unless it says otherwise.
const DEFAULT_WAIT: Duration = Duration::from_secs(600);
const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
const EXPIRY_RETRY: Duration = Duration::from_secs(1);
const APPLICATIONS_PER_MINUTE: u32 = 20;
const WRONG_CODES_PER_MINUTE: u32 = 10;

pub struct Hub {
    pub id: Id,
    pub site: Site,
    pub store: Store,
    pub operator: secret::Hash,
    pub fleet: Fleet,
    pub jobs: Topics<Id, Pulse>,
    /// Pulses when the request with this number is answered.
    pub answers: Topics<i64, ()>,
    pub applications: Limiter<IpAddr>,
    pub relay_ports: relay::Ports,
    pub long_bodies: Arc<Semaphore>,
    pub folder: Folder,
    wrong_codes: Limiter<()>,
    deadlines: Notify,
}

/// Tells a job's followers that there is something new.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pulse {
    /// How much of the log is written, which can be more than the database counts yet.
    pub log_bytes: u64,
    /// Grows when the job's row changes.
    pub revision: u64,
}

impl Hub {
    pub fn new(id: Id, site: Site, store: Store, operator_token: &str, folder: Folder) -> Self {
        Self {
            id,
            site,
            store,
            operator: secret::hash(operator_token),
            fleet: Fleet::default(),
            jobs: Topics::default(),
            answers: Topics::default(),
            applications: Limiter::new(APPLICATIONS_PER_MINUTE),
            relay_ports: relay::Ports::default(),
            long_bodies: Semaphore::new(relay::MAX_LONG_BODIES).into(),
            wrong_codes: Limiter::new(WRONG_CODES_PER_MINUTE),
            deadlines: Notify::new(),
            folder,
        }
    }

    pub async fn machines(&self) -> Result<Vec<Machine>> {
        Ok(self
            .store
            .run(|db| db.machines())
            .await?
            .into_iter()
            .map(|machine| self.with_presence(machine))
            .collect())
    }

    pub async fn machine(&self, key: String) -> Result<Machine> {
        Ok(self.with_presence(self.store.run(move |db| db.machine(&key)).await?))
    }

    pub async fn change_grants(&self, key: String, change: GrantChange) -> Result<Machine> {
        let machine = self.store.run(move |db| db.change_grants(&key, change)).await?;
        self.fleet.wake(&machine.id);
        Ok(self.with_presence(machine))
    }

    /// Revokes a machine's credentials up to and including the one numbered `through`.
    pub async fn revoke(&self, key: String, through: i64) -> Result<Machine> {
        let revoke = move |db: Db| {
            let id = db.machine(&key)?.id;
            db.revoke_before(&id, through.saturating_add(1))?;
            let machine = db.machine(&key)?;
            let withdrawn =
                if machine.revoked { db.withdraw_requests(&id, now())? } else { Vec::new() };
            Ok((machine, withdrawn))
        };
        let (machine, withdrawn) = self.store.run(revoke).await?;
        withdrawn.into_iter().for_each(|closed| self.announce(closed));
        self.fleet.wake(&machine.id);
        self.fleet.announce(&machine.id);
        Ok(machine)
    }

    /// Looks a user code up, and decides it if a decision is given. Wrong codes are rate-limited.
    pub async fn use_code(&self, typed: String, decision: Option<Decision>) -> Result<Applicant> {
        if !self.wrong_codes.admit((), Instant::now()) {
            return Err(Error::refused(ErrorCode::Busy, "too many wrong codes; wait a minute"));
        }
        let work = move |db: Db| match decision {
            Some(decision) => db.decide(&typed, decision, now()),
            None => db.applicant(&typed, now()),
        };
        self.store.run(work).await.inspect(|_| self.wrong_codes.refund(&()))
    }

    /// Stores a request and has it sent. Gives its number.
    pub async fn submit(self: &Arc<Self>, key: String, request: NewRequest) -> Result<i64> {
        let body = request.body.map_or("{}".into(), |body| String::from(Box::<str>::from(body)));
        let wait = request.wait_ms.map_or(DEFAULT_WAIT, Duration::from_millis);
        if wait > MAX_WAIT || request.verb.parse::<Id>().is_err() {
            return Err(Error::refused(
                ErrorCode::Invalid,
                "give a verb such as repos.list, and a wait of at most 7 days",
            ));
        }
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!("a body may be at most {MAX_BODY_BYTES} bytes"),
            ));
        }
        let hub = self.clone();
        self.dispatch(move |db| {
            let machine = db.machine(&key)?.id;
            let submission = Submission {
                journal: hub.fleet.journal(&machine),
                machine,
                plugin: request.plugin.unwrap_or_else(Id::console_plugin),
                id: request.id.unwrap_or_else(secret::new_id),
                verb: request.verb,
                body,
                wait_until: Some(after(now(), wait)),
            };
            if submission.journal.is_none() {
                // The expiry task's query waits for this transaction, and so sees the request.
                hub.deadlines.notify_one();
            }
            Ok((db.submit(&submission, now())?, submission.machine, None))
        })
        .await
    }

    /// Ends a job that was never sent, and otherwise asks its machine to, however long that takes.
    pub async fn cancel(self: &Arc<Self>, id: Id) -> Result<JobView> {
        let cancelled = id.clone();
        self.dispatch(move |db| {
            let JobRow { view, request, .. } = db.existing_job(&cancelled)?;
            if let (Some(request), Some(_)) = (request, view.wait_until) {
                let fault =
                    Fault::new(ErrorCode::Conflict, "the job was cancelled before it was sent");
                return Ok((
                    (),
                    view.machine,
                    Some(db.refuse(request, fault, Status::Cancelled, now())?),
                ));
            }
            let body = serde_json::to_string(&JobRef::new(cancelled))?;
            if !view.job.status.is_final()
                && !db.has_open_request(&view.machine, job::CANCEL, &body)?
            {
                let (machine, plugin, verb) =
                    (view.machine.clone(), Id::console_plugin(), job::CANCEL.into());
                let id = secret::new_id();
                db.submit(
                    &Submission {
                        machine,
                        plugin,
                        id,
                        verb,
                        body,
                        wait_until: None,
                        journal: None,
                    },
                    now(),
                )?;
            }
            Ok(((), view.machine, None))
        })
        .await?;
        Ok(self.job(id).await?.view)
    }

    pub async fn job(&self, id: Id) -> Result<JobRow> {
        let mut row = self.store.run_unsynced(move |db| db.existing_job(&id)).await?;
        self.refresh_presence(&mut row.view);
        Ok(row)
    }

    pub async fn list_jobs(&self, filter: JobFilter) -> Result<Vec<JobView>> {
        let rows = self.store.run(move |db| db.jobs(&filter)).await?;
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

    pub fn log_file(&self, job: &JobRow) -> LogFile {
        LogFile::new(&self.folder.logs(), job.seq)
    }

    pub fn announce(&self, closed: Closed) {
        self.answers.get(closed.seq).send_replace(());
        closed.job.into_iter().for_each(|job| self.announce_job(job));
    }

    pub fn announce_job(&self, job: Id) {
        self.jobs.get(job).send_modify(|pulse| pulse.revision += 1);
    }

    /// Refuses each request whose wait runs out, and never ends.
    pub async fn expire_requests(&self) {
        loop {
            let wait = match self.store.run(|db| db.expire_requests(now())).await {
                Ok((expired, next)) => {
                    expired.into_iter().for_each(|closed| self.announce(closed));
                    next.map_or(MAX_WAIT, |at| {
                        Duration::from_millis((at - now()).max(0).unsigned_abs())
                    })
                }
                Err(error) => {
                    tracing::error!("cannot expire requests: {error}");
                    EXPIRY_RETRY
                }
            };
            let _ = tokio::time::timeout(wait, self.deadlines.notified()).await;
        }
    }

    /// Changes a machine's requests and tells whoever must know. It is a task of its own, so that
    /// a client that hangs up midway cannot leave a stored request unsent.
    async fn dispatch<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(Db) -> Result<(T, Id, Option<Closed>)> + Send + 'static,
    ) -> Result<T> {
        let hub = self.clone();
        let task = tokio::spawn(async move {
            let (value, machine, closed) = hub.store.run(change).await?;
            closed.into_iter().for_each(|closed| hub.announce(closed));
            hub.fleet.wake(&machine);
            Ok(value)
        });
        task.await.map_err(std::io::Error::other)?
    }

    fn with_presence(&self, machine: Machine) -> Machine {
        Machine { online: !machine.revoked && self.fleet.journal(&machine.id).is_some(), ..machine }
    }
}
