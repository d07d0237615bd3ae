//! Tokens that expire: enrolment tokens, sign-in links, and MCP clients' codes and access tokens.

use ac_os::token::TokenHash;
use ac_protocol::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Db, json};
use crate::Result;

/// The kinds of token that expire, which the database calls `tickets`. Only a token's hash is
/// stored.
#[derive(Debug, Clone, Copy)]
pub enum EphemeralToken {
    Enrolment,
    LoginLink,
    AuthorizationCode,
    AccessToken,
}

impl EphemeralToken {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Enrolment => "ace",
            Self::LoginLink => "acl",
            Self::AuthorizationCode => "acd",
            Self::AccessToken => "aco",
        }
    }
}

impl Db<'_> {
    pub fn add_ephemeral_token(
        self,
        kind: EphemeralToken,
        issuer: &TokenHash,
        content: &impl Serialize,
        now: Timestamp,
        expires_at: Timestamp,
    ) -> Result<String> {
        self.execute("DELETE FROM tickets WHERE expires_at <= ?", [now])?;
        let token = ac_os::token::generate(kind.prefix());
        let row = (
            TokenHash::of(&token).0,
            kind.prefix(),
            serde_json::to_string(content)?,
            issuer.0,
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
    ) -> Result<Option<(TokenHash, T)>> {
        let sql =
            "SELECT issuer, content FROM tickets WHERE hash = ? AND kind = ? AND expires_at > ?";
        self.first(sql, (TokenHash::of(token).0, kind.prefix(), now), |row| {
            Ok((TokenHash(row.get(0)?), json(row, 1)?))
        })
    }

    pub fn update_ephemeral_token(self, token: &str, content: &impl Serialize) -> Result<()> {
        let sql = "UPDATE tickets SET content = ? WHERE hash = ?";
        self.execute(sql, (serde_json::to_string(content)?, TokenHash::of(token).0)).map(drop)
    }

    pub fn remove_ephemeral_token(self, token: &str) -> Result<()> {
        self.execute("DELETE FROM tickets WHERE hash = ?", [TokenHash::of(token).0]).map(drop)
    }

    pub fn remove_ephemeral_tokens(self, kind: EphemeralToken, now: Timestamp) -> Result<usize> {
        self.execute("DELETE FROM tickets WHERE kind = ? AND expires_at > ?", (kind.prefix(), now))
    }
}
