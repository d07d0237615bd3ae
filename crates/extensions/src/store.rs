//! Extensions on disk: the owner's folders, and the copies of them that the owner has trusted.
//!
//! A server runs from the copy, so an edit has no effect until it is trusted too. Only the owner's
//! commands write here, and the daemon reads.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use ac_catalog::Declaration;
use ac_config::{Config, ConfigError, Folders, Format};
use ac_journal::caller_dirs;
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::paths::failure;
use rmcp::model::Tool;
use serde::{Deserialize, Serialize};

use crate::{
    Extension,
    folders::{children, conversations},
    launch::ServerCommand,
    manifest,
    package::{Digests, Package},
    server::Server,
    tools,
    trusted_copy::{self, TrustedCopy},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const RECORD_FILE: &str = "trusted.json";
const MAX_EXTENSIONS: usize = 64;
/// How long a removal waits for calls to finish and servers to stop.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);
const REMOVAL_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct ExtensionStore {
    pub(super) folders: Folders,
}

/// What the owner last trusted.
#[derive(Serialize, Deserialize)]
pub struct TrustRecord {
    pub enabled: bool,
    /// The copy's folder name. Trusting again makes a new copy, which restarts the servers.
    copy: Id,
    pub files: Digests,
    manifest: String,
    /// The tools as the server listed them then, so that no server is started just to list them.
    tools: Vec<Tool>,
}

impl ExtensionStore {
    pub fn of(folders: &Folders) -> Self {
        Self { folders: folders.clone() }
    }

    /// Lists the names of all extensions that have a folder or a trust record.
    pub fn names(&self) -> BTreeSet<String> {
        let folders = [self.sources(), self.records()].map(|dir| children(&dir)).concat();
        folders.iter().filter_map(|path| name_of(path)).collect()
    }

    /// The owner's folder of an extension, in whatever letter case it has, or where it would be.
    pub fn source(&self, name: &str) -> Result<PathBuf, Fault> {
        let mut found = children(&self.sources());
        found.retain(|path| name_of(path).as_deref() == Some(name));
        match &found[..] {
            [] => Ok(self.sources().join(name)),
            [only] => Ok(only.clone()),
            [one, other, ..] => Err(tools::collision(
                name,
                &one.display().to_string(),
                &other.display().to_string(),
            )),
        }
    }

    /// Puts a new extension's files in place. It is off until it is trusted.
    pub fn add(&self, name: &str, package: &Package, origin: &str) -> Result<PathBuf, Fault> {
        let folder = self.source(name)?;
        if self.names().contains(name) {
            return Err(tools::collision(name, &folder.display().to_string(), origin));
        } else if self.names().len() >= MAX_EXTENSIONS {
            let message = format!("there are {MAX_EXTENSIONS} extensions already; remove one");
            return Err(Fault::new(ErrorCode::Busy, message));
        }
        package.write(&folder).map(|()| folder)
    }

    /// Locks an extension against other commands, until the file is dropped.
    pub fn lock(&self, name: &str) -> Result<File, Fault> {
        let path = self.records().join(format!("{name}.lock"));
        let file = ac_os::files::create_private_dir(&self.records())
            .and_then(|()| ac_os::files::open_lock(&path));
        let file = file.map_err(failure("open", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                let message =
                    format!("another command is changing {name}; try again when it has ended");
                Err(Fault::new(ErrorCode::Busy, message))
            }
            Err(TryLockError::Error(error)) => Err(failure("lock", &path)(error)),
        }
    }

    pub fn record(&self, name: &str) -> Result<Option<TrustRecord>, Fault> {
        FORMAT.load(&self.home(name).join(RECORD_FILE)).map_err(internal)
    }

    /// Runs a package's server to learn its tools, and then enables it. A failure changes nothing.
    pub async fn trust(
        &self,
        name: &str,
        package: &Package,
        config: &Config,
        built_in: &[Declaration],
    ) -> Result<(), Fault> {
        let source = self.source(name)?;
        let id = ac_os::new_id();
        let files = package.digests();
        let manifest = package.manifest(&source)?;
        let folder = self.home(name).join(id.as_str());
        let try_trust = async {
            package.write(&folder)?;
            let copy = TrustedCopy::hold(folder.clone(), files.clone())?;
            let trial =
                ac_os::files::TempDir::new().map_err(failure("write in", &std::env::temp_dir()))?;
            let data = trial.path().join("data");
            copy.prepare(name, &data)?;
            let tools = Server::list_tools(ServerCommand::new(
                name,
                &manifest,
                &folder,
                &data,
                config,
                &self.folders,
            )?)
            .await?;
            let new = Extension::new(name.into(), source, copy, manifest, &tools)?;
            let others = self.enabled().into_iter().flatten().filter(|it| it.name != name);
            tools::check_names(built_in, others.chain([new]))?;
            let text = package.0.get(manifest::FILE).map(|it| String::from_utf8_lossy(&it.content));
            let manifest = text.unwrap_or_default().into();
            self.save(name, &TrustRecord { enabled: true, copy: id, files, manifest, tools })
        };
        let result = try_trust.await;
        let current = self.record(name)?.map(|record| self.home(name).join(record.copy.as_str()));
        trusted_copy::prune(&self.home(name), current.as_deref());
        result
    }

    pub fn disable(&self, name: &str) -> Result<(), Fault> {
        match self.record(name)? {
            Some(record) => self.save(name, &TrustRecord { enabled: false, ..record }),
            None => Ok(()),
        }
    }

    /// Deletes a disabled extension's folder and all that its servers have kept, once they have stopped.
    pub async fn remove(&self, name: &str) -> Result<(), Fault> {
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        while trusted_copy::prune(&self.home(name), None) {
            if Instant::now() > deadline {
                let message =
                    format!("{name} is off, and still has calls to finish; try again later");
                return Err(Fault::new(ErrorCode::Busy, message));
            }
            tokio::time::sleep(REMOVAL_POLL).await;
        }
        let all_caller_dirs = children(&caller_dirs::root(&self.folders.state))
            .into_iter()
            .flat_map(|it| children(&it));
        let kept = all_caller_dirs
            .map(|caller_dir| conversations(&caller_dir, name))
            .chain([self.data(name)]);
        let remove =
            |folder: &Path| ac_os::files::remove_tree(folder).map_err(failure("remove", folder));
        let mut result = Ok(());
        for folder in kept.chain([self.source(name)?]) {
            result = result.and(remove(&folder));
        }
        // The record stays after a failure, so that the command can be run again.
        result.and_then(|()| remove(&self.home(name)))
    }

    /// Loads each enabled extension.
    pub fn enabled(&self) -> Vec<Result<Extension, Fault>> {
        let names = children(&self.records()).into_iter().filter_map(|path| name_of(&path));
        names.filter_map(|name| self.load(name).transpose()).collect()
    }

    /// Returns an extension's data folder, for one that has no folder per conversation.
    pub(super) fn data(&self, name: &str) -> PathBuf {
        self.folders.state.join("extension-data").join(name)
    }

    /// Returns the folder of an extension's trust record and copies.
    pub fn home(&self, name: &str) -> PathBuf {
        self.records().join(name)
    }

    /// Loads an extension. Returns `None` if it is disabled.
    pub fn load(&self, name: String) -> Result<Option<Extension>, Fault> {
        let Some(record) = self.record(&name)?.filter(|it| it.enabled) else { return Ok(None) };
        let source = self.sources().join(&name);
        let copy = self.home(&name).join(record.copy.as_str());
        let manifest = manifest::Manifest::parse(&source.join(manifest::FILE), &record.manifest)?;
        let copy = TrustedCopy::hold(copy, record.files)?;
        Extension::new(name, source, copy, manifest, &record.tools).map(Some)
    }

    fn save(&self, name: &str, record: &TrustRecord) -> Result<(), Fault> {
        FORMAT.save(&self.home(name).join(RECORD_FILE), record).map_err(internal)
    }

    fn sources(&self) -> PathBuf {
        self.folders.config.join("extensions")
    }

    /// Returns the folder of all trust records. Its name differs from that of the sources, since
    /// the config and state folders can be the same.
    fn records(&self) -> PathBuf {
        self.folders.state.join("trusted-extensions")
    }
}

pub fn internal(error: ConfigError) -> Fault {
    Fault::new(ErrorCode::Internal, describe(&error))
}

fn name_of(folder: &Path) -> Option<String> {
    manifest::name(folder.file_name()?.to_str()?).ok().filter(|_| folder.is_dir())
}
