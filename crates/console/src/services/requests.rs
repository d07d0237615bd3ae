//! Checks and stores requests for machines, waits for their answers, and expires them.
//!
//! A request is stored before it is sent. The machine's link session does the sending.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ac_catalog::{Catalog, Requirements};
use ac_console_api::{NewRequest, RequestView, Role};
use ac_console_cluster::changes::Task;
use ac_console_store::{
    Db, Error, RequestChange, Result, Store, Submission, crash_point, job_in, now,
};
use ac_os::thread::blocking;
use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
    limits::MAX_BODY_BYTES,
};
use derive_new::new;
use serde_json::{Value, value::RawValue};
use tracing::{Instrument, debug};

use super::{
    agent_jobs,
    auth::{Caller, forbidden},
    changes::Changes,
    connections::Connections,
    request_span,
};
use crate::MAX_INLINE_BYTES;

/// How long a request waits for an offline machine, unless it says otherwise.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(600);
/// The least time that a request gets to reach a connected machine.
const MIN_ONLINE_WAIT: Duration = Duration::from_secs(2);
pub const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_SIGNATURE_BYTES: usize = 16 << 10;
/// Requests are stored, so a viewer's are kept small to protect the disk.
const MAX_VIEWER_BYTES: usize = 16 << 10;
const MAX_REQUIRED_FEATURES: usize = 32;
/// Lets a burst of requests cost one query for the next deadline.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);
const EXPIRY_RETRY: Duration = Duration::from_secs(1);
/// The longest that a response is held for an answer. Proxies commonly allow this much silence.
pub const MAX_HOLD: Duration = Duration::from_secs(25);

#[derive(new)]
pub struct Requests {
    store: Store,
    connections: Arc<Connections>,
    changes: Arc<Changes>,
    catalog: Arc<Catalog>,
}

/// Whom to tell once a transaction has committed.
#[derive(Default)]
pub(super) struct AfterCommit {
    /// The machines that may have something new to be sent.
    pub wake: Vec<Id>,
    /// The machines that may have a slot free now.
    pub free: Vec<Id>,
    pub requests: Vec<RequestChange>,
    /// The sequence numbers of the jobs that have changed.
    pub jobs: Vec<i64>,
    /// A right may have been taken away.
    pub has_access_changed: bool,
}

impl Requests {
    /// Stores a request and wakes its machine's session. Returns the request's sequence number and
    /// its whole id. Submitting the same request again is idempotent.
    pub async fn submit(
        &self,
        caller: &Caller,
        machine: String,
        mut request: NewRequest,
    ) -> Result<(i64, Id)> {
        let id = id_for(caller, &mut request)?;
        let span = request_span(&id);
        let submit = async {
            let stored = self.check_and_store(caller, machine, id.clone(), request).await;
            match &stored {
                Ok(seq) => debug!(seq, by = caller.name, "submitted"),
                // The message could quote the body.
                Err(Error::Refused(fault)) => debug!(code = ?fault.code, "not submitted"),
                Err(_) => debug!("not submitted"),
            }
            stored
        };
        Ok((submit.instrument(span).await?, id))
    }

