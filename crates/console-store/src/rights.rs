//! Decides which role a caller has on a machine. It does no I/O.

use std::{collections::BTreeSet, net::IpAddr};

use ac_console_api::{Role, ScopedRole, Sharing};
use serde::{Deserialize, Serialize};

/// On whose behalf a transaction runs.
#[derive(Debug, Clone)]
pub struct Requester {
    /// A person's address, a token's name, or `ADDRESS/NAME` for a person's token.
    pub name: String,
    pub rights: Rights,
    /// The IP address that the request came from.
    pub address: Option<IpAddr>,
}

/// The machines in these roles are ids.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rights {
    /// The person's address, for them and for their tokens.
    pub person: Option<String>,
    pub roles: Vec<ScopedRole>,
    /// The role of a person's token, which limits all of the person's.
    pub limit: Option<ScopedRole>,
}

impl Rights {
    /// The rights of a token that belongs to no person.
    pub fn of_token(role: ScopedRole) -> Self {
        Self { person: None, roles: vec![role], limit: None }
    }

    pub fn role_on(&self, id: &str, labels: &BTreeSet<String>, sharing: &Sharing) -> Option<Role> {
        let covers = |it: &ScopedRole| {
            !it.is_limited()
                || it.machines.contains(id)
                || !it.labels.is_empty() && it.labels.is_subset(labels)
        };
        let from_console = self.roles.iter().filter(|it| !sharing.private && covers(it));
        let personal = self.person.as_ref().and_then(|person| {
            if sharing.paired_by.as_ref() == Some(person) {
                return Some(Role::Owner);
            }
            sharing.shared_with.get(person).copied()
        });
        self.within_limit(from_console.map(|it| it.role).max().max(personal), covers)
    }

    /// The role for what belongs to no one machine, such as tokens and named agents.
    pub fn console_role(&self) -> Option<Role> {
        let unlimited = self.roles.iter().filter(|it| !it.is_limited());
        self.within_limit(unlimited.map(|it| it.role).max(), |it| !it.is_limited())
    }

    /// The highest role on any machine. `personal` is the highest on a person's own machines and on
    /// those that were shared with them.
    pub fn highest_role(&self, personal: Option<Role>) -> Option<Role> {
        self.within_limit(self.roles.iter().map(|it| it.role).max().max(personal), |_| true)
    }

    pub fn owns_console(&self) -> bool {
        self.console_role() == Some(Role::Owner)
    }

    /// The person's address, if these are their own rights and not those of a token of theirs.
    pub fn in_person(&self) -> Option<&str> {
        self.person.as_deref().filter(|_| self.limit.is_none())
    }

    fn within_limit(
        &self,
        role: Option<Role>,
        covers: impl Fn(&ScopedRole) -> bool,
    ) -> Option<Role> {
        match &self.limit {
            Some(limit) => role.min(covers(limit).then_some(limit.role)),
            None => role,
        }
    }
}

/// The person in a [`Requester`]'s name. No token's name has an `@`, and no address has a `/`.
pub fn person_of(name: &str) -> Option<&str> {
    name.split('/').next().filter(|it| it.contains('@'))
}

#[cfg(test)]
mod tests {
    use Role::{Operator, Owner, Viewer};

    use super::*;

    const ADA: &str = "ada@example.com";

    fn set(words: &[&str]) -> BTreeSet<String> {
        words.iter().map(|&word| word.into()).collect()
    }

    fn on(role: Role, labels: &[&str], machines: &[&str]) -> ScopedRole {
        ScopedRole { role, labels: set(labels), machines: set(machines) }
    }

    fn ada(roles: &[ScopedRole], limit: Option<ScopedRole>) -> Rights {
        Rights { person: Some(ADA.into()), roles: roles.into(), limit }
    }

    fn private_to(person: &str) -> Sharing {
        Sharing { paired_by: Some(person.into()), private: true, ..Sharing::default() }
    }

    #[test]
    fn the_highest_role_that_covers_a_machine_holds_on_it() {
        let rights = ada(&[on(Viewer, &[], &[]), on(Operator, &["ci", "linux"], &["m1"])], None);
        let role = |id, labels: &[&str]| rights.role_on(id, &set(labels), &Sharing::default());
        assert_eq!(role("m1", &[]), Some(Operator));
        assert_eq!(role("m2", &["ci", "gpu", "linux"]), Some(Operator));
        assert_eq!(role("m2", &["ci"]), Some(Viewer));
        assert_eq!(rights.console_role(), Some(Viewer));

        let named = Rights::of_token(on(Owner, &[], &["m1"]));
        assert_eq!(named.role_on("m2", &set(&[]), &Sharing::default()), None);
        assert_eq!(named.console_role(), None);
    }

    #[test]
    fn no_role_label_or_name_opens_another_persons_private_machine() {
        let rights = ada(&[on(Owner, &[], &[]), on(Operator, &["ci"], &["m1"])], None);
        let mut sharing = private_to("bo@example.com");
        assert_eq!(rights.role_on("m1", &set(&["ci"]), &sharing), None);
        sharing.shared_with.insert(ADA.into(), Viewer);
        assert_eq!(rights.role_on("m1", &set(&["ci"]), &sharing), Some(Viewer));
        let token = Rights::of_token(on(Owner, &[], &[]));
        assert_eq!(token.role_on("m1", &set(&[]), &sharing), None);
    }

    #[test]
    fn a_persons_token_has_only_what_both_it_and_the_person_have() {
        let roles = [on(Operator, &["ci"], &[])];
        let (shared, own) = (Sharing::default(), private_to(ADA));
        let wide = ada(&roles, Some(on(Owner, &[], &[])));
        assert_eq!(wide.role_on("m1", &set(&["ci"]), &shared), Some(Operator));
        assert_eq!(wide.role_on("m1", &set(&[]), &shared), None);
        assert_eq!(wide.role_on("m1", &set(&[]), &own), Some(Owner));
        assert_eq!(wide.console_role(), None);

        let narrow = ada(&[on(Owner, &[], &[])], Some(on(Viewer, &["ci"], &[])));
        assert_eq!(narrow.role_on("m1", &set(&["ci"]), &shared), Some(Viewer));
        assert_eq!(narrow.role_on("m1", &set(&[]), &own), None);
        assert_eq!((narrow.console_role(), narrow.highest_role(Some(Owner))), (None, Some(Viewer)));
    }
}
