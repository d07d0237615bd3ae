use ac_protocol::{
    frame::Offer,
    pairing::{DEVICE_PATH, DeviceCode, DeviceRequest, TOKEN_PATH, Token, TokenRequest},
};
use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use hyper::{
    Request,
    client::conn::http1::{self, SendRequest},
    header::{CONTENT_TYPE, HOST},
};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};

use crate::dialler::Dialler;

pub async fn enrol(dialler: &Dialler, name: String, offer: &Offer, token: &str) -> Result<Token> {
    let (mut http, connection) = http1::handshake(TokioIo::new(dialler.connect().await?)).await?;
    tokio::spawn(connection);
    let mut application = DeviceRequest::new(name, "linux".into(), offer.capabilities.join(" "));
    application.enrolment_token = Some(token.into());
    let code: DeviceCode = post(&mut http, DEVICE_PATH, &application).await?;
    post(&mut http, TOKEN_PATH, &TokenRequest::new(code.device_code)).await
}

async fn post<T: DeserializeOwned>(
    http: &mut SendRequest<String>,
    path: &str,
    form: &impl Serialize,
) -> Result<T> {
    let request = Request::post(format!("/{path}"))
        .header(HOST, "localhost")
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(serde_urlencoded::to_string(form)?)?;
    http.ready().await?;
    let (head, body) = http.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    ensure!(head.status.is_success(), "{path} answered {}: {body:?}", head.status);
    Ok(serde_json::from_slice(&body)?)
}
