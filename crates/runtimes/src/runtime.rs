//! One runtime as this machine has it.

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
use ac_sandbox::{Needs, Sandbox};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::{
    presets::{ANY_ACP, Home, PRESETS, Preset},
    protocols::{Protocol, claude},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Runtime {
    pub name: String,
    /// Its program's whole path, and the arguments that come before an adapter's.
    pub command: Vec<String>,
}

/// What a confined runtime has of the owner's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuntimeAccess {
    needs: Needs,
    /// A sandbox can lend only what exists, so these are made first.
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
        // Nothing that a caller wrote is an argument but checked names, so a shim will do.
        let Some(Found::Program(found) | Found::Shim(found)) = path.find(program) else {
            return Err(absent(format!("{program} is not on the agent's PATH")));
        };
        *program = found.to_string_lossy().into_owned();
        Ok(Self { name: name.into(), command })
    }

    /// What it needs in order to work in a folder. From now on its logins are masked.
    pub fn quarters(name: &str, config: &Config, state: &Path, directory: &Path) -> RuntimeAccess {
        let (preset, mut quarters) = (preset(name), RuntimeAccess::default());
        let environment = ac_os::environment::whole(config.job_environment());
        for home in preset.homes {
            let root = home.path(&environment);
            let inside =
                |names: &[&str]| names.iter().map(|name| root.join(name)).collect::<Vec<_>>();
            inside(home.logins).iter().for_each(|file| masking::remember_login(file));
            quarters.lend(inside(home.folders));
            quarters.needs.writable.extend(inside(home.files));
            quarters.databases.extend(inside(home.databases));
            if preset.dialect == Protocol::Claude {
                quarters.lend([claude::transcripts::writable_folder(&root, directory)]);
                quarters.needs.readable.push(self::home().join(".claude.json"));
            }
            quarters.needs.readable.push(root.clone());
            quarters.folders.push(root);
        }
        if let Some(variable) = preset.own_data {
            let folder = state.join("runtime-data").join(name);
            quarters.variables.insert(variable.into(), folder.to_string_lossy().into_owned());
            quarters.lend([folder]);
        }
        let own = config.runtimes.get(name).cloned().unwrap_or_default();
        quarters.needs.readable.extend(own.readable());
        quarters.needs.writable.extend(own.writable());
        quarters.needs.variables =
            preset.variables.iter().map(|&name| name.into()).chain(own.variables).collect();
        quarters
    }

    pub(super) fn preset(&self) -> &'static Preset {
        preset(&self.name)
    }
}

impl RuntimeAccess {
    /// With further paths, which exist.
    pub fn with(mut self, readable: &[PathBuf], writable: &[PathBuf]) -> Self {
        self.needs.readable.extend_from_slice(readable);
        self.needs.writable.extend_from_slice(writable);
        self
    }

    /// Opens them to a sandbox. While the connections live, no other process removes the files
    /// beside a database, which the runtime could not make again.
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
        sandbox.admit(&needs);
        held.map_err(io::Error::other)
    }

    fn lend(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        for folder in folders {
            self.needs.writable.push(folder.clone());
            self.folders.push(folder);
        }
    }
}

impl Home {
    pub(super) fn path(&self, environment: &Variables) -> PathBuf {
        let chosen =
            environment.get(self.variable).map(PathBuf::from).filter(|it| it.is_absolute());
        chosen.unwrap_or_else(|| home().join(self.default)).join(self.below).components().collect()
    }
}

fn preset(name: &str) -> &'static Preset {
    PRESETS.iter().find(|preset| preset.name == name).unwrap_or(&ANY_ACP)
}
