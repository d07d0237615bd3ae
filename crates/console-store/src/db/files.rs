//! Which blobs the console keeps, and for whom.

use std::{collections::BTreeSet, time::Duration};

use ac_protocol::{
    ErrorCode, Timestamp,
    files::{BlobRef, Manifest},
};

use super::{Db, JobRow, logs::unsigned};
use crate::{Error, Result, Retention, after};

/// How long an upload that no job has used is kept, finished or not.
pub const UPLOAD_AGE: Duration = Duration::from_secs(24 * 3600);
/// Such an upload is kept this long even where room is short.
const UPLOAD_GRACE: Duration = Duration::from_secs(600);
const BATCH: u32 = 1000;
/// SQL for the size of the blobs that only unfinished uploads have.
const PENDING_UPLOAD_BYTES: &str = "SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
    SELECT size FROM manifests CROSS JOIN manifest_blobs ON manifest = manifests.name CROSS JOIN blobs ON blobs.name = blob
    WHERE NOT is_complete AND keep_until > 0 GROUP BY blob, size, uses HAVING count(*) = uses)";

/// SQL for a row of `manifests` that nothing needs at the time ?1.
const IS_UNUSED: &str = "keep_until <= ?1
    AND NOT EXISTS (SELECT 1 FROM job_uses WHERE name = manifests.name AND kind != 'secret')
    AND NOT EXISTS (SELECT 1 FROM schedule_uses WHERE name = manifests.name)";

