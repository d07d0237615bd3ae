//! Tokens that expire: enrolment tokens, sign-in links and browser sessions.

use ac_protocol::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Db, json};
use crate::{
    Result,
    secret::{self, Hash},
};

/// The kinds of token that expire, which the database calls `tickets`. Only a token's hash is
/// stored.
#[derive(Debug, Clone, Copy)]
pub enum EphemeralToken {
    Enrolment,
    LoginLink,
    Session,
}

impl EphemeralToken {
    fn prefix(self) -> &'static str {
        match self {
            Self::Enrolment => "ace",
            Self::LoginLink => "acl",
            Self::Session => "acs",
        }
    }
}

impl Db<'_> {
    pub fn add_ephemeral_token(
        self,
        kind: EphemeralToken,
        issuer: &Hash,
        content: &impl Serialize,
        now: Timestamp,
        expires_at: Timestamp,
    ) -> Result<String> {
        self.execute("DELETE FROM tickets WHERE expires_at <= ?", [now])?;
        let token = secret::generate(kind.prefix());
        let row = (
            secret::hash(&token),
            kind.prefix(),
            serde_json::to_string(content)?,
            issuer,
            expires_at,
        );
        self.execute("INSERT INTO tickets VALUES (?, ?, ?, ?, ?)", row).map(|_| token)
    }

    /// Finds an unexpired token, and returns its issuer's hash and its content. The issuer may have
    /// been revoked since.
    pub fn ephemeral_token<T: DeserializeOwned>(
        self,
        kind: EphemeralToken,
        token: &str,
        now: Timestamp,
    ) -> Result<Option<(Hash, T)>> {
        let sql =
            "SELECT issuer, content FROM tickets WHERE hash = ? AND kind = ? AND expires_at > ?";
        self.first(sql, (secret::hash(token), kind.prefix(), now), |row| {
            Ok((row.get(0)?, json(row, 1)?))
        })
    }

    pub fn update_ephemeral_token(self, token: &str, content: &impl Serialize) -> Result<()> {
        let sql = "UPDATE tickets SET content = ? WHERE hash = ?";
        self.execute(sql, (serde_json::to_string(content)?, secret::hash(token))).map(drop)
    }

    pub fn remove_ephemeral_token(self, token: &str) -> Result<()> {
        self.execute("DELETE FROM tickets WHERE hash = ?", [secret::hash(token)]).map(drop)
    }

    pub fn remove_ephemeral_tokens(self, kind: EphemeralToken, now: Timestamp) -> Result<usize> {
        self.execute("DELETE FROM tickets WHERE kind = ? AND expires_at > ?", (kind.prefix(), now))
    }
}
