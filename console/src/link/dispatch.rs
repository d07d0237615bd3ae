use std::{collections::HashMap, sync::Arc};

use ac_protocol::{
    ErrorCode, Frame, Id, Outbox,
    frame::{Answer, Hello},
    job,
    limits::{MAX_BODY_BYTES, MAX_OPEN_REQUESTS},
};

use super::{binder::Binder, fleet::revoked};
use crate::{
    MAX_BYTES_IN_PLACE,
    error::Result,
    hub::Hub,
    now,
    store::{CredentialRow, Db, Due, grants_frame},
};

/// The rest of the agent's limit is kept for cancels, so that slow verbs cannot hold one up.
const MAX_OPEN_VERBS: usize = MAX_OPEN_REQUESTS - 16;
/// One place is the [`Binder`]'s.
const MAX_OPEN_STORED: usize = MAX_OPEN_REQUESTS - 1;
/// An agent that stays stale through this many pushes cannot store its grants.
const MAX_STALE_ANSWERS: u32 = 3;

/// Sends a machine its grants, its bindings and its open requests, each once on this connection.
pub struct Dispatch {
    hub: Arc<Hub>,
    credential: CredentialRow,
    journal: Id,
    /// The revision that the agent is believed to hold.
    pushed: Option<String>,
    /// By plugin and id.
    open: HashMap<(Id, Id), Sent>,
    stale_answers: HashMap<i64, u32>,
    /// Some requests were left in the store for want of room.
    backlog: bool,
    binder: Binder,
}

struct Sent {
    seq: i64,
    bytes: usize,
    starts_job: bool,
}

impl Dispatch {
    pub fn new(hub: Arc<Hub>, credential: CredentialRow, hello: &Hello) -> Self {
        let (journal, pushed) = (hello.journal.clone(), hello.grants_revision.clone());
        Self {
            binder: Binder::new(hub.store.clone(), credential.machine.clone(), journal.clone()),
            hub,
            credential,
            journal,
            pushed,
            open: HashMap::new(),
            stale_answers: HashMap::new(),
            backlog: false,
        }
    }

    pub async fn send_due(&mut self, outbox: &mut Outbox) -> Result<()> {
        let (credential, journal) = (self.credential.clone(), self.journal.clone());
        let sent: Vec<i64> = self.open.values().map(|sent| sent.seq).collect();
        let bytes: usize = self.open.values().map(|sent| sent.bytes).sum();
        // Run in place, it gives `None` for what takes long: a sync, or the read of a large body.
        let collect = move |db: Db, in_place: bool| {
            if db.is_revoked(&credential)? {
                return Err(revoked().into());
            }
            let machine = db.machine(credential.machine.as_str())?;
            let (bindings, grants) = (Binder::wanted(db, &machine)?, grants_frame(machine.grants)?);
            let (mut requests, mut bytes, mut backlog) = (Vec::new(), bytes, false);
            for Due { seq, is_cancel, marked_sent, size } in
                db.due_requests(&credential.machine, now())?
            {
                let open = sent.len() + requests.len();
                let has_room = if is_cancel {
                    open < MAX_OPEN_STORED
                } else {
                    open < MAX_OPEN_VERBS && bytes < MAX_BODY_BYTES
                };
                backlog |= !has_room;
                if has_room && !sent.contains(&seq) {
                    if in_place && (!marked_sent || size > MAX_BYTES_IN_PLACE) {
                        return Ok(None);
                    }
                    if !marked_sent {
                        db.mark_sent(seq, &journal)?;
                    }
                    let request = db.outgoing(seq, &grants.revision)?;
                    bytes += request.body.len();
                    requests.push((seq, request));
                }
            }
            let backlog = backlog || sent.len() + requests.len() >= MAX_OPEN_VERBS;
            Ok(Some((grants, bindings, requests, backlog)))
        };
        let (store, collect_synced) = (&self.hub.store, collect.clone());
        let mut due = store.run_unsynced(move |db| collect(db, true)).await?;
        if due.is_none() {
            due = store.run(move |db| collect_synced(db, false)).await?;
        }
        let Some((grants, bindings, requests, backlog)) = due else { return Ok(()) };
        self.backlog = backlog;
        let revision = grants.revision.clone();
        if self.pushed.replace(revision.clone()).as_ref() != Some(&revision) {
            outbox.push(Frame::Grants(grants));
        }
        self.binder.send_due(bindings, &revision, outbox).await?;
        for (seq, request) in requests {
            let sent =
                Sent { seq, bytes: request.body.len(), starts_job: request.verb == job::START };
            self.open.insert((request.plugin.clone(), request.id.clone()), sent);
            outbox.push(Frame::Request(request));
        }
        Ok(())
    }

    pub fn awaits(&self, plugin: &Id, id: &Id) -> bool {
        self.open.contains_key(&(plugin.clone(), id.clone())) || self.binder.awaits(id)
    }

    /// Stores an answer. Gives a job that the machine had accepted before, and must be asked to stream.
    pub async fn take_answer(&mut self, answer: Answer, outbox: &mut Outbox) -> Result<Option<Id>> {
        if self.binder.take_answer(&answer).await? {
            return self.send_due(outbox).await.map(|()| None);
        }
        let Some(Sent { seq, starts_job, .. }) =
            self.open.remove(&(answer.plugin.clone(), answer.id.clone()))
        else {
            return Ok(None);
        };
        crate::crash_point("answer-received");
        let stale = self.stale_answers.remove(&seq).unwrap_or(0);
        if answer.code == Some(ErrorCode::StaleGrants) && stale < MAX_STALE_ANSWERS {
            self.stale_answers.insert(seq, stale + 1);
            self.pushed = None;
            return self.send_due(outbox).await.map(|()| None);
        }
        let accepted = starts_job && answer.code.is_none();
        let to_resume = (accepted && answer.replayed).then(|| answer.id.clone());
        let store = move |db: Db| db.store_answer(seq, &answer, now());
        // A lost acceptance is only resent. A lost refusal could run after we have said that it did not.
        let closed = if accepted {
            self.hub.store.run_unsynced(store).await?
        } else {
            self.hub.store.run(store).await?
        };
        crate::crash_point("answer-stored");
        self.hub.announce(closed);
        if self.backlog {
            self.send_due(outbox).await?;
        }
        Ok(to_resume)
    }
}
