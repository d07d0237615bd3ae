//! Sends a machine its grants, its bindings and its open requests, and stores their answers.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ac_protocol::{
    ErrorCode, Fault, Frame, Id,
    frame::{Answer, Clock, Hello, JobList},
    job,
};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep_until},
};

use super::{
    binder::Binder,
    due::{self, Due},
    outgoing::Outgoing,
    window::{Cost, Window},
};
use crate::{
    bounds,
    error::Result,
    hub::Hub,
    now,
    store::{CredentialRow, Db},
};

/// A request that is refused this often for stale grants or a wrong clock is not sent again.
const MAX_RESENDS: u32 = 3;
/// After a machine has said that it has no room for a job, it is asked again when one of this console's
/// jobs ends. Other callers' jobs end unseen, so it is also asked after a wait, which grows.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(15);

pub struct Dispatch {
    hub: Arc<Hub>,
    out: Arc<Outgoing>,
    credential: CredentialRow,
    journal: Id,
    /// The revision that the agent is believed to hold.
    pushed: Option<String>,
    window: Window,
    /// By plugin and id.
    open: HashMap<(Id, Id), Sent>,
    resends: HashMap<i64, u32>,
    /// Some requests were left in the store for want of room.
    backlog: bool,
    /// The machine has answered a ping since each request up to this number was stored.
    confirmed: i64,
    /// What that will be once it answers the ping that is under way.
    confirming: Option<i64>,
    paused_until: Option<Instant>,
    pause: Duration,
    binder: Binder,
}

struct Sent {
    seq: i64,
    cost: Cost,
    deadline: Option<i64>,
}

/// What the rest of the session has for the dispatcher.
pub struct Inputs<'a> {
    /// Answers and pongs.
    pub frames: mpsc::Receiver<Box<Frame>>,
    /// Something that should be sent has changed in the store.
    pub wake: &'a Notify,
    /// A job has ended, or the machine's limits may have changed.
    pub room: &'a Notify,
    /// Takes the jobs that the machine had accepted before, and must be asked to stream.
    pub to_intake: mpsc::Sender<Box<Frame>>,
}

impl Dispatch {
    pub fn new(
        hub: Arc<Hub>,
        out: Arc<Outgoing>,
        credential: CredentialRow,
        hello: &Hello,
    ) -> Self {
        Self {
            binder: Binder::new(
                hub.store.clone(),
                credential.machine.clone(),
                hello.journal.clone(),
            ),
            hub,
            out,
            credential,
            journal: hello.journal.clone(),
            pushed: hello.grants_revision.clone(),
            window: Window::new(&hello.offer.limits),
            open: HashMap::new(),
            resends: HashMap::new(),
            backlog: false,
            confirmed: 0,
            confirming: None,
            paused_until: None,
            pause: FIRST_PAUSE,
        }
    }

    /// Goes on until the frames end.
    pub async fn run(mut self, mut inputs: Inputs<'_>) -> Result<()> {
        let mut is_due = true;
        loop {
            if is_due {
                while self.send_due().await? {}
            }
            is_due = tokio::select! {
                frame = inputs.frames.recv() => match frame.map(|frame| *frame) {
                    Some(Frame::Answer(answer)) => self.take_answer(answer, &inputs.to_intake).await?,
                    Some(_) => self.take_pong(),
                    None => return Ok(()),
                },
                () = inputs.wake.notified() => true,
                () = inputs.room.notified(), if self.backlog => {
                    self.paused_until = None;
                    true
                }
                () = sleep_until(self.paused_until.unwrap_or_else(Instant::now)), if self.paused_until.is_some() => {
                    self.paused_until = None;
                    true
                }
            };
        }
    }

