//! Handlers for machines, their relay ports and pairing requests.

use ac_console_api::{
    GrantChange, Machine, MachineChange, MachineFilter, PairingApproval, PairingRequest,
    RelayAddress, RelayPort, SharingChange,
};
use axum::{Extension, Json, http::HeaderMap};

use super::{
    App, AuthedCaller,
    extract::{Body, Path, Query},
};
use crate::{http::error::ApiResult, services::auth::Caller};

pub async fn list(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Query(filter): Query<MachineFilter>,
) -> ApiResult<Json<Vec<Machine>>> {
    Ok(Json(
        app.machines.list(filter).await?.into_iter().map(|it| as_seen_by(&caller, it)).collect(),
    ))
}

pub async fn show(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
) -> ApiResult<Json<Machine>> {
    Ok(Json(as_seen_by(&caller, app.machines.get_or_summary(key).await?)))
}

pub async fn change(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    Body(change): Body<MachineChange>,
) -> ApiResult<Json<Machine>> {
    Ok(Json(app.machines.change(caller.name, key, change).await?))
}

pub async fn change_grants(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    Body(change): Body<GrantChange>,
) -> ApiResult<Json<Machine>> {
    Ok(Json(app.machines.change_grants(caller.name, key, change).await?))
}

pub async fn revoke(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
) -> ApiResult<Json<Machine>> {
    Ok(Json(app.machines.revoke(caller.name, key, i64::MAX).await?))
}

pub async fn forget(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
) -> ApiResult<Json<Machine>> {
    let machine = app.machines.forget(caller.name, key).await?;
    app.relay_ports.replace(machine.id.clone(), None).await?;
    Ok(Json(machine))
}

pub async fn share(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    Body(change): Body<SharingChange>,
) -> ApiResult<Json<Machine>> {
    Ok(Json(app.machines.change_sharing(caller.name, key, change, true).await?))
}

pub async fn unshare(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    Body(change): Body<SharingChange>,
) -> ApiResult<Json<Machine>> {
    Ok(Json(app.machines.change_sharing(caller.name, key, change, false).await?))
}

pub async fn relay_address(
    Extension(app): App,
    Path(key): Path<String>,
    headers: HeaderMap,
) -> ApiResult<Json<RelayAddress>> {
    Ok(Json(app.relay_ports.address(&app.machines.get(key).await?.id, &headers).await))
}

pub async fn set_relay_port(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    headers: HeaderMap,
    Body(port): Body<RelayPort>,
) -> ApiResult<Json<RelayAddress>> {
    let machine = app.machines.get_owned(key).await?.id;
    app.relay_ports.set(caller.name, machine.clone(), port.listen).await?;
    Ok(Json(app.relay_ports.address(&machine, &headers).await))
}

pub async fn pairing_request(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(code): Path<String>,
) -> ApiResult<Json<PairingRequest>> {
    Ok(Json(app.pairing.find(&caller, code).await?))
}

pub async fn approve(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(code): Path<String>,
    Body(approval): Body<PairingApproval>,
) -> ApiResult<Json<PairingRequest>> {
    Ok(Json(app.pairing.approve(&caller, code, approval).await?))
}

pub async fn deny(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(code): Path<String>,
) -> ApiResult<Json<PairingRequest>> {
    Ok(Json(app.pairing.deny(&caller, code).await?))
}

/// Hides other plugins' grants from a plugin's token.
fn as_seen_by(caller: &Caller, mut machine: Machine) -> Machine {
    machine.grants.retain(|plugin, _| caller.plugin.as_ref().is_none_or(|own| own == plugin));
    machine
}
