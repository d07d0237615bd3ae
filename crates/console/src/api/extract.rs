//! Extractors that refuse in the API's own JSON form.

use std::sync::Arc;

use ac_console_api::Role;
use ac_console_store::Error;
use ac_os::thread::blocking;
use ac_protocol::{ErrorCode, limits::MAX_BODY_BYTES};
use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    MAX_INLINE_BYTES,
    http::{
        MAX_FORM_BYTES,
        body::Upload,
        error::{ApiError, ApiResult},
    },
    services::auth::Caller,
    state::AppState,
};

/// With room for the fields around a verb's body.
const MAX_VERB_BYTES: usize = MAX_BODY_BYTES + 4096;

/// JSON, whatever the content type says. No body at all reads as `{}`.
pub struct Body<T, const MAX_BYTES: usize = MAX_FORM_BYTES>(pub T);
/// JSON up to the size of a verb's body. A large one comes with its permit to be in memory.
pub struct VerbBody<T>(pub T, pub Option<OwnedSemaphorePermit>);
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send + 'static, const MAX_BYTES: usize> FromRequest<S>
    for Body<T, MAX_BYTES>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let mut upload = Upload::new(request.into_body());
        upload.read_all(MAX_BYTES).await?;
        parse(upload.into_bytes()).await.map(Self)
    }
}

impl<S: Sync + Send, T: DeserializeOwned + Send + 'static> FromRequest<S> for VerbBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let app = request.extensions().get::<Arc<AppState>>().cloned();
        let app = app.expect("the route table adds it to every request");
        let role = request.extensions().get::<Caller>().map(|caller| caller.role);
        let limit = if role > Some(Role::Viewer) { MAX_VERB_BYTES } else { MAX_FORM_BYTES };
        let mut upload = Upload::new(request.into_body());
        let mut slot = None;
        upload.check_length(limit)?;
        if limit > MAX_INLINE_BYTES && !upload.read_to(MAX_INLINE_BYTES).await? {
            slot = Some(upload.acquire_slot(&app.large_requests).await?);
        }
        upload.read_all(limit).await?;
        Ok(Self(parse(upload.into_bytes()).await?, slot))
    }
}

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        axum::extract::Path::from_request_parts(parts, state)
            .await
            .map(|path| Self(path.0))
            .map_err(invalid)
    }
}

impl<S: Sync + Send, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(invalid)
    }
}

async fn parse<T: DeserializeOwned + Send + 'static>(bytes: Vec<u8>) -> ApiResult<T> {
    let is_large = bytes.len() > MAX_INLINE_BYTES;
    let parse = move || {
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(invalid)
    };
    if is_large { blocking(parse).await } else { parse() }
}

fn invalid(cause: impl std::fmt::Display) -> ApiError {
    ApiError(Error::refused(ErrorCode::Invalid, format!("invalid request: {cause}")))
}
