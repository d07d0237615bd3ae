//! Who is asking, and what they may do. A browser's session stands for the token that opened it.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use ac_protocol::{ErrorCode, Id};
use axum::http::{Extensions, HeaderMap, header};

use crate::{
    MAX_BYTES_IN_PLACE, blocking,
    error::{Error, Result},
    hub::Hub,
    listener::Pass,
    now,
    secret::{self, Hash},
    store::{Db, Ticket},
    types::{JobView, Role},
};

/// The name of the token in the console's `operator-token` file.
pub const FIRST_OWNER: &str = "owner";

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    /// Set for an API token.
    pub plugin: Option<Id>,
    pub token: Hash,
}

/// A signed-in browser.
#[derive(Debug, Clone)]
pub struct Session {
    pub caller: Caller,
    pub secret: String,
}

impl Caller {
    pub fn require(&self, role: Role) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        Err(forbidden(format!(
            "that takes the role {role}, and {} has the role {}",
            self.name, self.role
        )))
    }

    pub fn require_person(&self) -> Result<()> {
        match &self.plugin {
            Some(plugin) => Err(forbidden(format!(
                "this token is bound to the plugin {plugin}, and reaches only its requests and jobs"
            ))),
            None => Ok(()),
        }
    }

    /// The plugin to ask as. To borrow another's grants is as good as changing them.
    pub fn acting_as(&self, asked: Option<Id>) -> Result<Id> {
        let own = self.plugin.clone().unwrap_or_else(Id::console_plugin);
        match asked.filter(|asked| *asked != own) {
            Some(other) => self.require_person().and(self.require(Role::Owner)).map(|()| other),
            None => Ok(own),
        }
    }

    /// Refuses a plugin what only the console itself may give, which is a named agent.
    pub fn require_console(&self, plugin: &Id) -> Result<()> {
        if self.plugin.is_none() && *plugin == Id::console_plugin() {
            return Ok(());
        }
        Err(forbidden(format!(
            "named agents are the console's own, and not for the plugin {plugin}"
        )))
    }

    pub fn sees(&self, view: &JobView) -> bool {
        self.plugin.as_ref().is_none_or(|plugin| *plugin == view.job.plugin)
    }
}

impl Session {
    /// What a page of ours has, and a page of another site cannot read.
    pub fn form_token(&self) -> String {
        hex::encode(secret::hash(&format!("form:{}", self.secret)))
    }

    pub fn has_sent(&self, form_token: &str) -> bool {
        secret::hash(&self.form_token()) == secret::hash(form_token)
    }
}

impl Hub {
    /// Refuses a caller whose role is below the one that a verb declares.
    pub fn check_role(&self, caller: &Caller, verb: &str) -> Result<()> {
        caller.require(self.catalog.resolve(verb).role).map_err(|refusal| match self.catalog.knows(verb) {
            true => refusal,
            false => forbidden(format!("this console knows no verb {verb:.64}, so {refusal}; `ac-agent verbs` lists them")),
        })
    }

    /// The one check of a request that is to be stored. Gives the features that its machine must have.
    pub async fn authorize(
        self: &Arc<Self>,
        caller: &Caller,
        plugin: &Id,
        verb: &str,
        body: &Arc<str>,
    ) -> Result<BTreeSet<String>> {
        self.check_role(caller, verb)?;
        let (hub, name, input) = (self.clone(), verb.to_owned(), body.clone());
        let work_out = move || Ok(hub.catalog.requirements(&name, input.as_bytes())?);
        let needs =
            if body.len() > MAX_BYTES_IN_PLACE { blocking(work_out).await? } else { work_out()? };
        caller.require(needs.role)?;
        if needs.is_console_only {
            caller.require_console(plugin)?;
        }
        Ok(needs.features)
    }

    /// Counts a request against its token's rate, and has the token vouch for its connection.
    pub fn admit(&self, caller: &Caller, request: &Extensions) -> Result<()> {
        if !self.calls.admit(caller.token, Instant::now()) {
            let message = "too many requests with this token; wait a minute";
            return Err(Error::refused(ErrorCode::Busy, message));
        }
        if let Some(pass) = request.get::<Pass>() {
            pass.vouch_within(&self.token_places.of(caller.token));
        }
        Ok(())
    }

    pub async fn caller_with(&self, token: &str) -> Result<Option<Caller>> {
        let (first, hash) = (self.first_owner, secret::hash(token));
        if hash == first {
            return Ok(Some(first_owner(first)));
        }
        self.store.read(move |db| holder(db, first, hash)).await
    }

    pub async fn session(&self, headers: &HeaderMap) -> Result<Option<Session>> {
        let name = format!("{}=", self.cookie_name());
        let lines = headers.get_all(header::COOKIE).iter().flat_map(|value| value.to_str());
        let mut cookies = lines.flat_map(|line| line.split(';'));
        let Some(secret) = cookies.find_map(|it| it.trim().strip_prefix(&name)).map(str::to_owned)
        else {
            return Ok(None);
        };
        let first = self.first_owner;
        let find = move |db: Db| {
            let caller = issuer::<()>(db, first, Ticket::Session, &secret)?;
            Ok(caller.map(|(caller, ())| Session { caller, secret }))
        };
        self.store.read(find).await
    }

    /// Cookies ignore ports, so two consoles on one host need two names.
    pub fn cookie_name(&self) -> String {
        format!("ac_session_{}", hex::encode(&secret::hash(self.id.as_str())[..4]))
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A ticket's issuer and content, while both it and its issuer's token are good.
pub fn issuer<T: serde::de::DeserializeOwned>(
    db: Db,
    first: Hash,
    kind: Ticket,
    ticket: &str,
) -> Result<Option<(Caller, T)>> {
    let Some((token, content)) = db.check(kind, ticket, now())? else { return Ok(None) };
    Ok(holder(db, first, token)?.map(|caller| (caller, content)))
}

pub fn holder(db: Db, first: Hash, token: Hash) -> Result<Option<Caller>> {
    if token == first {
        return Ok(Some(first_owner(token)));
    }
    let found = db.token(&token)?.filter(|found| found.expires_at.is_none_or(|at| now() < at));
    Ok(found.map(|found| Caller {
        name: found.name.to_string(),
        role: found.role,
        plugin: found.plugin,
        token,
    }))
}

fn first_owner(token: Hash) -> Caller {
    Caller { name: FIRST_OWNER.into(), role: Role::Owner, plugin: None, token }
}

fn forbidden(message: String) -> Error {
    Error::refused(ErrorCode::NotGranted, message)
}
