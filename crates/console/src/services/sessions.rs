//! Lists and ends sessions, and lets a browser approve a command line's.

use std::sync::Arc;

use ac_console_api::{CURRENT_SESSION, Session, SignInRequest};
use ac_console_store::{Db, Error, NewAuditEntry, Result, SessionRow, Store, now};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};
use derive_new::new;

use super::{
    auth::{Caller, forbidden},
    changes::Changes,
    codes::CodeLimits,
};

#[derive(new)]
pub struct Sessions {
    store: Store,
    changes: Arc<Changes>,
    limits: Arc<CodeLimits>,
    first_owner: TokenHash,
}

impl Sessions {
    /// The caller's own, and for an owner of the console everyone's. Newest first.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<Session>> {
        let (caller, first_owner) = (caller.clone(), self.first_owner);
        let list = move |db: Db| {
            let views =
                db.sessions(now())?.into_iter().map(|row| view(db, first_owner, &caller, row));
            views.filter_map(Result::transpose).collect()
        };
        self.store.read(list).await
    }

    /// Returns the session as it was.
    pub async fn end(&self, caller: &Caller, id: Id) -> Result<Session> {
        let (caller, first_owner) = (caller.clone(), self.first_owner);
        let id = caller.session.clone().filter(|_| id.as_str() == CURRENT_SESSION).unwrap_or(id);
        let end = move |db: Db| {
            let found = db.session(&id, now())?.map(|row| view(db, first_owner, &caller, row));
            let session = found.transpose()?.flatten().ok_or_else(|| {
                let message =
                    format!("there is no session {id}; `ac-agent console session list` lists them");
                Error::refused(ErrorCode::NotFound, message)
            })?;
            if !session.current {
                let detail = format!("{}, {}", session.who, session.kind.describe());
                db.add_audit_entry(NewAuditEntry::new(&caller.name, "session.ended", &detail))?;
            }
            db.remove_session(&id).map(|()| session)
        };
        self.store.write(end).await.inspect(|_| self.changes.access_changed())
    }

    /// Finds the undecided request of a command line that has a user code.
    pub async fn sign_in_request(&self, caller: &Caller, code: String) -> Result<SignInRequest> {
        self.limits
            .attempt(caller, self.store.read(move |db| db.sign_in_request(&code, now())))
            .await
    }

    /// An approved command line gets the caller's rights, until the caller's own session ends.
    pub async fn decide_sign_in(
        &self,
        caller: &Caller,
        code: String,
        is_approved: bool,
    ) -> Result<SignInRequest> {
        let no_session =
            || forbidden("only someone who is signed in can sign a command line in".into());
        let (who, session) = (caller.name.clone(), caller.session.clone().ok_or_else(no_session)?);
        let decide = move |db: Db| {
            let request = db.decide_sign_in(&code, is_approved.then_some(&session), now())?;
            if is_approved {
                db.add_audit_entry(NewAuditEntry::new(&who, "session.approved", ""))?;
            }
            Ok(request)
        };
        self.limits.attempt(caller, self.store.write(decide)).await
    }
}

/// A session, unless the caller may not see it or its issuer has lost all rights.
fn view(
    db: Db,
    first_owner: TokenHash,
    caller: &Caller,
    row: SessionRow,
) -> Result<Option<Session>> {
    let Some(holder) = Caller::find(db, first_owner, row.issuer)? else { return Ok(None) };
    let is_persons =
        caller.rights.in_person().is_some_and(|it| holder.rights.person.as_deref() == Some(it));
    if holder.token != caller.token && !is_persons && !caller.rights.owns_console() {
        return Ok(None);
    }
    let machine = row.mcp.and_then(|it| db.machine_or_summary(it.machine.as_str()).ok());
    let current = caller.session.as_ref() == Some(&row.session.id);
    Ok(Some(Session {
        who: holder.name,
        machine_name: machine.map(|it| it.name),
        current,
        ..row.session
    }))
}
