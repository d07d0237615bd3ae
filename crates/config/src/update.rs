//! `[update]`: where this machine's releases come from, and who must have signed them.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use ac_protocol::{ErrorCode, Fault};
use semver::Version;
use serde::Deserialize;
use url::Url;

use crate::{
    ConsoleUrl,
    values::{AbsolutePath, Parsed, positive_duration},
};

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct UpdateSettings {
    source: Option<Parsed<Source>>,
    key: Option<Parsed<ReleaseKey>>,
    channel: Parsed<Channel>,
    /// How long a new release has to start, and then to reach a console that is up.
    #[serde(rename = "patience", deserialize_with = "positive_duration")]
    pub trial_timeout: Duration,
}

#[derive(Debug, Clone)]
pub enum Source {
    /// It ends in a slash.
    Url(Url),
    Folder(PathBuf),
}

/// A minisign public key.
#[derive(Debug, Clone)]
pub struct ReleaseKey {
    base64: String,
    pub key: minisign_verify::PublicKey,
}

/// Such as `stable` or `beta`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Channel(String);

impl UpdateSettings {
    /// The source and its signing key, if both are set.
    pub fn origin(&self) -> Option<(&Source, &ReleaseKey)> {
        Some((&self.source.as_ref()?.0, &self.key.as_ref()?.0))
    }

    pub fn channel(&self) -> &Channel {
        &self.channel.0
    }
}

impl Default for UpdateSettings {
    fn default() -> Self {
        let channel = Parsed(Channel(Channel::STABLE.into()));
        Self { source: None, key: None, channel, trial_timeout: Duration::from_secs(30) }
    }
}

impl Channel {
    const STABLE: &str = "stable";

    /// Whether this channel accepts a release of another. Every channel accepts stable releases.
    pub fn accepts(&self, other: &str) -> bool {
        [&self.0, Self::STABLE].contains(&other)
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Ok(Self::Url(text.parse::<ConsoleUrl>()?.as_url().clone()));
        }
        Ok(Self::Folder(AbsolutePath::try_from(PathBuf::from(text.trim()))?.0))
    }
}

impl FromStr for ReleaseKey {
    type Err = &'static str;

    /// Takes the key alone, or all of a `minisign.pub`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let base64 = text.split_whitespace().next_back().unwrap_or_default().to_owned();
        let key = minisign_verify::PublicKey::from_base64(&base64)
            .map_err(|_| "expected a minisign public key, which is 56 characters from RW on")?;
        Ok(Self { base64, key })
    }
}

impl FromStr for Channel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase() || c == '-') {
            return Err("a channel is a word, such as stable or beta");
        }
        Ok(Self(name))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Folder(path) => path.display().fmt(f),
        }
    }
}

impl fmt::Display for ReleaseKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base64)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Reads an exact version as people write it.
pub fn parse_version(text: &str) -> Result<Version, Fault> {
    Version::parse(text.trim().trim_start_matches(['v', 'V'])).map_err(|_| {
        Fault::new(
            ErrorCode::Invalid,
            format!("{text:.64?} is not an exact version, such as 3.1.0"),
        )
    })
}
