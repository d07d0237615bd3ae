//! Extractors that refuse in the API's own JSON form.

use std::sync::Arc;

use ac_protocol::{ErrorCode, limits::MAX_BODY_BYTES};
use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    MAX_BYTES_IN_PLACE,
    access::Caller,
    blocking,
    body::Upload,
    error::{Error, Result},
    hub::Hub,
    server::MAX_FORM_BYTES,
    types::Role,
};

/// Verbs' bodies that are longer than [`MAX_BYTES_IN_PLACE`] and held at once. Others wait.
pub const MAX_LONG_REQUESTS: usize = 2;
/// With room for the fields around a verb's body.
const MAX_VERB_BYTES: usize = MAX_BODY_BYTES + 4096;

/// JSON, whatever the content type says. No body at all reads as `{}`.
pub struct Body<T, const MAX_BYTES: usize = MAX_FORM_BYTES>(pub T);
/// The same, and as long as a verb's may be. A long one comes with its turn to be in memory.
pub struct VerbBody<T>(pub T, pub Option<OwnedSemaphorePermit>);
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send + 'static, const MAX_BYTES: usize> FromRequest<S>
    for Body<T, MAX_BYTES>
{
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let mut upload = Upload::new(request.into_body());
        upload.read_all(MAX_BYTES).await?;
        parse(upload.into_bytes()).await.map(Self)
    }
}

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<Hub>> for VerbBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, hub: &Arc<Hub>) -> Result<Self> {
        let role = request.extensions().get::<Caller>().map(|caller| caller.role);
        let limit = if role > Some(Role::Viewer) { MAX_VERB_BYTES } else { MAX_FORM_BYTES };
        let (mut upload, mut turn) = (Upload::new(request.into_body()), None);
        upload.check_length(limit)?;
        if limit > MAX_BYTES_IN_PLACE && !upload.read_to(MAX_BYTES_IN_PLACE).await? {
            turn = Some(upload.await_turn(&hub.long_requests).await?);
        }
        upload.read_all(limit).await?;
        Ok(Self(parse(upload.into_bytes()).await?, turn))
    }
}

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        axum::extract::Path::from_request_parts(parts, state)
            .await
            .map(|path| Self(path.0))
            .map_err(invalid)
    }
}

impl<S: Sync + Send, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(invalid)
    }
}

async fn parse<T: DeserializeOwned + Send + 'static>(bytes: Vec<u8>) -> Result<T> {
    let is_large = bytes.len() > MAX_BYTES_IN_PLACE;
    let parse = move || {
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(invalid)
    };
    if is_large { blocking(parse).await } else { parse() }
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::refused(ErrorCode::Invalid, format!("invalid request: {cause}"))
}
