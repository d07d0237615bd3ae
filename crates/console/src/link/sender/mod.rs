//! Sends a machine its grants, its skill bindings and its open requests, and stores the answers.
//!
//! [`state`] and [`window`] make the decisions, and [`RequestSender`] does the I/O for them.

mod state;
mod window;

use std::{collections::BTreeSet, sync::Arc};

use ac_catalog::Catalog;
use ac_console_api::Machine;
use ac_console_cluster::{
    changes::Task,
    connections::{Claimed, Claimer},
};
use ac_console_store::{CredentialRow, Db, Durability, Result, crash_point, grants_frame, now};
use ac_protocol::{
    Frame, Id,
    frame::{Answer, Hello, JobList, Request},
};
use tokio::{
    sync::{Mutex, Notify, mpsc},
    time::Instant,
};
use tracing::{Instrument, debug};

use self::{
    state::{AnswerAction, Pending, Selection, SenderState, Snapshot},
    window::Cost,
};
use super::{LinkContext, outgoing::Outgoing, skill_sync::SkillSync, sleep_until_some};
use crate::services::{connections::revoked, request_span};

/// How many requests of one verb a round reads.
const BATCH: u32 = 64;

pub struct RequestSender {
    context: Arc<LinkContext>,
    out: Arc<Outgoing>,
    credential: CredentialRow,
    journal: Id,
    state: SenderState,
    skills: SkillSync,
}

/// The sender, which other tasks can use while it waits for work.
struct SharedSender(Arc<Mutex<RequestSender>>);

/// The channels between the sender and the rest of its session.
pub struct Channels<'a> {
    /// Answers and pongs.
    pub frames: mpsc::Receiver<Box<Frame>>,
    /// Something that should be sent has changed in the database.
    pub wake: &'a Notify,
    /// A job has ended, or the machine's limits may have changed.
    pub room: &'a Notify,
    /// Takes the jobs whose output the machine must be asked for.
    pub to_reports: mpsc::Sender<Box<Frame>>,
}

impl RequestSender {
    pub fn new(
        context: Arc<LinkContext>,
        out: Arc<Outgoing>,
        credential: CredentialRow,
        hello: &Hello,
    ) -> Self {
        let journal = hello.journal.clone();
        Self {
            skills: SkillSync::new(
                context.store.clone(),
                credential.machine.clone(),
                journal.clone(),
            ),
            state: SenderState::new(&hello.offer.limits, hello.grants_revision.clone()),
            context,
            out,
            credential,
            journal,
        }
    }

    /// Runs until the channel of frames closes.
    pub async fn run(self: Box<Self>, mut channels: Channels<'_>) -> Result<()> {
        let (context, machine) = (self.context.clone(), self.credential.machine.clone());
        let shared = Arc::new(SharedSender(Mutex::new(*self).into()));
        context.connections.set_claimer(&machine, Arc::<SharedSender>::downgrade(&shared));
        let result = shared.serve(&mut channels).await;
        // The next session must find every request that this one has claimed. So this waits for a
        // claim that is under way, and makes a round due, which rules out another.
        shared.0.lock().await.state.handle_wake();
        result
    }

    async fn run_round(&mut self) -> Result<()> {
        let catalog = self.context.catalog.clone();
        let credential = self.credential.clone();
        let in_flight = self.state.in_flight();
        let read = move |db: Db| read_work(db, &catalog, &credential, &in_flight);
        let (bindings, snapshot) = self.context.store.read(read).await?.ok_or_else(revoked)?;
        let revision = snapshot.grants.revision.clone();
        let Selection { requests, blocked_verbs } = self.state.select(snapshot);
        self.flush();
        self.skills.send_due(bindings, &revision, &self.out).await?;
        let verbs_to_clear = self.verbs_to_clear(blocked_verbs).await?;
        if !requests.is_empty() || !verbs_to_clear.is_empty() {
            self.claim(requests, verbs_to_clear, revision).await?;
        }
        self.flush();
        Ok(())
    }

