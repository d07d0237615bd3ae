//! The sessions of browsers, command lines and MCP clients. Only a secret's hash is stored.

use std::time::Duration;

use ac_console_api::{Session, SessionKind};
use ac_os::token::TokenHash;
use ac_protocol::{Id, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::{Db, Row, id, json};
use crate::{Result, after};

/// Past this, a person's or a token's sessions of one kind that were used longest ago end.
const MAX_SESSIONS_PER_ISSUER: u32 = 100;
const MAX_CLIENT_CHARS: usize = 200;
/// For this long, a refresh token that has just been used gets the same answer again. Clients that
/// share one can refresh at the same moment, and an answer can be lost.
const REUSE_GRACE: Duration = Duration::from_secs(60);
/// A refresh token's prefix and first 128 bits, which are the same throughout its session.
const FAMILY_CHARS: usize = 36;
const SELECT: &str = "SELECT id, kind, client, address, created_at, last_used_at, expires_at, issuer, mcp FROM sessions";

pub struct NewSession {
    pub kind: SessionKind,
    /// The hash of the token whose rights it has, or a person's key.
    pub issuer: TokenHash,
    pub client: String,
    pub address: Option<String>,
    pub expires_at: Timestamp,
    pub mcp: Option<McpGrant>,
}

/// What a user has let an MCP client use.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct McpGrant {
    pub client_id: String,
    pub machine: Id,
    /// The id of the machine's own token whose limits apply.
    pub token: Id,
}

pub struct SessionRow {
    /// The caller fills in whose it is.
    pub session: Session,
    pub issuer: TokenHash,
    pub mcp: Option<McpGrant>,
}

impl Db<'_> {
    /// Returns the session's id and its secret. An MCP client's secret is its refresh token.
    pub fn add_session(self, new: &NewSession, now: Timestamp) -> Result<(Id, String)> {
        let kind = to_string(&new.kind)?;
        self.execute("DELETE FROM sessions WHERE expires_at <= ?", [now])?;
        let sql = "DELETE FROM sessions WHERE id IN (SELECT id FROM sessions WHERE issuer = ? AND kind = ?
            ORDER BY coalesce(last_used_at, created_at) DESC LIMIT ?3 OFFSET ?3)";
        self.execute(sql, (new.issuer.0, &kind, MAX_SESSIONS_PER_ISSUER - 1))?;
        let (id, secret) = (ac_os::new_id(), new_secret(new.kind));
        let sql = "INSERT INTO sessions (id, hash, issuer, kind, client, address, created_at, expires_at, mcp)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let client = format!("{:.MAX_CLIENT_CHARS$}", new.client).replace(char::is_control, " ");
        let hash = TokenHash::of(&secret).0;
        let mcp = to_string(&new.mcp)?;
        self.execute(
            sql,
            (id.as_str(), hash, new.issuer.0, kind, client, &new.address, now, new.expires_at, mcp),
        )?;
        Ok((id, secret))
    }

    /// Finds an unexpired session of one kind by its secret. Its issuer may have lost its rights.
    pub fn session_with(
        self,
        secret: &str,
        kind: SessionKind,
        now: Timestamp,
    ) -> Result<Option<SessionRow>> {
        let sql = format!("{SELECT} WHERE hash = ? AND kind = ? AND expires_at > ?");
        self.first(&sql, (TokenHash::of(secret).0, to_string(&kind)?, now), session_row)
    }

    pub fn session(self, id: &Id, now: Timestamp) -> Result<Option<SessionRow>> {
        self.first(
            &format!("{SELECT} WHERE id = ? AND expires_at > ?"),
            (id.as_str(), now),
            session_row,
        )
    }

    /// Newest first.
    pub fn sessions(self, now: Timestamp) -> Result<Vec<SessionRow>> {
        self.all(
            &format!("{SELECT} WHERE expires_at > ? ORDER BY created_at DESC"),
            [now],
            session_row,
        )
    }

    pub fn remove_session(self, id: &Id) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE id = ?", [id.as_str()]).map(drop)
    }

    /// Finds the session of a refresh token, even of one that has been replaced.
    pub fn session_of_family(self, secret: &str, now: Timestamp) -> Result<Option<SessionRow>> {
        let sql = format!("{SELECT} WHERE (hash = ? OR family_hash = ?) AND expires_at > ?");
        let found =
            self.first(&sql, (TokenHash::of(secret).0, family_hash(secret), now), session_row)?;
        Ok(found.filter(|it| it.session.kind == SessionKind::Mcp))
    }

    /// Gives the refresh token that follows this one. For an older one it ends the session instead,
    /// since two parties have had it and the console cannot tell which is the thief.
    pub fn rotate_session(self, id: &Id, secret: &str, now: Timestamp) -> Result<Option<String>> {
        let sql =
            "SELECT hash, coalesce(salt, ''), coalesce(rotated_at, 0) FROM sessions WHERE id = ?";
        let stored = self.first(sql, [id.as_str()], |row| {
            Ok((TokenHash(row.get(0)?), row.get::<String>(1)?, row.get(2)?))
        })?;
        let Some((hash, salt, rotated_at)) = stored else { return Ok(None) };
        if hash == TokenHash::of(secret) {
            let salt = hex::encode(ac_os::random::<32>());
            let next = successor(secret, &salt);
            let sql = "UPDATE sessions SET hash = ?, family_hash = ?, salt = ?, rotated_at = ? WHERE id = ?";
            self.execute(
                sql,
                (TokenHash::of(&next).0, family_hash(secret), salt, now, id.as_str()),
            )?;
            return Ok(Some(next));
        }
        let next = successor(secret, &salt);
        if hash == TokenHash::of(&next) && now < after(rotated_at, REUSE_GRACE) {
            return Ok(Some(next));
        }
        self.remove_session(id).map(|()| None)
    }

    /// Records the use of a token, and of the session through which it was used.
    pub fn record_use(self, token: &TokenHash, session: Option<&Id>, now: Timestamp) -> Result<()> {
        self.execute("UPDATE tokens SET last_used_at = ? WHERE hash = ?", (now, token.0))?;
        let sql = "UPDATE sessions SET last_used_at = ? WHERE id = ?";
        self.execute(sql, (now, session.map(Id::as_str))).map(drop)
    }
}

fn family_hash(refresh_token: &str) -> [u8; 32] {
    TokenHash::of(&format!("{refresh_token:.FAMILY_CHARS$}")).0
}

fn successor(refresh_token: &str, salt: &str) -> String {
    let derived = TokenHash::of(&format!("{salt}:{refresh_token}")).0;
    format!("{refresh_token:.FAMILY_CHARS$}{}", hex::encode(&derived[..16]))
}

fn new_secret(kind: SessionKind) -> String {
    ac_os::token::generate(if kind == SessionKind::Mcp { "acr" } else { "acs" })
}

fn session_row(row: &Row) -> Result<SessionRow> {
    let session = Session {
        id: id(row, 0)?,
        kind: json(row, 1)?,
        who: String::new(),
        client: row.get(2)?,
        machine_name: None,
        address: row.get(3)?,
        created_at: row.get(4)?,
        last_used_at: row.get(5)?,
        expires_at: row.get(6)?,
        current: false,
    };
    Ok(SessionRow { session, issuer: TokenHash(row.get(7)?), mcp: json(row, 8)? })
}
