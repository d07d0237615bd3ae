//! Handlers for the files that are sent to jobs, and for artifacts.

use ac_console_api::{ArtifactList, BlobState, FilesState};
use ac_protocol::{
    Id,
    files::{BlobRef, MAX_MANIFEST_BYTES, Manifest},
};
use axum::{
    Extension, Json,
    body::Body,
    extract::{FromRequest, Request},
    http::header,
    response::{IntoResponse, Response},
};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use super::{
    App, AuthedCaller, extract,
    extract::{Path, Query},
    route_table::{Described, describe_answer},
};
use crate::{
    MAX_INLINE_BYTES,
    http::{
        body::Upload,
        error::{ApiError, ApiResult},
    },
};

const BYTES: &str = "application/octet-stream";

/// A body that is read as it is: a manifest's JSON, whose exact bytes name it, or a piece of a blob.
pub struct RawBody<const IS_MANIFEST: bool>(Upload);

pub struct Download(Response);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UploadQuery {
    /// Where in the blob this piece starts.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DownloadQuery {
    /// Bytes to skip.
    #[serde(default)]
    offset: u64,
    /// What a browser should save it as.
    name: Option<String>,
}

pub async fn offer(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    RawBody(mut body): RawBody<true>,
) -> ApiResult<Json<FilesState>> {
    body.check_length(MAX_MANIFEST_BYTES)?;
    let mut _slot = None;
    if !body.read_to(MAX_INLINE_BYTES).await? {
        _slot = Some(body.acquire_slot(&app.large_requests).await?);
    }
    body.read_all(MAX_MANIFEST_BYTES).await?;
    Ok(Json(app.files.offer(&caller, body.into_bytes()).await?))
}

pub async fn upload(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(blob): Path<String>,
    Query(UploadQuery { offset }): Query<UploadQuery>,
    RawBody(piece): RawBody<false>,
) -> ApiResult<Json<BlobState>> {
    Ok(Json(app.files.upload(&caller, blob.parse()?, offset, piece).await?))
}

pub async fn artifacts(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
) -> ApiResult<Json<ArtifactList>> {
    Ok(Json(app.files.artifacts(&app.jobs.get_as(&caller, id).await?).await?))
}

pub async fn download(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path((id, blob)): Path<(Id, String)>,
    Query(DownloadQuery { offset, name }): Query<DownloadQuery>,
) -> ApiResult<Download> {
    let blob: BlobRef = blob.parse()?;
    let content =
        app.files.read_artifact(&app.jobs.get_as(&caller, id).await?, blob, offset).await?;
    let name = name.unwrap_or_else(|| blob.to_string());
    let name = byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20");
    // Always an attachment, since a page that a job has made must not run in the console's origin.
    let headers = [
        (header::CONTENT_TYPE, BYTES.into()),
        (header::CONTENT_LENGTH, (blob.size - offset).to_string()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename*=UTF-8''{}", name.replace('*', "%2A")),
        ),
    ];
    Ok(Download((headers, Body::from_stream(content)).into_response()))
}

impl<S: Sync + Send, const IS_MANIFEST: bool> FromRequest<S> for RawBody<IS_MANIFEST> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        Ok(Self(Upload::new(request.into_body())))
    }
}

impl<const IS_MANIFEST: bool> Described for RawBody<IS_MANIFEST> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        if IS_MANIFEST {
            extract::Body::<Manifest>::describe(operation, schemas);
        } else {
            operation["requestBody"] = json!({ "content": { BYTES: {} } });
        }
    }
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Described for Download {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        describe_answer(operation, json!({ BYTES: {} }));
    }
}
