//! Reads a request's body within limits on size and time.

use std::{sync::Arc, time::Duration};

use ac_console_store::Error;
use ac_protocol::ErrorCode;
use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::StreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout, timeout_at},
};

const MAX_PAUSE: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Upload {
    /// What has been read so far.
    pub bytes: Vec<u8>,
    /// `None` once the body has ended.
    rest: Option<BodyDataStream>,
    declared_len: u64,
    deadline: Instant,
}

#[derive(Debug, Clone, Copy)]
pub enum UploadError {
    TooLarge,
    TooSlow,
    CutShort,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self {
            bytes: Vec::new(),
            declared_len: body.size_hint().lower(),
            rest: Some(body.into_data_stream()),
            deadline: Instant::now() + BODY_TIMEOUT,
        }
    }

    /// Refuses by the length that the client has declared, before any of the body is sent.
    pub fn check_length(&self, limit: usize) -> Result<(), UploadError> {
        if self.declared_len <= limit as u64 { Ok(()) } else { Err(UploadError::TooLarge) }
    }

    pub async fn read_all(&mut self, limit: usize) -> Result<(), UploadError> {
        self.check_length(limit)?;
        if self.read_to(limit).await? { Ok(()) } else { Err(UploadError::TooLarge) }
    }

    /// Reads until the body ends or is over the limit. Returns whether it has ended.
    pub async fn read_to(&mut self, limit: usize) -> Result<bool, UploadError> {
        while self.bytes.len() <= limit {
            let Some(rest) = &mut self.rest else { return Ok(true) };
            match timeout_at(self.deadline.min(Instant::now() + MAX_PAUSE), rest.next()).await {
                Ok(None) => self.rest = None,
                Ok(Some(Ok(chunk))) => self.bytes.extend_from_slice(&chunk),
                Ok(Some(Err(_))) => return Err(UploadError::CutShort),
                Err(_) => return Err(UploadError::TooSlow),
            }
        }
        Ok(false)
    }

    pub async fn acquire_slot(
        &mut self,
        slots: &Arc<Semaphore>,
    ) -> Result<OwnedSemaphorePermit, UploadError> {
        let slot = timeout_at(self.deadline, slots.clone().acquire_owned()).await;
        slot.ok().and_then(Result::ok).ok_or(UploadError::TooSlow)
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for Upload {
    /// Discards the rest of the body. Closing with unread data would reset the connection, and the
    /// client would lose the error response.
    fn drop(&mut self) {
        if let Some(mut rest) = self.rest.take() {
            let discard = async move { while let Some(Ok(_)) = rest.next().await {} };
            tokio::spawn(async { timeout(MAX_PAUSE, discard).await });
        }
    }
}

impl UploadError {
    pub fn code(self) -> ErrorCode {
        match self {
            Self::TooLarge => ErrorCode::TooLarge,
            Self::TooSlow => ErrorCode::TimedOut,
            Self::CutShort => ErrorCode::Invalid,
        }
    }

    pub fn message(self) -> &'static str {
        match self {
            Self::TooLarge => "request body too large",
            Self::TooSlow => "request body too slow",
            Self::CutShort => "request body cut short",
        }
    }
}

impl From<UploadError> for Error {
    fn from(error: UploadError) -> Self {
        Self::refused(error.code(), error.message())
    }
}
