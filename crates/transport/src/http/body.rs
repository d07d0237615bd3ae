//! Reads a request's body within the limits on its size, its time and the listener's memory.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_protocol::{ErrorCode, Fault};
use ac_verb::{invalid, too_large};
use axum::{
    body::Body,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, error::Elapsed, timeout_at},
};

use super::{headers, response::Rejection};
use crate::limits::{CLIENT_TIMEOUT, LARGE_BODY_BYTES};

const BODY_TIMEOUT: Duration = Duration::from_secs(300);

/// A request extension: the listener's permits for large bodies. The relay has its own limit.
#[derive(Clone)]
pub struct LargeBodyPermits(pub Arc<Semaphore>);

/// A request extension: the body is only the start of one, so the request is checked and not run.
#[derive(Clone)]
pub struct Partial;

/// Extracts a body without reading it. Every handler must [`read`](Self::read) it before it acts,
/// because that is where a [`Partial`] request stops.
pub struct UnreadBody {
    body: Body,
    declared_len: u64,
    permits: Option<LargeBodyPermits>,
    is_partial: bool,
}

/// A body in memory. A large one holds a permit until it is dropped.
pub struct BufferedBody {
    pub bytes: Bytes,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<S: Sync> FromRequest<S> for UnreadBody {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self {
            declared_len: headers::number(request.headers(), "content-length").unwrap_or(0),
            permits: request.extensions().get().cloned(),
            is_partial: request.extensions().get::<Partial>().is_some(),
            body: request.into_body(),
        })
    }
}

impl UnreadBody {
    pub async fn read(mut self, limit: usize) -> Result<BufferedBody, Rejection> {
        if self.declared_len > limit as u64 {
            return Err(too_large().into());
        }
        let deadline = Instant::now() + BODY_TIMEOUT;
        let chunk_deadline = || deadline.min(Instant::now() + CLIENT_TIMEOUT);
        let mut chunks = self.body.into_data_stream();
        let mut bytes = Vec::new();
        let mut permit = None;
        while let Some(chunk) =
            timeout_at(chunk_deadline(), chunks.next()).await.map_err(too_slow)?
        {
            let chunk = chunk.map_err(|_| invalid("request body cut short"))?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large().into());
            }
            if bytes.is_empty() {
                // A relayed body is a single chunk, which this need not copy.
                bytes = chunk.into();
            } else {
                bytes.extend_from_slice(&chunk);
            }
            if bytes.len() > LARGE_BODY_BYTES
                && let Some(LargeBodyPermits(permits)) = self.permits.take()
            {
                permit =
                    timeout_at(deadline, permits.acquire_owned()).await.map_err(too_slow)?.ok();
            }
        }
        if self.is_partial {
            return Err(Rejection::send_whole_request());
        }
        Ok(BufferedBody { bytes: bytes.into(), _permit: permit })
    }
}

fn too_slow(_: Elapsed) -> Rejection {
    let fault = Fault::new(ErrorCode::TimedOut, "request body too slow");
    Rejection::with_status(StatusCode::REQUEST_TIMEOUT, &fault)
}
