//! Runs the requests that the console sends over one connection.

use std::{collections::VecDeque, sync::Arc};

use ac_dispatch::{Caller, Dispatcher, MAX_WAITING_CALLS, Reply};
use ac_protocol::{
    ErrorCode, Fault, Outbox,
    frame::Request,
    limits::{MAX_OPEN_BYTES, MAX_OPEN_REQUESTS},
};
use tokio::{sync::Semaphore, task::JoinSet};

use super::LinkError;

const MAX_OPEN: usize = MAX_OPEN_REQUESTS + MAX_WAITING_CALLS;

/// The requests on one connection that await their answers.
///
/// While the outbox is backed up, a long answer is dropped to bound memory. Its request is repeated
/// once there is room, which is safe because requests are idempotent.
pub struct InflightRequests {
    dispatcher: Arc<Dispatcher>,
    caller: Arc<Caller>,
    running: JoinSet<(Call, Reply)>,
    postponed: VecDeque<Call>,
    /// Requests are repeated one at a time, or most of their answers would be dropped again.
    is_repeating: bool,
    weight: usize,
    /// Limits the calls that do work. The rest of [`MAX_OPEN`] is only for calls that wait.
    workers: Arc<Semaphore>,
}

struct Call {
    request: Request,
    weight: usize,
    is_repeat: bool,
}

impl InflightRequests {
    pub fn new(dispatcher: Arc<Dispatcher>, caller: Arc<Caller>) -> Self {
        Self {
            dispatcher,
            caller,
            running: JoinSet::new(),
            postponed: VecDeque::new(),
            is_repeating: false,
            weight: 0,
            workers: Semaphore::new(MAX_OPEN_REQUESTS).into(),
        }
    }

    /// Starts a request. Going over a limit ends the connection: the request may be a retry of one
    /// that has already run, and a refusal would claim that it never ran.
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

    /// Waits for a reply to send. This is cancel-safe.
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
            if call.is_repeat {
                self.is_repeating = false;
            }
            if is_backed_up && reply.started.is_none() && Outbox::is_long(reply.answer.body.len()) {
                self.postponed.push_back(call);
            } else {
                self.weight -= call.weight;
                return Ok(reply);
            }
        }
    }

    fn spawn(&mut self, call: Call) {
        let dispatcher = self.dispatcher.clone();
        let caller = self.caller.clone();
        let workers = self.workers.clone();
        let does_work = dispatcher.verbs().get(&call.request.verb).is_ok_and(|verb| !verb.waits);
        self.running.spawn(async move {
            let _permit = if does_work { workers.acquire().await.ok() } else { None };
            let reply = dispatcher.call(&caller, call.request.clone()).await;
            (call, reply)
        });
    }
}
