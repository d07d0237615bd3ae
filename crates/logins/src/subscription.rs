//! A subscription's tokens, as runtimes store them. This module does no I/O.

use ac_os::now;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::{Map, Value};

const ACCESS_FIELDS: [&str; 3] = ["accessToken", "access_token", "access"];
const REFRESH_FIELDS: [&str; 3] = ["refreshToken", "refresh_token", "refresh"];
const EXPIRY_FIELDS: [&str; 5] =
    ["expiresAt", "expires", "expiry_date", "expires_at", "expires_at_ms"];
/// Runtimes ask for a refresh up to five minutes early.
const EARLY_MILLIS: i64 = 6 * 60 * 1000;
/// A smaller time is in seconds, and a larger one in milliseconds.
const MAX_SECONDS: f64 = 1e11;

#[derive(Debug, Clone, PartialEq)]
pub struct Tokens {
    pub access: String,
    pub refresh: String,
    pub id: Option<String>,
    /// In milliseconds since 1970.
    pub expires_at: Option<i64>,
}

/// A provider's answer to a refresh.
pub struct Grant {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    pub expires_in: Option<f64>,
    pub refresh_token_expires_in: Option<f64>,
}

impl Tokens {
    pub fn of(login: &Map<String, Value>) -> Option<Self> {
        let text = |names: &[&str]| {
            let found = names.iter().find_map(|name| login.get(*name)?.as_str());
            found.filter(|it| !it.is_empty()).map(String::from)
        };
        let access = text(&ACCESS_FIELDS)?;
        let stored = EXPIRY_FIELDS.iter().find_map(|name| millis(login.get(*name)?));
        Some(Self {
            refresh: text(&REFRESH_FIELDS)?,
            id: text(&["id_token"]),
            expires_at: stored.or_else(|| millis(&claims(&access)?["exp"])),
            access,
        })
    }

    /// Whether a runtime's request for a refresh must go to the provider. Otherwise these tokens
    /// are the answer.
    ///
    /// `known` is the access token that the runtime was last told about, and `refused` one that the
    /// provider has refused.
    pub fn need_refresh(&self, now: i64, known: &str, refused: Option<&str>) -> bool {
        let is_due = match self.expires_at {
            Some(at) => at.saturating_sub(now) < EARLY_MILLIS,
            None => self.access == known,
        };
        is_due || refused == Some(&self.access)
    }
}

impl Grant {
    /// The old refresh token is spent by now, so no mistake in another field may lose the new one.
    pub fn of(answer: &Value) -> Option<Self> {
        let text = |name: &str| answer[name].as_str().filter(|it| !it.is_empty()).map(String::from);
        let seconds = |name: &str| answer[name].as_f64().or_else(|| text(name)?.parse().ok());
        Some(Self {
            access_token: text("access_token")?,
            refresh_token: text("refresh_token"),
            id_token: text("id_token"),
            expires_in: seconds("expires_in"),
            refresh_token_expires_in: seconds("refresh_token_expires_in"),
        })
    }

    /// Puts the new tokens wherever a login file has the old ones.
    pub fn replace(&self, old: &Tokens, value: &mut Value) {
        let is_old = |it: &Value| {
            it.as_object().and_then(Tokens::of).is_some_and(|it| it.refresh == old.refresh)
        };
        let has_old = is_old(value);
        match value {
            Value::String(text) if *text == old.access => text.clone_from(&self.access_token),
            Value::Array(items) => items.iter_mut().for_each(|it| self.replace(old, it)),
            Value::Object(fields) => {
                if (has_old || fields.values().any(is_old)) && fields.contains_key("last_refresh") {
                    fields["last_refresh"] = Timestamp::now().to_string().into();
                }
                if has_old {
                    self.update(fields);
                }
                fields.values_mut().for_each(|it| self.replace(old, it));
            }
            _ => {}
        }
    }

    fn update(&self, login: &mut Map<String, Value>) {
        let after = |seconds: f64| now().saturating_add((seconds * 1000.0) as i64);
        let claimed = || millis(&claims(&self.access_token)?["exp"]);
        let expires_at = self.expires_in.map(after).or_else(claimed);
        for (name, value) in login {
            let new = match name.as_str() {
                name if ACCESS_FIELDS.contains(&name) => Some(self.access_token.clone().into()),
                name if REFRESH_FIELDS.contains(&name) => {
                    self.refresh_token.clone().map(Into::into)
                }
                name if EXPIRY_FIELDS.contains(&name) && !value.is_null() => {
                    expires_at.map(|at| time_like(value, at))
                }
                "id_token" => self.id_token.clone().map(Into::into),
                "expires_in" => self.expires_in.map(|seconds| (seconds as i64).into()),
                "refreshTokenExpiresAt" => self.refresh_token_expires_in.map(|it| after(it).into()),
                _ => None,
            };
            if let Some(new) = new {
                *value = new;
            }
        }
    }
}

/// The claims of a JSON Web Token.
pub fn claims(token: &str) -> Option<Value> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    claims.is_object().then_some(claims)
}

fn millis(time: &Value) -> Option<i64> {
    match time.as_f64() {
        Some(seconds) if seconds < MAX_SECONDS => Some((seconds * 1000.0) as i64),
        Some(millis) => Some(millis as i64),
        None => Some(time.as_str()?.parse::<Timestamp>().ok()?.as_millisecond()),
    }
}

/// Writes a time in the same form as an earlier one. Zero says only that a token has expired, and
/// the runtimes that write it count milliseconds.
fn time_like(earlier: &Value, millis: i64) -> Value {
    match earlier.as_f64() {
        Some(time) if time > 0.0 && time < MAX_SECONDS => (millis / 1000).into(),
        Some(_) => millis.into(),
        None => Timestamp::from_millisecond(millis).unwrap_or_default().to_string().into(),
    }
}
