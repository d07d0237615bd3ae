//! Jobs' patches, which are fetched when a job ends and kept so that they can be read while its
//! machine is offline.
//!
//! A patch is asked for by a stored request with no deadline, so it comes after any restart, or when
//! the machine next connects. The answer to anyone else's `jobs.diff` is kept as well.

use ac_protocol::{
    ErrorCode, Id, Timestamp,
    coding::{self, Content, Diff, DiffRequest, DiffScope},
    frame::Answer,
    job::Job,
};

use super::{Db, JobRow, Submission, id};
use crate::{Error, Result, json_bounds};

/// Begins the id of each request that the console makes for itself.
const OWN_REQUEST: &str = "stored-diff.";

impl Db<'_> {
    /// Reads a job's patch, if the console has it.
    pub fn diff(self, row: &JobRow, scope: DiffScope) -> Result<Option<Content>> {
        let job = &row.view.job;
        if summary(job, scope).is_some_and(|diff| diff.file_count == 0) {
            return Ok(Some(Content::new(Vec::new().into(), false)));
        }
        let sql = "SELECT patch, masked FROM diffs WHERE job = ? AND is_turn = ?";
        self.first(sql, (row.seq, stored_scope(job, scope) == DiffScope::Turn), |row| {
            Ok(Content::new(row.get::<Vec<u8>>(0)?.into(), row.get(1)?))
        })
    }

    /// Asks for the patches of a job that has just ended.
    pub(super) fn request_diffs(self, row: &JobRow, job: &Job, now: Timestamp) -> Result<()> {
        for (scope, name) in [(DiffScope::Total, "total"), (DiffScope::Turn, "turn")] {
            let has_patch = summary(job, scope).is_some_and(|diff| diff.file_count > 0);
            let id = format!("{OWN_REQUEST}{}.{name}", ac_os::new_id()).parse();
            let (Ok(id), true) = (id, has_patch && stored_scope(job, scope) == scope) else {
                continue;
            };
            let input = DiffRequest::new(row.remote_id.clone(), scope);
            let request = Submission {
                by: String::new(),
                machine: row.machine()?.clone(),
                // Its plugin has the grant that reading the patch needs.
                plugin: job.plugin.clone(),
                id,
                verb: coding::DIFF.into(),
                body: serde_json::to_string(&input)?.into(),
                requires: input.scope.map(|_| DiffRequest::SCOPE.to_owned()).into_iter().collect(),
                is_read: true,
                signature: None,
                wait: None,
            };
            match self.submit(&request, now) {
                // The job must end all the same. Its patch is fetched when someone asks for it.
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Keeps the patch in a stored answer, if it is one and has at most `max_bytes`. Returns how many
    /// bytes that adds.
    pub fn keep_diff(self, request: i64, answer: &Answer, max_bytes: u64) -> Result<u64> {
        let sql = "SELECT machine, CAST(body AS TEXT) FROM requests WHERE seq = ? AND verb = ?";
        let asked = self
            .first(sql, (request, coding::DIFF), |row| Ok((id(row, 0)?, row.get::<String>(1)?)))?;
        let Some((machine, input)) = asked.filter(|_| answer.code.is_none()) else { return Ok(0) };
        let Ok(DiffRequest { id, scope, .. }) = serde_json::from_str(&input) else { return Ok(0) };
        let Some(row) = self.job_of_machine(&machine, &id)? else { return Ok(0) };
        let Ok(patch) = json_bounds::PANEL.parse::<Content>(&answer.body) else { return Ok(0) };
        let scope = scope.unwrap_or_default();
        let bytes = patch.data.len() as u64;
        if summary(&row.view.job, scope).is_none() || row.view.log_expired || bytes > max_bytes {
            return Ok(0);
        }
        let is_turn = stored_scope(&row.view.job, scope) == DiffScope::Turn;
        let sql = "INSERT INTO diffs VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
        if bytes == 0 || self.execute(sql, (row.seq, is_turn, patch.masked, &*patch.data))? == 0 {
            return Ok(0);
        }
        let sql = "UPDATE jobs SET diff_bytes = diff_bytes + ? WHERE seq = ?";
        self.execute(sql, (bytes.cast_signed(), row.seq)).map(|_| bytes)
    }
}

/// Whether the console has asked for a patch for itself, so that nobody will read the answer.
pub(super) fn is_own_request(verb: &str, id: &Id) -> bool {
    verb == coding::DIFF && id.as_str().starts_with(OWN_REQUEST)
}

pub fn diff_not_stored(job: &Id) -> Error {
    let message = format!("the console does not have that patch of job {job}; ask its machine");
    Error::refused(ErrorCode::NotFound, message)
}

/// The summary of a patch that the job's machine can give.
fn summary(job: &Job, scope: DiffScope) -> Option<&Diff> {
    let diff = match scope {
        DiffScope::Total => &job.diff,
        DiffScope::Turn => &job.turn_diff,
    };
    diff.as_deref().filter(|diff| diff.error.is_none() && job.status.is_final())
}

/// A first turn is the whole of its conversation, so its patch is stored once.
fn stored_scope(job: &Job, scope: DiffScope) -> DiffScope {
    let is_first = job.part_of.is_none() && job.turn_diff == job.diff;
    if is_first { DiffScope::Total } else { scope }
}

#[cfg(test)]
mod tests {
    use ac_protocol::job::Status;

    use super::*;

    #[test]
    fn only_a_first_turn_shares_one_patch_between_its_scopes() {
        let mut job = Job::new(Id::console_plugin(), Id::console_plugin(), Status::Done, 0);
        job.diff = Some(Box::default());
        assert_eq!(stored_scope(&job, DiffScope::Turn), DiffScope::Turn, "it has no turn's diff");
        job.turn_diff = job.diff.clone();
        assert_eq!(stored_scope(&job, DiffScope::Turn), DiffScope::Total);
        // Equal counts of lines do not make equal patches.
        job.part_of = "first".parse().ok();
        assert_eq!(stored_scope(&job, DiffScope::Turn), DiffScope::Turn);
    }
}
