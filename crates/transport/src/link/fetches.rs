//! One connection's fetches, both ways: the jobs' for their inputs, and the console's for artifacts.

use ac_blobs::Fetcher;
use ac_jobs::{Jobs, no_such_job};
use ac_journal::{Principal, Scope};
use ac_protocol::{
    ErrorCode, Fault, Frame, Outbox,
    fetch::{FetchBlob, Fetched, MAX_OPEN_FETCHES},
};
use tokio::{sync::mpsc, task::JoinSet};

pub struct Fetches {
    jobs: Jobs,
    pairing: Principal,
    pub fetcher: Fetcher,
    asked: mpsc::Receiver<Frame>,
    answers: JoinSet<Fetched>,
}

impl Fetches {
    pub fn new(jobs: Jobs, pairing: Principal, wants_timestamps: bool) -> Self {
        let (sender, asked) = mpsc::channel(MAX_OPEN_FETCHES);
        // The fetcher never has more open than the channel holds.
        let fetcher = Fetcher::new(move |frame| drop(sender.try_send(frame)));
        jobs.console().connect(pairing.clone(), fetcher.clone(), wants_timestamps);
        Self { jobs, pairing, fetcher, asked, answers: JoinSet::new() }
    }

    /// Starts to read a part of an artifact. The console reaches only those of its own jobs.
    pub fn serve(&mut self, fetch: FetchBlob, outbox: &mut Outbox) {
        if self.answers.len() >= MAX_OPEN_FETCHES || outbox.is_backed_up() {
            let busy = Fault::new(ErrorCode::Busy, "too much is being sent");
            return outbox.push(Frame::Fetched(Fetched::new(fetch.id, Err(busy))));
        }
        let jobs = self.jobs.clone();
        let scope = Scope::of(&self.pairing);
        self.answers.spawn(async move {
            let read = async {
                let job = jobs.find(scope, fetch.job.clone()).await?.ok_or_else(no_such_job)?;
                job.folder.artifacts().serve(&fetch).await
            };
            Fetched::new(fetch.id.clone(), read.await)
        });
    }

    /// Waits for a frame to send. This is cancel-safe.
    pub async fn next(&mut self) -> Option<Frame> {
        tokio::select! {
            frame = self.asked.recv() => frame,
            Some(answer) = self.answers.join_next() => answer.ok().map(Frame::Fetched),
        }
    }
}

impl Drop for Fetches {
    fn drop(&mut self) {
        self.fetcher.close();
    }
}
