//! The named tokens of people and plugins.

use ac_console_api::Token;
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};

use super::{Db, json};
use crate::{Error, Result};

const MAX_TOKENS: u32 = 1000;

impl Db<'_> {
    /// Adds a token, and returns its secret.
    pub fn add_token(self, token: &Token) -> Result<String> {
        if self.count("SELECT count(*) FROM tokens", [])? >= MAX_TOKENS {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!("there are {MAX_TOKENS} tokens; revoke some"),
            ));
        }
        let secret = ac_os::token::generate("act");
        let row = (token.name.as_str(), TokenHash::of(&secret).0, serde_json::to_string(token)?);
        if self.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?)", row)? == 0 {
            return Err(Error::refused(
                ErrorCode::Conflict,
                format!("there is a token {} already; revoke it first", token.name),
            )
            .about("name"));
        }
        Ok(secret)
    }

    pub fn tokens(self) -> Result<Vec<Token>> {
        self.all("SELECT token FROM tokens ORDER BY name", [], |row| json(row, 0))
    }

    /// Finds a token by its hash, even if it has expired.
    pub fn token(self, hash: &TokenHash) -> Result<Option<Token>> {
        self.first("SELECT token FROM tokens WHERE hash = ?", [hash.0], |row| json(row, 0))
    }

    pub fn token_hash(self, name: &Id) -> Result<TokenHash> {
        let found =
            self.first("SELECT hash FROM tokens WHERE name = ?", [name.as_str()], |row| {
                row.get(0).map(TokenHash)
            })?;
        found.ok_or_else(|| no_such_token(name))
    }

    pub fn remove_token(self, name: &Id) -> Result<Token> {
        let sql = "DELETE FROM tokens WHERE name = ? RETURNING token";
        self.first(sql, [name.as_str()], |row| json(row, 0))?.ok_or_else(|| no_such_token(name))
    }
}

fn no_such_token(name: &Id) -> Error {
    Error::refused(
        ErrorCode::NotFound,
        format!("there is no token {name}; `ac-agent console token list` lists them"),
    )
}
