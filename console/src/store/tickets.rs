use ac_protocol::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Db, json};
use crate::{error::Result, secret};

/// A secret that lapses. Only its hash is stored.
#[derive(Debug, Clone, Copy)]
pub enum Ticket {
    Enrolment,
    LoginLink,
    Session,
}

impl Ticket {
    fn prefix(self) -> &'static str {
        match self {
            Self::Enrolment => "ace",
            Self::LoginLink => "acl",
            Self::Session => "acs",
        }
    }
}

impl Db<'_> {
    pub fn issue(
        self,
        kind: Ticket,
        content: &impl Serialize,
        now: Timestamp,
        expires_at: Timestamp,
    ) -> Result<String> {
        self.execute("DELETE FROM tickets WHERE expires_at <= ?", [now])?;
        let token = secret::generate(kind.prefix());
        let row =
            (secret::hash(&token), kind.prefix(), serde_json::to_string(content)?, expires_at);
        self.execute("INSERT INTO tickets VALUES (?, ?, ?, ?)", row).map(|_| token)
    }

    pub fn check<T: DeserializeOwned>(
        self,
        kind: Ticket,
        token: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let sql = "SELECT content FROM tickets WHERE hash = ? AND kind = ? AND expires_at > ?";
        self.first(sql, (secret::hash(token), kind.prefix(), now), |row| json(row, 0))
    }

    /// As [`check`](Self::check), and the ticket never works again.
    pub fn spend<T: DeserializeOwned>(
        self,
        kind: Ticket,
        token: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let content = self.check(kind, token, now)?;
        self.execute(
            "DELETE FROM tickets WHERE hash = ? AND kind = ?",
            (secret::hash(token), kind.prefix()),
        )?;
        Ok(content)
    }
}
