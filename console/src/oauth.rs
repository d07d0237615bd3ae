//! The pairing endpoints, which are the only ones open to anyone.

use std::{net::SocketAddr, sync::Arc, time::Instant};

use ac_protocol::{
    ErrorCode,
    pairing::{
        self, DeviceCode, DeviceRequest, OAuthError, OAuthErrorCode, RevokeRequest, Token,
        TokenRequest,
    },
};
use axum::{
    Extension, Form, Json, Router,
    extract::{State, rejection::FormRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};

use crate::{
    error::Error,
    hub::{Hub, use_enrolment},
    now,
    store::{CODE_LIFETIME, Db, Decision, POLL_INTERVAL, is_name},
    types::Applicant,
};

const MAX_CAPABILITIES: usize = 256;

pub fn routes() -> Router<Arc<Hub>> {
    Router::new()
        .route(&format!("/{}", pairing::DEVICE_PATH), post(device))
        .route(&format!("/{}", pairing::TOKEN_PATH), post(token))
        .route(&format!("/{}", pairing::REVOKE_PATH), post(revoke))
}

/// A refusal in OAuth's form.
struct Refusal(StatusCode, OAuthError);

async fn device(
    State(hub): State<Arc<Hub>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    form: Result<Form<DeviceRequest>, FormRejection>,
) -> Result<Json<DeviceCode>, Refusal> {
    let Form(request) = form?;
    let capabilities: Vec<_> = request.scope.split_whitespace().map(str::to_owned).collect();
    if !is_name(&request.name) || !is_name(&request.os) || capabilities.len() > MAX_CAPABILITIES {
        let message = "a machine's name and system have 1 to 64 printable characters";
        return Err(Refusal::new(OAuthErrorCode::InvalidRequest, message));
    }
    let client = hub.site.proxies.client(peer, &headers);
    // An enrolment token cannot be guessed and stores nothing unless it is right, and a whole
    // fleet may enrol from behind one address.
    if request.enrolment_token.is_none() && !hub.applications.admit(client, Instant::now()) {
        return Err(Error::refused(
            ErrorCode::Busy,
            "too many pairing requests from this address; wait a minute",
        )
        .into());
    }
    let first = hub.first_owner;
    let apply = move |db: Db| {
        let spent = request
            .enrolment_token
            .map(|token| use_enrolment(db, first, &token, &request.name))
            .transpose()?;
        if matches!(spent, Some(None)) {
            return Ok(None);
        }
        let previous =
            request.previous_token.map(|token| db.proven_machine(&token, request.journal.as_ref()));
        let mut applicant = Applicant {
            user_code: String::new(),
            name: request.name.trim().to_owned(),
            os: request.os,
            address: client.to_string(),
            capabilities,
            max_permission: request.max_permission,
            previous: previous.transpose()?.flatten(),
            expires_at: 0,
        };
        let device_code =
            db.apply(&mut applicant, spent.flatten().map(Decision::Approve), now())?;
        Ok(Some((device_code, applicant.user_code)))
    };
    let (device_code, user_code) = hub.store.run(apply).await?.ok_or_else(|| {
        let message = "the enrolment token is wrong, used or expired; get a new one with `ac-agent console enrol`";
        Refusal::new(OAuthErrorCode::InvalidGrant, message)
    })?;
    let page = format!("{}device", hub.site.base(&headers));
    let complete = format!("{page}?user_code={user_code}");
    let mut code = DeviceCode::new(device_code, user_code, page, CODE_LIFETIME.as_secs());
    (code.verification_uri_complete, code.interval) =
        (Some(complete), Some(POLL_INTERVAL.as_secs()));
    Ok(Json(code))
}

async fn token(
    State(hub): State<Arc<Hub>>,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Json<Token>, Refusal> {
    let Form(request) = form?;
    if request.grant_type != pairing::DEVICE_GRANT {
        return Err(Refusal::new(
            OAuthErrorCode::UnsupportedGrantType,
            "only the device flow is served",
        ));
    }
    let redeemed = hub.store.run(move |db| db.redeem(&request.device_code, now())).await?;
    let (machine, token) = redeemed.map_err(|code| Refusal::new(code, ""))?;
    tracing::info!("{:?} is paired", machine.name);
    Ok(Json(Token::new(token, hub.id.clone(), machine.id, machine.name)))
}

/// As RFC 7009 says, a token that is unknown or already revoked is no error.
async fn revoke(
    State(hub): State<Arc<Hub>>,
    form: Result<Form<RevokeRequest>, FormRejection>,
) -> Result<(), Refusal> {
    let Form(request) = form?;
    let credential = hub.store.run(move |db| db.credential(&request.token)).await?;
    if let Some(credential) = credential.filter(|credential| !credential.revoked) {
        hub.revoke("(the machine)".into(), credential.machine.to_string(), credential.seq).await?;
    }
    Ok(())
}

impl Refusal {
    fn new(code: OAuthErrorCode, description: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, OAuthError::new(code, description))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let fault = error.into_fault();
        match fault.code {
            ErrorCode::Busy => Self(
                StatusCode::TOO_MANY_REQUESTS,
                OAuthError::new(OAuthErrorCode::SlowDown, fault.message),
            ),
            _ => Self(
                StatusCode::INTERNAL_SERVER_ERROR,
                OAuthError::new(OAuthErrorCode::ServerError, fault.message),
            ),
        }
    }
}

impl From<FormRejection> for Refusal {
    fn from(rejection: FormRejection) -> Self {
        Self::new(OAuthErrorCode::InvalidRequest, rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