impl Db<'_> {
    /// Expects the blobs of a manifest. They may never come, so they displace only other unfinished
    /// uploads, which together may take as much room as all else.
    pub fn add_upload(
        self,
        name: BlobRef,
        manifest: &Manifest,
        retention: &Retention,
        now: Timestamp,
    ) -> Result<()> {
        let limit = retention.max_file_bytes;
        self.add_manifest(name, manifest, after(now, UPLOAD_AGE))?;
        let sql = "INSERT INTO blob_senders SELECT blob, ?, false FROM manifest_blobs WHERE manifest = ? ON CONFLICT DO NOTHING";
        self.execute(sql, (self.requester.map(|it| &it.name), name.to_string()))?;
        while self.blob_bytes()? > limit && self.pending_upload_bytes()? > limit {
            let sql = format!(
                "DELETE FROM manifests WHERE name = (SELECT name FROM manifests
                    WHERE NOT is_complete AND {IS_UNUSED} AND name != ?2 ORDER BY keep_until LIMIT 1)"
            );
            if self.execute(&sql, (Timestamp::MAX, name.to_string()))? == 0 {
                return Err(no_room("the console's --max-files", limit));
            }
        }
        Ok(())
    }

    /// Records that an upload is durably stored, and makes room for it.
    pub fn finish_upload(self, name: BlobRef, retention: &Retention, now: Timestamp) -> Result<()> {
        self.complete_manifest(name)?;
        self.prove_blob(name)?;
        self.make_room_for_blobs(retention.max_file_bytes, now)
    }

    /// Reserves room for the artifacts of a job that is about to end.
    pub fn add_artifacts(
        self,
        row: &JobRow,
        name: BlobRef,
        manifest: &Manifest,
        retention: &Retention,
        now: Timestamp,
    ) -> Result<()> {
        self.add_manifest(name, manifest, 0)?;
        self.drop_artifacts(row.seq)?;
        self.execute(
            "INSERT INTO job_uses VALUES (?, 'arriving', ?)",
            (row.seq, name.to_string()),
        )?;
        if row.view.started_by.is_none() {
            self.limit_unasked_artifacts(row, retention.agent_initiated_file_share(), now)?;
        }
        self.make_room_for_blobs(retention.max_file_bytes, now)
    }

    pub fn drop_artifacts(self, job: i64) -> Result<()> {
        let sql = "DELETE FROM job_uses WHERE job = ? AND kind IN ('arriving', 'artifacts')";
        self.execute(sql, [job]).map(drop)
    }

    /// Records that a job's artifacts have all arrived. Only then can they be read, and be given to
    /// a later job as they are.
    pub fn complete_artifacts(self, job: i64, name: BlobRef) -> Result<()> {
        self.execute(
            "UPDATE job_uses SET kind = 'artifacts' WHERE job = ? AND kind = 'arriving'",
            [job],
        )?;
        self.complete_manifest(name)
    }

    /// Those of these blobs that the caller must upload even if the console has them. Otherwise a
    /// digest would tell what is on the machines that the caller may not see, and give its content.
    pub fn unproven_blobs(
        self,
        blobs: impl IntoIterator<Item = BlobRef>,
    ) -> Result<BTreeSet<BlobRef>> {
        let mut unproven = BTreeSet::new();
        if self.sees_everything()? {
            return Ok(unproven);
        }
        for blob in blobs {
            let sql = "SELECT has_sent FROM blob_senders WHERE blob = ? AND sender = ?";
            if self.count(sql, (blob.to_string(), self.requester.map(|it| &it.name)))? == 0 {
                unproven.insert(blob);
            }
        }
        Ok(unproven)
    }

    /// Records that the caller has shown that they have a blob's content.
    pub fn prove_blob(self, blob: BlobRef) -> Result<()> {
        let sql = "INSERT INTO blob_senders SELECT name, ?, true FROM blobs WHERE name = ? ON CONFLICT (blob, sender) DO UPDATE SET has_sent = true";
        self.execute(sql, (self.requester.map(|it| &it.name), blob.to_string())).map(drop)
    }

    /// Whether the caller has sent a manifest with all its files, or can see a job that has it.
    pub(super) fn may_use_manifest(self, name: BlobRef) -> Result<bool> {
        if self.unproven_blobs([name])?.is_empty() {
            return Ok(true);
        }
        let sql = format!(
            "SELECT 1 FROM job_uses INDEXED BY job_uses_by_manifest CROSS JOIN jobs ON seq = job_uses.job
            WHERE name = ? AND kind != 'secret' AND kind != 'arriving' AND ({} OR machine IS NULL AND ?) LIMIT 1",
            self.looking_only().visible("+machine")?
        );
        Ok(self.count(&sql, (name.to_string(), self.console_role().is_some()))? > 0)
    }

    /// Records that all of a manifest's blobs are durably stored.
    fn complete_manifest(self, name: BlobRef) -> Result<()> {
        self.execute("UPDATE manifests SET is_complete = true WHERE name = ?", [name.to_string()])
            .map(drop)
    }

    /// Whether some manifest has a blob.
    pub fn wants_blob(self, blob: BlobRef) -> Result<bool> {
        Ok(self.count("SELECT uses FROM blobs WHERE name = ?", [blob.to_string()])? > 0)
    }

    /// Whether the caller may upload a blob. For one who may not see everything, the answer must not
    /// tell whether someone else has that blob.
    pub fn is_offered(self, blob: BlobRef) -> Result<bool> {
        if self.sees_everything()? {
            return self.wants_blob(blob);
        }
        let sql = "SELECT 1 FROM blob_senders WHERE blob = ? AND sender = ?";
        Ok(self.count(sql, (blob.to_string(), self.requester.map(|it| &it.name)))? > 0
            && self.wants_blob(blob)?)
    }

    /// Whether a blob is one of a job's artifacts or their manifest, and is still kept.
    pub fn is_artifact(self, job: i64, blob: BlobRef) -> Result<bool> {
        let sql = "SELECT 1 FROM job_uses CROSS JOIN manifest_blobs ON manifest = name
            WHERE job = ? AND kind = 'artifacts' AND blob = ?";
        Ok(self.count(sql, (job, blob.to_string()))? > 0)
    }

    /// The size of the blobs that are kept or expected.
    pub fn blob_bytes(self) -> Result<u64> {
        self.total("SELECT blob_bytes FROM console")
    }

    pub fn delete_unused_manifests(self, now: Timestamp) -> Result<()> {
        self.execute(&format!("DELETE FROM manifests WHERE {IS_UNUSED}"), [now]).map(drop)
    }

    /// Lists a blob that was found on the disk for removal, unless some manifest has it.
    pub fn note_blob(self, blob: BlobRef) -> Result<()> {
        self.execute("INSERT INTO blobs VALUES (?, 0) ON CONFLICT DO NOTHING", [blob.to_string()])
            .map(drop)
    }

    /// Forgets some of the blobs that no manifest has, and returns them.
    pub(crate) fn forget_unused_blobs(self) -> Result<Vec<BlobRef>> {
        let sql = "DELETE FROM blobs WHERE name IN (SELECT name FROM blobs WHERE uses = 0 LIMIT ?) RETURNING name";
        let names = self.all(sql, [BATCH], |row| row.get::<String>(0))?;
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }

    fn sees_everything(self) -> Result<bool> {
        Ok(self.console_role().is_some() && self.looking_only().visible_machines()?.is_all())
    }

    fn add_manifest(self, name: BlobRef, manifest: &Manifest, keep_until: Timestamp) -> Result<()> {
        let key = name.to_string();
        let sql = "UPDATE manifests SET keep_until = CASE WHEN keep_until > ?1 THEN keep_until ELSE ?1 END WHERE name = ?2";
        if self.execute(sql, (keep_until, &key))? > 0 {
            return Ok(());
        }
        let sql = "INSERT INTO manifests (name, bytes, keep_until) VALUES (?, ?, ?)";
        self.execute(sql, (&key, manifest.bytes().cast_signed(), keep_until))?;
        // A blob's name ends in its size, after a digest of 64 digits and a dash.
        let sql = "INSERT INTO manifest_blobs SELECT ?, value, CAST(substr(value, 66) AS BIGINT) FROM json_each(?)";
        let blobs = BTreeSet::from_iter(manifest.blobs().chain([name]).map(|it| it.to_string()));
        self.execute(sql, (&key, serde_json::to_string(&blobs)?)).map(drop)
    }

    fn pending_upload_bytes(self) -> Result<u64> {
        self.total(PENDING_UPLOAD_BYTES)
    }

    /// Removes the files of the oldest ended jobs until the rest fit. If they never would, the
    /// transaction fails and nothing is removed.
    fn make_room_for_blobs(self, limit: u64, now: Timestamp) -> Result<()> {
        if self.blob_bytes()? <= limit {
            return Ok(());
        }
        let sql = format!("DELETE FROM manifests WHERE is_complete AND {IS_UNUSED}");
        self.execute(&sql, [after(now, UPLOAD_AGE - UPLOAD_GRACE)])?;
        let unfinished = self.pending_upload_bytes()?;
        while self.blob_bytes()? > limit.saturating_add(unfinished) {
            let sql = "SELECT seq FROM job_uses CROSS JOIN jobs ON seq = job_uses.job
                WHERE kind != 'secret' AND ended ORDER BY job_uses.job LIMIT 1";
            let oldest = self.first(sql, [], |row| row.get(0))?;
            self.release_files(
                oldest.ok_or_else(|| no_room("the console's --max-files", limit))?,
                now,
            )?;
        }
        Ok(())
    }

    /// A machine can invent any number of jobs, and theirs must not push out everyone else's files.
    fn limit_unasked_artifacts(self, row: &JobRow, share: u64, now: Timestamp) -> Result<()> {
        let sql = "SELECT seq, bytes, ended FROM job_uses CROSS JOIN jobs ON seq = job_uses.job JOIN manifests USING (name)
            WHERE machine = ? AND started_by IS NULL AND kind IN ('arriving', 'artifacts') ORDER BY seq";
        let machine = row.view.machine.as_ref().map(|id| id.as_str());
        let held: Vec<(i64, u64, bool)> =
            self.all(sql, [machine], |row| Ok((row.get(0)?, unsigned(row, 1)?, row.get(2)?)))?;
        let mut total: u64 = held.iter().map(|it| it.1).sum();
        let mut ended = held.into_iter().filter(|it| it.2);
        while total > share {
            let full = || no_room("one machine's share for its own schedules", share);
            let (job, bytes, _) = ended.next().ok_or_else(full)?;
            self.release_files(job, now)?;
            total -= bytes;
        }
        Ok(())
    }

    fn release_files(self, job: i64, now: Timestamp) -> Result<()> {
        let sql = "DELETE FROM job_uses WHERE job = ? AND kind != 'secret' RETURNING name";
        for name in self.all(sql, [job], |row| row.get::<String>(0))? {
            self.execute(
                &format!("DELETE FROM manifests WHERE {IS_UNUSED} AND name = ?2"),
                (now, name),
            )?;
        }
        Ok(())
    }
}

fn no_room(limit: &str, bytes: u64) -> Error {
    Error::refused(ErrorCode::TooLarge, format!("the files do not fit in {limit} of {bytes} bytes"))
}
