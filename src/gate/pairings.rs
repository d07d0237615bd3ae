//! A pairing's grants, and what goes when the pairing does.

use ac_protocol::{Fault, job::Status};
use serde_json::json;

use super::{Gate, checks};
use crate::journal::{Durability, HeldGrants, JournalError, PairingKey, Scope};

impl Gate {
    pub async fn grants(&self, pairing: &PairingKey) -> Result<Option<HeldGrants>, JournalError> {
        let pairing = pairing.clone();
        self.journal.read(move |db| db.grants(&pairing)).await
    }

    pub async fn replace_grants(
        &self,
        pairing: &PairingKey,
        grants: Option<HeldGrants>,
    ) -> Result<(), Fault> {
        let new = grants.as_ref().map(|held| &held.grants);
        new.map(checks::modest).transpose()?;
        // A console pushes them at each connection.
        if self.grants(pairing).await?.map(|held| held.grants).as_ref() != new {
            self.audit()
                .record("grants.changed", json!({ "pairing": pairing.to_string(), "grants": new }));
        }
        let pairing = pairing.clone();
        Ok(self
            .journal
            .write(Durability::Synced, move |db| db.set_grants(&pairing, grants.as_ref()))
            .await?)
    }

    /// Drops the schedules, conversations and queued jobs of a pairing that is no more. Running jobs go on.
    pub async fn dismiss(&self, pairing: PairingKey) -> Result<(), Fault> {
        let (scope, key) = (Scope::of(&pairing), pairing.clone());
        self.journal.write_schedules(Durability::Synced, move |db| db.drop_schedules(&key)).await?;
        let key = pairing.clone();
        for id in self.journal.read(move |db| db.unsettled_jobs(&key)).await? {
            if self.jobs.get(scope.clone(), id.clone()).await?.job().status == Status::Queued {
                self.jobs.cancel(scope.clone(), id, None).await?;
            }
        }
        self.extensions.dismiss(&pairing).await;
        Ok(())
    }
}
