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
pub const MAX_HOMES: usize = 256;
const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const HOMES: &str = "agents";
const NAMEPLATE: &str = "home.json";
const LOCK: &str = "lock";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentDir {
    pub name: Id,
    pub pairing: Principal,
    #[serde(skip)]
    path: PathBuf,
}

impl AgentDir {
    /// It may not exist. Being among the pairing's desks, it goes when a token is revoked.
    pub fn of(state: &Path, pairing: &Principal, name: &Id) -> Self {
        let mut home = Self { name: name.clone(), pairing: pairing.clone(), path: PathBuf::new() };
        home.path = caller_dirs::of_pairing(&real(state), pairing).join(HOMES).join(home.key());
        home
    }

    /// Those of every pairing, by name.
    pub fn all(state: &Path) -> Vec<Self> {
        let any_desks = caller_dirs::of_pairing(&real(state), &Principal::local());
        let pairings = any_desks.parent().into_iter().flat_map(children);
        let mut homes: Vec<_> = pairings.flat_map(|desks| Self::among(&desks)).collect();
        homes.sort_by(|a, b| a.path.file_name().cmp(&b.path.file_name()));
        homes
    }

    pub fn all_of(state: &Path, pairing: &Principal) -> Vec<Self> {
        Self::among(&caller_dirs::of_pairing(&real(state), pairing)).collect()
    }

    /// Tells it from every other pairing's, and is a file name on every system: a name itself can
    /// hold a colon, or differ from another only in case.
    pub fn key(&self) -> String {
        let digest = Sha256::digest(format!("{} {}", self.pairing, self.name));
        let readable = self.name.as_str().to_ascii_lowercase().replace(['.', ':'], "-");
        format!("{readable:.32}-{}", hex::encode(&digest[..10]))
    }

    /// The only part that a job can write.
    pub fn memory(&self) -> PathBuf {
        self.path.join("memory")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn exists(&self) -> bool {
        self.path.join(NAMEPLATE).exists()
    }

    /// Makes it, unless it exists.
    pub fn establish(&self) -> Result<(), Fault> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            let message = format!("cannot open the home of {}: {}", self.name, describe(error));
            Fault::new(ErrorCode::Internal, message)
        };
        let (homes, nameplate) = (self.path.with_file_name(""), self.path.join(NAMEPLATE));
        let _turn = ac_os::files::lock(&homes.join(LOCK)).map_err(|error| failed(&error))?;
        if FORMAT.load::<Self>(&nameplate).map_err(|error| failed(&error))?.is_none() {
            if children(&homes).filter(|it| it.join(NAMEPLATE).exists()).count() >= MAX_HOMES {
                let message = format!(
                    "this machine keeps at most {MAX_HOMES} named agents for one caller; its owner \
                     can delete one with `ac-agent memory forget`"
                );
                return Err(Fault::new(ErrorCode::TooLarge, message));
            }
            FORMAT.save(&nameplate, self).map_err(|error| failed(&error))?;
        }
        ac_os::files::create_private_dir(&self.memory()).map_err(|error| failed(&error))?;
        // A job may have put something else there, which is its own loss.
        let _ = fs::create_dir(self.memory().join(NOTES));
        Ok(())
    }

    /// Deletes it with all that it holds.
    pub fn remove(&self) -> io::Result<()> {
        ac_os::files::remove_tree(&self.path)
    }

    /// No confined job can open this lock, so none can hold it.
    pub fn lock(&self) -> io::Result<File> {
        ac_os::files::lock(&self.path.join(LOCK))
    }

    fn among(desks: &Path) -> impl Iterator<Item = Self> + use<> {
        children(&desks.join(HOMES)).filter_map(|path| {
            let home: Self = FORMAT.load(&path.join(NAMEPLATE)).ok()??;
            Some(Self { path, ..home })
        })
    }
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
