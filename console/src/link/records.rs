//! Keeps the records of a machine's jobs within bounds, since a session holds every unfinished one.

use ac_protocol::{ErrorCode, Fault, Id, job::Job};

use crate::{
    bounds::{self, Bounds},
    error::Result,
    store::Store,
};

/// Once the records of a machine's unfinished jobs take this much, only plain ones are added.
const MAX_UNFINISHED_BYTES: u32 = 16 << 20;
const MAX_LEFT_OUT: usize = 500;
/// As a command's is, or that of any queued job.
const PLAIN: Bounds = Bounds { bytes: 2 << 10, values: 48, ..bounds::JOB };
/// It lacks an answer and a diff, and its approvals are few.
const UNFINISHED: Bounds = Bounds { values: 256, ..bounds::JOB };

/// Cuts a record that is past its bounds down to the job's state, and gives the size that it had.
pub async fn fit(store: &Store, machine: &Id, job: &mut Job) -> Result<usize> {
    let json = serde_json::to_vec(job)?;
    let verdict = if job.status.is_final() {
        // Of an honest record, only the paths that its patch lacks can be too many.
        job.diff.iter_mut().for_each(|diff| diff.left_out.truncate(MAX_LEFT_OUT));
        bounds::JOB.check(&serde_json::to_vec(job)?)
    } else if PLAIN.check(&json).is_ok() {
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
    if let Err(fault) = verdict {
        *job = bare(job, fault);
    }
    Ok(json.len())
}

fn bare(job: &Job, why: Fault) -> Job {
    let mut bare = Job::new(job.id.clone(), job.plugin.clone(), job.status, job.created_at);
    (bare.started_at, bare.ended_at) = (job.started_at, job.ended_at);
    (bare.exit_code, bare.error) = (job.exit_code, Some(why));
    bare
}
