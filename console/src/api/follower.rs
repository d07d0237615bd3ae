use std::{sync::Arc, time::Duration};

use ac_protocol::Id;
use bytes::Bytes;
use tokio::sync::watch;

use crate::{
    blocking,
    error::Result,
    hub::{Hub, Pulse},
    log::LogFile,
    store::JobRow,
    topics::Topic,
    types::JobView,
};

/// The job is repeated this often, so that both ends and any proxy see that the stream is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Reads one job's log from its start, and on as it grows.
pub struct Follower {
    hub: Arc<Hub>,
    row: JobRow,
    file: LogFile,
    position: u64,
    follow: bool,
    /// The job has changed since it was last given.
    untold: bool,
    seen: Pulse,
    pulse: watch::Receiver<Pulse>,
    presence: watch::Receiver<()>,
    _topics: (Topic<Pulse>, Topic<()>),
}

pub enum Item {
    /// Whole records.
    Records(Bytes),
    /// The job, when all of the log so far has been given. An ended job is the last item.
    Job(Box<JobView>),
}

impl Follower {
    pub async fn open(hub: Arc<Hub>, id: Id, follow: bool) -> Result<Self> {
        // Subscribed before the row is read, so that no change falls between the two.
        let topic = hub.jobs.get(id.clone());
        let mut pulse = topic.subscribe();
        let seen = *pulse.borrow_and_update();
        let mut row = hub.job(id).await?;
        let machine = hub.fleet.presence(&row.view.machine);
        let presence = machine.subscribe();
        hub.refresh_presence(&mut row.view);
        let file = hub.log_file(&row);
        Ok(Self {
            hub,
            row,
            file,
            position: 0,
            follow,
            untold: true,
            seen,
            pulse,
            presence,
            _topics: (topic, machine),
        })
    }

    pub async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            let ended = self.row.view.job.status.is_final();
            let recorded = self.row.mark.log_bytes;
            let limit = if ended { recorded } else { recorded.max(self.seen.log_bytes) };
            if self.position < limit {
                let (file, position) = (self.file.clone(), self.position);
                let records = blocking(move || Ok(file.read(position, limit)?)).await?;
                self.position += records.len() as u64;
                return Ok(Some(Item::Records(records)));
            }
            if std::mem::take(&mut self.untold) {
                return Ok(Some(Item::Job(Box::new(self.row.view.clone()))));
            }
            if ended || !self.follow {
                return Ok(None);
            }
            self.wait().await?;
        }
    }

    async fn wait(&mut self) -> Result<()> {
        let before = self.seen.revision;
        let only_output = tokio::select! {
            _ = self.pulse.changed() => true,
            _ = self.presence.changed() => false,
            () = tokio::time::sleep(KEEP_ALIVE) => false,
        };
        self.seen = *self.pulse.borrow_and_update();
        if !only_output || self.seen.revision != before {
            self.row = self.hub.job(self.row.view.job.id.clone()).await?;
            self.untold = true;
        }
        Ok(())
    }
}
