//! Holds the work that waits in the console to the rights that its callers have now.

use ac_console_api::{Role, Token};
use ac_console_store::{Db, Lane, Result, Rights, UnsentRequest, now, person_of};
use ac_protocol::{ErrorCode, Fault, job::Status};

use super::{auth::FIRST_OWNER, jobs::cancel, requests::AfterCommit};

/// Cancels what its caller could no longer ask for. It belongs in each transaction in which `by` may
/// have taken a right away.
pub(super) fn recheck(db: Db, after: &mut AfterCommit, by: &str) -> Result<()> {
    let db = db.unrestricted();
    after.has_access_changed = true;
    for lane in db.open_lanes()?.iter().filter(|it| it.by != FIRST_OWNER) {
        recheck_lane(db, after, by, lane)?;
    }
    let unsent = db.unsent_changes()?;
    for requests in unsent.chunk_by(|a, b| (&a.by, &a.machine) == (&b.by, &b.machine)) {
        let UnsentRequest { by: caller, machine, .. } = &requests[0];
        let role = rights_of(db, caller)?.map(|it| db.role_of(&it, machine)).transpose()?.flatten();
        if role >= Some(Role::Operator) || caller == FIRST_OWNER {
            continue;
        }
        for request in requests {
            if let Some(job) = request.job {
                cancel(db, after, by, &db.job_by_seq(job)?)?;
            } else {
                let fault = Fault::new(
                    ErrorCode::NotGranted,
                    "its caller lost their role before this was sent",
                );
                after.requests.push(db.refuse(request.seq, fault, Status::Cancelled, now())?);
            }
        }
    }
    Ok(())
}

fn recheck_lane(db: Db, after: &mut AfterCommit, by: &str, lane: &Lane) -> Result<()> {
    let rights = rights_of(db, &lane.by)?;
    let rights = rights.filter(|it| it.highest_role(None) >= Some(lane.role));
    let current = rights.map(|it| Lane { rights: Lane::limit_of(&it, lane.role), ..lane.clone() });
    if current.as_ref() == Some(lane) {
        return Ok(());
    }
    for (job, is_waiting) in db.open_jobs_of(lane)? {
        match &current {
            Some(lane) => db.move_to_lane(job, is_waiting, lane)?,
            None if is_waiting => cancel(db, after, by, &db.job_by_seq(job)?)?,
            None => db.make_last_attempt(job)?,
        }
    }
    Ok(())
}

/// A token that has merely expired keeps the work that it has asked for.
fn rights_of(db: Db, name: &str) -> Result<Option<Rights>> {
    let limit = db.token_named(name)?.map(|Token { role, .. }| role);
    let Some(address) = person_of(name) else { return Ok(limit.map(Rights::of_token)) };
    let roles = db.person(address)?.map(|it| it.person.roles).unwrap_or_default();
    let exists = !roles.is_empty() && (address == name || limit.is_some());
    Ok(exists.then(|| Rights { person: Some(address.into()), roles, limit }))
}