    async fn check_and_store(
        &self,
        caller: &Caller,
        key: String,
        id: Id,
        request: NewRequest,
    ) -> Result<i64> {
        let by = caller.name.clone();
        let (plugin, plugins_role) = caller.acting_as(request.plugin)?;
        let body: Arc<str> = request.body.map_or("{}".into(), |body| body.get().into());
        let wait = request.wait_ms.map_or(DEFAULT_WAIT, Duration::from_millis);
        if wait > MAX_WAIT || request.verb.parse::<Id>().is_err() {
            return Err(Error::refused(
                ErrorCode::Invalid,
                "give a verb such as repos.list, and a wait of at most 7 days",
            ));
        }
        let signature = request.signature.as_ref().map(serde_json::to_string).transpose()?;
        if signature.as_ref().is_some_and(|json| json.len() > MAX_SIGNATURE_BYTES) {
            return Err(Error::refused(ErrorCode::TooLarge, "the signature is too long to be one"));
        }
        let max_bytes = if caller.role == Role::Viewer { MAX_VIEWER_BYTES } else { MAX_BODY_BYTES };
        if body.len() > max_bytes {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!("a body may be at most {max_bytes} bytes"),
            ));
        }
        let needed = self.authorize(caller, &plugin, &request.verb, &body).await?;
        let requires = with_required(needed.features, &request.requires)?;
        if request.agent.is_some() {
            caller.require_console(&plugin)?;
        }
        let connections = self.connections.clone();
        let is_read = self.catalog.resolve(&request.verb).role == Role::Viewer;
        let role = needed.role.max(plugins_role);
        self.commit(move |db, after| {
            let db = db.needing(role);
            let machine = db.machine(&key)?.id;
            let wait =
                if connections.is_online(&machine) { wait.max(MIN_ONLINE_WAIT) } else { wait };
            let submission = Submission {
                requires,
                is_read,
                machine,
                plugin,
                by,
                id,
                verb: request.verb,
                body,
                signature,
                wait: Some(wait),
            };
            after.wake.push(submission.machine.clone());
            match &request.agent {
                Some(name) => agent_jobs::submit_as(db, name, submission),
                None => agent_jobs::submit(db, submission),
            }
        })
        .await
    }

    /// Whether a request for the machine would be sent now.
    pub(super) fn is_online(&self, machine: &Id) -> bool {
        self.connections.is_online(machine)
    }

    /// Calls a verb that only reads, for the console's own needs. Returns the answer, if one comes
    /// in time.
    pub(super) async fn ask(
        &self,
        machine: &Id,
        plugin: &Id,
        verb: &str,
        input: Value,
        hold: Duration,
    ) -> Option<Box<RawValue>> {
        let submission = Submission {
            by: String::new(),
            machine: machine.clone(),
            plugin: plugin.clone(),
            id: ac_os::new_id(),
            verb: verb.into(),
            body: input.to_string().into(),
            requires: BTreeSet::new(),
            is_read: true,
            signature: None,
            wait: Some(MIN_ONLINE_WAIT),
        };
        let submit = move |db: Db, after: &mut AfterCommit| {
            after.wake.push(submission.machine.clone());
            db.submit(&submission, now())
        };
        let seq = self.commit_unsynced(submit).await.ok()?;
        self.await_answer(seq, hold).await.ok()?.answer
    }

    /// Finds the sequence number of an earlier request that the caller may read.
    pub async fn find(
        &self,
        caller: &Caller,
        machine: String,
        plugin: Option<Id>,
        id: Id,
    ) -> Result<i64> {
        let (plugin, plugins_role) = caller.acting_as(plugin)?;
        let catalog = self.catalog.clone();
        let find = move |db: Db| {
            let db = db.needing(plugins_role);
            let (seq, verb) = db.find_request(&db.machine(&machine)?.id, &plugin, &id)?;
            // An answer can hold what only those who may call the verb should see, such as a file.
            db.needing(catalog.resolve(&verb).role).machine(&machine).map(|_| seq)
        };
        self.store.read(find).await
    }

    /// Refuses a caller whose role is below the one that a verb declares.
    pub fn check_role(&self, caller: &Caller, verb: &str) -> Result<()> {
        match caller.require(self.catalog.resolve(verb).role) {
            Err(refusal) if !self.catalog.knows(verb) => Err(forbidden(format!(
                "this console knows no verb {verb:.64}, so {refusal}; `ac-agent verbs` lists them"
            ))),
            checked => checked,
        }
    }

    /// Checks that the caller may send this body to some machine. Returns the role that they need on
    /// that machine, and the features that it must have.
    pub(super) async fn authorize(
        &self,
        caller: &Caller,
        plugin: &Id,
        verb: &str,
        body: &Arc<str>,
    ) -> Result<Requirements> {
        self.check_role(caller, verb)?;
        let needs = if body.len() > MAX_INLINE_BYTES {
            let catalog = self.catalog.clone();
            let verb = verb.to_owned();
            let body = body.clone();
            blocking(move || requirements(&catalog, &verb, &body)).await?
        } else {
            requirements(&self.catalog, verb, body)?
        };
        caller.require(needs.role)?;
        if needs.is_console_only {
            caller.require_console(plugin)?;
        }
        Ok(needs)
    }

    /// Returns a request once it is answered, or after `hold` if that comes first.
    pub async fn await_answer(&self, seq: i64, hold: Duration) -> Result<RequestView> {
        let topic = self.changes.requests.get(seq);
        let mut answered = topic.subscribe();
        let view = self.request(seq).await?;
        if view.answer.is_some() || hold.is_zero() {
            return Ok(view);
        }
        let _ = tokio::time::timeout(hold.min(MAX_HOLD), answered.changed()).await;
        self.request(seq).await
    }

    async fn request(&self, seq: i64) -> Result<RequestView> {
        let connections = self.connections.clone();
        self.store.read(move |db| db.request(seq, |machine| connections.is_online(machine))).await
    }

    /// Expires each unsent request at its deadline. Never returns.
    pub async fn run_expiry(&self) {
        loop {
            let wait = self.expire_overdue().await.unwrap_or_else(|error| {
                tracing::error!("cannot expire requests: {error}");
                EXPIRY_RETRY
            });
            if tokio::time::timeout(wait, self.changes.woken(Task::ExpireRequests)).await.is_ok() {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
            }
        }
    }

    /// Expires the overdue requests, and returns the time until the next deadline.
    async fn expire_overdue(&self) -> Result<Duration> {
        let Some(next) = self.store.read(|db| db.next_deadline()).await? else {
            return Ok(MAX_WAIT);
        };
        if next <= now() {
            let expired = self.store.write(|db| db.expire_requests(now())).await?;
            for change in expired {
                self.changes.request_changed(change);
            }
        }
        Ok(Duration::from_millis((next - now()).max(0).unsigned_abs()))
    }

    /// Runs a transaction that changes what machines should be sent, and then wakes whoever must
    /// know. It is a task of its own, so a client that disconnects cannot leave a request unsent.
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(Db, &mut AfterCommit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_transaction(true, change).await
    }

    /// Like [`commit`](Self::commit), for a change that a power cut may undo until a request is sent.
    pub(super) async fn commit_unsynced<T: Send + 'static>(
        &self,
        change: impl FnOnce(Db, &mut AfterCommit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_transaction(false, change).await
    }

    async fn run_transaction<T: Send + 'static>(
        &self,
        is_synced: bool,
        change: impl FnOnce(Db, &mut AfterCommit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        let (connections, sessions) = (self.connections.clone(), self.connections.clone());
        let changes = self.changes.clone();
        let transaction = move |db: Db| {
            let mut after = AfterCommit::default();
            let value = change(db, &mut after)?;
            let claimed = match &after.wake[..] {
                [machine] if is_synced => sessions.claim(db, machine)?,
                _ => None,
            };
            Ok((value, after, claimed))
        };
        let task = tokio::spawn(async move {
            let (value, after, claimed) = match is_synced {
                true => store.write(transaction).await?,
                false => store.write_unsynced(transaction).await?,
            };
            crash_point("request-stored");
            after.requests.into_iter().for_each(|change| changes.request_changed(change));
            after.jobs.into_iter().for_each(|job| changes.job_changed(job));
            after.free.into_iter().for_each(|machine| changes.slot_freed(machine));
            match claimed {
                Some(send) => send(),
                None => after.wake.iter().for_each(|machine| connections.wake(machine)),
            }
            if after.has_access_changed {
                changes.access_changed();
            }
            changes.wake(Task::ExpireRequests);
            Ok(value)
        });
        task.await.map_err(std::io::Error::other)?
    }
}

