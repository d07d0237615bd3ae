//! Takes and gives up this replica's leases, and keeps a copy of the others'.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_console_store::{Db, Durability, Holder, Lease, Result, Store};
use ac_protocol::Id;
use tokio::{sync::Notify, time::sleep};

use crate::{
    hints::{Hint, Outbox},
    peers::Peers,
};

const RELEASE_RETRY: Duration = Duration::from_secs(1);
const RELEASES_AT_ONCE: usize = 256;

pub struct Leases {
    pub replica: Id,
    pub store: Store,
    pub outbox: Arc<Outbox>,
    pub peers: Arc<Peers>,
    /// By machine.
    others: Mutex<HashMap<Id, Lease>>,
    /// Those of sessions that have ended, until the database has let them go.
    ended: Mutex<Vec<Lease>>,
    has_ended: Notify,
}

/// Dropping it gives the lease up.
pub struct HeldLease {
    pub lease: Lease,
    leases: Arc<Leases>,
}

impl Leases {
    pub fn new(replica: Id, store: Store, outbox: Arc<Outbox>, peers: Arc<Peers>) -> Self {
        Self {
            replica,
            store,
            outbox,
            peers,
            others: Mutex::default(),
            ended: Mutex::default(),
            has_ended: Notify::new(),
        }
    }

    /// Takes a machine's lease if `may_replace` allows for its holder on another replica. Otherwise it
    /// returns that holder.
    pub async fn take(
        self: &Arc<Self>,
        machine: &Id,
        journal: &Id,
        credential: i64,
        may_replace: impl FnOnce(&Holder) -> bool + Send + 'static,
    ) -> Result<Result<HeldLease, Holder>> {
        let (machine, new, leases) = (
            machine.clone(),
            Holder { replica: self.replica.clone(), journal: journal.clone(), credential },
            self.clone(),
        );
        let take = move |db: Db| match db.lease_holder(&machine)? {
            Some(old) if old.replica != new.replica && !may_replace(&old) => Ok(Err(old)),
            // It is held from here on, so it is given up even if the commit's answer is lost.
            _ => Ok(Ok(HeldLease { lease: db.take_lease(machine, new)?, leases })),
        };
        let taken = self.store.write_own_rows(Durability::Synced, take).await?;
        if let Ok(HeldLease { lease, .. }) = &taken {
            self.outbox.push(Hint::Leased(lease.clone()));
        }
        Ok(taken)
    }

    /// The leases of the other replicas, as far as this one has heard.
    pub fn others(&self) -> MutexGuard<'_, HashMap<Id, Lease>> {
        self.others.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_leased(&self, lease: Lease) {
        let mut others = self.others();
        if others.get(&lease.machine).is_none_or(|known| known.epoch < lease.epoch) {
            others.insert(lease.machine.clone(), lease);
        }
    }

    pub fn note_released(&self, lease: &Lease) {
        let mut others = self.others();
        if others.get(&lease.machine).is_some_and(|known| known.epoch <= lease.epoch) {
            others.remove(&lease.machine);
        }
    }

    /// Reads the others' leases again, and returns the machines for which they have changed.
    pub async fn reload(&self) -> Result<Vec<Id>> {
        let all = self.store.read(|db| db.leases()).await?;
        let now = HashMap::from_iter(
            all.into_iter()
                .filter(|it| it.replica != self.replica)
                .map(|it| (it.machine.clone(), it)),
        );
        let mut others = self.others();
        let before = std::mem::replace(&mut *others, now);
        let machines = before.keys().chain(others.keys());
        Ok(machines.filter(|it| before.get(*it) != others.get(*it)).cloned().collect())
    }

    /// Never returns.
    pub async fn run_releases(&self) {
        loop {
            self.has_ended.notified().await;
            let ended =
                std::mem::take(&mut *self.ended.lock().unwrap_or_else(PoisonError::into_inner));
            for batch in ended.chunks(RELEASES_AT_ONCE) {
                while self.release(batch.to_vec()).await.is_err() {
                    sleep(RELEASE_RETRY).await;
                }
                batch.iter().for_each(|lease| self.outbox.push(Hint::Released(lease.clone())));
            }
        }
    }

    async fn release(&self, leases: Vec<Lease>) -> Result<()> {
        let release = move |db: Db| leases.iter().try_for_each(|lease| db.release_lease(lease));
        self.store.write_own_rows(Durability::Lazy, release).await
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.leases.ended.lock().unwrap_or_else(PoisonError::into_inner).push(self.lease.clone());
        self.leases.has_ended.notify_one();
    }
}
