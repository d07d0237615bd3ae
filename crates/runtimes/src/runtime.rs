//! One runtime as it is installed on this machine.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use ac_config::{BUILT_IN_RUNTIMES, Config, home, masking};
use ac_os::{
    environment::Variables,
    programs::{Found, SearchPath},
};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::{RuntimeNeeds, Sandbox, Server};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::{
    presets::{ANY_ACP, PRESETS, Preset, RuntimeDir},
    protocols::{Protocol, claude},
    providers,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Runtime {
    pub name: String,
    /// Its program's whole path, and the arguments that come before an adapter's.
    pub command: Vec<String>,
}

/// The owner's files and variables that a confined runtime gets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuntimeAccess {
    needs: RuntimeNeeds,
    /// Folders to create first, since a sandbox can allow only paths that exist.
    folders: Vec<PathBuf>,
    databases: Vec<PathBuf>,
    pub variables: Variables,
}

/// The built-in runtimes and the owner's, installed or not.
pub fn names(config: &Config) -> BTreeSet<&str> {
    config.runtimes.keys().map(String::as_str).chain(BUILT_IN_RUNTIMES).collect()
}

impl Runtime {
    pub fn find(config: &Config, name: &str) -> Result<Self, Fault> {
        let own =
            config.runtimes.get(name).map(|it| it.command.clone()).filter(|it| !it.is_empty());
        let usual =
            || Some([&[name], preset(name).args?].concat().into_iter().map(Into::into).collect());
        let absent = |cause| {
            Fault::new(ErrorCode::SpawnFailed, format!("this machine cannot run {name}: {cause}"))
        };
        let mut command: Vec<String> = own.or_else(usual).ok_or_else(|| {
            absent(format!("its owner must give `command` under [runtimes.{name}] in agent.toml"))
        })?;
        let program = &mut command[0];
        let path = config.env.get("PATH").map_or_else(SearchPath::current, SearchPath::of);
        // A shim is safe, since the only arguments from a caller are validated names.
        let Some(Found::Program(found) | Found::Shim(found)) = path.find(program) else {
            return Err(absent(format!("{program} is not on the agent's PATH")));
        };
        *program = found.to_string_lossy().into_owned();
        Ok(Self { name: name.into(), command })
    }

    /// Computes what a runtime needs in order to work in a folder, and registers its logins for
    /// masking.
    pub fn access(
        name: &str,
        command: &[String],
        config: &Config,
        state: &Path,
        directory: &Path,
    ) -> RuntimeAccess {
        let preset = preset(name);
        let mut access = RuntimeAccess::default();
        let environment = ac_os::environment::merged(config.job_environment());
        let mut settings = Vec::new();
        for dir in preset.dirs {
            let root = dir.path(&environment);
            let inside =
                |names: &[&str]| names.iter().map(|name| root.join(name)).collect::<Vec<_>>();
            inside(dir.logins).iter().for_each(|file| masking::remember_login(file));
            access.add_writable(inside(dir.folders));
            access.needs.writable.extend(inside(dir.files));
            access.databases.extend(inside(dir.databases));
            access.needs.hidden.extend(inside(dir.private));
            settings.extend(inside(dir.settings).iter().flat_map(std::fs::read_to_string));
            if preset.protocol == Protocol::Claude {
                access.add_writable([claude::transcripts::writable_folder(&root, directory)]);
                access.needs.readable.push(home().join(".claude.json"));
            }
            access.needs.readable.push(root.clone());
            access.folders.push(root);
        }
        if let Some(variable) = preset.own_data {
            let folder = state.join("runtime-data").join(name);
            access.variables.insert(variable.into(), folder.to_string_lossy().into_owned());
            access.add_writable([folder]);
        }
        let own = config.runtimes.get(name).cloned().unwrap_or_default();
        access.needs.add_command(&command[..own.command.len().max(1).min(command.len())]);
        access.needs.is_server = preset.protocol == Protocol::OpenCode;
        let servers = providers::configured_servers(&settings, &environment);
        access.needs.hosts = servers.iter().filter_map(Server::pattern).collect();
        // The owner has asked for the real value of each variable that they name.
        let is_real = |name: &String| own.variables.iter().any(|it| ac_sandbox::matches(it, name));
        let variables = environment.keys().filter(|name| !is_real(name));
        access.needs.keys = providers::servers_by_key(variables, &settings, &servers);
        access
            .needs
            .keys
            .retain(|name, servers| !servers.is_empty() || !config.env.contains_key(name));
        access.needs.readable.extend(own.readable());
        access.needs.writable.extend(own.writable());
        access.needs.variables =
            preset.variables.iter().map(|&name| name.into()).chain(own.variables).collect();
        access
    }

    pub(super) fn preset(&self) -> &'static Preset {
        preset(&self.name)
    }
}

impl RuntimeAccess {
    /// Adds further paths, which must exist.
    pub fn with(mut self, readable: &[PathBuf], writable: &[PathBuf]) -> Self {
        self.needs.readable.extend_from_slice(readable);
        self.needs.writable.extend_from_slice(writable);
        self
    }

    /// Allows all of this in a sandbox. Keep the returned connections open: they stop other
    /// processes from removing a database's `-wal` and `-shm` files, which a confined runtime could
    /// not recreate.
    pub fn open_to(&self, sandbox: &mut Sandbox) -> io::Result<Vec<Connection>> {
        self.folders.iter().try_for_each(|folder| ac_os::files::create_private_dir(folder))?;
        let mut needs = self.needs.clone();
        let hold = |path: &PathBuf| {
            let connection = Connection::open(path)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA schema_version")?;
            needs.writable.extend(["db", "db-wal", "db-shm"].map(|end| path.with_extension(end)));
            Ok(connection)
        };
        let held = self.databases.iter().map(hold).collect::<rusqlite::Result<_>>();
        sandbox.allow_runtime(needs);
        held.map_err(io::Error::other)
    }

    fn add_writable(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        for folder in folders {
            self.needs.writable.push(folder.clone());
            self.folders.push(folder);
        }
    }
}

impl RuntimeDir {
    pub(super) fn path(&self, environment: &Variables) -> PathBuf {
        let chosen =
            environment.get(self.variable).map(PathBuf::from).filter(|it| it.is_absolute());
        chosen.unwrap_or_else(|| home().join(self.default)).join(self.below).components().collect()
    }
}

fn preset(name: &str) -> &'static Preset {
    PRESETS.iter().find(|preset| preset.name == name).unwrap_or(&ANY_ACP)
}
