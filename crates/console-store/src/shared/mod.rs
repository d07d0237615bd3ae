//! The storage that replicas share: PostgreSQL, and an object store for what is large.

mod blobs;
mod key_files;
mod logs;
mod migration;
mod objects;
mod parts;
mod replies;
mod settings;

use std::sync::Arc;

use ac_console_api::local::TOKEN_FILE;
use ac_os::token::TokenHash;
use ac_protocol::Id;

use self::key_files::Identity;
pub use self::{
    blobs::{PartsUpload, SharedBlobs},
    logs::SharedLog,
    migration::{Migrated, migrate},
    parts::Parts,
    settings::SharedSettings,
};
use crate::{
    Db, Error, Folder, OpenError, Result, Retention, RetentionChange, Store, folder,
    postgres::{Membership, Postgres},
};

/// The object that has a recent generation of the database. A restored database is behind it.
const GENERATION: &str = "generation";

/// What a replica has that an embedded console does not.
#[derive(Clone)]
pub struct Shared {
    pub membership: Membership,
    pub(crate) parts: Arc<Parts>,
    postgres: Arc<Postgres>,
    identity: Arc<Identity>,
}

impl Shared {
    /// Connects to both services, and makes a new console there if they have none.
    pub(crate) async fn open(
        settings: SharedSettings,
        folder: &Folder,
        change: RetentionChange,
    ) -> Result<(Self, Store, Id, Retention), OpenError> {
        let embedded = folder.embedded_console()?;
        let path = folder.path(folder::DATABASE);
        let other = OpenError::Unusable(format!(
            "{} is another console's; move it in with `ac-agent console migrate`, or set AC_CONSOLE_DIR to another folder",
            path.display()
        ));
        // Checked first, so that this mistake does not put a new console where that one is to go.
        if embedded.is_some()
            && Identity::find(&settings.objects()?).await?.map(|it| it.console) != embedded
        {
            return Err(other);
        }
        let shared = Self::connect(&settings, None).await?;
        let store = shared.parts.store.clone();
        let id = shared.identity.console.clone();
        // The folder's lock shows that its last replica has ended, so the others need not wait to find out.
        let earlier = std::fs::read_to_string(folder.path(folder::REPLICA))
            .ok()
            .and_then(|it| it.parse().ok());
        let token = folder.path(TOKEN_FILE);
        let prepare = move |db: Db| {
            if let Some(replica) = earlier {
                db.remove_replica(&replica)?;
                Self::forget_deleted_token(db, &token)?;
            }
            let is_migrating =
                db.first("SELECT 1 FROM storage WHERE is_migrated", [], |_| Ok(()))?.is_some();
            match db.console_id()? {
                None if is_migrating => Err(unusable(
                    "`ac-agent console migrate` has not finished; run it again".into(),
                )),
                None => db
                    .execute("INSERT INTO console (id) VALUES (?)", [id.as_str()])
                    .and_then(|_| db.change_retention(change)),
                Some(_) => db.change_retention(change),
            }
        };
        let retention = store.write(prepare).await?;
        let id = shared.identity.console.clone();
        Ok((shared, store, id, retention))
    }

    /// Proves to another replica that this one is of the same console.
    pub fn peer_secret(&self) -> TokenHash {
        self.identity.derive("peers")
    }

    /// Notes in the object store how far the database has come, unless that is still `noted`.
    pub async fn record_generation(&self, noted: &mut i64) -> Result<()> {
        let generation = self.postgres.generation();
        if generation != *noted {
            self.parts.objects.put(GENERATION, generation.to_string().into()).await?;
            *noted = generation;
        }
        Ok(())
    }

    /// Deletes the rate limits and the replies that no longer count.
    pub async fn forget_old(&self) -> Result<()> {
        self.postgres.execute(sqlx::query("DELETE FROM rates WHERE busy_until < now()")).await?;
        self.forget_old_replies().await
    }

    /// `migrated` is the id of an embedded console that is to be copied in.
    async fn connect(settings: &SharedSettings, migrated: Option<Id>) -> Result<Self, OpenError> {
        let replica = ac_os::new_id();
        let objects = settings.objects()?;
        let postgres = Arc::new(
            Postgres::open(
                settings.database()?.application_name(replica.as_str()),
                migrated.is_some(),
            )
            .await?,
        );
        let parts = Arc::new(Parts::new(Store::on_postgres(postgres.clone()), objects));
        // Before anything is written, so that the first transaction notices a restore.
        let recorded = parts.objects.find(GENERATION).await?;
        postgres.note_generation(
            recorded.and_then(|it| str::from_utf8(&it).ok()?.parse().ok()).unwrap_or(0),
        );
        let identity = Identity::load(&parts, migrated).await?.into();
        Ok(Self {
            membership: Membership::new(replica, postgres.clone()),
            parts,
            postgres,
            identity,
        })
    }
}

fn unusable(message: String) -> Error {
    Error::refused(ac_protocol::ErrorCode::Conflict, message)
}
