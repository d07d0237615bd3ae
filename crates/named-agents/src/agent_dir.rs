//! The folder that a named agent keeps on this machine. Each pairing has its own for each name.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use ac_config::Format;
use ac_journal::{Principal, caller_dirs};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, Id};
use ac_sandbox::real;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::memory::NOTES;

/// For one pairing, so that no caller can use up another's.
pub const MAX_AGENT_DIRS: usize = 256;
const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const AGENTS_FOLDER: &str = "agents";
const METADATA_FILE: &str = "home.json";
const LOCK: &str = "lock";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentDir {
    pub name: Id,
    pub pairing: Principal,
    #[serde(skip)]
    path: PathBuf,
}

impl AgentDir {
    /// Returns a named agent's folder, which may not exist yet. It is inside the pairing's folder,
    /// so it is deleted when a token is revoked.
    pub fn of(state: &Path, pairing: &Principal, name: &Id) -> Self {
        let mut agent_dir =
            Self { name: name.clone(), pairing: pairing.clone(), path: PathBuf::new() };
        agent_dir.path = caller_dirs::of_pairing(&real(state), pairing)
            .join(AGENTS_FOLDER)
            .join(agent_dir.key());
        agent_dir
    }

    /// Lists the folders of every pairing's named agents, sorted by name.
    pub fn all(state: &Path) -> Vec<Self> {
        let pairings = children(&caller_dirs::root(&real(state)));
        let mut agent_dirs: Vec<_> =
            pairings.flat_map(|pairing_dir| Self::list_in(&pairing_dir)).collect();
        agent_dirs.sort_by(|a, b| a.path.file_name().cmp(&b.path.file_name()));
        agent_dirs
    }

    pub fn all_of(state: &Path, pairing: &Principal) -> Vec<Self> {
        Self::list_in(&caller_dirs::of_pairing(&real(state), pairing)).collect()
    }

    /// Returns a key that is unique across pairings and is a valid file name on every system. The
    /// name itself can hold a colon, or differ from another only in case.
    pub fn key(&self) -> String {
        let digest = Sha256::digest(format!("{} {}", self.pairing, self.name));
        let readable = self.name.as_str().to_ascii_lowercase().replace(['.', ':'], "-");
        format!("{readable:.32}-{}", hex::encode(&digest[..10]))
    }

    /// Returns the memory folder, which is the only part that a job can write.
    pub fn memory(&self) -> PathBuf {
        self.path.join("memory")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn exists(&self) -> bool {
        self.path.join(METADATA_FILE).exists()
    }

    /// Creates the folder, unless it exists.
    pub fn create(&self) -> Result<(), Fault> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            let message = format!("cannot open the home of {}: {}", self.name, describe(error));
            Fault::new(ErrorCode::Internal, message)
        };
        let agent_dirs = self.path.with_file_name("");
        let metadata_file = self.path.join(METADATA_FILE);
        let _lock = ac_os::files::lock(&agent_dirs.join(LOCK)).map_err(|error| failed(&error))?;
        if FORMAT.load::<Self>(&metadata_file).map_err(|error| failed(&error))?.is_none() {
            if children(&agent_dirs).filter(|it| it.join(METADATA_FILE).exists()).count()
                >= MAX_AGENT_DIRS
            {
                let message = format!(
                    "this machine keeps at most {MAX_AGENT_DIRS} named agents for one caller; its owner \
                     can delete one with `ac-agent memory forget`"
                );
                return Err(Fault::new(ErrorCode::TooLarge, message));
            }
            FORMAT.save(&metadata_file, self).map_err(|error| failed(&error))?;
        }
        ac_os::files::create_private_dir(&self.memory()).map_err(|error| failed(&error))?;
        // This fails if a job has put something else there, which affects only its own notes.
        let _ = fs::create_dir(self.memory().join(NOTES));
        Ok(())
    }

    /// Deletes the folder and everything in it.
    pub fn remove(&self) -> io::Result<()> {
        ac_os::files::remove_tree(&self.path)
    }

    /// Locks the folder. A sandboxed job cannot open the lock file, so it cannot hold the lock.
    pub fn lock(&self) -> io::Result<File> {
        ac_os::files::lock(&self.path.join(LOCK))
    }

    fn list_in(pairing_dir: &Path) -> impl Iterator<Item = Self> + use<> {
        children(&pairing_dir.join(AGENTS_FOLDER)).filter_map(|path| {
            let agent_dir: Self = FORMAT.load(&path.join(METADATA_FILE)).ok()??;
            Some(Self { path, ..agent_dir })
        })
    }
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
