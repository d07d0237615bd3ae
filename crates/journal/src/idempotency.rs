//! Idempotency records, which keep a resent request from taking effect twice.
//!
//! Their table and their settings call them receipts.

use ac_protocol::{Blob, ErrorCode, Id, Timestamp};
use rusqlite::{Result, Row};

use crate::{
    Db, Principal,
    database::{from_json, to_json},
};

/// How many records one transaction prunes, so that it stays short.
const PRUNE_BATCH: u32 = 2000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct IdempotencyKey {
    pub pairing: Principal,
    pub plugin: Id,
    pub id: Id,
}

/// A request that is about to take effect.
#[derive(Debug, Clone)]
pub struct RequestIdentity {
    pub key: IdempotencyKey,
    /// The hash of the verb and body. A tombstone has none, since its request has not arrived.
    pub digest: Option<[u8; 32]>,
    pub issued_at: Timestamp,
}

/// What is known of a request that took effect.
#[derive(Debug)]
pub enum IdempotencyRecord {
    /// The id was used with another verb or body.
    Mismatch,
    /// It began, and no answer was recorded.
    CutOff,
    Answered {
        body: Blob,
        code: Option<ErrorCode>,
    },
    /// It started the job of the same id.
    Job,
}

impl Db<'_> {
    pub fn idempotency_record(
        &self,
        identity: &RequestIdentity,
    ) -> Result<Option<IdempotencyRecord>> {
        let IdempotencyKey { pairing, plugin, id } = &identity.key;
        let sql = "SELECT digest = ?4, is_job, answer, code FROM receipts
                   WHERE pairing = ?1 AND plugin = ?2 AND id = ?3 AND digest IS NOT NULL";
        let read = |row: &Row| {
            Ok(match (row.get(0)?, row.get(1)?, row.get::<_, Option<Vec<u8>>>(2)?) {
                (false, ..) => IdempotencyRecord::Mismatch,
                (true, true, _) => IdempotencyRecord::Job,
                (true, false, Some(body)) => {
                    IdempotencyRecord::Answered { body: body.into(), code: from_json(row, 3)? }
                }
                (true, false, None) => IdempotencyRecord::CutOff,
            })
        };
        Ok(self.rows(sql, (pairing, plugin.as_str(), id.as_str(), identity.digest), read)?.pop())
    }

    /// Whether a record of this request could have been pruned.
    pub fn may_be_pruned(&self, identity: &RequestIdentity) -> Result<bool> {
        let sql = "SELECT 1 FROM pairings WHERE key = ? AND horizon >= ?";
        Ok(!self.rows(sql, (&identity.key.pairing, identity.issued_at), |_| Ok(()))?.is_empty())
    }

    /// The newest issue time among a pairing's pruned records.
    pub fn pruned_before(&self, pairing: &Principal) -> Result<Option<Timestamp>> {
        let sql = "SELECT horizon FROM pairings WHERE key = ?";
        Ok(self.rows(sql, [pairing], |row| row.get(0))?.pop().flatten())
    }

    /// Records that a request begins. Only a tombstone's record can have its key already.
    pub fn begin(&self, identity: &RequestIdentity, is_job: bool) -> Result<()> {
        let IdempotencyKey { pairing, plugin, id } = &identity.key;
        let sql = "INSERT INTO receipts (pairing, plugin, id, digest, issued_at, dated, is_job)
                   VALUES (?1, ?2, ?3, ?4, ?5, max(?5, ?6), ?7)
                   ON CONFLICT DO UPDATE SET digest = ?4, is_job = ?7, issued_at = max(issued_at, ?5)
                   WHERE digest IS NULL";
        let params = (
            pairing,
            plugin.as_str(),
            id.as_str(),
            identity.digest,
            identity.issued_at,
            ac_os::now(),
            is_job,
        );
        self.execute(sql, params).map(drop)
    }

    pub fn store_answer(
        &self,
        key: &IdempotencyKey,
        body: &[u8],
        code: Option<&ErrorCode>,
    ) -> Result<()> {
        let sql =
            "UPDATE receipts SET answer = ?, code = ? WHERE pairing = ? AND plugin = ? AND id = ?";
        self.execute(
            sql,
            (body, to_json(&code)?, &key.pairing, key.plugin.as_str(), key.id.as_str()),
        )
        .map(drop)
    }

    /// Prunes a batch of the records dated before `cutoff` or past the newest `keep`, and advances
    /// each pairing's watermark. A job's record stays as long as the job. Returns whether more may
    /// be due.
    pub fn prune_idempotency_records(&self, cutoff: Timestamp, keep: u32) -> Result<bool> {
        let sql = "DELETE FROM receipts WHERE rowid IN (
                       SELECT rowid FROM receipts AS r
                       WHERE dated <= max(?1, coalesce(
                           (SELECT dated FROM receipts ORDER BY dated DESC LIMIT 1 OFFSET ?2), ?1))
                       AND NOT EXISTS (SELECT 1 FROM jobs AS j
                           WHERE j.id = r.id AND j.pairing = r.pairing AND phase != 'deleted')
                       LIMIT ?3)
                   RETURNING pairing, plugin, id, issued_at";
        let pruned: Vec<(Principal, String, String, Timestamp)> =
            self.rows(sql, (cutoff, keep, PRUNE_BATCH), |row| row.try_into())?;
        for (pairing, plugin, id, issued_at) in &pruned {
            let sql = "INSERT INTO pairings (key, horizon) VALUES (?1, ?2)
                       ON CONFLICT DO UPDATE SET horizon = max(coalesce(horizon, ?2), ?2)";
            self.execute(sql, (pairing, issued_at))?;
            let sql = "DELETE FROM jobs WHERE id = ? AND pairing = ? AND job ->> 'plugin' = ?";
            self.execute(sql, (id, pairing, plugin))?;
        }
        Ok(pruned.len() == PRUNE_BATCH as usize)
    }

    /// The date of the oldest record after `cutoff`.
    pub fn next_idempotency_record_date(&self, cutoff: Timestamp) -> Result<Option<Timestamp>> {
        let sql = "SELECT min(dated) FROM receipts WHERE dated > ?";
        Ok(self.rows(sql, [cutoff], |row| row.get(0))?.pop().flatten())
    }
}
