//! Gives every replica the same first owner's token, secrets' key and self-signed certificate.
//!
//! The database has those files encrypted, and the object store has their key. So neither service, and
//! no backup of one, gives them away. Each replica keeps a copy in its own folder.

use std::{fs, io, sync::Arc};

use ac_os::token::TokenHash;
use ac_protocol::Id;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{Parts, Shared, objects::Objects, unusable};
use crate::{Db, Folder, OpenError, Result, folder::KEY_FILES, sealing::Key};

const IDENTITY: &str = "console.json";

/// What ties an object store to one console's database.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub console: Id,
    key: String,
}

impl Identity {
    /// Makes one for a new console, or for the one that is being migrated. It refuses two services that
    /// do not belong together, since a console deletes the objects that its database does not know.
    pub async fn load(parts: &Arc<Parts>, migrated: Option<Id>) -> Result<Self> {
        let (own, is_migrated) = (parts.clone(), migrated.is_some());
        let load = move |db: Db| {
            let (runtime, objects) = (Handle::current(), &own.objects);
            let claimed: Option<Option<String>> =
                db.first("SELECT console FROM storage", [], |row| row.get(0))?;
            let stored = runtime.block_on(Self::find(objects))?;
            match (claimed.flatten(), stored) {
                (Some(id), Some(stored)) if id == stored.console.as_str() => Ok(stored),
                (None, None) => {
                    let new = Self {
                        console: migrated.unwrap_or_else(ac_os::new_id),
                        key: hex::encode(ac_os::random::<32>()),
                    };
                    db.execute(
                        "UPDATE storage SET console = ?, is_migrated = ?",
                        (new.console.as_str(), is_migrated),
                    )?;
                    runtime
                        .block_on(objects.put(IDENTITY, serde_json::to_vec(&new)?.into()))
                        .map(|()| new)
                }
                (None, Some(_)) => Err(unusable(format!(
                    "the database is new, and the object store has a console's {IDENTITY}; give that console's database, or an empty bucket or prefix"
                ))),
                (Some(_), _) => Err(unusable(format!(
                    "the object store is not this database's, or has lost its {IDENTITY}"
                ))),
            }
        };
        parts.store.write(load).await
    }

    pub async fn find(objects: &Objects) -> Result<Option<Self>> {
        Ok(objects.find(IDENTITY).await?.map(|it| serde_json::from_slice(&it)).transpose()?)
    }

    pub fn derive(&self, purpose: &str) -> TokenHash {
        TokenHash::of(&format!("{purpose}:{}", self.key))
    }
}

impl Shared {
    /// Replaces the folder's key files by the console's. One that the console lacks becomes the console's.
    pub async fn share_key_files(&self, folder: &Folder) -> Result<(), OpenError> {
        for (name, content) in self.store_key_files(folder).await? {
            if fs::read(folder.path(name)).ok().as_ref() != Some(&content) {
                folder.write(name, &content)?;
            }
        }
        Ok(())
    }

    /// Returns those that the console had already.
    pub(super) async fn store_key_files(
        &self,
        folder: &Folder,
    ) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let key = Key::new(self.identity.derive("files").0);
        let paths = KEY_FILES.map(|name| (name, folder.path(name)));
        let store = move |db: Db| {
            let mut stored = Vec::new();
            for (name, path) in paths {
                if let Some(sealed) =
                    db.first("SELECT sealed FROM key_files WHERE name = ?", [name], |row| {
                        row.get(0)
                    })?
                {
                    let damaged = || {
                        unusable(format!(
                            "the console's {name} cannot be decrypted with its {IDENTITY}"
                        ))
                    };
                    stored.push((name, key.open(name, sealed).ok_or_else(damaged)?));
                    continue;
                }
                match fs::read(path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    content => drop(db.execute(
                        "INSERT INTO key_files VALUES (?, ?)",
                        (name, &*key.seal(name, &content?)),
                    )?),
                }
            }
            Ok(stored)
        };
        self.parts.store.write(store).await
    }
}
