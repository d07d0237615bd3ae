//! Listing a user's profiles, and choosing a port that none of them uses.

use std::{
    collections::BTreeSet,
    fs,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
};

use crate::{ConfigError, Editor, Folders, Profile, profile::PROFILES_DIR};

/// The ports for named profiles. The default profile's and the console's are outside this range.
const PORTS: Range<u16> = 8801..9000;

impl Profile {
    /// The default profile, and then those that have a folder below its own.
    pub fn all(default: &Folders) -> BTreeSet<Self> {
        let parents = [&default.config, &default.state].map(|dir| dir.join(PROFILES_DIR));
        let entries = parents.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let named = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        named.chain([Self::default()]).collect()
    }
}

impl Folders {
    /// Assigns a free port to a named profile that has none, and saves it.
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
