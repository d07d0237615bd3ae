//! Extractors that refuse in the API's own JSON form.

use ac_protocol::ErrorCode;
use axum::{
    extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    MAX_BYTES_IN_PLACE, blocking,
    error::{Error, Result},
    server::MAX_FORM_BYTES,
};

/// JSON, whatever the content type says. No body at all reads as `{}`.
pub struct Body<T, const MAX_BYTES: usize = MAX_FORM_BYTES>(pub T);
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send + 'static, const MAX_BYTES: usize> FromRequest<S>
    for Body<T, MAX_BYTES>
{
    type Rejection = Error;

    async fn from_request(mut request: Request, state: &S) -> Result<Self> {
        DefaultBodyLimit::max(MAX_BYTES).apply(&mut request);
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| {
                match rejection.status() {
                    StatusCode::PAYLOAD_TOO_LARGE => {
                        Error::refused(ErrorCode::TooLarge, "the request's body is too large")
                    }
                    _ => invalid(rejection),
                }
            })?;
        let is_large = bytes.len() > MAX_BYTES_IN_PLACE;
        let parse = move || {
            serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(invalid)
        };
        if is_large { blocking(parse).await } else { parse() }.map(Self)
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

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::refused(ErrorCode::Invalid, format!("invalid request: {cause}"))
}
