//! Handlers for usage, the audit log, tokens, enrolments and notifiers.

use ac_console_api::{
    AuditEntry, AuditFilter, Count, Enrolment, LoginLink, NewEnrolment, NewLoginLink, NewNotifier,
    NewToken, Notifier, Token, TokenHolder, UsageQuery, UsageReport,
};
use ac_console_store::Error;
use ac_protocol::{ErrorCode, Id};
use axum::{Extension, Json, http::HeaderMap};

use super::{
    App, AuthedCaller,
    extract::{Body, Path, Query},
};
use crate::{http::error::ApiResult, services::auth::bearer};

pub async fn usage(
    Extension(app): App,
    Query(query): Query<UsageQuery>,
) -> ApiResult<Json<UsageReport>> {
    Ok(Json(app.usage.report(query).await?))
}

pub async fn rebuild_usage(
    Extension(app): App,
    Query(query): Query<UsageQuery>,
) -> ApiResult<Json<UsageReport>> {
    app.usage.clear().await?;
    Ok(Json(app.usage.report(query).await?))
}

pub async fn activity(
    Extension(app): App,
    Query(filter): Query<AuditFilter>,
) -> ApiResult<Json<Vec<AuditEntry>>> {
    Ok(Json(app.reporting.audit_entries(filter).await?))
}

pub async fn login_link(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    headers: HeaderMap,
    Body(new): Body<NewLoginLink>,
) -> ApiResult<Json<LoginLink>> {
    if bearer(&headers).is_none() {
        let message = "that takes a token, or a session could renew itself for ever";
        return Err(Error::refused(ErrorCode::NotGranted, message).into());
    }
    Ok(Json(app.tokens.login_link(caller, new.name, app.endpoint.base(&headers)).await?))
}

pub async fn enrol(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewEnrolment>,
) -> ApiResult<Json<Enrolment>> {
    Ok(Json(app.tokens.enrol(caller, new).await?))
}

pub async fn revoke_enrolments(
    Extension(app): App,
    Extension(caller): AuthedCaller,
) -> ApiResult<Json<Count>> {
    Ok(Json(Count { count: app.tokens.revoke_enrolments(caller.name).await? }))
}

pub async fn tokens(Extension(app): App) -> ApiResult<Json<Vec<Token>>> {
    Ok(Json(app.tokens.list().await?))
}

pub async fn add_token(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewToken>,
) -> ApiResult<Json<Token>> {
    Ok(Json(app.tokens.add(caller, new).await?))
}

pub async fn revoke_token(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(name): Path<Id>,
    Body(TokenHolder { person }): Body<TokenHolder>,
) -> ApiResult<Json<Token>> {
    Ok(Json(app.tokens.revoke(caller.name, name, person).await?))
}

pub async fn notifiers(Extension(app): App) -> ApiResult<Json<Vec<Notifier>>> {
    Ok(Json(app.notifiers.list().await?))
}

pub async fn add_notifier(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewNotifier>,
) -> ApiResult<Json<Notifier>> {
    Ok(Json(app.notifiers.add(caller, new).await?))
}

pub async fn test_notifier(Extension(app): App, Path(name): Path<Id>) -> ApiResult<Json<Notifier>> {
    Ok(Json(app.notifiers.test(name).await?))
}

pub async fn remove_notifier(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(name): Path<Id>,
) -> ApiResult<Json<Notifier>> {
    Ok(Json(app.notifiers.remove(caller.name, name).await?))
}
