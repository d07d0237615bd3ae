use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ac_protocol::{ErrorCode, Id, job::Event};
use bytes::Bytes;
use tokio::sync::watch;

use crate::{
    access::{self, Caller},
    blocking,
    error::{Error, Result},
    hub::{Hub, Pulse},
    log::{EXPIRED, LogFile, Record},
    store::JobRow,
    topics::Topic,
    types::JobView,
};

/// The job is repeated this often, so that both ends and any proxy see that the stream is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const VOUCHING: Duration = Duration::from_secs(1);

/// Reads one job's log from its start, and on as it grows.
pub struct Follower {
    hub: Arc<Hub>,
    caller: Caller,
    /// When its token was last found to be good. A stream must not outlast that for long.
    vouched_at: Instant,
    row: JobRow,
    file: LogFile,
    position: u64,
    follow: bool,
    /// The job has changed since it was last given.
    untold: bool,
    /// Its log has expired, which it has yet to say.
    owes_gap: bool,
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
    pub async fn open(hub: Arc<Hub>, caller: Caller, id: Id, follow: bool) -> Result<Self> {
        // Subscribed before the row is read, so that no change falls between the two.
        let topic = hub.jobs.get(id.clone());
        let mut pulse = topic.subscribe();
        let seen = *pulse.borrow_and_update();
        let mut row = hub.job_for(&caller, id).await?;
        let machine = hub.fleet.presence(&row.view.machine);
        let presence = machine.subscribe();
        hub.refresh_presence(&mut row.view);
        let file = hub.log_file(&row);
        Ok(Self {
            owes_gap: row.view.log_expired,
            hub,
            caller,
            vouched_at: Instant::now(),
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
        if std::mem::take(&mut self.owes_gap) {
            let mut gap = Vec::new();
            Record::put(&mut gap, Event::GAP, EXPIRED.as_bytes());
            return Ok(Some(Item::Records(gap.into())));
        }
        loop {
            self.check_caller().await?;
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

    async fn check_caller(&mut self) -> Result<()> {
        if self.vouched_at.elapsed() >= VOUCHING {
            let (first, token) = (self.hub.first_owner, self.caller.token);
            let holder =
                self.hub.store.run_unsynced(move |db| access::holder(db, first, token)).await?;
            holder.ok_or_else(|| {
                Error::refused(ErrorCode::Unauthorized, "the token has expired or is revoked")
            })?;
            self.vouched_at = Instant::now();
        }
        Ok(())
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
