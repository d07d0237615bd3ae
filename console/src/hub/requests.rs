use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ac_protocol::{ErrorCode, Id, limits::MAX_BODY_BYTES};

use super::Hub;
use crate::{
    access::Caller,
    error::{Error, Result},
    now, secret,
    store::{Changed, Db, Submission},
    types::{NewRequest, RequestView, Role},
};

/// How long a request waits for an offline machine, unless it says otherwise.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(600);
/// However short its wait, a request for a connected machine has this long to get there.
const MIN_ONLINE_WAIT: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_SIGNATURE_BYTES: usize = 16 << 10;
/// A request is stored, and a viewer should have no quick way to fill the disk.
const MAX_VIEWER_BYTES: usize = 16 << 10;
const MAX_REQUIRED_FEATURES: usize = 32;
/// A burst of requests costs one look for the next deadline.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);
const EXPIRY_RETRY: Duration = Duration::from_secs(1);
/// Within the time that proxies commonly allow a silent answer.
const MAX_HOLD: Duration = Duration::from_secs(25);

impl Hub {
    /// Stores a request and has it sent. Gives its number.
    pub async fn submit(
        self: &Arc<Self>,
        caller: &Caller,
        key: String,
        request: NewRequest,
    ) -> Result<i64> {
        let (by, plugin) = (caller.name.clone(), caller.acting_as(request.plugin)?);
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
        let requires = with_required(needed, &request.requires)?;
        if request.agent.is_some() {
            caller.require_console(&plugin)?;
        }
        let hub = self.clone();
        self.send(move |db| {
            let machine = db.machine(&key)?.id;
            let wait = if hub.fleet.is_online(&machine) { wait.max(MIN_ONLINE_WAIT) } else { wait };
            let submission = Submission {
                requires,
                is_read: hub.catalog.resolve(&request.verb).role == Role::Viewer,
                machine,
                plugin,
                by,
                id: request.id.unwrap_or_else(secret::new_id),
                verb: request.verb,
                body,
                signature,
                wait: Some(wait),
            };
            let machines = vec![submission.machine.clone()];
            let seq = match &request.agent {
                Some(name) => hub.store_agents_job(db, name, submission)?,
                None => db.submit(&submission, now())?,
            };
            Ok((seq, machines, None))
        })
        .await
    }

    /// The request, once it is answered or the wait is over.
    pub async fn await_answer(self: &Arc<Self>, seq: i64, hold: Duration) -> Result<RequestView> {
        let topic = self.answers.get(seq);
        let mut answered = topic.subscribe();
        let view = self.request(seq).await?;
        if view.answer.is_some() || hold.is_zero() {
            return Ok(view);
        }
        let _ = tokio::time::timeout(hold.min(MAX_HOLD), answered.changed()).await;
        self.request(seq).await
    }

    async fn request(self: &Arc<Self>, seq: i64) -> Result<RequestView> {
        let hub = self.clone();
        self.store.read(move |db| db.request(seq, |machine| hub.fleet.is_online(machine))).await
    }

    /// Refuses each request whose wait runs out, and never ends.
    pub async fn expire_requests(&self) {
        loop {
            let wait = self.expire_overdue().await.unwrap_or_else(|error| {
                tracing::error!("cannot expire requests: {error}");
                EXPIRY_RETRY
            });
            if tokio::time::timeout(wait, self.deadlines.notified()).await.is_ok() {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
            }
        }
    }

    /// Says how long it is until more may be overdue.
    async fn expire_overdue(&self) -> Result<Duration> {
        let Some(next) = self.store.read(|db| db.next_deadline()).await? else {
            return Ok(MAX_WAIT);
        };
        if next <= now() {
            let expired = self.store.run(|db| db.expire_requests(now())).await?;
            expired.into_iter().for_each(|closed| self.announce(closed));
        }
        Ok(Duration::from_millis((next - now()).max(0).unsigned_abs()))
    }

    /// Changes some machines' requests and tells whoever must know. It is a task of its own, so that
    /// a client that hangs up midway cannot leave a stored request unsent.
    pub(super) async fn send<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(Db) -> Result<(T, Vec<Id>, Option<Changed>)> + Send + 'static,
    ) -> Result<T> {
        let hub = self.clone();
        let task = tokio::spawn(async move {
            let (value, machines, closed) = hub.store.run(change).await?;
            crate::crash_point("request-stored");
            closed.into_iter().for_each(|closed| hub.announce(closed));
            machines.iter().for_each(|machine| hub.fleet.wake(machine));
            hub.deadlines.notify_one();
            Ok(value)
        });
        task.await.map_err(std::io::Error::other)?
    }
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
