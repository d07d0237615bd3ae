//! A rate limit on attempts, which holds for all of a console's replicas together.

use std::time::Duration;

use ac_rate_limit::{KeyedLimiter, Limit};
use tokio::time::Instant;

use crate::{Result, Store};

const PERIOD: Duration = Duration::from_secs(60);

pub struct AttemptLimiter {
    store: Store,
    name: &'static str,
    interval: Duration,
    /// On a replica, this keeps a flood from the database.
    own: KeyedLimiter<String>,
}

impl AttemptLimiter {
    /// No other limiter may have the name.
    pub fn per_minute(store: Store, name: &'static str, count: u32) -> Self {
        // PostgreSQL counts in microseconds.
        let interval = Duration::from_micros((PERIOD / count).as_micros() as u64);
        Self { store, name, interval, own: KeyedLimiter::new(Limit::per_minute(count)) }
    }

    /// Counts a client's attempt, and returns whether the limit allows it.
    pub async fn admit(&self, client: &str) -> Result<bool> {
        let is_allowed = self.own.admit(client.into(), Instant::now());
        let Some(postgres) = self.store.postgres().filter(|_| is_allowed) else {
            return Ok(is_allowed);
        };
        let sql = "INSERT INTO rates VALUES ($1, now() + $2) ON CONFLICT (key) DO UPDATE SET busy_until = greatest(rates.busy_until, now()) + $2
            WHERE greatest(rates.busy_until, now()) + $2 <= now() + $3";
        Ok(postgres
            .execute(sqlx::query(sql).bind(self.key(client)).bind(self.interval).bind(PERIOD))
            .await?
            > 0)
    }

    /// Takes back an attempt, for a limit that counts only those that fail.
    pub async fn refund(&self, client: &str) {
        self.own.refund(&client.into());
        if let Some(postgres) = self.store.postgres() {
            let sql = "UPDATE rates SET busy_until = busy_until - $2 WHERE key = $1";
            // If this fails, the attempt counts for a few seconds.
            let _ =
                postgres.execute(sqlx::query(sql).bind(self.key(client)).bind(self.interval)).await;
        }
    }

    fn key(&self, client: &str) -> String {
        format!("{} {client}", self.name)
    }
}