/// Other requests' ids need only differ on their machine, which the caller can see.
fn id_for(caller: &Caller, request: &mut NewRequest) -> Result<Id> {
    let chosen = request.id.take().unwrap_or_else(ac_os::new_id);
    if request.verb != job::START && request.agent.is_none() {
        return Ok(chosen);
    }
    match caller.requester().job_id(chosen.clone())? {
        id if id != chosen && request.signature.is_some() => {
            let message = format!("a signature covers the id with your own ending, so give {id}");
            Err(Error::refused(ErrorCode::Invalid, message).about("id"))
        }
        id => Ok(id),
    }
}

/// Works out what a request needs, and refuses a job's inputs that must not be stored.
fn requirements(catalog: &Catalog, verb: &str, body: &str) -> Result<Requirements> {
    let mut needs = catalog.requirements(verb, body.as_bytes())?;
    let Some(spec) = job_in(verb, body) else { return Ok(needs) };
    spec.check_inputs()?;
    spec.artifacts.iter().try_for_each(|pattern| ac_blobs::Pattern::parse(pattern).map(drop))?;
    let known_formats = ac_mask::Secrets::default();
    if let Some((name, _)) = spec.env.iter().find(|(_, it)| known_formats.are_in(it.as_bytes())) {
        let message = format!(
            "{name} holds a token or a key, and variables are stored as they are; give it as a secret"
        );
        return Err(Error::refused(ErrorCode::Invalid, message).about("env"));
    }
    // Older agents know these two fields, but not with such values.
    if spec.repo_url().is_some() || spec.retries > 0 && !spec.command.is_empty() {
        needs.features.insert(JobSpec::INPUTS.into());
    }
    Ok(needs)
}

/// Adds the features that a caller names to those that its request was found to need.
pub(super) fn with_required(
    mut needed: BTreeSet<String>,
    named: &[Id],
) -> Result<BTreeSet<String>> {
    if named.len() > MAX_REQUIRED_FEATURES {
        let message = format!("`requires` may name at most {MAX_REQUIRED_FEATURES} features");
        return Err(Error::refused(ErrorCode::TooLarge, message));
    }
    needed.extend(named.iter().map(Id::to_string));
    Ok(needed)
}
