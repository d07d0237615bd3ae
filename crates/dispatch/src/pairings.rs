//! Stores a pairing's grants, and cleans up after a pairing that has ended.

use ac_journal::{Durability, JournalError, Principal, Scope, StoredGrants};
use ac_protocol::{Fault, job::Status};
use serde_json::json;

use crate::{Dispatcher, checks};

impl Dispatcher {
    pub async fn grants(&self, pairing: &Principal) -> Result<Option<StoredGrants>, JournalError> {
        let pairing = pairing.clone();
        self.parts.journal.read(move |db| db.grants(&pairing)).await
    }

    pub async fn replace_grants(
        &self,
        pairing: &Principal,
        grants: Option<StoredGrants>,
    ) -> Result<(), Fault> {
        let new = grants.as_ref().map(|held| &held.grants);
        new.map(checks::check_grant_size).transpose()?;
        // A console pushes them at each connection.
        if self.grants(pairing).await?.map(|held| held.grants).as_ref() != new {
            self.audit()
                .record("grants.changed", json!({ "pairing": pairing.to_string(), "grants": new }));
        }
        let pairing = pairing.clone();
        self.parts
            .journal
            .write(Durability::Synced, move |db| db.set_grants(&pairing, grants.as_ref()))
            .await?;
        self.grant_changes.send_replace(());
        Ok(())
    }

    /// Drops the schedules, conversations and queued jobs of a pairing that has ended. Running jobs go on.
    pub async fn end_pairing(&self, pairing: Principal) -> Result<(), Fault> {
        let scope = Scope::of(&pairing);
        let key = pairing.clone();
        self.parts
            .journal
            .write_schedules(Durability::Synced, move |db| db.drop_schedules(&key))
            .await?;
        let key = pairing.clone();
        for id in self.parts.journal.read(move |db| db.unacked_jobs(&key)).await? {
            if self.parts.jobs.get(scope.clone(), id.clone()).await?.job().status == Status::Queued
            {
                self.parts.jobs.cancel(scope.clone(), id, None).await?;
            }
        }
        self.parts.extensions.stop_servers_of(&pairing).await;
        Ok(())
    }
}
