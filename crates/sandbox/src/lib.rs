//! What a job below `full_access` may touch. `docs/security.md` has the reasons and the limits.
//!
//! The daemon builds a [`Sandbox`] from the policy and sends it to the job's supervisor, which
//! applies it to the job's command. `ac_os::confine` does the enforcing. There are no background
//! tasks.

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
pub use paths::{PathPolicy, real, real_checkout_paths};
use serde::{Deserialize, Serialize};

use self::denials::Denial;

/// Variables that point to a service, such as ssh-agent or Docker, which would act for the job
/// outside its sandbox.
const SERVICE_VARIABLES: [&str; 6] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "DOCKER_HOST",
    "GPG_AGENT_INFO",
    "SSH_AUTH_SOCK",
    "WAYLAND_DISPLAY",
];

/// One job's sandbox. It is serialised for the job's supervisor, which may be of another version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    rules: Rules,
    permission: Permission,
    /// The owner's own folders among those that are writable.
    #[serde(rename = "lent")]
    writable_roots: Vec<PathBuf>,
    temporary: PathBuf,
    caches: PathBuf,
    /// The owner's `CARGO_HOME`.
    cargo_home: Option<PathBuf>,
    /// The network is on only so that a coding runtime can reach its model.
    network_is_for_model: bool,
}

/// What a coding runtime cannot work without.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuntimeNeeds {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Names of secret variables, which may begin or end with `*`.
    pub variables: Vec<String>,
}

/// A command that will run confined.
pub struct SandboxedCommand {
    pub command: Command,
    /// A message for the job's caller.
    pub notice: Option<String>,
    /// Begin this once the runtime has started its own helper processes.
    pub network_block: Option<ChildNetworkBlock>,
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
        dirs: &JobDirs,
        secret_variables: Vec<String>,
    ) -> Result<Self, Fault> {
        let temporary = real(&dirs.temporary);
        let caches = real(&dirs.caches);
        let mut rules = path_policy.rules(secret_variables);
        rules.writable.push(temporary.clone());
        let mut own = vec![caches.clone()];
        if dirs.checkout.is_none() {
            own.push(real(&dirs.scratch));
        }
        let mut writable_roots = Vec::new();
        if permission == Permission::ReadOnly {
            rules.readable.extend(own);
            rules.network = false;
        } else {
            writable_roots = path_policy.writable(dirs.checkout)?;
            rules.writable.extend(own);
            rules.writable.extend(writable_roots.clone());
        }
        let cargo_home = ac_os::environment::variable("CARGO_HOME").map(PathBuf::from);
        Ok(Self {
            rules,
            permission,
            writable_roots,
            temporary,
            caches,
            cargo_home,
            network_is_for_model: false,
        })
    }

    /// Lets a coding runtime reach its model, its login and its own records.
    pub fn allow_runtime(&mut self, needs: &RuntimeNeeds) {
        self.rules.readable.extend(needs.readable.iter().map(|path| real(path)));
        self.rules.writable.extend(needs.writable.iter().map(|path| real(path)));
        self.rules
            .removed_variables
            .retain(|name| !needs.variables.iter().any(|it| matches(it, name)));
        self.network_is_for_model = !self.rules.network;
        self.rules.network = true;
    }

    /// Whether the job's commands may use the network.
    pub fn has_network(&self) -> bool {
        self.rules.network && !self.network_is_for_model
    }

    /// The owner's folders that the job may write.
    pub fn writable_roots(&self) -> &[PathBuf] {
        &self.writable_roots
    }

    /// Creates the job's folders, and returns the command in its sandbox.
    pub fn enter(&self, mut command: Command) -> io::Result<SandboxedCommand> {
        ac_os::files::create_private_dir(&self.temporary)?;
        command.envs(caches::prepare(&self.caches, &self.temporary, self.cargo_home.as_deref())?);
        if self.permission == Permission::ReadOnly {
            // The persistent cache is read-only here, and runtimes fail without a writable one.
            command.env("XDG_CACHE_HOME", self.temporary.join("cache"));
        }
        let copied = links::detach(&self.writable_roots, &self.caches)?;
        let notice = copied.first().map(|first| {
            format!(
                "{} files, such as {}, were hard links to files outside the job's folders, and are now copies",
                copied.len(),
                first.display()
            )
        });
        let block = self.network_is_for_model.then(ChildNetworkBlock::default);
        let rules = Rules { network_block: block.clone(), ..self.rules.clone() };
        Ok(SandboxedCommand {
            command: ac_os::confine::apply(command, &rules)?,
            notice,
            network_block: block,
        })
    }

    /// Explains each denial by the sandbox that a program's output shows, in a sentence.
    pub fn explain_denials(&self, directory: &Path, output: &str) -> Vec<String> {
        denials::find(&self.rules, directory, output).iter().map(|it| self.explain(it)).collect()
    }

    /// Explains that a path is hidden, if it is.
    pub fn explain_hidden(&self, path: &Path) -> Option<String> {
        let path = real(path);
        let is_hidden = self.rules.hidden.iter().any(|hidden| path.starts_with(hidden));
        is_hidden.then(|| self.explain(&Denial::Hidden(path)))
    }

    fn explain(&self, denial: &Denial) -> String {
        let is_read_only = self.permission == Permission::ReadOnly;
        let (what, fix) = match denial {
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
        format!("the sandbox denied {what}; {fix}")
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.trim().split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern.trim(),
    }
}
