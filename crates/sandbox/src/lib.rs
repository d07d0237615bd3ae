//! What a job below `full_access` may touch. `docs/sandbox.md` has the reasons and the limits.
//!
//! The daemon builds a [`Sandbox`] from the policy, and sends it to the job's supervisor. Starting a
//! command in it gives a [`Session`], and a helper process that runs [`helper::main`].
//! `ac_os::confine` does the enforcing. There are no background tasks.

mod denials;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod helper;
pub mod homes;
mod installations;
mod paths;
mod placeholders;
mod reports;
mod session;
mod settings_files;
mod tools;
mod variables;
mod view;

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use ac_config::{Config, Folders, HostPattern, masking};
use ac_egress::NetworkPolicy;
use ac_git_folder::GitFolders;
use ac_logins::matches;
use ac_os::confine::Backend;
use ac_protocol::{ErrorCode, Fault, channel::TerminalSize, job::Permission};
pub use denials::may_show_denial;
pub use paths::{PathPolicy, real};
use serde::{Deserialize, Serialize};
pub use session::{PendingSession, Session, Summary, finish_abandoned, is_in_use};
pub use settings_files::without_remote_credentials;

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

/// One job's sandbox. Its paths are real, except where a field says otherwise.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    backend: Backend,
    permission: Permission,
    state: PathBuf,
    /// See [`Folders::shared`].
    shared: PathBuf,
    /// A checkout, or another folder of the owner's.
    workspace: Option<PathBuf>,
    git: Option<GitFolders>,
    /// What its home is kept under. With none, it has a new home each time.
    home_key: Option<PathBuf>,
    /// The owner's folders that it may write, with its workspace first.
    writable: Vec<PathBuf>,
    /// As the owner has written them.
    readable: Vec<PathBuf>,
    /// Folders of the agent's that are the job's own to write.
    private: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    /// Those of the hidden paths that an exception can open.
    openable: Vec<PathBuf>,
    /// Where the owner's checkouts are, which may be inside a system folder.
    checkouts: Vec<PathBuf>,
    network: NetworkPolicy,
    removed_variables: Vec<String>,
    runtime: Option<RuntimeNeeds>,
    /// The network is on only so that a coding runtime can reach its model.
    network_is_for_model: bool,
    /// The command is the agent's own git, and runs no other program.
    trusts_git: bool,
    /// Where a supervised job keeps its session. Any other session gets a folder for itself.
    job_folder: Option<PathBuf>,
    /// The agent may connect to the job's own servers.
    #[serde(default)]
    has_inbound: bool,
    terminal: Option<TerminalSize>,
}

/// What a coding runtime, or an extension, cannot work without.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuntimeNeeds {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub own_folders: Vec<OwnFolder>,
    /// Names of secret variables, which may begin or end with `*`.
    pub variables: Vec<String>,
    /// Local servers that it may reach.
    pub hosts: Vec<HostPattern>,
    /// Its secrets, for which it gets placeholders.
    pub logins: Option<ac_logins::Plan>,
    /// The agent connects to a server that it runs.
    pub is_server: bool,
}

/// A folder of the job's that takes the place of a runtime's folder in the owner's home.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OwnFolder {
    pub folder: PathBuf,
    pub owners: PathBuf,
    /// The runtime looks in `$variable/below`, and the variable's default is `~/default`.
    pub variable: String,
    pub default: PathBuf,
    pub below: PathBuf,
    /// The paths inside that are the owner's own.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

/// What one command is to be confined to.
pub struct Request<'a> {
    pub permission: Permission,
    pub workspace: Option<&'a Path>,
    /// Real paths to hide, beside those of the policy.
    pub hidden: &'a [PathBuf],
}

impl Sandbox {
    /// This blocks on the disk. It fails on a machine that has no sandbox.
    pub fn new(config: &Config, folders: &Folders, request: &Request) -> Result<Self, Fault> {
        let backend = ac_os::confine::available().map_err(|reason| {
            Fault::new(ErrorCode::Unenforceable, format!("this machine has no sandbox ({reason})"))
        })?;
        let (policy, permission) = (&config.policy, request.permission);
        let paths = PathPolicy::new(config, folders).hiding(request.hidden);
        let may_write = permission != Permission::ReadOnly;
        let writable = if may_write { paths.writable(request.workspace)? } else { Vec::new() };
        let workspace = request.workspace.map(real);
        let git = workspace.as_deref().and_then(GitFolders::find);
        let git = git.filter(|git| !paths.hides(&git.common));
        let repository = git.as_ref().map(|git| git.common.clone()).or(workspace.clone());
        let mut removed_variables = masking::secret_variables(config);
        removed_variables.extend(SERVICE_VARIABLES.map(String::from));
        Ok(Self {
            backend,
            permission,
            state: real(&folders.state),
            shared: folders.shared(),
            git,
            home_key: repository.filter(|_| may_write),
            workspace,
            writable,
            readable: policy.readable(),
            private: Vec::new(),
            openable: paths.openable().into(),
            hidden: paths.into_hidden(),
            checkouts: config.checkout_folders().iter().map(|it| real(it)).collect(),
            network: NetworkPolicy {
                is_on: may_write && policy.network(),
                hosts: policy.hosts.clone(),
                local: policy.local_network.clone(),
            },
            removed_variables,
            runtime: None,
            network_is_for_model: false,
            trusts_git: false,
            job_folder: None,
            has_inbound: false,
            terminal: None,
        })
    }

