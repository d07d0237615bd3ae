use axum::{Extension, Json, extract::State, http::HeaderMap};

use super::{
    HubState, Who,
    extract::{Body, Path, Query},
};
use crate::{
    access::Caller,
    error::Result,
    store::{Decision, Deed, MachineFilter},
    types::{Applicant, Approval, GrantChange, Machine, MachineChange, RelayAddress, RelayPort},
};

pub async fn list(
    State(hub): HubState,
    Extension(who): Who,
    Query(filter): Query<MachineFilter>,
) -> Result<Json<Vec<Machine>>> {
    Ok(Json(hub.machines(filter).await?.into_iter().map(|it| as_seen_by(&who, it)).collect()))
}

pub async fn show(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
) -> Result<Json<Machine>> {
    Ok(Json(as_seen_by(&who, hub.machine(key).await?)))
}

pub async fn change(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
    Body(change): Body<MachineChange>,
) -> Result<Json<Machine>> {
    hub.change_machine(who.name, key, change).await.map(Json)
}

pub async fn change_grants(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
    Body(change): Body<GrantChange>,
) -> Result<Json<Machine>> {
    hub.change_grants(who.name, key, change).await.map(Json)
}

pub async fn revoke(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
) -> Result<Json<Machine>> {
    hub.revoke(who.name, key, i64::MAX).await.map(Json)
}

pub async fn relay_address(
    State(hub): HubState,
    Path(key): Path<String>,
    headers: HeaderMap,
) -> Result<Json<RelayAddress>> {
    Ok(Json(hub.relay_address(&hub.machine(key).await?.id, &headers).await))
}

pub async fn set_relay_port(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
    headers: HeaderMap,
    Body(port): Body<RelayPort>,
) -> Result<Json<RelayAddress>> {
    let machine = hub.machine(key).await?.id;
    hub.set_relay_port(machine.clone(), port.listen).await?;
    let (address, detail) = (
        hub.relay_address(&machine, &headers).await,
        port.listen.map_or("closed".into(), |it| it.to_string()),
    );
    hub.store
        .run(move |db| {
            db.record(Deed {
                who: &who.name,
                what: "relay-port.set",
                machine: Some(&machine),
                job: None,
                detail: &detail,
            })
        })
        .await?;
    Ok(Json(address))
}

pub async fn applicant(
    State(hub): HubState,
    Extension(who): Who,
    Path(code): Path<String>,
) -> Result<Json<Applicant>> {
    hub.use_code(who.token, code, None).await.map(Json)
}

pub async fn approve(
    State(hub): HubState,
    Extension(who): Who,
    Path(code): Path<String>,
    Body(approval): Body<Approval>,
) -> Result<Json<Applicant>> {
    hub.use_code(who.token, code, Some((who.name, Decision::Approve(approval)))).await.map(Json)
}

pub async fn deny(
    State(hub): HubState,
    Extension(who): Who,
    Path(code): Path<String>,
) -> Result<Json<Applicant>> {
    hub.use_code(who.token, code, Some((who.name, Decision::Deny))).await.map(Json)
}

/// A plugin is not told of other plugins.
fn as_seen_by(caller: &Caller, mut machine: Machine) -> Machine {
    machine.grants.retain(|plugin, _| caller.plugin.as_ref().is_none_or(|own| own == plugin));
    machine
}
