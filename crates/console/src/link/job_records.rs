//! Limits the size of the job records that a machine reports, since a session holds every
//! unfinished one in memory.

use ac_console_store::{
    Result, Store,
    json_bounds::{self, JsonBounds},
};
use ac_protocol::{ErrorCode, Fault, Id, files::Artifacts, job::Job};

/// Once the records of a machine's unfinished jobs take this much, only small ones are accepted.
const MAX_UNFINISHED_BYTES: u32 = 16 << 20;
const MAX_LEFT_OUT: usize = 500;
/// Fits the record of a command, or of any queued job.
const SMALL: JsonBounds = JsonBounds { bytes: 2 << 10, values: 48, ..json_bounds::JOB };
/// Fits an unfinished coding job's record, which has no answer or diff yet and few approvals.
const UNFINISHED: JsonBounds = JsonBounds { values: 256, ..json_bounds::JOB };

/// Cuts an oversized record down to the job's state, and returns its original size.
pub async fn enforce_bounds(store: &Store, machine: &Id, job: &mut Job) -> Result<usize> {
    let json = serde_json::to_vec(job)?;
    let checked = if job.status.is_final() {
        // In a genuine record, only the list of paths that the patch leaves out can be too long.
        for diff in job.diff.iter_mut().chain(&mut job.turn_diff) {
            diff.left_out.truncate(MAX_LEFT_OUT);
        }
        json_bounds::JOB.check(&serde_json::to_vec(job)?)
    } else if SMALL.check(&json).is_ok() {
        Ok(())
    } else {
        let machine = machine.clone();
        match store.read(move |db| db.unfinished_bytes(&machine)).await? {
            ..MAX_UNFINISHED_BYTES => UNFINISHED.check(&json),
            _ => Err(Fault::new(
                ErrorCode::TooLarge,
                "the records of the machine's unfinished jobs take too much room",
            )),
        }
    };
    if let Err(fault) = checked {
        *job = minimal(job, fault);
    }
    Ok(json.len())
}

fn minimal(job: &Job, why: Fault) -> Job {
    let mut minimal = Job::new(job.id.clone(), job.plugin.clone(), job.status, job.created_at);
    minimal.started_at = job.started_at;
    minimal.ended_at = job.ended_at;
    minimal.exit_code = job.exit_code;
    minimal.retried_by.clone_from(&job.retried_by);
    minimal.artifacts = job.artifacts.as_ref().map(|all| {
        let mut artifacts = Artifacts::default();
        artifacts.manifest = all.manifest;
        artifacts.into()
    });
    minimal.error = Some(why);
    minimal
}
