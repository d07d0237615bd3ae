//! What a job below `full_access` may touch. `docs/security.md` has the reasons and the limits.
//!
//! The daemon draws a [`Sandbox`] up from the policy, and the job's supervisor enters it.

mod caches;
mod links;
mod places;

pub use places::{Boundary, places_of};

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use ac_protocol::{Fault, job::Permission};
use serde::{Deserialize, Serialize};

use crate::os::{self, confine::Rules};

/// Variables that lead to a program that would act for the job.
const AGENTS: [&str; 6] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "DOCKER_HOST",
    "GPG_AGENT_INFO",
    "SSH_AUTH_SOCK",
    "WAYLAND_DISPLAY",
];
/// What Claude Code must write in its own folder. Its settings, which can run programs, are not here.
const CLAUDE_STATE: [&str; 4] = [".credentials.json", "plans", "projects", "todos"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    rules: Rules,
    permission: Permission,
    /// The owner's own folders among those that are writable.
    lent: Vec<PathBuf>,
    temporary: PathBuf,
    caches: PathBuf,
    /// The owner's.
    cargo_home: Option<PathBuf>,
}

/// Where one job works.
pub struct Site<'a> {
    /// `None` when it has a scratch folder.
    pub checkout: Option<&'a Path>,
    /// These two are in the state folder.
    pub scratch: PathBuf,
    pub temporary: PathBuf,
}

impl Sandbox {
    /// `secret_variables` are the names that the job is not to get.
    pub fn new(
        boundary: &Boundary,
        permission: Permission,
        site: &Site,
        secret_variables: Vec<String>,
    ) -> Result<Self, Fault> {
        let (temporary, caches) = (places::real(&site.temporary), boundary.caches());
        let mut rules = boundary.rules(secret_variables);
        rules.writable.push(temporary.clone());
        let own = [caches.clone()]
            .into_iter()
            .chain(site.checkout.is_none().then(|| places::real(&site.scratch)));
        let mut lent = Vec::new();
        if permission == Permission::ReadOnly {
            rules.readable.extend(own);
            rules.network = false;
        } else {
            lent = boundary.writable(site.checkout)?;
            rules.writable.extend(own.chain(lent.clone()));
        }
        let cargo_home = os::environment::variable("CARGO_HOME").map(PathBuf::from);
        Ok(Self { rules, permission, lent, temporary, caches, cargo_home })
    }

    /// Lets Claude Code reach its model, its login and its transcripts.
    pub fn admit_claude(&mut self) {
        let folder = places::real(&os::places::claude_user_dir());
        self.rules.writable.extend(CLAUDE_STATE.map(|name| folder.join(name)));
        self.rules
            .readable
            .extend([folder, places::real(&crate::config::home().join(".claude.json"))]);
        self.rules
            .withheld
            .retain(|name| !name.starts_with("ANTHROPIC_") && !name.starts_with("CLAUDE_"));
        self.rules.network = true;
    }

    pub fn lent(&self) -> &[PathBuf] {
        &self.lent
    }

    /// Readies the folders, and gives the confined command with anything that its caller should hear.
    pub fn enter(&self, mut command: Command) -> io::Result<(Command, Option<String>)> {
        os::files::create_private_dir(&self.temporary)?;
        command.envs(caches::prepare(&self.caches, &self.temporary, self.cargo_home.as_deref())?);
        let copied = links::detach(&self.lent, &self.caches)?;
        let notice = copied.first().map(|first| {
            format!(
                "{} files, such as {}, were hard links to files outside the job's folders, and are now copies",
                copied.len(),
                first.display()
            )
        });
        Ok((os::confine::apply(command, &self.rules)?, notice))
    }

    /// For a job that has failed, since its own errors say no more than "permission denied".
    pub fn advice(&self) -> String {
        let network = if self.rules.network { "" } else { ", and had no network" };
        let (writes, widen) = match self.permission {
            Permission::ReadOnly => ("only in $TMPDIR", "ask for workspace_write, or "),
            _ => ("only in its folder and $TMPDIR", ""),
        };
        format!(
            "this job was confined to {}: it could write {writes}, could not read credentials{network}. \
             If that is why it failed, {widen}see `ac-agent policy --help` on the machine for writable, hidden, network and max_permission",
            self.permission
        )
    }
}
