//! What a runtime gets of the owner's: a folder of its own for each job, with copies of the settings.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{Config, home, masking};
use ac_logins::{Held, Lock, McpServers, Plan, SettingsFile, Store, Survey};
use ac_os::{environment::Variables, files, paths::real_path};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::{OwnFolder, RuntimeNeeds, Sandbox};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    presets::{self, LockName, Login, Preset, RuntimeDir},
    protocols::Protocol,
    transcripts::{self, JobSessions},
};

/// In the job's sandbox folder.
const FOLDER: &str = "runtime";
/// The files at the top of a runtime's folder that a job may read: instructions, and hooks' scripts.
const SHOWN_ENDINGS: [&str; 7] = ["cjs", "js", "md", "mjs", "py", "sh", "ts"];
const MAX_SHOWN_FILES: usize = 100;
/// Every runtime looks for skills there too.
const SHARED_SKILLS: &str = ".agents/skills";
const CLAUDE_STATE: &str = ".claude.json";
const CLAUDE_KEYCHAIN: &str = "Claude Code-credentials";

/// The owner's files and variables that a runtime gets. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RuntimeAccess {
    name: String,
    /// The job's sandbox folder.
    folder: PathBuf,
    /// The owner's folder for each of the preset's.
    owners: Vec<PathBuf>,
    plan: Plan,
    needs: RuntimeNeeds,
    /// For a confined runtime.
    pub variables: Variables,
}

/// A job below `full_access`, as its runtime's settings find it.
#[derive(Debug, Default)]
pub struct Restrictions {
    pub mcp: McpServers,
    pub notices: Vec<String>,
}

impl RuntimeAccess {
    /// Computes what a runtime needs in order to work in `directory`, and registers its logins for
    /// masking. `folder` is the job's sandbox folder. This blocks.
    pub fn new(
        name: &str,
        command: &[String],
        config: &Config,
        folder: &Path,
        directory: &Path,
    ) -> Self {
        let preset = presets::named(name);
        let environment = ac_os::environment::merged(config.job_environment());
        let own = config.runtimes.get(name).cloned().unwrap_or_default();
        let mut access = Self {
            name: name.into(),
            folder: real_path(folder),
            owners: preset.dirs.iter().map(|dir| dir.path(&environment)).collect(),
            plan: Plan {
                provider: preset.provider.into(),
                files: Vec::new(),
                directory: directory.into(),
                real_variables: own.variables.clone(),
                job_variables: config.env.keys().cloned().collect(),
                search_path: environment.get("PATH").cloned().unwrap_or_default(),
                mcp_servers: config.policy.mcp_servers.clone(),
            },
            needs: RuntimeNeeds::default(),
            variables: Variables::new(),
        };
        access.plan.files = access.dirs().flat_map(|it| it.files()).collect();
        match preset.protocol {
            Protocol::Claude => access.locate_claudes_files(preset, &environment),
            // Its databases then go in the job's own folder.
            Protocol::Codex => {
                drop(access.variables.insert("CODEX_SQLITE_HOME".into(), String::new()))
            }
            _ => {}
        }
        access.plan.files.iter().for_each(|file| masking::remember_login(&file.store.path));
        let needs = &mut access.needs;
        needs.add_command(&command[..own.command.len().max(1).min(command.len())]);
        needs.is_server = preset.protocol == Protocol::OpenCode;
        needs.readable.extend(own.readable().chain([home().join(SHARED_SKILLS)]));
        needs.writable.extend(own.writable());
        needs.variables =
            preset.variables.iter().map(|&name| name.into()).chain(own.variables).collect();
        access
    }

    /// Adds further paths, which must exist.
    pub fn with(mut self, readable: &[PathBuf], writable: &[PathBuf]) -> Self {
        self.needs.readable.extend_from_slice(readable);
        self.needs.writable.extend_from_slice(writable);
        self
    }

    /// Reads the runtime's settings for a job below `full_access`. This blocks.
    pub fn restrict(&mut self, is_confined: bool) -> Result<Restrictions, Fault> {
        let name = &self.name;
        let Survey { mcp, key_variables, uses_keyring } = self.plan.survey().map_err(|error| {
            Fault::new(ErrorCode::SpawnFailed, format!("{name}'s settings are unusable: {error}"))
        })?;
        self.needs.variables.extend(key_variables);
        let mut notices = Vec::new();
        if !mcp.off.is_empty() {
            notices.push(format!(
                "these MCP servers of {name}'s are off below full_access: {}; `ac-agent policy set mcp_servers --add NAME` on the machine turns one on",
                mcp.off.join(", ")
            ));
        }
        if uses_keyring && is_confined {
            notices.push(format!(
                "a sandboxed job cannot use a login that {name} keeps in the system's keyring; remove cli_auth_credentials_store from its config.toml, and log in again"
            ));
        }
        Ok(Restrictions { mcp, notices })
    }

