use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_protocol::{ErrorCode, Fault, Id, relay::Relay};
use tokio::sync::{Mutex as AsyncMutex, Notify, mpsc, oneshot};

use super::{Allowance, exchanges::Opened};
use crate::{
    store::CredentialRow,
    topics::{Topic, Topics},
};

/// How long a connected agent has to show that it is there, before another takes its place.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

/// Who is connected. Each machine has one seat, so each job's log has one writer.
#[derive(Default)]
pub struct Fleet {
    seats: Mutex<HashMap<Id, Seat>>,
    presence: Topics<Id, ()>,
}

#[derive(Default)]
struct Seat {
    /// Held by the one newcomer that is being decided.
    door: Arc<AsyncMutex<()>>,
    occupant: Option<Occupant>,
    allowance: Arc<Allowance>,
    /// Apart, so that a stolen and revoked credential cannot use up the machine's.
    revoked_allowance: Option<Arc<Allowance>>,
}

#[derive(Clone)]
struct Occupant {
    journal: Id,
    credential: i64,
    wake: Arc<Notify>,
    commands: mpsc::Sender<Command>,
}

/// A session's hold on its seat. Dropping it frees the seat.
pub struct Occupancy {
    /// Something that the session should send has changed in the store.
    pub wake: Arc<Notify>,
    pub commands: mpsc::Receiver<Command>,
}

pub enum Command {
    /// Ping the agent, and reply when anything comes from it.
    Probe(oneshot::Sender<()>),
    Leave(Fault),
    /// Boxed, since each machine's channel keeps room for dozens of commands.
    Relay(Box<Relay>, Opened),
    /// Ask for more of a relayed response.
    Pull(Id),
}

impl Fleet {
    /// Seats a newcomer once any earlier session has finished, or says why not.
    pub async fn take_seat(
        &self,
        machine: &Id,
        journal: &Id,
        credential: i64,
    ) -> Result<Occupancy, Fault> {
        let door = self.seats().entry(machine.clone()).or_default().door.clone();
        let _deciding = door.lock().await;
        if let Some(old) = self.occupant(machine) {
            let farewell = if credential < old.credential {
                return Err(revoked());
            } else if credential > old.credential {
                revoked()
            } else if old.journal != *journal && old.answers().await {
                let message = "another agent is connected as this machine, so one state folder is a copy of the other; \
                               run `ac-agent pair` on the copy to make it a machine of its own";
                return Err(Fault::new(ErrorCode::IdentityConflict, message));
            } else {
                Fault::new(ErrorCode::Replaced, "another connection has taken this machine's place")
            };
            let _ = old.commands.send(Command::Leave(farewell)).await;
            old.commands.closed().await;
        }
        let (wake, (sender, commands)) = (Arc::new(Notify::new()), mpsc::channel(1));
        let occupant =
            Occupant { journal: journal.clone(), credential, wake: wake.clone(), commands: sender };
        self.seats().entry(machine.clone()).or_default().occupant = Some(occupant);
        self.announce(machine);
        Ok(Occupancy { wake, commands })
    }

    /// The journal of a machine that is online.
    pub fn journal(&self, machine: &Id) -> Option<Id> {
        self.occupant(machine).map(|occupant| occupant.journal)
    }

    pub fn is_online(&self, machine: &Id) -> bool {
        self.seats().get(machine).is_some_and(Seat::is_taken)
    }

    /// That of a machine which has dialled since the console started.
    pub fn allowance(&self, machine: &Id) -> Option<Arc<Allowance>> {
        self.seats().get(machine).map(|seat| seat.allowance.clone())
    }

    pub fn allowance_for(&self, credential: &CredentialRow) -> Arc<Allowance> {
        let mut seats = self.seats();
        let seat = seats.entry(credential.machine.clone()).or_default();
        match credential.revoked {
            true => seat.revoked_allowance.get_or_insert_default().clone(),
            false => seat.allowance.clone(),
        }
    }

    /// The way to the session of a machine that is online.
    pub fn session(&self, machine: &Id) -> Option<mpsc::Sender<Command>> {
        self.occupant(machine).map(|occupant| occupant.commands)
    }

    pub fn count_online(&self) -> usize {
        self.seats().values().filter(|seat| seat.is_taken()).count()
    }

    pub fn wake(&self, machine: &Id) {
        self.occupant(machine).into_iter().for_each(|occupant| occupant.wake.notify_one());
    }

    /// Pulses when the machine connects, disconnects or is revoked.
    pub fn presence(&self, machine: &Id) -> Topic<()> {
        self.presence.get(machine.clone())
    }

    pub fn announce(&self, machine: &Id) {
        self.presence(machine).send_replace(());
    }

    fn occupant(&self, machine: &Id) -> Option<Occupant> {
        self.seats()
            .get(machine)?
            .occupant
            .clone()
            .filter(|occupant| !occupant.commands.is_closed())
    }

    fn seats(&self) -> MutexGuard<'_, HashMap<Id, Seat>> {
        self.seats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat {
    fn is_taken(&self) -> bool {
        self.occupant.as_ref().is_some_and(|occupant| !occupant.commands.is_closed())
    }
}

impl Occupant {
    async fn answers(&self) -> bool {
        let (reply, answer) = oneshot::channel();
        let probe = async {
            self.commands.send(Command::Probe(reply)).await.is_ok() && answer.await.is_ok()
        };
        tokio::time::timeout(PROBE_PATIENCE, probe).await.unwrap_or(false)
    }
}

pub fn revoked() -> Fault {
    Fault::new(ErrorCode::Revoked, "this credential is revoked")
}
