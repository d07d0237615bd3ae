//! Profiles: several daemons for one user, each with its own folders, service and port.

use std::{fmt, str::FromStr};

/// The subfolder of the default profile's folders that holds the other profiles.
pub(super) const PROFILES_DIR: &str = "profiles";
const MAX_NAME_BYTES: usize = 32;

/// A name that is safe in a path and in any service manager.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile(Option<String>);

impl Profile {
    /// `None` for the default profile.
    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_plain || name.len() > MAX_NAME_BYTES {
            return Err(format!(
                "{text:?} is not a profile's name: up to {MAX_NAME_BYTES} letters, digits, `-` and `_`"
            ));
        }
        Ok(Self((name != "default").then_some(name)))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name().unwrap_or("default"))
    }
}
