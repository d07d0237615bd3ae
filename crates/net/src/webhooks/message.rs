//! Signs one webhook and makes one attempt to deliver it. Retrying is up to the caller.

use std::time::Duration;

use ac_os::describe;
use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{Method, StatusCode, header::HeaderValue};
use ring::hmac;
use tokio::time::timeout;
use url::Url;

use crate::{
    HttpRequest,
    public::{self, Internet},
};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

/// The headers and body of one POST. Header names must be in lower case.
pub struct Message {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

/// Why an attempt failed. No message holds the URL's path, which is often a secret.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("no answer within {} seconds", ATTEMPT_TIMEOUT.as_secs())]
    Timeout,
    #[error("{0}")]
    Request(String),
}

impl Message {
    /// Makes a JSON message with the headers of Standard Webhooks, signed if there is a key.
    ///
    /// Make a new one for each attempt, because the signature covers the current time. Keep the
    /// same `id`, so that the receiver can recognise a retry.
    pub fn standard(id: &str, body: String, key: Option<&[u8]>) -> Self {
        let seconds = ac_os::now() / 1000;
        let mut headers = vec![
            ("content-type", "application/json".into()),
            ("webhook-id", id.into()),
            ("webhook-timestamp", seconds.to_string()),
        ];
        if let Some(key) = key {
            let key = hmac::Key::new(hmac::HMAC_SHA256, key);
            let signature = hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes());
            headers.push(("webhook-signature", format!("v1,{}", STANDARD.encode(signature))));
        }
        Self { headers, body }
    }

    /// POSTs the message once. It is delivered if a 2xx status comes back in time.
    pub async fn send(self, url: &Url) -> Result<(), DeliveryError> {
        self.attempt(url, false).await
    }

    /// The same, but only to the public internet.
    pub async fn send_to_public(self, url: &Url) -> Result<(), DeliveryError> {
        self.attempt(url, true).await
    }

    async fn attempt(self, url: &Url, must_be_public: bool) -> Result<(), DeliveryError> {
        match timeout(ATTEMPT_TIMEOUT, post(url, self.headers, self.body, must_be_public)).await {
            Ok(Ok(status)) if status.is_success() => Ok(()),
            Ok(Ok(status)) => Err(DeliveryError::Status(status)),
            Ok(Err(cause)) => Err(DeliveryError::Request(cause)),
            Err(_) => Err(DeliveryError::Timeout),
        }
    }
}

/// POSTs a body, with no timeout, and returns the response's status.
async fn post(
    url: &Url,
    headers: Vec<(&'static str, String)>,
    body: String,
    must_be_public: bool,
) -> Result<StatusCode, String> {
    let mut request = HttpRequest::new(Method::POST, url.clone());
    request.body = body.into();
    for (name, value) in headers {
        let value = HeaderValue::try_from(value).map_err(|error| describe(&error))?;
        request.headers.append(name, value);
    }
    if must_be_public {
        let fetched = public::fetch(&Internet, request, 0).await.map_err(|it| describe(&it))?;
        // After a redirect, the last request may not have had the message.
        return Ok(if fetched.url == *url { fetched.status } else { StatusCode::FOUND });
    }
    let response = request.send().await.map_err(|error| describe(&error))?;
    Ok(response.status())
}
