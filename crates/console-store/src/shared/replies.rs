//! Lets an action take effect once, though its repeats reach other replicas.

use std::time::Duration;

use ac_os::token::TokenHash;
use ac_protocol::ErrorCode;
use tokio::time::{Instant, sleep};

use super::Shared;
use crate::{Error, Result, sealing::Key};

const LIFETIME: Duration = Duration::from_secs(3600);
/// How long a repeat waits for the first request's reply.
const MAX_WAIT: Duration = Duration::from_secs(27);
const POLL: Duration = Duration::from_millis(50);

impl Shared {
    /// Runs an action unless one with this key has begun, and gives its reply. A reply can hold a new
    /// token, so it is stored encrypted under the key, which is not stored. An action that gives
    /// `false` with its reply is run again by a repeat.
    pub async fn once(
        &self,
        key: &str,
        action: impl Future<Output = (Vec<u8>, bool)>,
    ) -> Result<Vec<u8>> {
        let (id, cipher) = (TokenHash::of(key).0, Key::new(self.identity.derive(key).0));
        let claim =
            sqlx::query("INSERT INTO replies VALUES ($1, now()) ON CONFLICT DO NOTHING").bind(id);
        if self.postgres.execute(claim).await? > 0 {
            let (reply, is_final) = action.await;
            let keep = match is_final {
                true => sqlx::query("UPDATE replies SET sealed = $2 WHERE key = $1")
                    .bind(id)
                    .bind(cipher.seal("", &reply)),
                false => sqlx::query("DELETE FROM replies WHERE key = $1").bind(id),
            };
            // The action is done whatever happens here, and a repeat is then told to look.
            let _ = self.postgres.execute(keep).await;
            return Ok(reply);
        }
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            let sql = "SELECT sealed FROM replies WHERE key = ? AND sealed NOTNULL";
            let sealed =
                self.parts.store.read(move |db| db.first(sql, [id], |row| row.get(0))).await?;
            if let Some(reply) = sealed.and_then(|it| cipher.open("", it)) {
                return Ok(reply);
            }
            sleep(POLL).await;
        }
        Err(Error::refused(
            ErrorCode::OutcomeUnknown,
            "that may or may not have been done; load the page again to see",
        ))
    }

    pub(super) async fn forget_old_replies(&self) -> Result<()> {
        self.postgres
            .execute(sqlx::query("DELETE FROM replies WHERE at < now() - $1").bind(LIFETIME))
            .await
            .map(drop)
    }
}
