//! People, and the rules that admit them.

use std::collections::BTreeSet;

use ac_console_api::{Admission, NewAdmission, Person, Role};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Timestamp};
use serde_json::to_string;

use super::{Db, Row, json};
use crate::{Error, Result};

const MAX_ADMISSIONS: u32 = 10_000;
const MAX_ROLES_PER_ADMISSION: usize = 32;
const MAX_NAME_BYTES: usize = 254;
const GROUP: &str = "group:";
const SELECT: &str = "SELECT address, groups, is_removed, signed_in_at, key FROM people";

/// Who a provider says has signed in.
#[derive(Debug, Clone, PartialEq)]
pub struct ProviderAccount {
    pub issuer: String,
    /// The provider's id for the account, which it never gives to another.
    pub subject: String,
    /// It is verified.
    pub address: String,
    pub groups: BTreeSet<String>,
}

pub struct PersonRow {
    pub person: Person,
    /// Stands where a token's hash would, as the issuer of their sessions. No text has this hash.
    pub key: TokenHash,
}

impl Db<'_> {
    /// Only an owner of the console finds any.
    pub fn admissions(self) -> Result<Vec<Admission>> {
        let sql = "SELECT admission FROM admissions WHERE ? ORDER BY who";
        self.all(sql, [self.console_role() == Some(Role::Owner)], |row| json(row, 0))
    }

    pub fn admit(self, new: NewAdmission) -> Result<Admission> {
        let who = parse_who(&new.who).map_err(|error| error.about("who"))?;
        let role = self.scoped_role(new.role, &new.labels, &new.machines)?;
        let earlier = self.admission(&who)?;
        let daily_micro_usd =
            new.daily_micro_usd.or(earlier.as_ref().and_then(|it| it.daily_micro_usd));
        let mut roles = earlier.filter(|_| new.add).map(|it| it.roles).unwrap_or_default();
        roles.retain(|it| (&it.labels, &it.machines) != (&role.labels, &role.machines));
        roles.push(role);
        let others = self.count("SELECT count(*) FROM admissions WHERE who != ?", [&who])?;
        if roles.len() > MAX_ROLES_PER_ADMISSION || others >= MAX_ADMISSIONS {
            let message = format!(
                "there can be {MAX_ADMISSIONS} rules, each with {MAX_ROLES_PER_ADMISSION} roles"
            );
            return Err(Error::refused(ErrorCode::TooLarge, message));
        }
        let admission = Admission { who, roles, daily_micro_usd };
        let row = (&admission.who, to_string(&admission)?);
        self.execute(
            "INSERT INTO admissions VALUES (?1, ?2) ON CONFLICT (who) DO UPDATE SET admission = ?2",
            row,
        )?;
        self.execute("UPDATE people SET is_removed = false WHERE address = ?", [&admission.who])?;
        Ok(admission)
    }

    /// Deletes a rule, and returns it.
    pub fn withdraw(self, who: &str) -> Result<Admission> {
        let who = parse_who(who)?;
        let sql = "DELETE FROM admissions WHERE who = ? RETURNING admission";
        self.first(sql, [&who], |row| json(row, 0))?.ok_or_else(|| {
            let message =
                format!("no rule admits {who}; `ac-agent console people list` lists them");
            Error::refused(ErrorCode::NotFound, message)
        })
    }

    pub fn people(self) -> Result<Vec<PersonRow>> {
        let rows = self.all(&format!("{SELECT} ORDER BY address"), [], person_row)?;
        rows.into_iter().map(|row| self.with_roles(row)).collect()
    }

    pub fn person(self, address: &str) -> Result<Option<PersonRow>> {
        let row = self.first(&format!("{SELECT} WHERE address = ?"), [address], person_row)?;
        row.map(|row| self.with_roles(row)).transpose()
    }

    pub fn person_with_key(self, key: &TokenHash) -> Result<Option<PersonRow>> {
        let row = self.first(&format!("{SELECT} WHERE key = ?"), [key.0], person_row)?;
        row.map(|row| self.with_roles(row)).transpose()
    }

    /// Records a sign-in. A stranger whom no rule admits is not stored. A known person's groups are
    /// updated even if no rule admits them any more, so that their tokens lose their rights too.
    pub fn sign_in(self, account: &ProviderAccount, now: Timestamp) -> Result<PersonRow> {
        let ProviderAccount { issuer, subject, groups, .. } = account;
        let address = parse_address(&account.address)?;
        let sql = "SELECT signed_in_at NOTNULL, issuer = ? AND subject != ? FROM people WHERE address = ?";
        let known: Option<(bool, bool)> =
            self.first(sql, [issuer, subject, &address], |row| row.try_into())?;
        match known {
            Some((true, true)) => {
                let message = format!(
                    "{address} belonged to another account at the provider; an owner of this console must remove that person, and admit the address again"
                );
                return Err(Error::refused(ErrorCode::NotGranted, message));
            }
            Some((false, true)) => self.disown_machines(&address)?,
            _ => {}
        }
        let mut row = self.person(&address)?.unwrap_or_else(|| stranger(address));
        row.person.groups.clone_from(groups);
        let row = self.with_roles(row)?;
        let PersonRow { person, key } = &row;
        if !person.removed && (known.is_some() || !person.roles.is_empty()) {
            let sql = "INSERT INTO people VALUES (?1, ?2, ?3, ?4, ?5, false, ?6)
                ON CONFLICT (address) DO UPDATE SET issuer = ?3, subject = ?4, groups = ?5, signed_in_at = ?6";
            self.execute(sql, (&person.address, key.0, issuer, subject, to_string(groups)?, now))?;
        }
        Ok(row)
    }

    /// Bars an address, and deletes its rule, sessions, tokens, notifiers and roles on others'
    /// machines. Its own machines stay private.
    pub fn remove_person(self, address: &str) -> Result<Person> {
        let address = parse_address(address)?;
        let Some(PersonRow { person, .. }) = self.person(&address)? else {
            let message = format!(
                "{address} has never signed in; to keep them out, withdraw the rule that admits them"
            );
            return Err(Error::refused(ErrorCode::NotFound, message));
        };
        const ISSUERS: &str = "SELECT key FROM people WHERE address = ?1 UNION SELECT hash FROM tokens WHERE person = ?1";
        for sql in [
            &format!("DELETE FROM sessions WHERE issuer IN ({ISSUERS})"),
            &format!("DELETE FROM tickets WHERE issuer IN ({ISSUERS})"),
            "DELETE FROM tokens WHERE person = ?",
            "DELETE FROM notifiers WHERE person = ?",
            "DELETE FROM shares WHERE person = ?",
            "DELETE FROM admissions WHERE who = ?",
        ] {
            self.execute(sql, [&address])?;
        }
        let sql =
            "UPDATE people SET is_removed = true, signed_in_at = NULL, key = ? WHERE address = ?";
        self.execute(sql, (ac_os::random::<32>(), &address))?;
        Ok(Person { roles: Vec::new(), removed: true, signed_in_at: None, ..person })
    }

    /// Keeps an address's machines from the account that has the address now. They get an owner
    /// that no address can be.
    fn disown_machines(self, address: &str) -> Result<()> {
        let sql = "UPDATE machines SET paired_by = 'an earlier ' || paired_by WHERE paired_by = ?";
        self.execute(sql, [address]).map(drop)
    }

    fn admission(self, who: &str) -> Result<Option<Admission>> {
        self.first("SELECT admission FROM admissions WHERE who = ?", [who], |row| json(row, 0))
    }

    fn with_roles(self, PersonRow { mut person, key }: PersonRow) -> Result<PersonRow> {
        let domain = person.address.rfind('@').map(|at| person.address[at..].to_owned());
        let groups = person.groups.iter().map(|group| format!("{GROUP}{group}"));
        let names = Vec::from_iter(groups.chain(domain).chain([person.address.clone()]));
        let sql = "SELECT admission FROM admissions WHERE who IN (SELECT value FROM json_each(?)) AND NOT ? ORDER BY who";
        let rules: Vec<Admission> =
            self.all(sql, (to_string(&names)?, person.removed), |row| json(row, 0))?;
        person.daily_micro_usd = rules.iter().filter_map(|it| it.daily_micro_usd).max();
        person.roles = rules.into_iter().flat_map(|it| it.roles).collect();
        Ok(PersonRow { person, key })
    }
}