    /// Makes it a job's, whose supervisor ends its processes. `folder` is removed with the job.
    pub fn supervised(mut self, folder: &Path) -> Self {
        self.job_folder = Some(real(folder));
        self
    }

    /// Gives it a folder of the agent's, which it may write unless it is `read_only`.
    pub fn with_scratch(mut self, folder: &Path) -> Self {
        if self.permission == Permission::ReadOnly {
            self.workspace = Some(real(folder));
            return self;
        }
        self.with_private(folder)
    }

    /// Lets it write a folder of the agent's, whatever its permission.
    pub fn with_private(mut self, folder: &Path) -> Self {
        self.private.push(real(folder));
        self
    }

    /// Also removes the variables that have become secret since it was built, as by a refresh of the
    /// login environment.
    pub fn without_new_secrets(mut self, config: &Config) -> Self {
        self.removed_variables.extend(masking::secret_variables(config));
        self
    }

    /// Lets ports be forwarded to the job's own loopback.
    pub fn with_inbound(mut self) -> Self {
        self.has_inbound = true;
        self
    }

    /// Gives its command a terminal of this size, or none.
    pub fn with_terminal(mut self, size: Option<TerminalSize>) -> Self {
        self.terminal = size;
        self
    }

    /// Adds paths as `policy.readable` does.
    pub fn with_readable(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        self.readable.extend(paths);
        self
    }

    /// Keeps its home from one time to the next, under a name that no repository has.
    pub fn with_lasting_home(mut self, name: &Path) -> Self {
        self.home_key = Some(name.into());
        self
    }

    /// Gives it a home that no other job has had or will have.
    pub fn with_new_home(mut self) -> Self {
        self.home_key = None;
        self
    }

    /// Makes a `read_only` sandbox one for a git whose arguments and settings have been checked.
    /// That git may change the git folder itself, if it writes.
    pub fn for_checked_git(mut self, common: &Path, writes: bool, has_network: bool) -> Self {
        self.trusts_git = true;
        self.network.is_on = has_network;
        // The variables that carry settings have `KEY` in their names, as secrets do.
        self.removed_variables.retain(|name| !name.starts_with("GIT_CONFIG_"));
        if writes {
            self.git = None;
            self.permission = Permission::WorkspaceWrite;
            self.writable = self.workspace.iter().cloned().chain([common.into()]).collect();
        } else {
            self.readable.push(common.into());
        }
        self
    }

    /// Lets a coding runtime reach its model, its login and its own records.
    pub fn allow_runtime(&mut self, needs: RuntimeNeeds) {
        self.network_is_for_model = !self.network.is_on;
        self.network.is_on = true;
        self.allow(needs);
    }

    /// Adds what a program needs, without turning the network on.
    pub fn allow(&mut self, needs: RuntimeNeeds) {
        self.removed_variables.retain(|name| !needs.variables.iter().any(|it| matches(it, name)));
        self.network.local.extend_from_slice(&needs.hosts);
        self.runtime = Some(needs);
    }

    /// Whether the job's commands may use the network.
    pub fn has_network(&self) -> bool {
        self.network.is_on && !self.network_is_for_model
    }

    /// The owner's folders that the job may write.
    pub fn writable_roots(&self) -> &[PathBuf] {
        &self.writable
    }

    /// Returns the command that runs `command` in this sandbox. Set its stdio afterwards, and
    /// finish the session when it has ended.
    pub fn start(&self, command: &Command) -> io::Result<(Command, Session)> {
        self.start_with(command, std::env::vars_os().collect())
    }

    /// The same, for a command that inherits no variable.
    pub fn start_bare(&self, command: &Command) -> io::Result<(Command, Session)> {
        self.start_with(command, Default::default())
    }

    /// The first half of [`start`](Self::start), for a [`supervised`](Self::supervised) sandbox.
    /// The command can be spawned at once, and waits until the session is opened.
    pub fn prepare(self, command: &Command) -> io::Result<(Command, PendingSession)> {
        PendingSession::new(self, command, std::env::vars_os().collect())
    }

    fn start_with(
        &self,
        command: &Command,
        environment: view::Environment,
    ) -> io::Result<(Command, Session)> {
        let (helper, pending) = PendingSession::new(self.clone(), command, environment)?;
        Ok((helper, pending.open(|| true)?.ok_or(io::ErrorKind::Interrupted)?))
    }
}

impl RuntimeNeeds {
    /// Lets it read the files that the owner's command names, and its program's installation.
    pub fn add_command(&mut self, command: &[String]) {
        let files = command.iter().map(PathBuf::from).filter(|it| it.is_absolute() && it.is_file());
        self.readable.extend(files);
        let program = command.first().map(|program| real(program.as_ref()));
        let home = real(&ac_config::home());
        self.readable.extend(program.iter().flat_map(|it| installations::of_program(it, &home)));
    }
}

/// A short name for a path, for a folder of ours.
fn short_name(path: &Path) -> String {
    use sha2::{Digest, Sha256};
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
}