    /// Finds the blocked verbs that have requests whose deadlines should be cleared.
    async fn verbs_to_clear(&mut self, blocked: BTreeSet<String>) -> Result<Vec<String>> {
        let mut verbs = Vec::new();
        for verb in blocked {
            let machine = self.credential.machine.clone();
            let name = verb.clone();
            let range =
                self.context.store.read(move |db| db.expiring_requests(&machine, &name)).await?;
            if range.is_some_and(|(oldest, newest)| self.state.may_clear_deadlines(oldest, newest))
            {
                verbs.push(verb);
            }
        }
        Ok(verbs)
    }

    /// Durably marks requests as sent, which must come before they are, and clears deadlines.
    async fn claim(
        &mut self,
        requests: Vec<(i64, Cost)>,
        verbs_to_clear: Vec<String>,
        grants_revision: String,
    ) -> Result<()> {
        let machine = self.credential.machine.clone();
        let journal = self.journal.clone();
        let confirmed = self.state.confirmed();
        let claim = move |db: Db| {
            let mut cleared = Vec::new();
            for verb in &verbs_to_clear {
                cleared.extend(db.clear_deadlines(&machine, verb, confirmed)?);
            }
            let mut claimed = Vec::new();
            for (seq, cost) in requests {
                // It may have been cancelled or have expired since the snapshot.
                if db.mark_sent(seq, &journal, now())? {
                    claimed.push((seq, cost, db.request_frame(seq, &grants_revision)?));
                }
            }
            Ok((cleared, claimed))
        };
        let (cleared, claimed) =
            self.context.store.write_own_rows(Durability::Synced, claim).await?;
        for change in cleared {
            self.context.changes.request_changed(change);
        }
        claimed.into_iter().for_each(|(seq, cost, request)| self.send(seq, cost, request));
        Ok(())
    }

    fn send(&mut self, seq: i64, cost: Cost, request: Request) {
        let machine = &self.credential.machine;
        request_span(&request.id).in_scope(|| debug!(%machine, verb = request.verb, "sent"));
        self.state.handle_claimed(seq, cost, request);
        self.flush();
    }

