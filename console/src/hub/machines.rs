use std::time::Instant;

use ac_protocol::{ErrorCode, Id};

use super::Hub;
use crate::{
    error::{Error, Result},
    now,
    secret::Hash,
    store::{Db, Decision, Deed, MachineFilter},
    types::{Applicant, GrantChange, Machine, MachineChange},
};

impl Hub {
    pub async fn machines(&self, filter: MachineFilter) -> Result<Vec<Machine>> {
        let list = move |db: Db| {
            db.machines(&filter)?
                .into_iter()
                .map(|it| with_load(db, it))
                .collect::<Result<Vec<_>>>()
        };
        Ok(self.store.read(list).await?.into_iter().map(|it| self.with_presence(it)).collect())
    }

    pub async fn machine(&self, key: String) -> Result<Machine> {
        Ok(self.with_presence(self.store.read(move |db| with_load(db, db.machine(&key)?)).await?))
    }

    pub async fn change_machine(
        &self,
        who: String,
        key: String,
        change: MachineChange,
    ) -> Result<Machine> {
        self.edit(move |db| {
            let (before, after) = (db.machine(&key)?, db.change_machine(&key, &change)?);
            let record = |what, detail: &str| {
                db.record(Deed { who: &who, what, machine: Some(&after.id), job: None, detail })
            };
            if before.name != after.name {
                record("machine.renamed", &format!("from {}", before.name))?;
            }
            if before.labels != after.labels {
                record("machine.labelled", &Vec::from_iter(after.labels.clone()).join(", "))?;
            }
            Ok(after)
        })
        .await
    }

    pub async fn change_grants(
        &self,
        who: String,
        key: String,
        change: GrantChange,
    ) -> Result<Machine> {
        let plugin = change.plugin.clone().unwrap_or_else(Id::console_plugin);
        let signed = change
            .add
            .iter()
            .map(|it| format!(" +{it}"))
            .chain(change.remove.iter().map(|it| format!(" -{it}")));
        let detail = format!("{plugin}:{}", signed.collect::<String>());
        let change = move |db: Db| {
            let machine = db.change_grants(&key, change)?;
            db.record(Deed {
                who: &who,
                what: "grants.changed",
                machine: Some(&machine.id),
                job: None,
                detail: &detail,
            })?;
            Ok(machine)
        };
        self.edit(change).await.inspect(|machine| self.fleet.wake(&machine.id))
    }

    /// Revokes a machine's credentials up to and including the one numbered `through`.
    pub async fn revoke(&self, who: String, key: String, through: i64) -> Result<Machine> {
        let revoke = move |db: Db| {
            let id = db.machine(&key)?.id;
            db.revoke_before(&id, through.saturating_add(1))?;
            let machine = db.machine(&key)?;
            db.record(Deed {
                who: &who,
                what: "machine.revoked",
                machine: Some(&id),
                ..Deed::default()
            })?;
            if !machine.revoked {
                return Ok((machine, Vec::new()));
            }
            db.set_revoked_at(&id, now())?;
            Ok((machine, db.withdraw_requests(&id, now())?))
        };
        let (machine, withdrawn) = self.store.run(revoke).await?;
        withdrawn.into_iter().for_each(|closed| self.announce(closed));
        self.fleet.wake(&machine.id);
        self.fleet.announce(&machine.id);
        Ok(machine)
    }

    /// Looks a user code up, and decides it if someone's decision is given. Each token may get only a few wrong.
    pub async fn use_code(
        &self,
        token: Hash,
        typed: String,
        decision: Option<(String, Decision)>,
    ) -> Result<Applicant> {
        if !self.wrong_codes.admit(token, Instant::now()) {
            return Err(Error::refused(ErrorCode::Busy, "too many wrong codes; wait a minute"));
        }
        let work = move |db: Db| match decision {
            Some((who, decision)) => {
                let what = if matches!(decision, Decision::Deny) {
                    "pairing.denied"
                } else {
                    "pairing.approved"
                };
                let applicant = db.decide(&typed, decision, now())?;
                let detail = format!("{}, asking from {}", applicant.name, applicant.address);
                db.record(Deed { who: &who, what, detail: &detail, ..Deed::default() })
                    .map(|()| applicant)
            }
            None => db.applicant(&typed, now()),
        };
        self.store.run(work).await.inspect(|_| self.wrong_codes.refund(&token))
    }

    async fn edit(
        &self,
        work: impl FnOnce(Db) -> Result<Machine> + Send + 'static,
    ) -> Result<Machine> {
        Ok(self.with_presence(self.store.run(|db| with_load(db, work(db)?)).await?))
    }

    pub(super) fn with_presence(&self, machine: Machine) -> Machine {
        Machine { online: !machine.revoked && self.fleet.is_online(&machine.id), ..machine }
    }
}

fn with_load(db: Db, machine: Machine) -> Result<Machine> {
    Ok(Machine { load: db.load(&machine.id)?, ..machine })
}
