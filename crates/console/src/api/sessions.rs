//! Handlers for sessions, and for the consent that gives one to a command line or an MCP client.

use ac_console_api::{McpConsent, Redirection, Session, SignInRequest};
use ac_protocol::Id;
use axum::{Extension, Json, http::HeaderMap};

use super::{
    App, AuthedCaller,
    extract::{Body, Path},
};
use crate::http::error::ApiResult;

pub async fn list(
    Extension(app): App,
    Extension(caller): AuthedCaller,
) -> ApiResult<Json<Vec<Session>>> {
    Ok(Json(app.sessions.list(&caller).await?))
}

pub async fn end(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
) -> ApiResult<Json<Session>> {
    Ok(Json(app.sessions.end(&caller, id).await?))
}

pub async fn approve(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(code): Path<String>,
) -> ApiResult<Json<SignInRequest>> {
    Ok(Json(app.sessions.decide_sign_in(&caller, code, true).await?))
}

pub async fn deny(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(code): Path<String>,
) -> ApiResult<Json<SignInRequest>> {
    Ok(Json(app.sessions.decide_sign_in(&caller, code, false).await?))
}

pub async fn authorize(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    headers: HeaderMap,
    Body(consent): Body<McpConsent>,
) -> ApiResult<Json<Redirection>> {
    Ok(Json(app.mcp.approve(&caller, consent, &app.endpoint.base(&headers)).await?))
}
