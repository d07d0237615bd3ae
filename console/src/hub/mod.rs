//! The console's shared state, and the one path to each action, which the API and the pages share.

mod agents;
mod credentials;
mod dispatch;
mod jobs;
mod machines;
mod requests;

pub use credentials::use_enrolment;

use std::{net::IpAddr, sync::Arc};

use ac_protocol::Id;
use tokio::sync::{Notify, Semaphore, watch};

use crate::{
    api::extract::MAX_LONG_REQUESTS,
    folder::Folder,
    limiter::Limiter,
    lines::Indexes,
    link::Fleet,
    listener::TokenPlaces,
    notify::Courier,
    relay,
    retention::Retention,
    secret,
    server::Site,
    store::{Closed, Store},
    topics::Topics,
};

const APPLICATIONS_PER_MINUTE: u32 = 20;
const SIGN_INS_PER_MINUTE: u32 = 60;
/// Enough to start a job on each of 10,000 machines, and to read how it ended.
const CALLS_PER_MINUTE: u32 = 60_000;
const WRONG_CODES_PER_MINUTE: u32 = 10;

pub struct Hub {
    pub id: Id,
    pub site: Site,
    pub store: Store,
    /// The hash of the token in the folder.
    pub first_owner: secret::Hash,
    pub fleet: Fleet,
    pub jobs: Topics<Id, Pulse>,
    /// Pulses when the request with this number is answered.
    pub answers: Topics<i64, ()>,
    pub applications: Limiter<IpAddr>,
    pub sign_ins: Limiter<IpAddr>,
    /// By token.
    pub calls: Limiter<secret::Hash>,
    pub token_places: TokenPlaces,
    pub relay_ports: relay::Ports,
    /// Turns for the relay's long bodies, and for the API's.
    pub long_bodies: Arc<Semaphore>,
    pub long_requests: Arc<Semaphore>,
    pub folder: Folder,
    pub retention: Retention,
    /// The bytes of the logs that have ended since retention was last applied.
    pub unswept: watch::Sender<u64>,
    pub indexes: Indexes,
    pub courier: Courier,
    /// There may be a notice to deliver.
    pub news: Notify,
    /// By token.
    wrong_codes: Limiter<secret::Hash>,
    deadlines: Notify,
}

/// Tells a job's followers that there is something new.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pulse {
    /// How much of the log is written, which can be more than the database counts yet.
    pub log_bytes: u64,
    /// Grows when the job's row changes.
    pub revision: u64,
}

impl Hub {
    pub fn new(
        id: Id,
        site: Site,
        store: Store,
        first_token: &str,
        folder: Folder,
        retention: Retention,
        courier: Courier,
    ) -> Self {
        Self {
            id,
            site,
            store,
            first_owner: secret::hash(first_token),
            fleet: Fleet::default(),
            jobs: Topics::default(),
            answers: Topics::default(),
            applications: Limiter::new(APPLICATIONS_PER_MINUTE),
            sign_ins: Limiter::new(SIGN_INS_PER_MINUTE),
            calls: Limiter::new(CALLS_PER_MINUTE),
            token_places: TokenPlaces::default(),
            relay_ports: relay::Ports::default(),
            long_bodies: Semaphore::new(relay::MAX_LONG_BODIES).into(),
            long_requests: Semaphore::new(MAX_LONG_REQUESTS).into(),
            wrong_codes: Limiter::new(WRONG_CODES_PER_MINUTE),
            deadlines: Notify::new(),
            indexes: Indexes::default(),
            news: Notify::new(),
            folder,
            retention,
            unswept: watch::Sender::new(0),
            courier,
        }
    }

    pub fn announce(&self, closed: Closed) {
        self.answers.get(closed.seq).send_replace(());
        closed.job.into_iter().for_each(|job| self.announce_job(job));
    }

    pub fn announce_job(&self, job: Id) {
        self.jobs.get(job).send_modify(|pulse| pulse.revision += 1);
        self.news.notify_one();
    }
}
