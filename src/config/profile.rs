//! Profiles: several agents for one user, each with its own folders, service and port.

use std::{
    collections::BTreeSet,
    fmt, fs,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    str::FromStr,
};

use super::{ConfigError, Editor, Folders};

/// Where the default profile's two folders keep the other profiles'.
pub(super) const PROFILES_DIR: &str = "profiles";
const MAX_NAME_BYTES: usize = 32;
/// Clear of the default profile's port and the console's.
const PORTS: Range<u16> = 8801..9000;

/// A name that is safe in a path and in any service manager.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile(Option<String>);

impl Profile {
    /// `None` for the default profile.
    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// The default profile, and then those that have a folder below its own.
    pub fn all(default: &Folders) -> BTreeSet<Self> {
        let parents = [&default.config, &default.state].map(|dir| dir.join(PROFILES_DIR));
        let entries = parents.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let named = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        named.chain([Self::default()]).collect()
    }
}

impl Folders {
    /// Gives a named profile that has no port one that nothing else has.
    pub fn claim_port(&self) -> Result<(), ConfigError> {
        if self.profile.name().is_none() {
            return Ok(());
        }
        let mut editor = Editor::open(self.config_file())?;
        if editor.written("port").is_some() {
            return Ok(());
        }
        let taken: Vec<u16> = Self::resolve(None, None, Some(Profile::default()))
            .iter()
            .flat_map(|default| Profile::all(default).into_iter().map(|it| default.nested(it)))
            .filter_map(|other| {
                Editor::open(other.config_file()).ok()?.written("port")?.parse().ok()
            })
            .collect();
        let is_free = |port: &u16| {
            !taken.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()
        };
        editor.set_port(PORTS.into_iter().find(is_free).unwrap_or(0));
        editor.save()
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
