//! A replica's heartbeat, its turn as the leader, and the hints that replicas send one another.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use ac_protocol::Id;
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgListener, PgPoolOptions},
};

use super::{CONNECT_TIMEOUT, Lock, Postgres, WRITE_LOCK, within};
use crate::{Error, Peer, Result, error::DATABASE};

/// The key of the advisory lock that the leader holds.
const LEADER_LOCK: i64 = WRITE_LOCK + 1;
const CHANNEL: &str = "ac_console";
/// A replica is taken for dead after this long without a heartbeat, by the database's clock.
const LIFETIME: Duration = Duration::from_secs(10);
/// How long after its last heartbeat a replica may be without a connection.
const RECONNECT_TIME: Duration = Duration::from_secs(3);
/// For each statement here. It is well below [`LIFETIME`].
const TIMEOUT: Duration = Duration::from_secs(5);

/// One replica's place among the others.
#[derive(Clone)]
pub struct Membership {
    pub replica: Id,
    postgres: Arc<Postgres>,
}

/// A connection of its own, so that no load delays it. The leader's lock ends with it.
pub struct Heartbeat {
    member: Membership,
    connection: PgConnection,
    is_leader: bool,
}

/// Sends hints to all replicas, in order.
pub struct Publisher(PgConnection);

/// The hints of all replicas, this one's too. Any error means that some may have been missed.
pub struct Subscription(PgListener);

impl Membership {
    pub const LIFETIME: Duration = LIFETIME;
    /// PostgreSQL takes less than 8,000 bytes.
    pub const MAX_HINT_BYTES: usize = 7900;

    /// The connections of `postgres` must have `replica` as their application's name.
    pub(crate) fn new(replica: Id, postgres: Arc<Postgres>) -> Self {
        Self { replica, postgres }
    }

    /// The address from which the database sees this replica, unless that is over a Unix socket.
    pub async fn own_address(&self) -> Result<Option<IpAddr>> {
        let query =
            sqlx::query_scalar("SELECT host(inet_client_addr())").fetch_one(&self.postgres.pool);
        let address: Option<String> = within(TIMEOUT, query).await?;
        Ok(address.and_then(|it| it.parse().ok()))
    }

    pub async fn heartbeat(&self) -> Result<Heartbeat> {
        let connected = self.connect().await;
        self.postgres.is_down.store(connected.is_err(), Ordering::Relaxed);
        Ok(Heartbeat { member: self.clone(), connection: connected?, is_leader: false })
    }

    pub async fn subscribe(&self) -> Result<Subscription> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(CONNECT_TIMEOUT)
            .max_lifetime(None)
            .idle_timeout(None);
        let pool = pool.connect_lazy_with(self.postgres.options.clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        within(TIMEOUT, listener.listen(CHANNEL)).await.map(|()| Subscription(listener))
    }

    pub async fn publisher(&self) -> Result<Publisher> {
        self.connect().await.map(Publisher)
    }

    /// Nothing that such a connection writes needs to outlast a crash of the database. It is used at
    /// each heartbeat, so the database ends one that a broken network has left open with the leader's lock.
    async fn connect(&self) -> Result<PgConnection> {
        let idle_ms = LIFETIME.as_millis().to_string();
        let options = self
            .postgres
            .options
            .clone()
            .options([("synchronous_commit", "off"), ("idle_session_timeout", &idle_ms)]);
        within(CONNECT_TIMEOUT, options.connect()).await
    }
}

impl Heartbeat {
    /// Adds this replica to the others.
    pub async fn join(&mut self, peer: &Peer) -> Result<()> {
        let sql = "INSERT INTO replicas VALUES ($1, $2, $3, now() + $4) ON CONFLICT DO NOTHING";
        let query = sqlx::query(sql)
            .bind(self.member.replica.as_str())
            .bind(&peer.address)
            .bind(&peer.fingerprint)
            .bind(LIFETIME);
        within(TIMEOUT, query.execute(&mut self.connection)).await.map(drop)
    }

    /// Returns whether this replica is still a member. If it is not, it has lost its leases.
    pub async fn beat(&mut self) -> Result<bool> {
        let postgres = &self.member.postgres;
        let known = postgres.generation();
        let sql = "WITH renewed AS (UPDATE replicas SET expires_at = now() + $2 WHERE id = $1 RETURNING 1)
            SELECT EXISTS (SELECT 1 FROM renewed), generation, generation < $3 OR (place, timeline) != (current_place(), current_timeline()) FROM storage";
        let query =
            sqlx::query_as(sql).bind(self.member.replica.as_str()).bind(LIFETIME).bind(known);
        let (is_member, generation, has_moved): (bool, i64, bool) =
            within(TIMEOUT, query.fetch_one(&mut self.connection)).await?;
        if has_moved {
            // Beginning a transaction finds out whether it was restored, and deals with that.
            postgres.run(Lock::Exclusive, |_| Ok(())).await?;
            return Ok(false);
        }
        postgres.note_generation(generation);
        Ok(is_member)
    }

    /// Returns whether this replica does the work that only one should do.
    pub async fn try_to_lead(&mut self) -> Result<bool> {
        if !self.is_leader {
            let query = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(LEADER_LOCK);
            self.is_leader = within(TIMEOUT, query.fetch_one(&mut self.connection)).await?;
        }
        Ok(self.is_leader)
    }

    /// Finds the replicas whose heartbeats have stopped, and closes their connections to free their locks.
    /// One that has closed all of those itself is found sooner. Any other is found only if the caller
    /// `is_steady`, which shows that the database has been there for heartbeats.
    pub async fn disconnect_the_dead(&mut self, is_steady: bool) -> Result<Vec<Id>> {
        let sql = "SELECT id, (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = id AND usename = current_user)
            FROM replicas WHERE $1 AND expires_at < now()
                OR expires_at - $2 BETWEEN pg_postmaster_start_time() AND now() - $3 AND NOT EXISTS (SELECT 1 FROM pg_stat_activity WHERE application_name = id)";
        let query = sqlx::query_as(sql).bind(is_steady).bind(LIFETIME).bind(RECONNECT_TIME);
        let dead: Vec<(String, i64)> =
            within(TIMEOUT, query.fetch_all(&mut self.connection)).await?;
        Ok(dead.into_iter().flat_map(|(id, _)| id.parse()).collect())
    }
}

impl Publisher {
    pub async fn send(&mut self, hint: &str) -> Result<()> {
        let query = sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(hint);
        within(TIMEOUT, query.execute(&mut self.0)).await.map(drop)
    }
}

impl Subscription {
    /// Waits for a hint. Each replica sends one with each heartbeat, so silence is an error too.
    pub async fn next(&mut self) -> Result<String> {
        let hint = within(LIFETIME, self.0.try_recv()).await?;
        hint.map(|it| it.payload().to_owned())
            .ok_or_else(|| Error::unavailable(DATABASE, "it has closed the connection"))
    }
}
