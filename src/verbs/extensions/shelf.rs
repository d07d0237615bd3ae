//! Extensions on disk: the owner's folders, and the copies of them that the owner has trusted.
//!
//! A server runs from the copy, so an edit does nothing until it is trusted in turn. Only the
//! owner's commands write here, and the daemon reads.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use ac_protocol::{ErrorCode, Fault};
use rmcp::model::Tool;
use serde::{Deserialize, Serialize};

use super::{Extension, launch::Launch, manifest, package::Package, server::Server, tools};
use crate::{
    config::{Config, ConfigError, Folders, Format, describe},
    os,
    verbs::{Registry, desks, reach::failure},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const RECORD: &str = "trusted.json";
const MAX_EXTENSIONS: usize = 64;
/// Of a hash, in the name of a copy's folder.
const COPY_NAME_CHARS: usize = 24;

#[derive(Clone)]
pub struct Shelf {
    pub(super) folders: Folders,
}

/// What the owner last trusted.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub enabled: bool,
    pub hash: String,
    /// As the server listed them then, so that no server is started just to be asked.
    pub tools: Vec<Tool>,
}

impl Shelf {
    pub fn of(folders: &Folders) -> Self {
        Self { folders: folders.clone() }
    }

    /// Of every folder and every record.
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

    pub fn record(&self, name: &str) -> Result<Option<Record>, Fault> {
        FORMAT.load(&self.home(name).join(RECORD)).map_err(internal)
    }

    /// The files as the owner last trusted them.
    pub fn trusted(&self, name: &str, record: &Record) -> Result<Package, Fault> {
        Package::read(&self.copy(name, &record.hash))
    }

    /// Runs a package's server to learn its tools, and then enables it. A failure changes nothing.
    pub async fn trust(&self, name: &str, package: &Package, config: &Config) -> Result<(), Fault> {
        let (source, hash) = (self.source(name)?, package.hash(&[]));
        let (manifest, copy) = (package.manifest(&source)?, self.copy(name, &hash));
        let earlier = self.record(name)?.map(|record| self.copy(name, &record.hash));
        if !copy.exists() {
            package.write(&copy)?;
        }
        let examine = async {
            let data = tempfile::tempdir_in(self.home(name)).map_err(failure("write in", &copy))?;
            let launch = Launch::new(name, &manifest, &copy, data.path(), config)?;
            let tools = Server::list_tools(launch).await?;
            let new = Extension::new(name.into(), source, copy.clone(), manifest, &tools)?;
            let others = self.enabled().into_iter().flatten().filter(|it| it.name != name);
            tools::check_names(&Registry::built_in(), others.chain([new]))?;
            self.save(name, &Record { enabled: true, hash, tools })
        };
        let examined = examine.await;
        // The earlier one may still have calls to finish.
        let is_kept =
            |it: &PathBuf| Some(it) == earlier.as_ref() || examined.is_ok() && *it == copy;
        for stale in children(&self.home(name)).iter().filter(|it| it.is_dir() && !is_kept(it)) {
            let _ = os::files::remove_tree(stale);
        }
        examined
    }

    pub fn disable(&self, name: &str) -> Result<(), Fault> {
        match self.record(name)? {
            Some(record) => self.save(name, &Record { enabled: false, ..record }),
            None => Ok(()),
        }
    }

    /// Deletes its folder, its copies and all that its servers have kept.
    pub fn remove(&self, name: &str) -> Result<(), Fault> {
        let desks = children(&desks(&self.folders.state)).into_iter().flat_map(|it| children(&it));
        let kept = desks.map(|desk| conversations(&desk, name)).chain([self.data(name)]);
        for folder in kept.chain([self.source(name)?, self.home(name)]) {
            os::files::remove_tree(&folder).map_err(failure("remove", &folder))?;
        }
        Ok(())
    }

    /// Each enabled extension, or why it cannot be had.
    pub fn enabled(&self) -> Vec<Result<Extension, Fault>> {
        let names = children(&self.records()).into_iter().filter_map(|path| name_of(&path));
        names.filter_map(|name| self.load(name).transpose()).collect()
    }

    /// What the servers of an extension keep, unless each conversation has its own.
    pub(super) fn data(&self, name: &str) -> PathBuf {
        self.folders.state.join("extension-data").join(name)
    }

    /// Where its record and its copies are.
    pub fn home(&self, name: &str) -> PathBuf {
        self.records().join(name)
    }

    fn load(&self, name: String) -> Result<Option<Extension>, Fault> {
        let Some(record) = self.record(&name)?.filter(|it| it.enabled) else { return Ok(None) };
        let copy = self.copy(&name, &record.hash);
        let path = copy.join(manifest::FILE);
        let text = fs::read_to_string(&path).map_err(failure("read", &path))?;
        let (manifest, source) =
            (manifest::Manifest::parse(&path, &text)?, self.sources().join(&name));
        Extension::new(name, source, copy, manifest, &record.tools).map(Some)
    }

    fn save(&self, name: &str, record: &Record) -> Result<(), Fault> {
        FORMAT.save(&self.home(name).join(RECORD), record).map_err(internal)
    }

    fn copy(&self, name: &str, hash: &str) -> PathBuf {
        self.home(name).join(format!("{hash:.COPY_NAME_CHARS$}"))
    }

    fn sources(&self) -> PathBuf {
        self.folders.config.join("extensions")
    }

    /// Its name differs from that of the sources, since the two folders can be one.
    fn records(&self) -> PathBuf {
        self.folders.state.join("trusted-extensions")
    }
}

/// Where one caller's conversations with an extension keep their data.
pub fn conversations(desk: &Path, name: &str) -> PathBuf {
    desk.join("extensions").join(name)
}

/// Sorted. A folder that cannot be read has none.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    Vec::from_iter(entries.map(|entry| entry.path()).collect::<BTreeSet<_>>())
}

pub fn internal(error: ConfigError) -> Fault {
    Fault::new(ErrorCode::Internal, describe(&error))
}

fn name_of(folder: &Path) -> Option<String> {
    manifest::name(folder.file_name()?.to_str()?).ok().filter(|_| folder.is_dir())
}
