//! What a job below `full_access` may touch. `docs/security.md` has the reasons and the limits.
//!
//! The daemon draws a [`Sandbox`] up from the policy, and the job's supervisor enters it.

mod caches;
mod denials;
mod links;
mod paths;

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use ac_os::confine::{ChildNetworkBlock, Rules};
use ac_protocol::{Fault, job::Permission};
pub use paths::{PathPolicy, places_of, real};
use serde::{Deserialize, Serialize};

use self::denials::Denial;

/// Variables that lead to a program that would act for the job.
const AGENTS: [&str; 6] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "DOCKER_HOST",
    "GPG_AGENT_INFO",
    "SSH_AUTH_SOCK",
    "WAYLAND_DISPLAY",
];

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
    network_is_for_model: bool,
}

/// What a coding runtime cannot work without.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Needs {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Names of secret variables, which may begin or end with `*`.
    pub variables: Vec<String>,
}

/// A command that will run confined.
pub struct Entered {
    pub command: Command,
    /// Something that the job's caller should hear.
    pub notice: Option<String>,
    /// To be begun once a runtime has started all that is its own.
    pub curfew: Option<ChildNetworkBlock>,
}

/// Where one job works.
pub struct JobDirs<'a> {
    /// `None` when it has a scratch folder.
    pub checkout: Option<&'a Path>,
    /// These three are in the state folder.
    pub scratch: PathBuf,
    pub temporary: PathBuf,
    pub caches: PathBuf,
}

impl Sandbox {
    /// `secret_variables` are the names that the job is not to get.
    pub fn new(
        path_policy: &PathPolicy,
        permission: Permission,
        site: &JobDirs,
        secret_variables: Vec<String>,
    ) -> Result<Self, Fault> {
        let temporary = real(&site.temporary);
        let caches = real(&site.caches);
        let mut rules = path_policy.rules(secret_variables);
        rules.writable.push(temporary.clone());
        let own = [caches.clone()]
            .into_iter()
            .chain(site.checkout.is_none().then(|| real(&site.scratch)));
        let mut lent = Vec::new();
        if permission == Permission::ReadOnly {
            rules.readable.extend(own);
            rules.network = false;
        } else {
            lent = path_policy.writable(site.checkout)?;
            rules.writable.extend(own.chain(lent.clone()));
        }
        let cargo_home = ac_os::environment::variable("CARGO_HOME").map(PathBuf::from);
        Ok(Self {
            rules,
            permission,
            lent,
            temporary,
            caches,
            cargo_home,
            network_is_for_model: false,
        })
    }

    /// Lets a coding runtime reach its model, its login and its own records.
    pub fn admit(&mut self, needs: &Needs) {
        self.rules.readable.extend(needs.readable.iter().map(|path| real(path)));
        self.rules.writable.extend(needs.writable.iter().map(|path| real(path)));
        self.rules.withheld.retain(|name| !needs.variables.iter().any(|it| matches(it, name)));
        self.network_is_for_model = !std::mem::replace(&mut self.rules.network, true);
    }

    /// Whether the job's commands may use the network.
    pub fn has_network(&self) -> bool {
        self.rules.network && !self.network_is_for_model
    }

    pub fn lent(&self) -> &[PathBuf] {
        &self.lent
    }

    /// Readies the folders, and confines the command.
    pub fn enter(&self, mut command: Command) -> io::Result<Entered> {
        ac_os::files::create_private_dir(&self.temporary)?;
        command.envs(caches::prepare(&self.caches, &self.temporary, self.cargo_home.as_deref())?);
        if self.permission == Permission::ReadOnly {
            // The lasting one cannot be written, and runtimes give up without one that can.
            command.env("XDG_CACHE_HOME", self.temporary.join("cache"));
        }
        let copied = links::detach(&self.lent, &self.caches)?;
        let notice = copied.first().map(|first| {
            format!(
                "{} files, such as {}, were hard links to files outside the job's folders, and are now copies",
                copied.len(),
                first.display()
            )
        });
        let curfew = self.network_is_for_model.then(ChildNetworkBlock::default);
        let rules = Rules { curfew: curfew.clone(), ..self.rules.clone() };
        Ok(Entered { command: ac_os::confine::apply(command, &rules)?, notice, curfew })
    }

    /// A sentence for each thing that a program's output shows the sandbox to have denied it.
    pub fn explain_denials(&self, directory: &Path, output: &str) -> Vec<String> {
        denials::find(&self.rules, directory, output).iter().map(|it| self.explain(it)).collect()
    }

    /// The same for a path, if it is hidden.
    pub fn explain_hidden(&self, path: &Path) -> Option<String> {
        let path = real(path);
        let is_hidden = self.rules.hidden.iter().any(|hidden| path.starts_with(hidden));
        is_hidden.then(|| self.explain(&Denial::Hidden(path)))
    }

    fn explain(&self, denial: &Denial) -> String {
        let is_read_only = self.permission == Permission::ReadOnly;
        let (what, cure) = match denial {
            Denial::Hidden(path) => (
                format!("access to {}", path.display()),
                "it is hidden from jobs, and `ac-agent policy` on the machine lists what is",
            ),
            Denial::Write(path) if is_read_only => (
                format!("writing {}", path.display()),
                "a read_only job can write only in $TMPDIR, so ask for workspace_write",
            ),
            Denial::Write(path) => (
                format!("writing {}", path.display()),
                "`ac-agent policy set writable --add FOLDER` on the machine allows a folder",
            ),
            Denial::Network if is_read_only => ("the network".into(), "a read_only job has none"),
            Denial::Network => (
                "the network".into(),
                "`ac-agent policy set network true` on the machine allows it",
            ),
        };
        format!("the sandbox denied {what}; {cure}")
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.trim().split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern.trim(),
    }
}
