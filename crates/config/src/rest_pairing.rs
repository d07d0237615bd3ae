//! The REST pairing: a one-time code that a legacy console exchanges for its token.
//!
//! Only their hashes are stored, and they share a file, so that using the code and replacing the
//! token are one step.

use std::{path::PathBuf, time::Duration};

use ac_os::token::TokenHash;
use ac_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ConfigError, Folders, Format, FormatError};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// Without the glyphs that are easily misread: 0, O, 1, I and L.
const ALPHABET: &[u8] = b"23456789ABCDEFGHJKMNPQRSTUVWXYZ";
const CODE_LENGTH: usize = 8;
const CODE_LIFETIME: Duration = Duration::from_secs(600);
const MAX_WRONG_CODES: u32 = 5;

#[derive(Debug, Clone)]
pub struct RestPairing {
    path: PathBuf,
}

/// The result of checking a request's bearer token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bearer {
    NotPaired,
    Wrong,
    Right,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    token_hash: Option<TokenHash>,
    pending: Option<Pending>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pending {
    code_hash: TokenHash,
    expires_at: Timestamp,
    wrong_codes: u32,
}

impl RestPairing {
    pub fn new(folders: &Folders) -> Self {
        Self { path: folders.state.join("rest-pairing.json") }
    }

    pub fn is_paired(&self) -> Result<bool, ConfigError> {
        Ok(self.load()?.token_hash.is_some())
    }

    pub fn check(&self, token: &str) -> Result<Bearer, ConfigError> {
        Ok(match self.load()?.token_hash {
            None => Bearer::NotPaired,
            Some(stored) if stored == TokenHash::of(token) => Bearer::Right,
            Some(_) => Bearer::Wrong,
        })
    }

    /// Generates a code that replaces any earlier one. The old token works until the code is used.
    pub fn offer_code(&self, now: Timestamp) -> Result<String, ConfigError> {
        // A byte past the alphabet is dropped, since wrapping it round would favour some letters.
        let letters =
            std::iter::repeat_with(|| ALPHABET.get(usize::from(ac_os::random::<1>()[0] % 32)));
        let code: String =
            letters.flatten().take(CODE_LENGTH).map(|&byte| char::from(byte)).collect();
        let expires_at = now + CODE_LIFETIME.as_millis() as Timestamp;
        let pending = Pending { code_hash: TokenHash::of(&code), expires_at, wrong_codes: 0 };
        self.change(|stored| stored.pending = Some(pending))?;
        Ok(code)
    }

    /// Exchanges the pending code for a new token, or gives `None`.
    pub fn redeem(&self, typed: &str, now: Timestamp) -> Result<Option<String>, ConfigError> {
        let code = typed.replace(|c: char| c.is_whitespace() || c == '-', "").to_ascii_uppercase();
        self.change(|stored| {
            let mut pending = stored.pending.take().filter(|pending| now < pending.expires_at)?;
            if pending.code_hash != TokenHash::of(&code) {
                pending.wrong_codes += 1;
                stored.pending = Some(pending).filter(|it| it.wrong_codes < MAX_WRONG_CODES);
                return None;
            }
            let token = ac_os::token::generate("acr");
            let hash = TokenHash::of(&token);
            stored.token_hash = Some(hash);
            Some(token)
        })
    }

    /// Deletes the token and any code, and returns whether there was a token.
    pub fn remove(&self) -> Result<bool, ConfigError> {
        self.change(|stored| std::mem::take(stored).token_hash.is_some())
    }

    fn load(&self) -> Result<Stored, ConfigError> {
        match FORMAT.load(&self.path) {
            // A damaged file must not prevent pairing again, which repairs it.
            Err(ConfigError::Stored { source: FormatError::Damaged(_), .. }) => {
                Ok(Stored::default())
            }
            loaded => Ok(loaded?.unwrap_or_default()),
        }
    }

    /// Changes the file under a lock, since `pair` and the daemon both write it.
    fn change<T>(&self, change: impl FnOnce(&mut Stored) -> T) -> Result<T, ConfigError> {
        let lock = self.path.with_extension("lock");
        let _lock = ac_os::files::lock(&lock).map_err(ConfigError::io("lock", &lock))?;
        let before = self.load()?;
        let mut after = before.clone();
        let value = change(&mut after);
        if after != before {
            FORMAT.save(&self.path, &after)?;
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_lasts_ten_minutes() {
        let dir = tempfile::tempdir().unwrap();
        let pairing = RestPairing { path: dir.path().join("pairing.json") };
        let code = pairing.offer_code(0).unwrap();
        assert_eq!(pairing.redeem(&code, 600_000).unwrap(), None);
        let code = pairing.offer_code(0).unwrap();
        let token = pairing.redeem(&code, 599_999).unwrap().unwrap();
        assert_eq!(pairing.check(&token).unwrap(), Bearer::Right);
    }
}