    /// Makes the job's own folders, and allows all of this in a sandbox. `session` is the one to
    /// resume. Call [`save_sessions`](crate::save_sessions) when the runtime has ended.
    pub fn open_to(&self, sandbox: &mut Sandbox, session: Option<&str>) -> io::Result<()> {
        let mut needs = self.needs.clone();
        // An earlier attempt of this job has written there.
        files::remove_tree(&self.folder.join(FOLDER))?;
        for dir in self.dirs() {
            let mut own = dir.create()?;
            if let Some(transcripts) = &dir.preset.transcripts {
                let job = JobSessions {
                    runtime: self.name.clone(),
                    owners: dir.owners.into(),
                    own: dir.own,
                    directory: self.plan.directory.clone(),
                    session: session.map(Into::into),
                    length: 0,
                };
                own.writable.extend(transcripts::prepare(transcripts, job, &self.folder)?);
            }
            needs.own_folders.push(own);
        }
        needs.logins = Some(self.plan.clone());
        sandbox.allow_runtime(needs);
        Ok(())
    }

    /// Waits until an unconfined runtime is in the middle of no refresh, and lets it begin none.
    pub(crate) async fn pause_refreshes(self) -> (Vec<Held>, Option<fs::File>) {
        let ours = ac_logins::pause_refreshes(&self.folder).await;
        let own = ac_os::blocking(move || {
            let logins = self.plan.files.iter().map(|file| &file.store);
            let logins = logins.filter(|store| matches!(store.read(), Ok(Some(_))));
            logins.flat_map(Store::pause_refreshes).flatten().collect()
        });
        (own.await, ours)
    }

    /// The file that an unconfined Codex refreshes its login in.
    pub(crate) fn codex_login(&self) -> Option<(&Store, &Path)> {
        let is_codex = presets::named(&self.name).protocol == Protocol::Codex;
        let file = self.plan.files.iter().find(|file| is_codex && file.is_login)?;
        Some((&file.store, &self.folder))
    }

    fn dirs(&self) -> impl Iterator<Item = JobDir<'_>> {
        let dirs = presets::named(&self.name).dirs.iter().zip(&self.owners).enumerate();
        dirs.map(|(index, (preset, owners))| JobDir {
            preset,
            owners,
            own: self.folder.join(FOLDER).join(index.to_string()),
        })
    }

    /// Claude Code keeps its state beside its folder, and its login in the macOS Keychain. Both
    /// depend on whether the folder was named.
    fn locate_claudes_files(&mut self, preset: &Preset, environment: &Variables) {
        let Some(variable) = preset.dirs.first().map(|dir| dir.variable) else { return };
        let named = environment.get(variable);
        for SettingsFile { store, is_login, .. } in &mut self.plan.files {
            if *is_login {
                let digest = named.map(|folder| hex::encode(&Sha256::digest(folder)[..4]));
                let ending = digest.map(|it| format!("-{it}")).unwrap_or_default();
                store.keychain = Some(format!("{CLAUDE_KEYCHAIN}{ending}"));
            } else if named.is_none() && store.path.ends_with(CLAUDE_STATE) {
                store.path = home().join(CLAUDE_STATE);
            }
        }
        if let Some(owners) = self.owners.first() {
            self.variables.insert(variable.into(), owners.to_string_lossy().into_owned());
        }
    }
}

/// One of a runtime's folders: the owner's, and the job's.
struct JobDir<'a> {
    preset: &'static RuntimeDir,
    owners: &'a Path,
    own: PathBuf,
}

impl JobDir<'_> {
    fn files(&self) -> Vec<SettingsFile> {
        let file = |name: &str, login: Option<&Login>| {
            let locks = |names: &[LockName]| names.iter().map(|name| self.lock(name)).collect();
            let store = Store {
                path: self.owners.join(name),
                keychain: None,
                refresh_locks: login.map(|it| locks(it.refresh_locks)).unwrap_or_default(),
                save_locks: login.map(|it| locks(it.save_locks)).unwrap_or_default(),
            };
            SettingsFile { store, copy: self.own.join(name), is_login: login.is_some() }
        };
        let logins = self.preset.logins.iter().map(|login| file(login.file, Some(login)));
        logins.chain(self.preset.settings.split_whitespace().map(|name| file(name, None))).collect()
    }

    fn lock(&self, name: &LockName) -> Lock {
        let (path, stale) = match *name {
            LockName::File(name) => return Lock::File(self.owners.join(name)),
            LockName::Folder(name, stale) => (self.owners.join(name), stale),
            LockName::Beside(stale) => (real_path(self.owners).with_added_extension("lock"), stale),
        };
        Lock::Folder { path, stale: Duration::from_secs(stale) }
    }

    fn create(&self) -> io::Result<OwnFolder> {
        files::create_private_dir(self.owners)?;
        files::create_private_dir(&self.own)?;
        for name in
            self.preset.copied.split_whitespace().filter(|it| self.owners.join(it).is_file())
        {
            fs::copy(self.owners.join(name), self.own.join(name))?;
        }
        let entries = fs::read_dir(self.owners)?.flatten().map(|it| PathBuf::from(it.file_name()));
        let is_shown = |name: &PathBuf| {
            name.extension().is_some_and(|ending| SHOWN_ENDINGS.iter().any(|it| ending == *it))
        };
        let listed = self.preset.shown.split_whitespace().map(PathBuf::from);
        Ok(OwnFolder {
            folder: self.own.clone(),
            owners: self.owners.into(),
            variable: self.preset.variable.into(),
            default: self.preset.default.into(),
            below: self.preset.below.into(),
            readable: listed.chain(entries.filter(is_shown).take(MAX_SHOWN_FILES)).collect(),
            writable: Vec::new(),
        })
    }
}
