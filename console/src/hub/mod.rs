//! The console's shared state, and the one path to each action, which the API and the pages share.

mod agents;
mod credentials;
mod dispatch;
mod jobs;
mod machines;
mod requests;

pub use credentials::use_enrolment;
pub use requests::DEFAULT_WAIT;

use std::{net::IpAddr, sync::Arc};

use ac_catalog::Catalog;
use ac_protocol::Id;
use tokio::sync::{Notify, Semaphore};

use crate::{
    ConsoleError,
    api::extract::MAX_LONG_REQUESTS,
    folder::{self, Folder},
    limiter::Limiter,
    lines::Indexes,
    link::Fleet,
    listener::TokenPlaces,
    log::{LogSpace, convert_old_logs},
    notify::Courier,
    relay,
    retention::{Retention, RetentionChange},
    secret,
    server::Site,
    store::{Changed, Db, Store},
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
    pub catalog: Catalog,
    /// By the number of the job.
    pub jobs: Topics<i64, Pulse>,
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
    pub log_space: LogSpace,
    pub indexes: Indexes,
    pub courier: Courier,
    /// There may be a notice to deliver.
    pub news: Notify,
    /// By token.
    wrong_codes: Limiter<secret::Hash>,
    pub deadlines: Notify,
}

/// The console's data, open and up to date.
pub struct Storage {
    pub folder: Folder,
    store: Store,
    id: Id,
    retention: Retention,
    log_space: LogSpace,
}

/// Tells a job's followers that there is something new.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pulse {
    /// How much of the log is written, which can be more than the database counts yet.
    pub log_bytes: u64,
    /// Grows when the job's row changes.
    pub revision: u64,
}

impl Storage {
    pub async fn open(folder: Folder, change: RetentionChange) -> Result<Self, ConsoleError> {
        let path = folder.path(folder::DATABASE);
        let (store, id, retention) = Store::open(&path, change)?;
        convert_old_logs(&store, &folder.logs()).await?;
        let measure = move |db: Db| {
            Ok(LogSpace::new(
                retention.max_total_bytes,
                db.ended_log_bytes()?,
                db.unfinished_logs()?,
            ))
        };
        let log_space = store
            .read(measure)
            .await
            .map_err(std::io::Error::other)
            .map_err(ConsoleError::io("read", &path))?;
        Ok(Self { folder, store, id, retention, log_space })
    }
}

impl Hub {
    pub fn new(
        storage: Storage,
        site: Site,
        first_token: &str,
        catalog: Catalog,
        courier: Courier,
    ) -> Self {
        let Storage { folder, store, id, retention, log_space } = storage;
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
            log_space,
            catalog,
            courier,
        }
    }

    pub fn announce(&self, closed: Changed) {
        self.answers.get(closed.seq).send_replace(());
        closed.job.into_iter().for_each(|job| self.announce_job(job));
    }

    pub fn announce_job(&self, job: i64) {
        self.jobs.get(job).send_modify(|pulse| pulse.revision += 1);
        self.news.notify_one();
    }
}
