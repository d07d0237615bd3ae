//! Admits people by address, domain or group, and removes them.

use std::sync::Arc;

use ac_console_api::{Admission, NewAdmission, Person, ScopedRole};
use ac_console_store::{Db, NewAuditEntry, Result, Store};
use derive_new::new;

use super::{
    machines::revoke,
    requests::{AfterCommit, Requests},
    tokens::without_machine_ids,
    waiting_work,
};

#[derive(new)]
pub struct People {
    store: Store,
    requests: Arc<Requests>,
    /// Without a provider, nobody can sign in as a person.
    pub has_provider: bool,
}

impl People {
    pub async fn list(&self) -> Result<Vec<Person>> {
        let list = |db: Db| {
            let people = db.people()?.into_iter().map(|row| row.person);
            Ok(people.map(|it| Person { roles: with_names(db, it.roles), ..it }).collect())
        };
        self.store.read(list).await
    }

    pub async fn admissions(&self) -> Result<Vec<Admission>> {
        self.store
            .read(|db| Ok(db.admissions()?.into_iter().map(|it| view(db, it)).collect()))
            .await
    }

    pub async fn admit(&self, by: String, new: NewAdmission) -> Result<Admission> {
        self.change(by, move |db, _, by| {
            let admission = db.admit(new)?;
            let roles = Vec::from_iter(admission.roles.iter().map(without_machine_ids));
            let detail = format!("{} as {}", admission.who, roles.join(" and "));
            db.add_audit_entry(NewAuditEntry::new(by, "people.admitted", &detail))?;
            Ok(view(db, admission))
        })
        .await
    }

    pub async fn withdraw(&self, by: String, who: String) -> Result<Admission> {
        self.change(by, move |db, _, by| {
            let admission = db.withdraw(&who)?;
            db.add_audit_entry(NewAuditEntry::new(by, "people.withdrawn", &admission.who))?;
            Ok(view(db, admission))
        })
        .await
    }

    /// Ends a person's sessions, tokens and channels. Their machines are revoked, since those could
    /// otherwise go on fetching secrets.
    pub async fn remove(&self, by: String, address: String) -> Result<Person> {
        self.change(by, move |db, after, by| {
            let db = db.unrestricted();
            let person = db.remove_person(&address)?;
            db.add_audit_entry(NewAuditEntry::new(by, "people.removed", &person.address))?;
            for machine in db.unshare_machines_of(&person.address)? {
                if !db.machine(machine.as_str())?.revoked {
                    revoke(db, after, by, machine.as_str(), i64::MAX)?;
                }
            }
            Ok(person)
        })
        .await
    }

    async fn change<T: Send + 'static>(
        &self,
        by: String,
        change: impl FnOnce(Db, &mut AfterCommit, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let change = move |db: Db, after: &mut AfterCommit| {
            let value = change(db, after, &by)?;
            waiting_work::recheck(db, after, &by).map(|()| value)
        };
        self.requests.commit(change).await
    }
}

fn view(db: Db, admission: Admission) -> Admission {
    Admission { roles: with_names(db, admission.roles), ..admission }
}

fn with_names(db: Db, roles: Vec<ScopedRole>) -> Vec<ScopedRole> {
    roles.into_iter().map(|it| db.with_machine_names(it)).collect()
}
