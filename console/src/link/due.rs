//! Finds, in one look at the store, what should be sent to a machine now.

use std::collections::BTreeSet;

use ac_catalog::Catalog;
use ac_protocol::{DEADLINES, Grants, job};

use super::{
    binder::Binder,
    fleet::revoked,
    window::{Cost, Window},
};
use crate::{
    error::Result,
    hub::DEFAULT_WAIT,
    now,
    store::{CredentialRow, Db, OpenRequest, grants_frame},
};

/// Requests of one verb that are looked at in one go.
const BATCH: u32 = 64;

/// What a connection has sent, and learned, so far.
pub struct State {
    pub credential: CredentialRow,
    pub window: Window,
    /// The numbers of the requests that await their answers.
    pub open: Vec<i64>,
    /// The machine has answered a ping since each request up to this number was stored.
    pub confirmed: i64,
    /// The machine has just said that its queue is full.
    pub is_paused: bool,
}

pub struct Due {
    pub grants: Grants,
    pub bindings: Option<i64>,
    /// Cancels first, and then in their order.
    pub requests: Vec<(i64, Cost)>,
    /// The verbs whose confirmed jobs wait for a place in the machine's queue. That is as good as
    /// being in it, so they no longer expire.
    pub held_verbs: Vec<String>,
    /// Requests up to this number wait until the machine has answered a ping.
    pub to_confirm: Option<i64>,
    /// There may be more that there is room for.
    pub has_more: bool,
    /// There is more that there is no room for.
    pub backlog: bool,
}

pub fn find(db: Db, catalog: &Catalog, mut state: State) -> Result<Due> {
    if db.is_revoked(&state.credential)? {
        return Err(revoked().into());
    }
    let machine = db.machine(state.credential.machine.as_str())?;
    let (mut waiting, mut has_more) = (Vec::new(), false);
    for verb in db.open_verbs(&machine.id)? {
        let found = db.open_requests(&machine.id, &verb, &state.open, now(), BATCH)?;
        has_more |= found.len() == BATCH as usize;
        waiting.extend(found.into_iter().map(|request| (request, verb.clone())));
    }
    waiting.sort_by_key(|(request, verb)| (verb != job::CANCEL, request.seq));

    let accepted = if waiting.is_empty() { 0 } else { db.count_accepted_jobs(&machine.id)? };
    let offer = &machine.profile.offer;
    let keeps_deadlines = offer.features.iter().any(|it| it == DEADLINES);
    let (mut requests, mut held, mut to_confirm) = (Vec::new(), BTreeSet::new(), None);
    let newest = waiting.iter().map(|(request, _)| request.seq).max();
    let count = waiting.len();
    for (request, verb) in waiting {
        let declared = catalog.resolve(&verb);
        let cost = Cost {
            verb,
            bytes: request.bytes,
            waits: declared.waits,
            starts_job: declared.starts_job,
        };
        let has_place = match offer.draining {
            // A new job is sent, to be refused. One that was waiting here outlasts the drain.
            true => request.wait.is_some(),
            false => {
                !state.is_paused && state.window.has_room_for_job(&offer.limits, accepted as usize)
            }
        };
        if cost.starts_job && !request.is_sent && !has_place {
            held.insert(cost.verb);
        } else if declared.has_side_effects
            && needs_confirming(&request, state.confirmed, keeps_deadlines)
        {
            // Later requests keep their place behind it.
            to_confirm = newest;
            break;
        } else if state.window.has_room_for(&cost) {
            state.window.add(&cost);
            requests.push((request.seq, cost));
        }
    }

    let mut held_verbs = Vec::new();
    for verb in held {
        let Some((oldest, newest)) = db.expiring_requests(&machine.id, &verb)? else { continue };
        to_confirm = to_confirm.max(Some(newest).filter(|&seq| seq > state.confirmed));
        held_verbs.extend((oldest <= state.confirmed).then_some(verb));
    }
    Ok(Due {
        bindings: Binder::wanted(db, &machine)?,
        grants: grants_frame(machine.grants)?,
        has_more: has_more && !requests.is_empty(),
        backlog: has_more || requests.len() < count,
        requests,
        held_verbs,
        to_confirm,
    })
}

/// A machine that has frozen looks connected for a while, and once it has been sent a request only
/// it can say what became of that. So one is kept until the machine shows life, if its wait is
/// short or the machine would start it after its deadline.
fn needs_confirming(request: &OpenRequest, confirmed: i64, keeps_deadlines: bool) -> bool {
    !request.is_sent
        && request.seq > confirmed
        && request.wait.is_some_and(|wait| wait < DEFAULT_WAIT || !keeps_deadlines)
}
