//! The callers that own jobs, and the `pairings` table with their grants.

use std::sync::Arc;

use ac_protocol::{Grants, Id};
use rusqlite::{
    Result, ToSql,
    types::{FromSql, FromSqlResult, ToSqlOutput, ValueRef},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Db,
    database::{from_json, to_json},
};

/// A caller that owns grants, idempotency records and jobs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
pub struct Principal(Arc<str>);

/// A pairing's grants, as they were pushed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredGrants {
    #[serde(flatten)]
    pub grants: Grants,
    /// A legacy console may push a number, and expects to get that number back.
    pub revision_is_number: bool,
}

impl Principal {
    const REST: &str = "rest";
    const LOCAL: &str = "local";
    const TOKEN_PREFIX: &str = "token:";
    const LINK_PREFIX: &str = "link:";

    /// The pairing with one console over the link. It outlives the credential, so that pairing
    /// again with the same console keeps the jobs.
    pub fn link(console: &Id) -> Self {
        Self(format!("{}{console}", Self::LINK_PREFIX).into())
    }

    /// The pairing with a legacy console, whichever way its requests come.
    pub fn rest() -> Self {
        Self(Self::REST.into())
    }

    /// The owner's own programs on the machine, which need no grant and are under the policy.
    pub fn local() -> Self {
        Self(Self::LOCAL.into())
    }

    /// The holder of one MCP token.
    pub fn token(id: &Id) -> Self {
        Self(format!("{}{id}", Self::TOKEN_PREFIX).into())
    }

    pub fn token_id(&self) -> Option<&str> {
        self.0.strip_prefix(Self::TOKEN_PREFIX)
    }

    /// Whether this is a console, whose grants say what its plugins may do.
    pub fn has_grants(&self) -> bool {
        self.is_link() || self.is_rest()
    }

    pub fn is_link(&self) -> bool {
        self.0.starts_with(Self::LINK_PREFIX)
    }

    pub fn is_rest(&self) -> bool {
        *self.0 == *Self::REST
    }
}

impl StoredGrants {
    pub fn revision(&self) -> Value {
        let text = &self.grants.revision;
        let number = text.parse().ok().filter(|_| self.revision_is_number);
        number.map_or_else(|| text.as_str().into(), Value::Number)
    }
}

impl Db<'_> {
    pub fn grants(&self, pairing: &Principal) -> Result<Option<StoredGrants>> {
        let sql = "SELECT grants FROM pairings WHERE key = ?";
        Ok(self.rows(sql, [pairing], |row| from_json(row, 0))?.pop().flatten())
    }

    pub fn set_grants(&self, pairing: &Principal, grants: Option<&StoredGrants>) -> Result<()> {
        let sql = "INSERT INTO pairings (key, grants) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET grants = ?2";
        self.execute(sql, (pairing, to_json(&grants)?)).map(drop)
    }

    pub fn is_revoked(&self, credential_digest: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM pairings WHERE revoked = ?";
        Ok(!self.rows(sql, [credential_digest], |_| Ok(()))?.is_empty())
    }

    pub fn set_revoked(&self, pairing: &Principal, credential_digest: &str) -> Result<()> {
        let sql = "INSERT INTO pairings (key, revoked) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET revoked = ?2";
        self.execute(sql, (pairing, credential_digest)).map(drop)
    }
}

impl ToSql for Principal {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        self.0.to_sql()
    }
}

impl FromSql for Principal {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        FromSql::column_result(value).map(Self)
    }
}

impl From<String> for Principal {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Principal> for String {
    fn from(key: Principal) -> Self {
        key.to_string()
    }
}

impl std::fmt::Display for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
