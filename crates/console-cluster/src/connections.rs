//! The registry of connected machines, through which services reach a machine's link session.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use ac_channel::Connection;
use ac_console_api::{Machine, MachineState};
use ac_console_store::{CredentialRow, Db, Holder, Lease, Result, Visible};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::ChannelOpen,
    relay::{Relay, Relayed},
};
use tokio::sync::{Mutex as AsyncMutex, Notify, mpsc, oneshot};

use crate::{
    hints::Hint,
    leases::{HeldLease, Leases},
    quota::MachineQuota,
    topics::{Topic, Topics},
};

/// How long a connected agent has to answer a ping before another connection replaces it.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Each machine has at most one session, so each job's log has one writer.
#[derive(Default)]
pub struct Connections {
    entries: Mutex<HashMap<Id, Entry>>,
    presence: Topics<Id, ()>,
    /// Present on a replica.
    leases: Option<Arc<Leases>>,
}

#[derive(Default)]
struct Entry {
    /// Held while a new connection takes over, so that only one does at a time.
    takeover_lock: Arc<AsyncMutex<()>>,
    session: Option<SessionHandle>,
    quota: Arc<MachineQuota>,
    /// Separate, so that a stolen and revoked credential cannot use up the machine's quota.
    revoked_quota: Option<Arc<MachineQuota>>,
}

#[derive(Clone)]
struct SessionHandle {
    journal: Id,
    credential: i64,
    /// Of its lease, if it has one.
    epoch: i64,
    wake: Arc<Notify>,
    commands: mpsc::Sender<SessionCommand>,
    claimer: Option<Weak<dyn Claimer>>,
}

/// Lets the transaction that stores a request mark it as sent too, which saves an fsync.
pub trait Claimer: Send + Sync {
    /// Claims the machine's one waiting request, if its session is free to send it now.
    fn claim(self: Arc<Self>, db: Db) -> Result<Option<Claimed>>;
}

/// Sends a claimed request. Call it only once the transaction has been synced.
pub type Claimed = Box<dyn FnOnce() + Send>;

/// Keeps a session registered until it is dropped.
pub struct SessionGuard {
    /// Something that the session should send has changed in the store.
    pub wake: Arc<Notify>,
    pub commands: mpsc::Receiver<SessionCommand>,
    held: Option<HeldLease>,
}

pub enum SessionCommand {
    /// Ping the agent, and reply when anything comes from it.
    Probe(oneshot::Sender<()>),
    /// Boxed like the next, since each machine's channel keeps room for dozens of commands.
    Disconnect(Box<Fault>),
    Relay(Box<Relay>, RelayOpened),
    /// Ask for more of a relayed response.
    Pull(Id),
    OpenChannel(Box<ChannelOpen>, oneshot::Sender<Result<Connection, Fault>>),
}

/// Receives the channel of a relayed response's pieces, or `None` when too many requests are open.
pub type RelayOpened = oneshot::Sender<Option<mpsc::Receiver<Relayed>>>;

impl Connections {
    pub(crate) fn of_replica(leases: Arc<Leases>) -> Self {
        Self { leases: Some(leases), ..Self::default() }
    }

    /// Registers a new session, after any earlier one has ended. Fails if the earlier one should
    /// stay.
    pub async fn register(
        &self,
        machine: &Id,
        journal: &Id,
        credential: i64,
    ) -> Result<SessionGuard> {
        let takeover_lock =
            self.entries().entry(machine.clone()).or_default().takeover_lock.clone();
        let _takeover = takeover_lock.lock().await;
        if let Some(old) = self.session(machine) {
            let reason = if credential < old.credential {
                return Err(revoked().into());
            } else if credential > old.credential {
                revoked()
            } else if old.journal != *journal && is_responsive(&old.commands).await {
                return Err(copied().into());
            } else {
                replaced()
            };
            let _ = old.commands.send(SessionCommand::Disconnect(reason.into())).await;
            old.commands.closed().await;
        }
        let held = match &self.leases {
            Some(leases) => Some(self.take_lease(leases, machine, journal, credential).await?),
            None => None,
        };
        let wake = Arc::new(Notify::new());
        let (sender, commands) = mpsc::channel(1);
        let session = SessionHandle {
            journal: journal.clone(),
            credential,
            epoch: held.as_ref().map_or(0, |it| it.lease.epoch),
            wake: wake.clone(),
            commands: sender,
            claimer: None,
        };
        self.entries().entry(machine.clone()).or_default().session = Some(session);
        self.follow_lease(machine);
        Ok(SessionGuard { wake, commands, held })
    }

