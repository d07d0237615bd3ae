use std::{collections::VecDeque, sync::Arc};

use ac_dispatch::{Caller, Dispatcher, MAX_WAITING_CALLS, Reply};
use ac_protocol::{
    ErrorCode, Fault, Outbox,
    frame::Request,
    limits::{MAX_OPEN_BYTES, MAX_OPEN_REQUESTS},
};
use futures_util::future::OptionFuture;
use tokio::{sync::Semaphore, task::JoinSet};

use super::LinkError;

const MAX_OPEN: usize = MAX_OPEN_REQUESTS + MAX_WAITING_CALLS;

/// The requests on one connection that await their answers.
///
/// While the console is behind with its reading, a long answer is not kept. Its request is made
/// again once there is room, which like any resend does nothing twice.
pub struct InflightRequests {
    dispatcher: Arc<Dispatcher>,
    caller: Arc<Caller>,
    running: JoinSet<(Call, Reply)>,
    postponed: VecDeque<Call>,
    /// One at a time, or most of their answers would find no room again.
    is_repeating: bool,
    weight: usize,
    /// For the calls that do more than wait, whatever a console uses its room for.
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

                return Ok(reply);
            }
        }
    }

    fn spawn(&mut self, call: Call) {
        let (dispatcher, caller) = (self.dispatcher.clone(), self.caller.clone());
        let verb = dispatcher.verbs().get(&call.request.verb).ok();
        let worker = verb.filter(|verb| !verb.waits).map(|_| self.workers.clone().acquire_owned());
        self.running.spawn(async move {
            let _worker = OptionFuture::from(worker).await;
            let reply = dispatcher.call(&caller, call.request.clone()).await;
            (call, reply)
        });
    }
}
