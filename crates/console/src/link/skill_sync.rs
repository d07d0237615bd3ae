//! Sends a machine its whole set of bindings, on each connection and after each change.
//!
//! Sending the set is idempotent, like sending grants, so its request is not stored.

use ac_console_api::Machine;
use ac_console_store::{Db, Result, Store, json_bounds, now};
use ac_protocol::{
    Frame, Id,
    agents::{BIND_SKILLS, Bindings},
    frame::{Answer, Request},
};

use super::outgoing::Outgoing;

/// Tracks which revision of the bindings has been sent on one connection.
pub struct SkillSync {
    store: Store,
    machine: Id,
    journal: Id,
    revision: Option<i64>,
    /// The request in flight. There is one at a time, so that an older set cannot overtake a newer
    /// one.
    open: Option<Id>,
}

impl SkillSync {
    pub fn new(store: Store, machine: Id, journal: Id) -> Self {
        Self { store, machine, journal, revision: None, open: None }
    }

    /// The revision that a machine should have. A machine that requires signatures gets none, since
    /// the console cannot sign.
    pub fn wanted(db: Db, machine: &Machine) -> Result<Option<i64>> {
        if machine.profile.offer.signature_required {
            Ok(None)
        } else {
            db.bindings_revision(&machine.id)
        }
    }

    pub fn is_due(&self, wanted: Option<i64>) -> bool {
        wanted > self.revision && self.open.is_none()
    }

    /// Sends the bindings if the machine lacks this revision. A refused set is not sent again until
    /// it changes or the machine reconnects.
    pub async fn send_due(
        &mut self,
        wanted: Option<i64>,
        grants_revision: &str,
        out: &Outgoing,
    ) -> Result<()> {
        if !self.is_due(wanted) {
            return Ok(());
        }
        let machine = self.machine.clone();
        let read = move |db: Db| Ok((db.bindings_revision(&machine)?, db.bound_agents(&machine)?));
        let (revision, agents) = self.store.read(read).await?;
        let id = ac_os::new_id();
        out.push(Frame::Request(Request::new(
            id.clone(),
            Id::console_plugin(),
            BIND_SKILLS.to_owned(),
            serde_json::to_vec(&Bindings::new(agents))?.into(),
            now(),
            self.journal.clone(),
            grants_revision.to_owned(),
        )));
        self.revision = revision;
        self.open = Some(id);
        Ok(())
    }

    /// Records an answer if it is to the request in flight, and returns whether it was.
    pub async fn handle_answer(&mut self, answer: &Answer) -> Result<bool> {
        if self.open.as_ref() != Some(&answer.id) {
            return Ok(false);
        }
        self.open = None;
        let Some(revision) = self.revision else { return Ok(false) };
        let refusal = answer.code.as_ref().map(|_| {
            json_bounds::refusal(&answer.body).map_or("it gave no reason".into(), |it| it.message)
        });
        let machine = self.machine.clone();
        let record =
            move |db: Db| db.record_bindings_answer(&machine, revision, refusal.as_deref());
        self.store.write_unsynced(record).await.map(|()| true)
    }
}
