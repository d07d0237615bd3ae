//! Answers a machine's fetches of files and secrets.

use std::sync::Arc;

use ac_blobs::Fetcher;
use ac_console_store::{Error, Result};
use ac_protocol::{
    Blob, ErrorCode, Fault, Frame, Id,
    fetch::{FetchBlob, FetchSecret, Fetched, MAX_OPEN_FETCHES},
};
use tokio::task::JoinSet;

use super::{LinkContext, outgoing::Outgoing};

/// Dropping it ends the connection's fetches, both ways.
pub struct Fetches {
    context: Arc<LinkContext>,
    out: Arc<Outgoing>,
    machine: Id,
    /// Makes the console's own fetches, of artifacts.
    pub fetcher: Fetcher,
    answers: JoinSet<()>,
}

impl Fetches {
    pub fn new(context: Arc<LinkContext>, out: Arc<Outgoing>, machine: Id) -> Self {
        let own = out.clone();
        let fetcher = Fetcher::new(move |frame| own.push(frame));
        Self { context, out, machine, fetcher, answers: JoinSet::new() }
    }

    pub fn serve_blob(&mut self, fetch: FetchBlob) {
        let (files, machine) = (self.context.files.clone(), self.machine.clone());
        self.answer(fetch.id.clone(), async move { files.serve(machine, &fetch).await });
    }

    pub fn serve_secret(&mut self, FetchSecret { id, job, name, .. }: FetchSecret) {
        let (secrets, machine) = (self.context.secrets.clone(), self.machine.clone());
        self.answer(id, async move { secrets.value_for(machine, job, name).await.map(Blob::from) });
    }

    fn answer(&mut self, id: Id, read: impl Future<Output = Result<Blob>> + Send + 'static) {
        while self.answers.try_join_next().is_some() {}
        if self.answers.len() >= MAX_OPEN_FETCHES || self.out.outbox().is_backed_up() {
            let busy = Fault::new(ErrorCode::Busy, "too much is being sent");
            return self.out.push(Frame::Fetched(Fetched::new(id, Err(busy))));
        }
        let out = self.out.clone();
        self.answers.spawn(async move {
            // A machine asks again after `busy`, and fails its job after any other refusal.
            let refusal = |error| match error {
                Error::Unavailable { .. } => {
                    Fault::new(ErrorCode::Busy, Error::into_fault(error).message)
                }
                other => other.into_fault(),
            };
            out.push(Frame::Fetched(Fetched::new(id, read.await.map_err(refusal))));
        });
    }
}

impl Drop for Fetches {
    fn drop(&mut self) {
        self.fetcher.close();
    }
}