/// Checks an email address, and gives it in lower case. Only ASCII letters are changed, since some
/// others would become those of another address.
pub(super) fn parse_address(typed: &str) -> Result<String> {
    let address = typed.trim().to_ascii_lowercase();
    let is_part = |it: &str| {
        !it.is_empty()
            && !it.contains(|c: char| c.is_whitespace() || c.is_control() || "@/:<>,".contains(c))
    };
    if address.len() <= MAX_NAME_BYTES
        && address.split_once('@').is_some_and(|(a, b)| is_part(a) && is_part(b))
    {
        return Ok(address);
    }
    Err(Error::refused(ErrorCode::Invalid, format!("{typed:.80} is not an email address")))
}

/// Gives the stored form of an address, a domain or a group.
fn parse_who(typed: &str) -> Result<String> {
    let typed = typed.trim();
    let invalid = || {
        let message = format!(
            "{typed:.80} is not an email address, a domain such as example.com, or group:NAME"
        );
        Error::refused(ErrorCode::Invalid, message)
    };
    if let Some((_, group)) =
        typed.split_at_checked(GROUP.len()).filter(|it| it.0.eq_ignore_ascii_case(GROUP))
    {
        let group = group.trim();
        let is_name =
            (1..=MAX_NAME_BYTES).contains(&group.len()) && !group.contains(char::is_control);
        return is_name.then(|| format!("{GROUP}{group}")).ok_or_else(invalid);
    }
    let domain = typed.strip_prefix("*@").or(typed.strip_prefix('@')).unwrap_or(typed);
    if domain.contains('@') {
        return parse_address(typed).map_err(|_| invalid());
    }
    let address = parse_address(&format!("a@{domain}")).ok();
    address
        .filter(|_| domain.contains('.') && !domain.contains('*'))
        .map(|it| it[1..].into())
        .ok_or_else(invalid)
}

