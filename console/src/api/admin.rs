use ac_protocol::{ErrorCode, Id};
use axum::{Extension, Json, extract::State, http::HeaderMap};

use super::{
    HubState, Who,
    extract::{Body, Path, Query},
};
use crate::{
    access::bearer,
    error::{Error, Result},
    ledger::LedgerQuery,
    store::ActionFilter,
    types::{
        Action, Count, Enrolment, Ledger, LoginLink, NewEnrolment, NewLoginLink, NewNotifier,
        NewToken, Notifier, Token,
    },
};

pub async fn usage(State(hub): HubState, Query(query): Query<LedgerQuery>) -> Result<Json<Ledger>> {
    hub.ledger(query).await.map(Json)
}

pub async fn rebuild_usage(
    State(hub): HubState,
    Query(query): Query<LedgerQuery>,
) -> Result<Json<Ledger>> {
    hub.clear_ledger().await?;
    hub.ledger(query).await.map(Json)
}

pub async fn activity(
    State(hub): HubState,
    Query(filter): Query<ActionFilter>,
) -> Result<Json<Vec<Action>>> {
    hub.store.read(move |db| db.actions(&filter)).await.map(Json)
}

pub async fn login_link(
    State(hub): HubState,
    Extension(who): Who,
    headers: HeaderMap,
    Body(new): Body<NewLoginLink>,
) -> Result<Json<LoginLink>> {
    if bearer(&headers).is_none() {
        let message = "that takes a token, or a session could renew itself for ever";
        return Err(Error::refused(ErrorCode::NotGranted, message));
    }
    hub.login_link(who, new.name, hub.site.base(&headers)).await.map(Json)
}

pub async fn enrol(
    State(hub): HubState,
    Extension(who): Who,
    Body(new): Body<NewEnrolment>,
) -> Result<Json<Enrolment>> {
    hub.enrol(who, new).await.map(Json)
}

pub async fn revoke_enrolments(State(hub): HubState, Extension(who): Who) -> Result<Json<Count>> {
    Ok(Json(Count { count: hub.revoke_enrolments(who.name).await? }))
}

pub async fn tokens(State(hub): HubState) -> Result<Json<Vec<Token>>> {
    hub.store.read(|db| db.tokens()).await.map(Json)
}

pub async fn add_token(
    State(hub): HubState,
    Extension(who): Who,
    Body(new): Body<NewToken>,
) -> Result<Json<Token>> {
    hub.add_token(who.name, new).await.map(Json)
}

pub async fn revoke_token(
    State(hub): HubState,
    Extension(who): Who,
    Path(name): Path<Id>,
) -> Result<Json<Token>> {
    hub.revoke_token(who.name, name).await.map(Json)
}

pub async fn notifiers(State(hub): HubState) -> Result<Json<Vec<Notifier>>> {
    hub.notifiers().await.map(Json)
}

pub async fn add_notifier(
    State(hub): HubState,
    Extension(who): Who,
    Body(new): Body<NewNotifier>,
) -> Result<Json<Notifier>> {
    hub.add_notifier(who.name, new).await.map(Json)
}

pub async fn test_notifier(State(hub): HubState, Path(name): Path<Id>) -> Result<Json<Notifier>> {
    hub.test_notifier(name).await.map(Json)
}

pub async fn remove_notifier(
    State(hub): HubState,
    Extension(who): Who,
    Path(name): Path<Id>,
) -> Result<Json<Notifier>> {
    hub.remove_notifier(who.name, name).await.map(Json)
}
