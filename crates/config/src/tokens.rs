//! The tokens of MCP clients. Only their hashes are stored, and only the owner's commands write them.

use std::{
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use ac_os::{describe, token::TokenHash};
use ac_protocol::{ErrorCode, Fault, Id, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{ConfigError, Format};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };

/// The file of tokens. It is read for each call, so that a change applies to the next.
#[derive(Debug, Clone)]
pub struct Tokens(PathBuf);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// Identifies the owner of its jobs and schedules. It survives a rotation, and is never reused.
    pub id: Id,
    pub name: String,
    pub hash: TokenHash,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub scope: TokenScope,
}

/// What the holder of a token may do, within the machine's policy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenScope {
    /// Groups, tools and capabilities. With none, it has all.
    pub scopes: Vec<String>,
    pub allowed_paths: Vec<PathBuf>,
    pub denied_paths: Vec<PathBuf>,
    /// It may start jobs, and see and signal processes.
    pub shell: bool,
    pub read_only: bool,
    pub max_requests_per_minute: Option<NonZeroU32>,
    pub expires_at: Option<Timestamp>,
    /// The console's users may authorize clients to use it, with no secret.
    #[serde(default)]
    pub oauth: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    tokens: Vec<Token>,
}

impl Tokens {
    /// The prefix by which the masker recognises a token's secret.
    const PREFIX: &str = "acx";

    pub fn of(state: &Path) -> Self {
        Self(state.join("tokens.json"))
    }

    pub fn all(&self) -> Result<Vec<Token>, ConfigError> {
        Ok(FORMAT.load::<Stored>(&self.0)?.unwrap_or_default().tokens)
    }

    /// The token of this id, which must not have expired.
    pub fn require(&self, id: &str) -> Result<Token, Fault> {
        self.find(|token| token.id.as_str() == id)
    }

    /// Like [`require`](Self::require), by the token's secret.
    pub fn authenticate(&self, secret: &str) -> Result<Token, Fault> {
        let hash = TokenHash::of(secret);
        self.find(|token| token.hash == hash)
    }

    /// Like [`require`](Self::require), for a token that the console's users may use.
    pub fn require_oauth(&self, id: Option<&Id>) -> Result<Token, Fault> {
        self.find(|token| Some(&token.id) == id && token.scope.oauth)
    }

    /// Changes the tokens under a lock, and saves them only if the change succeeds.
    pub fn change<T, E: From<ConfigError>>(
        &self,
        change: impl FnOnce(&mut Vec<Token>) -> Result<T, E>,
    ) -> Result<T, E> {
        let lock = self.0.with_extension("lock");
        let _lock = ac_os::files::lock(&lock).map_err(ConfigError::io("lock", &lock))?;
        let mut tokens = self.all()?;
        let value = change(&mut tokens)?;
        FORMAT.save(&self.0, &Stored { tokens })?;
        Ok(value)
    }

    fn find(&self, is_wanted: impl Fn(&Token) -> bool) -> Result<Token, Fault> {
        let tokens = self.all().map_err(|error| {
            // The caller may be unauthenticated, and the cause names the owner's files.
            tracing::error!("{}", describe(&error));
            Fault::new(ErrorCode::Internal, "the agent cannot read its tokens; see its log")
        })?;
        tokens.into_iter().find(|token| is_wanted(token) && !token.has_expired()).ok_or_else(|| {
            Fault::new(ErrorCode::Unauthorized, "the token is missing, wrong, expired or revoked")
        })
    }
}

impl Token {
    /// Creates a token, and returns it with its secret.
    pub fn mint(name: String, scope: TokenScope) -> (Self, String) {
        let secret = ac_os::token::generate(Tokens::PREFIX);
        let hash = TokenHash::of(&secret);
        let id = ac_os::new_id();
        (Self { id, name, hash, created_at: ac_os::now(), scope }, secret)
    }

    /// Replaces the secret, and returns the new one.
    pub fn rotate(&mut self) -> String {
        let secret = ac_os::token::generate(Tokens::PREFIX);
        let hash = TokenHash::of(&secret);
        self.hash = hash;
        secret
    }

    pub fn has_expired(&self) -> bool {
        self.scope.expires_at.is_some_and(|at| at <= ac_os::now())
    }
}