fn stranger(address: String) -> PersonRow {
    let person = Person {
        address,
        groups: BTreeSet::new(),
        roles: Vec::new(),
        daily_micro_usd: None,
        removed: false,
        signed_in_at: None,
    };
    PersonRow { person, key: TokenHash(ac_os::random()) }
}

fn person_row(row: &Row) -> Result<PersonRow> {
    let person = Person {
        groups: json(row, 1)?,
        removed: row.get(2)?,
        signed_in_at: row.get(3)?,
        ..stranger(row.get(0)?).person
    };
    Ok(PersonRow { person, key: TokenHash(row.get(4)?) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_read_as_people_type_it() {
        for (typed, stored) in [
            (" Ada@Example.COM\r\n", "ada@example.com"),
            ("Example.com", "@example.com"),
            ("@example.com", "@example.com"),
            ("*@example.com", "@example.com"),
            ("Group: Site Reliability", "group:Site Reliability"),
            ("group:eng@example.com", "group:eng@example.com"),
        ] {
            assert_eq!(parse_who(typed).unwrap(), stored);
        }
        for typed in [
            "",
            "ada",
            "@",
            "group:",
            "*.example.com",
            "a@b@c.d",
            "a/b@c.d",
            "Ada <a@b.c>",
            "a@b.c,d",
        ] {
            assert!(parse_who(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_letter_that_only_resembles_another_stays_another_address() {
        assert_ne!(parse_address("\u{212a}ay@example.com").unwrap(), "kay@example.com");
    }
}
