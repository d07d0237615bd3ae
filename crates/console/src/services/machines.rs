//! Lists paired machines, and changes their names, labels, grants, sharing and credentials.

use std::{collections::BTreeSet, sync::Arc};

use ac_console_api::{GrantChange, Machine, MachineChange, MachineFilter, Role, SharingChange};
use ac_console_store::{Db, NewAuditEntry, Result, Store, now};
use ac_protocol::Id;
use derive_new::new;

use super::{
    connections::Connections,
    requests::{AfterCommit, Requests},
    waiting_work,
};

#[derive(new)]
pub struct Machines {
    store: Store,
    connections: Arc<Connections>,
    requests: Arc<Requests>,
}

pub struct MachineCounts {
    pub total: u32,
    pub online: usize,
}

impl Machines {
    /// An owner of the console gets summaries of other people's private machines too.
    pub async fn list(&self, filter: MachineFilter) -> Result<Vec<Machine>> {
        self.list_by(move |db| db.machines_and_summaries(&filter)).await
    }

    /// The machines on which the caller has at least this role.
    pub async fn with_role(&self, role: Role, filter: MachineFilter) -> Result<Vec<Machine>> {
        self.list_by(move |db| db.needing(role).machines(&filter)).await
    }

    /// How many machines the caller's list has.
    pub async fn count(&self) -> Result<MachineCounts> {
        let count = |db: Db| Ok((db.count_machines()?, db.for_machine_lists().visible_machines()?));
        let (total, listed) = self.store.read(count).await?;
        Ok(MachineCounts { total, online: self.connections.count_online_among(&listed) })
    }

    /// Finds a machine by its id or its name.
    pub async fn get(&self, key: String) -> Result<Machine> {
        let machine = self.store.read(move |db| with_load(db, db.machine(&key)?)).await?;
        Ok(self.connections.with_presence(machine))
    }

    /// The same, but an owner of the console gets a summary of another person's private machine.
    pub async fn get_or_summary(&self, key: String) -> Result<Machine> {
        let machine =
            self.store.read(move |db| with_load(db, db.machine_or_summary(&key)?)).await?;
        Ok(self.connections.with_presence(machine))
    }

    /// Finds a machine on which the caller has the role `owner`.
    pub async fn get_owned(&self, key: String) -> Result<Machine> {
        self.store.read(move |db| db.needing(Role::Owner).machine(&key)).await
    }

    /// Gives a person or the whole console a role on a person's machine, or takes it away.
    pub async fn change_sharing(
        &self,
        who: String,
        key: String,
        change: SharingChange,
        is_shared: bool,
    ) -> Result<Machine> {
        self.edit(who.clone(), move |db| {
            let before = db.owned_machine(&key)?;
            let id = before.id.as_str();
            let detail = db.change_sharing(&db.unrestricted().machine(id)?, &change, is_shared)?;
            let what = if is_shared { "machine.shared" } else { "machine.unshared" };
            db.add_audit_entry(NewAuditEntry::new(&who, what, &detail).machine(&before.id))?;
            db.notify_person_of(&before, what, &who)?;
            db.machine_or_summary(id)
        })
        .await
    }

    pub async fn change(&self, who: String, key: String, change: MachineChange) -> Result<Machine> {
        self.edit(who.clone(), move |db| {
            let before = db.needing(Role::Owner).machine(&key)?;
            let after = db.change_machine(&key, &change)?;
            let record = |what, detail: &str| {
                db.add_audit_entry(NewAuditEntry::new(&who, what, detail).machine(&after.id))
            };
            if before.name != after.name {
                record("machine.renamed", &format!("from {} to {}", before.name, after.name))?;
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
        let by = who.clone();
        let plugin = change.plugin.clone().unwrap_or_else(Id::console_plugin);
        let changes = change
            .add
            .iter()
            .map(|it| format!(" +{it}"))
            .chain(change.remove.iter().map(|it| format!(" -{it}")));
        let detail = format!("{plugin}:{}", changes.collect::<String>());
        let change = move |db: Db| {
            let machine = db.change_grants(&key, change)?;
            db.add_audit_entry(
                NewAuditEntry::new(&who, "grants.changed", &detail).machine(&machine.id),
            )?;
            Ok(machine)
        };
        let machine = self.edit(by, change).await?;
        self.connections.wake(&machine.id);
        Ok(machine)
    }

    /// Revokes a machine's credentials up to and including the one numbered `through`.
    pub async fn revoke(&self, who: String, key: String, through: i64) -> Result<Machine> {
        let machine =
            self.requests.commit(move |db, after| revoke(db, after, &who, &key, through)).await?;
        self.connections.presence_changed(&machine.id);
        Ok(machine)
    }

    /// Removes a revoked machine from the lists, and frees its name. Its jobs stay in the history.
    /// Returns the machine as it was.
    pub async fn forget(&self, who: String, key: String) -> Result<Machine> {
        let forget = move |db: Db, after: &mut AfterCommit| {
            let machine = db.owned_machine(&key)?;
            db.forget_machine(&machine, now())?;
            let entry = NewAuditEntry::new(&who, "machine.forgotten", &machine.name);
            db.add_audit_entry(entry.machine(&machine.id))?;
            (after.requests, after.jobs) =
                db.unrestricted().interrupt_work_of(&machine.id, now())?;
            Ok(machine)
        };
        self.requests.commit(forget).await
    }

    /// How many machines a run on all with these labels would match.
    pub async fn count_with_labels(&self, labels: BTreeSet<String>) -> Result<u32> {
        self.store.read(move |db| db.count_machines_with(&labels)).await
    }

    async fn list_by(
        &self,
        find: impl FnOnce(Db) -> Result<Vec<Machine>> + Send + 'static,
    ) -> Result<Vec<Machine>> {
        let list = |db: Db| find(db)?.into_iter().map(|it| with_load(db, it)).collect();
        let machines: Vec<_> = self.store.read(list).await?;
        Ok(machines.into_iter().map(|it| self.connections.with_presence(it)).collect())
    }

    async fn edit(
        &self,
        by: String,
        work: impl FnOnce(Db) -> Result<Machine> + Send + 'static,
    ) -> Result<Machine> {
        let edit = move |db: Db, after: &mut AfterCommit| {
            let machine = work(db)?;
            after.free.push(machine.id.clone());
            waiting_work::recheck(db, after, &by)?;
            with_load(db, machine)
        };
        Ok(self.connections.with_presence(self.requests.commit(edit).await?))
    }
}

pub(super) fn revoke(
    db: Db,
    after: &mut AfterCommit,
    by: &str,
    key: &str,
    through: i64,
) -> Result<Machine> {
    let id = db.owned_machine(key)?.id;
    db.revoke_before(&id, through.saturating_add(1))?;
    let machine = db.owned_machine(key)?;
    db.add_audit_entry(NewAuditEntry::new(by, "machine.revoked", "").machine(&id))?;
    db.notify_person_of(&machine, "machine.revoked", by)?;
    if machine.revoked {
        db.set_revoked_at(&id, now())?;
        after.requests.extend(db.unrestricted().refuse_unsent_requests(&id, now())?);
    }
    after.has_access_changed = true;
    after.wake.push(id);
    Ok(machine)
}

fn with_load(db: Db, machine: Machine) -> Result<Machine> {
    if machine.role.is_none() {
        return Ok(machine);
    }
    Ok(Machine { load: db.load(&machine.id)?, ..machine })
}