    /// The rules of [`register`](Self::register), for an earlier session on another replica.
    async fn take_lease(
        &self,
        leases: &Arc<Leases>,
        machine: &Id,
        journal: &Id,
        credential: i64,
    ) -> Result<HeldLease> {
        let own = journal.clone();
        let is_plain = move |old: &Holder| {
            old.credential < credential || old.credential == credential && old.journal == own
        };
        let old = match leases.take(machine, journal, credential, is_plain).await? {
            Ok(held) => return Ok(held),
            Err(old) => old,
        };
        let session = leases.peers.session(old.replica, machine.clone(), self.presence(machine));
        if old.credential == credential && is_responsive(&session).await {
            return Err(copied().into());
        }
        Ok(leases
            .take(machine, journal, credential, move |old| old.credential <= credential)
            .await?
            .map_err(|_| revoked())?)
    }

    /// Sets whether a machine is online, which the database does not know.
    pub fn with_presence(&self, machine: Machine) -> Machine {
        Machine { online: !machine.revoked && self.is_online(&machine.id), ..machine }
    }

    /// Corrects a machine's state as the database has it, which is never `online`.
    pub fn current_state(&self, machine: &Id, stored: MachineState) -> MachineState {
        match stored {
            MachineState::Revoked => MachineState::Revoked,
            _ if self.is_online(machine) => MachineState::Online,
            _ => MachineState::Offline,
        }
    }

    pub fn is_online(&self, machine: &Id) -> bool {
        let is_here = self.entries().get(machine).is_some_and(Entry::is_online);
        is_here || self.lease_elsewhere(machine).is_some()
    }

    /// The quota of a machine that has connected since the console started.
    pub fn quota(&self, machine: &Id) -> Option<Arc<MachineQuota>> {
        let is_elsewhere = self.lease_elsewhere(machine).is_some();
        let mut entries = self.entries();
        if is_elsewhere {
            entries.entry(machine.clone()).or_default();
        }
        entries.get(machine).map(|entry| entry.quota.clone())
    }

    pub fn quota_for(&self, credential: &CredentialRow) -> Arc<MachineQuota> {
        let mut entries = self.entries();
        let entry = entries.entry(credential.machine.clone()).or_default();
        if credential.revoked {
            entry.revoked_quota.get_or_insert_default().clone()
        } else {
            entry.quota.clone()
        }
    }

    /// The channel to the session of a machine that is online. It is for one channel or relayed request.
    pub fn commands(&self, machine: &Id) -> Option<mpsc::Sender<SessionCommand>> {
        if let Some(session) = self.session(machine) {
            return Some(session.commands);
        }
        let replica = self.lease_elsewhere(machine)?.replica;
        Some(self.leases.as_ref()?.peers.session(replica, machine.clone(), self.presence(machine)))
    }

    pub fn count_online(&self) -> usize {
        self.count_where(|_| true)
    }

    pub fn count_online_among(&self, machines: &Visible) -> usize {
        self.count_where(|id| machines.contains(id.as_str()))
    }

    /// Tells a machine's session that it may have something to send.
    pub fn wake(&self, machine: &Id) {
        if !self.wake_here(machine) {
            self.announce(Hint::Wake(machine.clone()));
        }
    }

    /// Gives a machine's session a [`Claimer`]. A replica has no use for one, since its queries would
    /// hold the write lock that all replicas share.
    pub fn set_claimer(&self, machine: &Id, claimer: Weak<dyn Claimer>) {
        if let Some(session) = self.entries().get_mut(machine).and_then(|it| it.session.as_mut()) {
            session.claimer = self.leases.is_none().then_some(claimer);
        }
    }

