//! Downloads one file.

use std::{io, time::Duration};

use ac_config::Access;
use http_body_util::BodyExt;
use hyper::{Method, StatusCode};
use tokio::time::timeout;
use url::Url;

use crate::{DialError, HttpRequest};

const MAX_REDIRECTS: usize = 5;
/// A download may take any time in total, but must not stall for longer than this.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the server's redirects lead nowhere: {0}")]
    Redirect(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Passes a file to `write` in chunks. The console's trust and headers apply only at its own origin.
pub async fn download(
    url: Url,
    console: Option<&Access>,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), DownloadError> {
    let stalled = |_| DialError::Timeout(IDLE_TIMEOUT);
    let mut request = HttpRequest::new(Method::GET, url);
    for _ in 0..=MAX_REDIRECTS {
        let sent = timeout(IDLE_TIMEOUT, request.send_with_access(console)).await;
        let mut response = match sent.map_err(stalled)? {
            Err(DialError::Url(cause)) => return Err(DownloadError::Redirect(cause)),
            response => response?,
        };
        let is_redirect = request
            .follow_redirect(&response)
            .map_err(|error| DownloadError::Redirect(error.to_string()))?;
        if is_redirect {
            continue;
        }
        if response.status() != StatusCode::OK {
            return Err(DownloadError::Status(response.status()));
        }
        while let Some(frame) = timeout(IDLE_TIMEOUT, response.frame()).await.map_err(stalled)? {
            write(&frame.map_err(DialError::from)?.into_data().unwrap_or_default())?;
        }
        return Ok(());
    }
    Err(DownloadError::Redirect(format!("there are more than {MAX_REDIRECTS}")))
}