    /// Says whether more may be due at once.
    async fn send_due(&mut self) -> Result<bool> {
        let state = due::State {
            credential: self.credential.clone(),
            window: self.window.clone(),
            open: self.open.values().map(|sent| sent.seq).collect(),
            confirmed: self.confirmed,
            is_paused: self.paused_until.is_some(),
        };
        let hub = self.hub.clone();
        let due = self.hub.store.read(move |db| due::find(db, &hub.catalog, state)).await?;
        let Due { grants, bindings, requests, held_verbs, to_confirm, has_more, backlog } = due;
        self.backlog = backlog;
        if let Some(seq) = to_confirm.filter(|_| self.confirming.is_none()) {
            self.confirming = Some(seq);
            self.out.push(Frame::Ping);
        }
        let revision = grants.revision.clone();
        if self.pushed.replace(revision.clone()).as_ref() != Some(&revision) {
            self.out.push(Frame::Grants(grants));
        }
        self.binder.send_due(bindings, &revision, &self.out).await?;
        if requests.is_empty() && held_verbs.is_empty() {
            return Ok(false);
        }

        let (machine, journal) = (self.credential.machine.clone(), self.journal.clone());
        let confirmed = self.confirmed;
        let claim = move |db: Db| {
            let mut held = Vec::new();
            for verb in &held_verbs {
                held.extend(db.lift_deadlines(&machine, verb, confirmed)?);
            }
            let mut claimed = Vec::new();
            for (seq, cost) in requests {
                // It can have been cancelled or have expired since it was found.
                if db.mark_sent(seq, &journal, now())? {
                    claimed.push((seq, cost, db.outgoing(seq, &revision)?));
                }
            }
            Ok((held, claimed))
        };
        let (held, claimed) = self.hub.store.run(claim).await?;
        held.into_iter().for_each(|changed| self.hub.announce(changed));
        for (seq, cost, request) in claimed {
            self.window.add(&cost);
            let sent = Sent { seq, cost, deadline: request.deadline };
            self.open.insert((request.plugin.clone(), request.id.clone()), sent);
            self.out.push(Frame::Request(request));
        }
        Ok(has_more)
    }

    /// Says whether something may be due now.
    fn take_pong(&mut self) -> bool {
        self.confirming.take().map(|seq| self.confirmed = seq).is_some()
    }

    /// Stores an answer, or arranges for its request to be sent again. Says whether something may be due.
    async fn take_answer(
        &mut self,
        answer: Answer,
        to_intake: &mpsc::Sender<Box<Frame>>,
    ) -> Result<bool> {
        if self.binder.take_answer(&answer).await? {
            return Ok(true);
        }
        let Some(sent) = self.open.remove(&(answer.plugin.clone(), answer.id.clone())) else {
            return Ok(false);
        };
        self.window.remove(&sent.cost);
        crate::crash_point("answer-received");
        if self.will_resend(&sent, &answer) {
            return Ok(true);
        }
        let seq = sent.seq;
        // A job with no deadline has been waiting here, and a drain must not cost it its place.
        let outlasts_drain = answer.code == Some(ErrorCode::Draining) && sent.deadline.is_none();
        if sent.cost.starts_job && (may_retry(&answer) || outlasts_drain) {
            self.paused_until = Some(Instant::now() + self.pause);
            self.pause = (self.pause * 2).min(LAST_PAUSE);
            self.hub.announce(self.hub.store.run_unsynced(move |db| db.hold_back(seq)).await?);
            self.hub.deadlines.notify_one();
            return Ok(true);
        }
        let is_accepted = sent.cost.verb == job::START && answer.code.is_none();
        let to_resume = (is_accepted && answer.replayed).then(|| answer.id.clone());
        let store = move |db: Db| db.store_answer(seq, &answer, now());
        // A lost acceptance is only resent. A lost refusal could run after we have said that it did not.
        let closed = if is_accepted {
            self.pause = FIRST_PAUSE;
            self.hub.store.run_unsynced(store).await?
        } else {
            self.hub.store.run(store).await?
        };
        crate::crash_point("answer-stored");
        self.hub.announce(closed);
        if let Some(job) = to_resume {
            // If the intake has ended, so has the connection, and the next one resumes the job.
            let listed = Frame::Jobs(JobList::new(vec![job]));
            let _ = to_intake.send(listed.into()).await;
        }
        Ok(self.backlog)
    }

    /// Puts right what a refusal says is out of date on the machine, if that is all that is wrong.
    fn will_resend(&mut self, sent: &Sent, answer: &Answer) -> bool {
        let resends = self.resends.remove(&sent.seq).unwrap_or(0);
        match answer.code {
            _ if resends >= MAX_RESENDS => return false,
            Some(ErrorCode::StaleGrants) => self.pushed = None,
            Some(ErrorCode::Expired) if !answer.replayed && sent.deadline > Some(now()) => {
                self.out.push(Frame::Clock(Clock::new(now())));
            }
            _ => return false,
        }
        self.resends.insert(sent.seq, resends + 1);
        true
    }
}

fn may_retry(answer: &Answer) -> bool {
    answer.code == Some(ErrorCode::Busy)
        && bounds::refusal(&answer.body).is_some_and(|it| it.details.contains_key(Fault::RETRY))
}
