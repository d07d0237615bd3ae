//! The named tokens of people and plugins.

use std::collections::BTreeSet;

use ac_console_api::{Role, ScopedRole, Token};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};

use super::{Db, Row, json, validate_labels};
use crate::{Error, Result};

/// For each person, and for the tokens that belong to none.
const MAX_TOKENS: u32 = 1000;
const MAX_MACHINES_PER_ROLE: usize = 100;
const SELECT: &str = "SELECT token, last_used_at FROM tokens";

impl Db<'_> {
    /// Adds a token, and returns its secret.
    pub fn add_token(self, token: &Token) -> Result<String> {
        if self.count(
            "SELECT count(*) FROM tokens WHERE person IS NOT DISTINCT FROM ?",
            [&token.person],
        )? >= MAX_TOKENS
        {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!("there are {MAX_TOKENS} tokens; revoke some"),
            ));
        }
        let secret = ac_os::token::generate("act");
        let key = token
            .person
            .as_ref()
            .map_or(token.name.to_string(), |it| format!("{it}/{}", token.name));
        let row = (key, TokenHash::of(&secret).0, serde_json::to_string(token)?);
        if self.execute(
            "INSERT INTO tokens (name, hash, token) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            row,
        )? == 0
        {
            return Err(Error::refused(
                ErrorCode::Conflict,
                format!("there is a token {} already; revoke it first", token.name),
            )
            .about("name"));
        }
        Ok(secret)
    }

    /// All for an owner of the console, and else the caller's own.
    pub fn tokens(self) -> Result<Vec<Token>> {
        let sql = format!("{SELECT} WHERE ? OR person = ? ORDER BY name COLLATE NOCASE");
        self.all(&sql, self.whose_tokens(), token_row)
    }

    /// Finds a token by its hash, even if it has expired.
    pub fn token(self, hash: &TokenHash) -> Result<Option<Token>> {
        self.first(&format!("{SELECT} WHERE hash = ?"), [hash.0], token_row)
    }

    /// Finds a token by the name that its requests have.
    pub fn token_named(self, name: &str) -> Result<Option<Token>> {
        self.first(&format!("{SELECT} WHERE name = ?"), [name], token_row)
    }

    /// `person` is an address, or empty for a token of no person's. Without it, the caller's own token
    /// comes first.
    pub fn token_hash(self, name: &Id, person: Option<&str>) -> Result<TokenHash> {
        let (is_any, caller) = self.whose_tokens();
        let sql = "SELECT hash, coalesce(person, '') FROM tokens WHERE (? OR person = ?) AND lower(token ->> 'name') = ?";
        let mut found: Vec<([u8; 32], String)> =
            self.all(sql, (is_any, &caller, name.as_str().to_ascii_lowercase()), |row| {
                row.try_into()
            })?;
        let wanted = person.or(caller.as_deref()).unwrap_or_default().trim().to_ascii_lowercase();
        if person.is_some() || found.iter().any(|it| it.1 == wanted) {
            found.retain(|it| it.1 == wanted);
        }
        match &*found {
            [] => Err(no_such_token(name)),
            [(hash, _)] => Ok(TokenHash(*hash)),
            _ => Err(Error::refused(
                ErrorCode::Conflict,
                format!("several people have a token {name}; name one with `--person`"),
            )),
        }
    }

    pub fn remove_token(self, name: &Id, person: Option<&str>) -> Result<Token> {
        let hash = self.token_hash(name, person)?.0;
        self.execute("DELETE FROM sessions WHERE issuer = ?", [hash])?;
        let sql = "DELETE FROM tokens WHERE hash = ? RETURNING token, last_used_at";
        self.first(sql, [hash], token_row)?.ok_or_else(|| no_such_token(name))
    }

    /// Checks a role's limits as a user has typed them. Machines become ids, which outlast a rename.
    pub fn scoped_role(
        self,
        role: Role,
        labels: &BTreeSet<String>,
        machines: &BTreeSet<String>,
    ) -> Result<ScopedRole> {
        // A blank label often comes from an unset variable. Dropping it would lift the limit.
        if labels.iter().any(|label| label.trim().is_empty()) {
            return Err(Error::refused(ErrorCode::Invalid, "a label is blank").about("labels"));
        } else if machines.len() > MAX_MACHINES_PER_ROLE {
            let message =
                format!("a role can name {MAX_MACHINES_PER_ROLE} machines; give them a label");
            return Err(Error::refused(ErrorCode::TooLarge, message).about("machines"));
        }
        let id = |key: &String| {
            let found = self.looking_only().machine(key.trim());
            found.map(|it| it.id.to_string()).map_err(|error| error.about("machines"))
        };
        Ok(ScopedRole {
            role,
            labels: validate_labels(labels)?,
            machines: machines.iter().map(id).collect::<Result<_>>()?,
        })
    }

    /// A role as users read it, with the name of each machine that the caller can see.
    pub fn with_machine_names(self, role: ScopedRole) -> ScopedRole {
        let name =
            |id: String| self.looking_only().machine_or_summary(&id).map_or(id, |it| it.name);
        ScopedRole { machines: role.machines.into_iter().map(name).collect(), ..role }
    }

    fn whose_tokens(self) -> (bool, Option<String>) {
        (self.console_role() == Some(Role::Owner), self.in_person().map(String::from))
    }
}

fn token_row(row: &Row) -> Result<Token> {
    Ok(Token { last_used_at: row.get(1)?, ..json(row, 0)? })
}

fn no_such_token(name: &Id) -> Error {
    Error::refused(
        ErrorCode::NotFound,
        format!("there is no token {name}; `ac-agent console token list` lists them"),
    )
}
