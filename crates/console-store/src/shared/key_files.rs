//! Gives every replica the same first owner's token, secrets' key and self-signed certificate.
//!
//! The database has those files encrypted, and the object store has their key. So neither service, and
//! no backup of one, gives them away. Each replica keeps a copy in its own folder.

use std::{fs, io, path::Path, sync::Arc};

use ac_console_api::local::TOKEN_FILE;
use ac_os::token::TokenHash;
use ac_protocol::Id;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{Parts, Shared, objects::Objects, unusable};
use crate::{
    Db, Folder, OpenError, Result,
    db::id,
    folder::{KEY_FILES, REPLICA},
    sealing::Key,
};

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
        let stored = Self::find(&parts.objects).await?;
        let (is_taken, is_migrated) = (stored.is_some(), migrated.is_some());
        let new = migrated.unwrap_or_else(ac_os::new_id);
        // The database gets the id first, so that a start which is cut short can be repeated.
        let claim = move |db: Db| {
            let sql =
                "UPDATE storage SET console = ?, is_migrated = ? WHERE console IS NULL AND NOT ?";
            db.execute(sql, (new.as_str(), is_migrated, is_taken))?;
            db.first("SELECT console FROM storage WHERE console NOTNULL", [], |row| id(row, 0))
        };
        let Some(console) = parts.store.write(claim).await? else {
            return Err(unusable(format!(
                "the database is new, and the object store has a console's {IDENTITY}; give that console's database, or an empty bucket or prefix"
            )));
        };
        let stored = match stored {
            None => Self::create(parts.clone(), console.clone()).await?,
            stored => stored,
        };
        stored.filter(|it| it.console == console).ok_or_else(|| {
            unusable(format!("the object store is not this database's, or has lost its {IDENTITY}"))
        })
    }

    /// Gives `None` for a console that has had a key. It runs in a transaction, so that replicas which
    /// start together make only one.
    async fn create(parts: Arc<Parts>, console: Id) -> Result<Option<Self>> {
        let store = parts.store.clone();
        let create = move |db: Db| {
            let (runtime, objects) = (Handle::current(), &parts.objects);
            let stored = runtime.block_on(Self::find(objects))?;
            if stored.is_some() || db.count("SELECT 1 FROM key_files", [])? > 0 {
                return Ok(stored);
            }
            let new = Self { console, key: hex::encode(ac_os::random::<32>()) };
            runtime.block_on(objects.put(IDENTITY, serde_json::to_vec(&new)?.into()))?;
            Ok(Some(new))
        };
        store.write(create).await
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
        // Last, so that a file which a replica's folder lacks has been deleted by its user.
        folder.write(REPLICA, self.membership.replica.as_str().as_bytes())
    }

    /// Lets a user replace the first owner's token as on an embedded console, by deleting its file.
    pub(super) fn forget_deleted_token(db: Db, path: &Path) -> Result<()> {
        if !path.try_exists()? {
            db.execute("DELETE FROM key_files WHERE name = ?", [TOKEN_FILE])?;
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
