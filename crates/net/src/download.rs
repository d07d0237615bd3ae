//! Fetching one file through the dialler.

use std::{io, time::Duration};

use ac_config::{Access, Trust};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{Method, Response, StatusCode, body::Incoming, header};
use tokio::time::timeout;
use url::{Position, Url};

use crate::{DialError, Dialler};

const MAX_REDIRECTS: usize = 5;
/// A slow link may take as long as it needs, but must not fall silent.
const MAX_SILENCE: Duration = Duration::from_secs(60);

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

/// Hands the file to `take` in pieces. The console's trust and headers serve at its origin alone.
pub async fn download(
    mut url: Url,
    console: Option<&Access>,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), DownloadError> {
    let silent = |_| DialError::Timeout(MAX_SILENCE);
    for _ in 0..=MAX_REDIRECTS {
        let (head, mut body) =
            timeout(MAX_SILENCE, get(&url, console)).await.map_err(silent)??.into_parts();
        let location = head.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        match location.filter(|_| head.status.is_redirection()) {
            Some(next) => {
                url = url.join(next).map_err(|it| DownloadError::Redirect(it.to_string()))?
            }
            None if head.status == StatusCode::OK => {
                while let Some(frame) = timeout(MAX_SILENCE, body.frame()).await.map_err(silent)? {
                    take(&frame.map_err(DialError::from)?.into_data().unwrap_or_default())?;
                }
                return Ok(());
            }
            None => return Err(DownloadError::Status(head.status)),
        }
    }
    Err(DownloadError::Redirect(format!("there are more than {MAX_REDIRECTS}")))
}

async fn get(url: &Url, console: Option<&Access>) -> Result<Response<Incoming>, DownloadError> {
    let (dialler, path) = way_to(url, console).map_err(DownloadError::Redirect)?;
    Ok(dialler.connect().await?.send(dialler.request(Method::GET, path), Bytes::new()).await?)
}

/// A dialler for a URL's origin, and the rest of the URL.
pub(super) fn way_to<'a>(
    url: &'a Url,
    console: Option<&Access>,
) -> Result<(Dialler, &'a str), String> {
    let origin = url.origin().ascii_serialization().parse()?;
    let dialler =
        Dialler::new(match console.filter(|it| it.url.as_url().origin() == url.origin()) {
            Some(console) => Access { url: origin, ..console.clone() },
            None => Access { url: origin, trust: Trust::Public, headers: Vec::new() },
        });
    Ok((
        dialler,
        url[Position::BeforePath..Position::AfterQuery].strip_prefix('/').unwrap_or_default(),
    ))
}
