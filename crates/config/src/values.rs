//! The kinds of value that every table of `agent.toml` uses.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use serde::{Deserialize, Deserializer, de::Error};

/// A longer duration is surely a typo, and adding it to a clock could overflow.
const MAX_DURATION: Duration = Duration::from_secs(3650 * 24 * 3600);

/// A path that does not depend on where the daemon was started. `~` stands for the home folder.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "PathBuf")]
pub(super) struct AbsolutePath(pub PathBuf);

/// A value written as a string and read by its `FromStr`.
#[derive(Debug, Clone)]
pub(super) struct Parsed<T>(pub T);

impl TryFrom<PathBuf> for AbsolutePath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let expanded = Some(expand_home(&path)).filter(|it| it.is_absolute());
        expanded.map(Self).ok_or_else(|| format!("{path:?} is not an absolute path"))
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

/// Replaces a leading `~` with the home folder, if there is one.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let expected = "expected a duration in quotes, such as \"90s\" or \"2h\"";
    let text = String::deserialize(deserializer).map_err(|_| D::Error::custom(expected))?;
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(D::Error::custom("a duration may be at most 3650 days")),
        Err(error) => Err(D::Error::custom(format!("{error}; {expected}"))),
    }
}

pub(super) fn positive_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let duration = duration(deserializer)?;
    if duration < Duration::from_millis(10) {
        return Err(D::Error::custom("this duration must be at least 10ms"));
    }
    Ok(duration)
}

pub fn optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    positive_duration(deserializer).map(Some)
}
