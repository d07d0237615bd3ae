//! What a channel leads to on this machine.

mod copy;
mod forward;
mod job;

use std::sync::Arc;

use ac_channel::Connection;
use ac_jobs::JobHandle;
use ac_protocol::{ErrorCode, Fault, channel::Target};
use tokio::sync::Semaphore;

pub use self::forward::Opener;
use self::{
    copy::Transfer,
    forward::{Forwards, Server},
};
use crate::Context;

/// Each takes a thread, and holds its list of files in memory.
const MAX_COPIES: usize = 8;

/// A target that the policy allows this caller. Finding it has no effect.
pub struct Endpoint(Kind);

enum Kind {
    Job(Box<JobHandle>),
    Forward(Server),
    Transfer(Box<Transfer>),
}

/// What the machine's channels share.
pub struct Endpoints {
    forwards: Forwards,
    copies: Arc<Semaphore>,
}

impl Endpoint {
    pub async fn find(context: &Context, target: &Target) -> Result<Self, Fault> {
        Ok(Self(match target {
            Target::Stdin { job } => Kind::Job(job::find(context, job, false).await?.into()),
            Target::Terminal { job } => Kind::Job(job::find(context, job, true).await?.into()),
            Target::Forward { port, job } => {
                Kind::Forward(Server::find(context, *port, job.as_ref()).await?)
            }
            Target::Upload { path, name } => {
                Kind::Transfer(Transfer::upload(context, path, name).await?.into())
            }
            Target::Download { path } => {
                Kind::Transfer(Transfer::download(context, path).await?.into())
            }
        }))
    }
}

impl Endpoints {
    /// Starts the task that serves one channel, and gives the connection to it.
    pub fn connect(&self, Endpoint(kind): Endpoint, opener: Opener) -> Result<Connection, Fault> {
        let (near, far) = Connection::pair();
        match kind {
            Kind::Job(job) => drop(tokio::spawn(job::serve(*job, far))),
            Kind::Forward(server) => {
                drop(tokio::spawn(self.forwards.clone().serve(server, opener, far)))
            }
            Kind::Transfer(transfer) => {
                let busy = |_| {
                    ac_channel::transient(format!("a machine makes {MAX_COPIES} copies at a time"))
                };
                tokio::spawn(
                    transfer.serve(far, self.copies.clone().try_acquire_owned().map_err(busy)?),
                );
            }
        }
        Ok(near)
    }
}

impl Default for Endpoints {
    fn default() -> Self {
        Self { forwards: Forwards::default(), copies: Semaphore::new(MAX_COPIES).into() }
    }
}

fn read_only() -> Fault {
    Fault::new(ErrorCode::Policy, "this machine is read-only; `ac-agent policy` there shows why")
}
