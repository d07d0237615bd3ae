//! Admits people by address, domain or group, and removes them.

use std::sync::Arc;

use ac_console_api::{Admission, NewAdmission, Person, ScopedRole};
use ac_console_store::{Db, NewAuditEntry, Result, Store};
use derive_new::new;

use super::{
    changes::Changes,
    jobs::cancel,
    requests::{AfterCommit, Requests},
    tokens::without_machine_ids,
};

#[derive(new)]
pub struct People {
    store: Store,
    changes: Arc<Changes>,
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
        self.change(move |db, _| {
            let admission = db.admit(new)?;
            let roles = Vec::from_iter(admission.roles.iter().map(without_machine_ids));
            let detail = format!("{} as {}", admission.who, roles.join(" and "));
            db.add_audit_entry(NewAuditEntry::new(&by, "people.admitted", &detail))?;
            Ok(view(db, admission))
        })
        .await
    }

    pub async fn withdraw(&self, by: String, who: String) -> Result<Admission> {
        self.change(move |db, _| {
            let admission = db.withdraw(&who)?;
            db.add_audit_entry(NewAuditEntry::new(&by, "people.withdrawn", &admission.who))?;
            Ok(view(db, admission))
        })
        .await
    }

    /// Ends a person's sessions, tokens and channels, and their jobs that no machine has been sent.
    pub async fn remove(&self, by: String, address: String) -> Result<Person> {
        self.change(move |db, after| {
            let db = db.unrestricted();
            let person = db.remove_person(&address)?;
            db.add_audit_entry(NewAuditEntry::new(&by, "people.removed", &person.address))?;
            for row in db.unsent_jobs_of(&person.address)? {
                cancel(db, after, &by, &row)?;
            }
            Ok(person)
        })
        .await
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(Db, &mut AfterCommit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.requests.commit(change).await.inspect(|_| self.changes.access.send_replace(()))
    }
}

fn view(db: Db, admission: Admission) -> Admission {
    Admission { roles: with_names(db, admission.roles), ..admission }
}

fn with_names(db: Db, roles: Vec<ScopedRole>) -> Vec<ScopedRole> {
    roles.into_iter().map(|it| db.with_machine_names(it)).collect()
}
