//! Who makes a request, and what their roles allow apart from any one machine.

use std::{net::IpAddr, sync::Arc};

use ac_console_api::{JobView, Role, ScopedRole};
use ac_console_store::{Db, Error, PersonRow, Requester, Result, Rights, SessionRow, now};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id, Timestamp};

/// The name of the token in the console's `operator-token` file.
pub const FIRST_OWNER: &str = "owner";

#[derive(Debug, Clone)]
pub struct Caller {
    /// A person's address, a token's name, or `ADDRESS/NAME` for a person's token.
    pub name: String,
    /// The highest on any machine. The store checks the role on each machine that a request names.
    pub role: Role,
    pub rights: Rights,
    /// Set for an API token.
    pub plugin: Option<Id>,
    /// The hash of the token whose rights these are, or a person's key.
    pub token: TokenHash,
    /// The session through which the request comes.
    pub session: Option<Id>,
    /// When the token or the session ends.
    pub expires_at: Option<Timestamp>,
    /// The IP address that the request came from.
    pub address: Option<IpAddr>,
}

impl Caller {
    /// Finds the caller whose token has this hash, or the person with this key. There is none if the
    /// token has expired or is revoked, or if no rule admits the person any more.
    pub(in crate::services) fn find(
        db: Db,
        first_owner: TokenHash,
        hash: TokenHash,
    ) -> Result<Option<Self>> {
        if hash == first_owner {
            return Ok(Some(Self::first_owner(hash)));
        }
        let Some(token) = db.token(&hash)? else {
            let person = db.person_with_key(&hash)?;
            return person.map_or(Ok(None), |person| Self::of_person(db, person, None));
        };
        if token.expires_at.is_some_and(|at| at <= now()) {
            return Ok(None);
        }
        let caller = match &token.person {
            None => Some(Self::new(
                token.name.to_string(),
                token.role.role,
                Rights::of_token(token.role),
                hash,
            )),
            Some(address) => {
                let Some(person) = db.person(address)? else { return Ok(None) };
                let name = format!("{address}/{}", token.name);
                Self::of_person(db, person, Some(token.role))?.map(|it| Self {
                    name,
                    token: hash,
                    ..it
                })
            }
        };
        Ok(caller.map(|it| Self { plugin: token.plugin, expires_at: token.expires_at, ..it }))
    }

    /// Finds the caller who has a session, unless its issuer has lost all rights.
    pub(in crate::services) fn of_session(
        db: Db,
        first_owner: TokenHash,
        row: &SessionRow,
    ) -> Result<Option<Self>> {
        let SessionRow { session, issuer, .. } = row;
        Ok(Self::find(db, first_owner, *issuer)?.map(|caller| Self {
            session: Some(session.id.clone()),
            expires_at: Some(caller.limit_expiry(session.expires_at)),
            ..caller
        }))
    }

    pub(in crate::services) fn of_person(
        db: Db,
        PersonRow { person, key }: PersonRow,
        limit: Option<ScopedRole>,
    ) -> Result<Option<Self>> {
        if person.roles.is_empty() {
            return Ok(None);
        }
        let personal = db.personal_role(&person.address)?;
        let rights = Rights { person: Some(person.address.clone()), roles: person.roles, limit };
        Ok(rights.highest_role(personal).map(|role| Self::new(person.address, role, rights, key)))
    }

    pub(super) fn first_owner(token: TokenHash) -> Self {
        let rights = Rights::of_token(ScopedRole::everywhere(Role::Owner));
        Self::new(FIRST_OWNER.into(), Role::Owner, rights, token)
    }

    fn new(name: String, role: Role, rights: Rights, token: TokenHash) -> Self {
        Self {
            name,
            role,
            rights,
            token,
            plugin: None,
            session: None,
            expires_at: None,
            address: None,
        }
    }

    pub fn requester(&self) -> Arc<Requester> {
        Requester { name: self.name.clone(), rights: self.rights.clone(), address: self.address }
            .into()
    }

    /// The highest role that the console has given, which leaves out a person's own machines.
    pub fn given_role(&self) -> Role {
        self.rights.highest_role(None).unwrap_or(Role::Viewer)
    }

    /// Keeps what the caller opens from outlasting their own session, or sessions could renew one
    /// another for ever.
    pub fn limit_expiry(&self, wanted: Timestamp) -> Timestamp {
        self.expires_at.map_or(wanted, |own| own.min(wanted))
    }

    /// Refuses a caller who has the role on no machine.
    pub fn require(&self, role: Role) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        Err(forbidden(format!(
            "that takes the role {role}, and {} has the role {}",
            self.name,
            self.given_role()
        )))
    }

    /// Refuses a caller who has the role only on some machines.
    pub fn require_everywhere(&self, role: Role) -> Result<()> {
        self.require(role)?;
        if self.rights.console_role() >= Some(role) {
            return Ok(());
        }
        let name = &self.name;
        Err(forbidden(format!(
            "that takes the role {role} on the whole console, and {name} has it only on some machines"
        )))
    }

    /// For what each person has their own of, and an owner of the console manages for everyone.
    pub fn require_person_or_owner(&self, persons_role: Role) -> Result<()> {
        if self.rights.in_person().is_none() {
            return self.require_everywhere(Role::Owner);
        }
        Self { role: self.given_role(), ..self.clone() }.require(persons_role)
    }

    pub fn require_user(&self) -> Result<()> {
        match &self.plugin {
            Some(plugin) => Err(forbidden(format!(
                "this token is bound to the plugin {plugin}, and reaches only its requests and jobs"
            ))),
            None => Ok(()),
        }
    }

    /// Returns the plugin to make a request as, and the role that this takes on the machine. Only an
    /// owner may choose another, since using its grants is equivalent to changing them.
    pub fn acting_as(&self, asked: Option<Id>) -> Result<(Id, Role)> {
        let own = self.plugin.clone().unwrap_or_else(Id::console_plugin);
        let Some(other) = asked.filter(|asked| *asked != own) else {
            return Ok((own, Role::Viewer));
        };
        self.require_user().and(self.require(Role::Owner)).map(|()| (other, Role::Owner))
    }

    /// Refuses named agents and secrets to any plugin but the console itself.
    pub fn require_console(&self, plugin: &Id) -> Result<()> {
        if self.plugin.is_none() && *plugin == Id::console_plugin() {
            return Ok(());
        }
        Err(forbidden(format!(
            "named agents and secrets are the console's own, and not for the plugin {plugin}"
        )))
    }

    /// Whether a job is of the caller's plugin, if the caller is a plugin's token.
    pub fn sees(&self, view: &JobView) -> bool {
        self.plugin.as_ref().is_none_or(|plugin| *plugin == view.job.plugin)
    }
}

pub(in crate::services) fn forbidden(message: String) -> Error {
    Error::refused(ErrorCode::NotGranted, message)
}
