//! `[mask]` and `[[webhooks]]`, the two parts of the file that hold secrets by design.

use std::{path::PathBuf, str::FromStr};

use ac_protocol::job::Status;
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use serde::Deserialize;
use url::Url;

use crate::{
    ConsoleUrl,
    values::{AbsolutePath, Parsed},
};

const MIN_SIGNING_BYTES: usize = 16;

/// What to mask, besides what the daemon finds by itself.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MaskSettings {
    pub values: Vec<String>,
    /// Names of environment variables.
    pub variables: Vec<String>,
    files: Vec<AbsolutePath>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Webhook {
    url: Parsed<Endpoint>,
    secret: Parsed<SigningSecret>,
    events: Option<Vec<Parsed<EventPattern>>>,
}

#[derive(Debug, Clone)]
struct Endpoint(Url);

#[derive(Debug, Clone)]
struct SigningSecret {
    text: String,
    key: Vec<u8>,
}

#[derive(Debug, Clone)]
struct EventPattern(String);

impl MaskSettings {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|path| &path.0)
    }
}

impl Webhook {
    pub fn url(&self) -> &Url {
        &self.url.0.0
    }

    pub fn secret(&self) -> &str {
        &self.secret.0.text
    }

    pub fn key(&self) -> &[u8] {
        &self.secret.0.key
    }

    pub fn wants(&self, event: &str) -> bool {
        self.events.as_ref().is_none_or(|patterns| patterns.iter().any(|it| it.0.matches(event)))
    }
}

impl EventPattern {
    fn matches(&self, event: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == event, |start| event.starts_with(start))
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        url.origin().ascii_serialization().parse::<ConsoleUrl>()?;
        Ok(Self(url))
    }
}

impl FromStr for SigningSecret {
    type Err = String;

    /// `whsec_` marks base64, as Standard Webhooks has it. Its libraries do not insist on padding.
    fn from_str(text: &str) -> Result<Self, String> {
        let key = match text.strip_prefix("whsec_") {
            Some(encoded) => STANDARD_NO_PAD
                .decode(encoded.trim_end_matches('='))
                .map_err(|_| "what follows whsec_ must be base64")?,
            None => text.into(),
        };
        if key.len() < MIN_SIGNING_BYTES {
            return Err(format!("a webhook's secret must have at least {MIN_SIGNING_BYTES} bytes"));
        }
        Ok(Self { text: text.into(), key })
    }
}

impl FromStr for EventPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = Self(text.trim().to_ascii_lowercase());
        let endings = [
            Status::Done,
            Status::Failed,
            Status::Cancelled,
            Status::TimedOut,
            Status::Interrupted,
        ];
        let verbs = ["verb.done", "verb.failed", "verb.refused"].map(String::from);
        let events: Vec<_> =
            endings.map(|status| format!("job.{status}")).into_iter().chain(verbs).collect();
        if !events.iter().any(|event| pattern.matches(event)) {
            return Err(format!("{text:?} matches none of {}", events.join(", ")));
        }
        Ok(pattern)
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    #[test]
    fn a_secret_may_be_plain_or_base64_with_or_without_padding() {
        let key = "a secret of 20 bytes";
        let padded = format!("whsec_{}", STANDARD.encode(key));
        for secret in [&padded, padded.strip_suffix('=').unwrap(), key] {
            let text = format!(
                "webhooks = [{{ url = 'http://localhost', secret = '{secret}', events = [] }}]"
            );
            let config = crate::file::parse("agent.toml".as_ref(), &text).unwrap();
            assert_eq!(config.webhooks[0].key(), key.as_bytes());
        }
    }
}