    /// See [`Claimer::claim`]. If this gives nothing, [`wake`](Self::wake) the session.
    pub fn claim(&self, db: Db, machine: &Id) -> Result<Option<Claimed>> {
        let claimer = self.session(machine).and_then(|session| session.claimer?.upgrade());
        claimer.map_or(Ok(None), |claimer| claimer.claim(db.unrestricted()))
    }

    /// A signal for each time that the machine connects, disconnects or is revoked.
    pub fn presence(&self, machine: &Id) -> Topic<()> {
        self.presence.get(machine.clone())
    }

    pub fn presence_changed(&self, machine: &Id) {
        self.presence(machine).send_replace(());
        self.announce(Hint::Presence(machine.clone()));
    }

    /// The machines whose sessions are in this process.
    pub(crate) fn machines_here(&self) -> Vec<Id> {
        self.entries()
            .iter()
            .filter(|(_, entry)| entry.is_online())
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub(crate) fn commands_here(&self, machine: &Id) -> Option<mpsc::Sender<SessionCommand>> {
        self.session(machine).map(|session| session.commands)
    }

    /// Returns whether the machine's session is in this process.
    pub(crate) fn wake_here(&self, machine: &Id) -> bool {
        self.session(machine).map(|session| session.wake.notify_one()).is_some()
    }

    pub(crate) fn disconnect(&self, machine: &Id, reason: Fault) {
        if let Some(commands) = self.commands_here(machine) {
            tokio::spawn(async move {
                drop(commands.send(SessionCommand::Disconnect(reason.into())).await)
            });
        }
    }

    /// Acts on a change of a machine's lease. A session here ends if another replica has a later one.
    pub(crate) fn follow_lease(&self, machine: &Id) {
        if self
            .session(machine)
            .zip(self.lease_elsewhere(machine))
            .is_some_and(|(own, other)| own.epoch < other.epoch)
        {
            self.disconnect(machine, replaced());
        }
        self.presence(machine).send_replace(());
    }

    fn lease_elsewhere(&self, machine: &Id) -> Option<Lease> {
        self.leases.as_ref()?.others().get(machine).cloned()
    }

    fn announce(&self, hint: Hint) {
        if let Some(leases) = &self.leases {
            leases.outbox.push(hint);
        }
    }

    fn count_where(&self, is_counted: impl Fn(&Id) -> bool) -> usize {
        let entries = self.entries();
        let here = entries.iter().filter(|(id, entry)| entry.is_online() && is_counted(id)).count();
        let is_only_elsewhere =
            |id: &&Id| !entries.get(*id).is_some_and(Entry::is_online) && is_counted(id);
        here + self
            .leases
            .as_ref()
            .map_or(0, |it| it.others().keys().filter(is_only_elsewhere).count())
    }

    fn session(&self, machine: &Id) -> Option<SessionHandle> {
        self.entries().get(machine)?.session.clone().filter(|session| !session.commands.is_closed())
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<Id, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    fn is_online(&self) -> bool {
        self.session.as_ref().is_some_and(|session| !session.commands.is_closed())
    }
}

impl SessionGuard {
    /// On a replica, the session must write only under this.
    pub fn lease(&self) -> Option<Lease> {
        self.held.as_ref().map(|it| it.lease.clone())
    }
}

async fn is_responsive(session: &mpsc::Sender<SessionCommand>) -> bool {
    let (reply, answer) = oneshot::channel();
    let probe =
        async { session.send(SessionCommand::Probe(reply)).await.is_ok() && answer.await.is_ok() };
    tokio::time::timeout(PROBE_TIMEOUT, probe).await.unwrap_or(false)
}

fn copied() -> Fault {
    let message = "another agent is connected as this machine, so one state folder is a copy of the other; \
        run `ac-agent pair` on the copy to make it a machine of its own";
    Fault::new(ErrorCode::IdentityConflict, message)
}

fn replaced() -> Fault {
    Fault::new(ErrorCode::Replaced, "another connection has taken this machine's place")
}

pub fn revoked() -> Fault {
    Fault::new(ErrorCode::Revoked, "this credential is revoked")
}