    async fn handle_answer(
        &mut self,
        answer: Answer,
        to_reports: &mpsc::Sender<Box<Frame>>,
    ) -> Result<()> {
        if self.skills.handle_answer(&answer).await? {
            self.state.handle_wake();
            return Ok(());
        }
        let action = self.state.handle_answer(&answer, Instant::now(), now());
        debug!(code = ?answer.code, replayed = answer.replayed, ?action, "answered");
        if action != AnswerAction::Ignore {
            crash_point("answer-received");
        }
        self.flush();
        let LinkContext { store, changes, .. } = &*self.context;
        match action {
            AnswerAction::Ignore | AnswerAction::Resend => {}
            AnswerAction::Requeue { seq } => {
                changes.request_changed(store.write_unsynced(move |db| db.requeue(seq)).await?);
                changes.wake(Task::ExpireRequests);
            }
            // With fsync, or a refused request could be sent again and run after a power cut.
            AnswerAction::Store { seq } => {
                let context = self.context.clone();
                let keep = move |db: Db| {
                    let change = db.store_answer(seq, &answer, now())?;
                    let added = db.keep_diff(seq, &answer, context.retention.max_diff_bytes())?;
                    context.logs.space.add_ended_bytes(added);
                    Ok(change)
                };
                let change = store.write(keep).await?;
                crash_point("answer-stored");
                if change.job.is_some() {
                    changes.slot_freed(self.credential.machine.clone());
                }
                changes.request_changed(change);
            }
            // Without fsync: if this is lost, the request is sent again and the machine replays it.
            AnswerAction::StoreAcceptance { seq, resume } => {
                let job = answer.id.clone();
                let change =
                    store.write_unsynced(move |db| db.store_answer(seq, &answer, now())).await?;
                crash_point("answer-stored");
                changes.request_changed(change);
                if resume {
                    // If this fails the connection has ended, and the next one resumes the job.
                    let _ = to_reports.send(Frame::Jobs(JobList::new(vec![job])).into()).await;
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self) {
        while let Some(frame) = self.state.poll_frame() {
            self.out.push(frame);
        }
    }
}

impl SharedSender {
    async fn serve(&self, channels: &mut Channels<'_>) -> Result<()> {
        let mut sender = self.0.lock().await;
        loop {
            while sender.state.take_due() {
                Box::pin(sender.run_round()).await?;
            }
            let (has_backlog, timeout) = (sender.state.has_backlog(), sender.state.next_timeout());
            drop(sender);
            tokio::select! {
                frame = channels.frames.recv() => {
                    sender = self.0.lock().await;
                    match frame.map(|frame| *frame) {
                        Some(Frame::Answer(answer)) => {
                            let span = request_span(&answer.id);
                            Box::pin(sender.handle_answer(answer, &channels.to_reports)).instrument(span).await?;
                        }
                        Some(_) => sender.state.handle_pong(),
                        None => return Ok(()),
                    }
                }
                () = channels.wake.notified() => {
                    sender = self.0.lock().await;
                    sender.state.handle_wake();
                }
                () = channels.room.notified(), if has_backlog => {
                    sender = self.0.lock().await;
                    sender.state.handle_room();
                }
                () = sleep_until_some(timeout) => {
                    sender = self.0.lock().await;
                    sender.state.handle_timeout(Instant::now());
                }
            }
        }
    }
}

impl Claimer for SharedSender {
    fn claim(self: Arc<Self>, db: Db) -> Result<Option<Claimed>> {
        // Never waited for, since the sender may be waiting for this transaction.
        let sender = self.0.clone().try_lock_owned().ok();
        let Some(mut sender) = sender.filter(|it| it.state.is_idle()) else { return Ok(None) };
        let RequestSender { context, credential, journal, state, skills, .. } = &*sender;
        let work = read_work(db, &context.catalog, credential, &state.in_flight())?;
        let Some((_, snapshot)) = work.filter(|it| !skills.is_due(it.0)) else { return Ok(None) };
        let revision = snapshot.grants.revision.clone();
        match state.lone_request(snapshot) {
            Some((seq, cost)) if db.mark_sent(seq, journal, now())? => {
                let request = db.request_frame(seq, &revision)?;
                Ok(Some(Box::new(move || sender.send(seq, cost, request))))
            }
            _ => Ok(None),
        }
    }
}

/// Reads the revision of the bindings that a machine should have, and what waits for it. Gives `None`
/// if its credential is revoked.
fn read_work(
    db: Db,
    catalog: &Catalog,
    credential: &CredentialRow,
    in_flight: &[i64],
) -> Result<Option<(Option<i64>, Snapshot)>> {
    if db.is_revoked(credential)? {
        return Ok(None);
    }
    let machine = db.machine(credential.machine.as_str())?;
    Ok(Some((SkillSync::wanted(db, &machine)?, snapshot(db, catalog, machine, in_flight)?)))
}

fn snapshot(db: Db, catalog: &Catalog, machine: Machine, in_flight: &[i64]) -> Result<Snapshot> {
    let mut pending = Vec::new();
    let mut is_truncated = false;
    for verb in db.open_verbs(&machine.id)? {
        let declared = catalog.resolve(&verb);
        let requests = db.open_requests(&machine.id, &verb, in_flight, now(), BATCH)?;
        is_truncated |= requests.len() == BATCH as usize;
        for request in requests {
            let cost = Cost {
                verb: verb.clone(),
                bytes: request.bytes,
                waits: declared.waits,
                starts_job: declared.starts_job,
            };
            pending.push(Pending { request, cost, has_side_effects: declared.has_side_effects });
        }
    }
    let accepted_jobs = if pending.is_empty() { 0 } else { db.count_accepted_jobs(&machine.id)? };
    Ok(Snapshot {
        grants: grants_frame(machine.grants)?,
        offer: machine.profile.offer,
        pending,
        is_truncated,
        accepted_jobs: accepted_jobs as usize,
    })
}
