//! The client's side of the OAuth device flow (RFC 8628) and of revocation (RFC 7009).

use std::time::Duration;

use ac_protocol::pairing::{
    self, DeviceCode, DeviceRequest, OAuthError, OAuthErrorCode, RevokeRequest, Token, TokenRequest,
};
use bytes::Bytes;
use hyper::{Method, header};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use crate::{DialError, Dialler, read_body};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
/// RFC 8628's polling interval if the console gives none, and its increase on `slow_down`.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// Bounds the polling, however long the console says that its code lasts.
const MAX_WAIT: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum PairingError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", explain(.0))]
    Refused(OAuthError),
}

impl Dialler {
    pub async fn request_codes(&self, request: &DeviceRequest) -> Result<DeviceCode, PairingError> {
        self.request_codes_at(pairing::DEVICE_PATH, request).await
    }

    /// Starts a device flow other than pairing.
    pub async fn request_codes_at(
        &self,
        path: &str,
        form: &impl Serialize,
    ) -> Result<DeviceCode, PairingError> {
        parse(&self.post_form(path, form).await?)
    }

    /// Polls until an operator decides or the code expires, even across a restart of the console.
    pub async fn await_token(&self, codes: &DeviceCode) -> Result<Token, PairingError> {
        self.await_token_at(pairing::TOKEN_PATH, codes).await
    }

    /// The same for a device flow other than pairing.
    pub async fn await_token_at<T: DeserializeOwned>(
        &self,
        path: &str,
        codes: &DeviceCode,
    ) -> Result<T, PairingError> {
        let deadline = Instant::now() + Duration::from_secs(codes.expires_in).min(MAX_WAIT);
        let mut interval = codes
            .interval
            .map_or(DEFAULT_INTERVAL, Duration::from_secs)
            .clamp(MIN_INTERVAL, MAX_WAIT);
        let request = TokenRequest::new(codes.device_code.clone());
        loop {
            let error_if_expired = match self.post_form(path, &request).await {
                Ok(token) => return parse(&token),
                Err(PairingError::Refused(refusal)) => {
                    match refusal.error {
                        OAuthErrorCode::AuthorizationPending | OAuthErrorCode::ServerError => {}
                        OAuthErrorCode::SlowDown => interval += DEFAULT_INTERVAL,
                        _ => return Err(PairingError::Refused(refusal)),
                    }
                    PairingError::Refused(OAuthError::new(OAuthErrorCode::ExpiredToken, ""))
                }
                Err(unreachable) => unreachable,
            };
            if Instant::now() + interval >= deadline {
                return Err(error_if_expired);
            }
            sleep(interval).await;
        }
    }

    pub async fn revoke(&self, request: &RevokeRequest) -> Result<(), PairingError> {
        self.post_form(pairing::REVOKE_PATH, request).await.map(drop)
    }

    async fn post_form(&self, path: &str, form: &impl Serialize) -> Result<Bytes, PairingError> {
        let form = serde_urlencoded::to_string(form).expect("these forms are flat");
        let request = self
            .request(Method::POST, path)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let exchange = async {
            let (head, body) = self.send(request, form.into()).await?.into_parts();
            Ok::<_, DialError>((head, read_body(body, MAX_RESPONSE_BYTES).await))
        };
        let (head, body) = timeout(REQUEST_TIMEOUT, exchange)
            .await
            .map_err(|_| DialError::Timeout(REQUEST_TIMEOUT))??;
        if head.status.is_success() {
            return Ok(body?);
        }
        let body = body.unwrap_or_default();
        match serde_json::from_slice::<OAuthError>(&body) {
            // A proxy's JSON often has an `error` field too, but not with one of OAuth's codes.
            Ok(refusal)
                if !matches!(refusal.error, OAuthErrorCode::Other(_))
                    || !refusal.error_description.is_empty() =>
            {
                Err(PairingError::Refused(refusal))
            }
            _ => Err(DialError::unexpected(&head, &body).into()),
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, PairingError> {
    // The parser's own message could quote a token.
    let cause = "check the URL; if it leads to a login page, give that proxy its headers with --header-file FILE";
    serde_json::from_slice(body).map_err(|_| DialError::Malformed(cause.into()).into())
}

fn explain(refusal: &OAuthError) -> String {
    match (&refusal.error, refusal.error_description.as_str()) {
        (OAuthErrorCode::AccessDenied, _) => "the operator denied it".into(),
        (OAuthErrorCode::ExpiredToken, _) => {
            "nobody approved the code in time; run this again for a new one".into()
        }
        (OAuthErrorCode::InvalidGrant, "") => {
            "the console no longer knows the code; run this again for a new one".into()
        }
        (code, "") => format!("the console refused: {code:?}"),
        (_, description) => description.into(),
    }
}
