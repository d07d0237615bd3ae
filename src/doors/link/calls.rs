use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use ac_protocol::{
    ErrorCode, Fault, Id, Outbox,
    frame::Request,
    limits::{MAX_OPEN_BYTES, MAX_OPEN_REQUESTS},
};
use futures_util::future::OptionFuture;
use tokio::{sync::Semaphore, task::JoinSet};

use super::LinkError;
use crate::{
    gate::{Caller, Gate, MAX_WAITING_CALLS, Reply},
    verbs::Replay,
};

const MAX_OPEN: usize = MAX_OPEN_REQUESTS + MAX_WAITING_CALLS;

/// The requests on one connection that await their answers.
///
/// While the console is behind with its reading, a long answer is not kept. Its request is made
/// again once there is room, which like any resend does nothing twice.
pub struct Calls {
    gate: Arc<Gate>,
    caller: Arc<Caller>,
    running: JoinSet<(Call, Reply)>,
    postponed: VecDeque<Call>,
    /// One at a time, or most of their answers would find no room again.
    is_repeating: bool,
    weight: usize,
    /// Those whose answers will start their jobs' streams.
    starting: HashSet<Id>,
    /// For the calls that do more than wait, whatever a console uses its room for.
    workers: Arc<Semaphore>,
}

struct Call {
    request: Request,
    weight: usize,
    is_repeat: bool,
}

impl Calls {
    pub fn new(gate: Arc<Gate>, caller: Arc<Caller>) -> Self {
        Self {
            gate,
            caller,
            running: JoinSet::new(),
            postponed: VecDeque::new(),
            is_repeating: false,
            weight: 0,
            starting: HashSet::new(),
            workers: Semaphore::new(MAX_OPEN_REQUESTS).into(),
        }
    }

    /// Past a limit there is no refusal: the request may be a resend, and one would say that it never ran.
    pub fn start(&mut self, request: Request, weight: usize) -> Result<(), LinkError> {
        self.weight += weight;
        let excess = if self.running.len() + self.postponed.len() >= MAX_OPEN {
            format!("{MAX_OPEN} requests")
        } else if self.weight > MAX_OPEN_BYTES {
            format!("{} MiB of requests", MAX_OPEN_BYTES >> 20)
        } else {
            self.spawn(Call { request, weight, is_repeat: false });
            return Ok(());
        };
        Err(LinkError::Protocol(format!("it has over {excess} open")))
    }

    /// Whether an answer is about to tell the console of this job.
    pub fn is_starting(&self, job: &Id) -> bool {
        self.starting.contains(job)
    }

    /// Waits for a reply to send. It is safe to abandon the wait.
    pub async fn next(&mut self, is_backed_up: bool) -> Result<Reply, Fault> {
        loop {
            if !is_backed_up
                && !self.is_repeating
                && let Some(call) = self.postponed.pop_front()
            {
                self.is_repeating = true;
                self.spawn(Call { is_repeat: true, ..call });
            }
            let Some(ended) = self.running.join_next().await else {
                return std::future::pending().await;
            };
            let (call, reply) =
                ended.map_err(|error| Fault::new(ErrorCode::Internal, error.to_string()))?;
            self.is_repeating &= !call.is_repeat;
            if is_backed_up && reply.started.is_none() && Outbox::is_long(reply.answer.body.len()) {
                self.postponed.push_back(call);
            } else {
                self.weight -= call.weight;
                self.starting.remove(&call.request.id);
                return Ok(reply);
            }
        }
    }

    fn spawn(&mut self, call: Call) {
        let (gate, caller) = (self.gate.clone(), self.caller.clone());
        let verb = gate.verbs().get(&call.request.verb).ok();
        let answers_at_once =
            verb.as_ref().is_some_and(|verb| verb.replay == Replay::Job && !verb.waits);
        let worker = verb.filter(|verb| !verb.waits).map(|_| self.workers.clone().acquire_owned());
        if answers_at_once {
            self.starting.insert(call.request.id.clone());
        }
        self.running.spawn(async move {
            let _worker = OptionFuture::from(worker).await;
            let Reply { answer, started } = gate.call(&caller, call.request.clone()).await;
            // Any other job was announced, and its stream may be over by now.
            (call, Reply { answer, started: started.filter(|_| answers_at_once) })
        });
    }
}
