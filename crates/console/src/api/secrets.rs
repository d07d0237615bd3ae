//! Handlers for secrets.

use ac_console_api::{NewSecret, Secret};
use axum::{Extension, Json};

use super::{
    App, AuthedCaller,
    extract::{Body, Path},
};
use crate::http::error::ApiResult;

/// Holds the longest value with every character escaped.
const MAX_BYTES: usize = 128 << 10;

pub async fn list(Extension(app): App) -> ApiResult<Json<Vec<Secret>>> {
    Ok(Json(app.secrets.list().await?))
}

pub async fn set(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewSecret, MAX_BYTES>,
) -> ApiResult<Json<Secret>> {
    Ok(Json(app.secrets.set(caller.name, new).await?))
}

pub async fn remove(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(name): Path<String>,
) -> ApiResult<Json<Secret>> {
    Ok(Json(app.secrets.remove(caller.name, name).await?))
}
