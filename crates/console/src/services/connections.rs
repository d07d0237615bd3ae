//! The registry of connected machines, through which services reach a machine's link session.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_channel::Connection;
use ac_console_api::{Machine, MachineState};
use ac_console_store::{CredentialRow, Visible};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::ChannelOpen,
    relay::{Relay, Relayed},
};
use tokio::sync::{Mutex as AsyncMutex, Notify, mpsc, oneshot};

use super::{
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
    wake: Arc<Notify>,
    commands: mpsc::Sender<SessionCommand>,
}

/// Keeps a session registered until it is dropped.
pub struct SessionGuard {
    /// Something that the session should send has changed in the store.
    pub wake: Arc<Notify>,
    pub commands: mpsc::Receiver<SessionCommand>,
}

pub enum SessionCommand {
    /// Ping the agent, and reply when anything comes from it.
    Probe(oneshot::Sender<()>),
    Disconnect(Fault),
    /// Boxed, since each machine's channel keeps room for dozens of commands.
    Relay(Box<Relay>, RelayOpened),
    /// Ask for more of a relayed response.
    Pull(Id),
    OpenChannel(Box<ChannelOpen>, oneshot::Sender<Result<Connection, Fault>>),
}

/// Receives the channel of a relayed response's pieces, or `None` when too many requests are open.
pub type RelayOpened = oneshot::Sender<Option<mpsc::Receiver<Relayed>>>;

impl Connections {
    /// Registers a new session, after any earlier one has ended. Fails if the earlier one should
    /// stay.
    pub async fn register(
        &self,
        machine: &Id,
        journal: &Id,
        credential: i64,
    ) -> Result<SessionGuard, Fault> {
        let takeover_lock =
            self.entries().entry(machine.clone()).or_default().takeover_lock.clone();
        let _takeover = takeover_lock.lock().await;
        if let Some(old) = self.session(machine) {
            let reason = if credential < old.credential {
                return Err(revoked());
            } else if credential > old.credential {
                revoked()
            } else if old.journal != *journal && old.is_responsive().await {
                let message = "another agent is connected as this machine, so one state folder is a copy of the other; \
                               run `ac-agent pair` on the copy to make it a machine of its own";
                return Err(Fault::new(ErrorCode::IdentityConflict, message));
            } else {
                Fault::new(ErrorCode::Replaced, "another connection has taken this machine's place")
            };
            let _ = old.commands.send(SessionCommand::Disconnect(reason)).await;
            old.commands.closed().await;
        }
        let wake = Arc::new(Notify::new());
        let (sender, commands) = mpsc::channel(1);
        let session = SessionHandle {
            journal: journal.clone(),
            credential,
            wake: wake.clone(),
            commands: sender,
        };
        self.entries().entry(machine.clone()).or_default().session = Some(session);
        self.presence_changed(machine);
        Ok(SessionGuard { wake, commands })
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
        self.entries().get(machine).is_some_and(Entry::is_online)
    }

    /// The quota of a machine that has connected since the console started.
    pub fn quota(&self, machine: &Id) -> Option<Arc<MachineQuota>> {
        self.entries().get(machine).map(|entry| entry.quota.clone())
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

    /// The channel to the session of a machine that is online.
    pub fn commands(&self, machine: &Id) -> Option<mpsc::Sender<SessionCommand>> {
        self.session(machine).map(|session| session.commands)
    }

    pub fn count_online(&self) -> usize {
        self.entries().values().filter(|entry| entry.is_online()).count()
    }

    pub fn count_online_among(&self, machines: &Visible) -> usize {
        let entries = self.entries();
        entries.iter().filter(|(id, it)| it.is_online() && machines.contains(id.as_str())).count()
    }

    pub fn wake(&self, machine: &Id) {
        if let Some(session) = self.session(machine) {
            session.wake.notify_one();
        }
    }

    /// A signal for each time that the machine connects, disconnects or is revoked.
    pub fn presence(&self, machine: &Id) -> Topic<()> {
        self.presence.get(machine.clone())
    }

    pub fn presence_changed(&self, machine: &Id) {
        self.presence(machine).send_replace(());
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

impl SessionHandle {
    async fn is_responsive(&self) -> bool {
        let (reply, answer) = oneshot::channel();
        let probe = async {
            self.commands.send(SessionCommand::Probe(reply)).await.is_ok() && answer.await.is_ok()
        };
        tokio::time::timeout(PROBE_TIMEOUT, probe).await.unwrap_or(false)
    }
}

pub fn revoked() -> Fault {
    Fault::new(ErrorCode::Revoked, "this credential is revoked")
}
