use std::{sync::Arc, time::Duration};

use ac_protocol::{ErrorCode, Id, limits::MAX_BODY_BYTES};

use super::{Hub, agents};
use crate::{
    access::Caller,
    after,
    error::{Error, Result},
    now, secret,
    store::{Closed, Db, Submission},
    types::{NewRequest, RequestView, Role},
};

/// How long a request waits for an offline machine, unless it says otherwise.
pub(super) const DEFAULT_WAIT: Duration = Duration::from_secs(600);
const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_SIGNATURE_BYTES: usize = 16 << 10;
/// A request is stored, and a viewer should have no quick way to fill the disk.
const MAX_VIEWER_BYTES: usize = 16 << 10;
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
        caller.require_for_verb(&request.verb)?;
        let (by, plugin) = (caller.name.clone(), caller.acting_as(request.plugin)?);
        let body = request.body.map_or("{}".into(), |body| String::from(Box::<str>::from(body)));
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
        if request.agent.is_some() {
            agents::require_own(caller, &plugin)?;
        }
        let body = agents::screened(caller, &plugin, &request.verb, body).await?;
        let hub = self.clone();
        self.send(move |db| {
            let machine = db.machine(&key)?.id;
            let submission = Submission {
                journal: hub.fleet.journal(&machine),
                machine,
                plugin,
                by,
                id: request.id.unwrap_or_else(secret::new_id),
                verb: request.verb,
                body,
                signature,
                wait_until: Some(after(now(), wait)),
            };
            let machines = vec![submission.machine.clone()];
            let seq = match &request.agent {
                Some(name) => hub.store_agents_job(db, name, submission)?,
                None => hub.store_request(db, &submission)?,
            };
            Ok((seq, machines, None))
        })
        .await
    }

    /// The request, once it is answered or the wait is over.
    pub async fn await_answer(&self, seq: i64, hold: Duration) -> Result<RequestView> {
        let topic = self.answers.get(seq);
        let mut answered = topic.subscribe();
        let view = self.store.run_unsynced(move |db| db.request(seq)).await?;
        if view.answer.is_some() || hold.is_zero() {
            return Ok(view);
        }
        let _ = tokio::time::timeout(hold.min(MAX_HOLD), answered.changed()).await;
        self.store.run(move |db| db.request(seq)).await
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

    /// Changes some machines' requests and tells whoever must know. It is a task of its own, so that
    /// a client that hangs up midway cannot leave a stored request unsent.
    pub(super) async fn send<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(Db) -> Result<(T, Vec<Id>, Option<Closed>)> + Send + 'static,
    ) -> Result<T> {
        let hub = self.clone();
        let task = tokio::spawn(async move {
            let (value, machines, closed) = hub.store.run(change).await?;
            crate::crash_point("request-stored");
            closed.into_iter().for_each(|closed| hub.announce(closed));
            machines.iter().for_each(|machine| hub.fleet.wake(machine));
            Ok(value)
        });
        task.await.map_err(std::io::Error::other)?
    }

    pub(super) fn store_request(&self, db: Db, submission: &Submission) -> Result<i64> {
        if submission.journal.is_none() {
            // The expiry task's query waits for this transaction, and so sees the request.
            self.deadlines.notify_one();
        }
        db.submit(submission, now())
    }
}
