//! What the page is told of an action: the API's answer, reduced to plain words.

use ac_console::http::error::http_status;
use ac_console_api::{Outcome, RequestState, RequestView};
use ac_console_store::{Error, Result, json_bounds, outcome_of, subject_of};
use ac_os::thread::blocking;
use ac_protocol::{ErrorCode, Fault, coding, limits::MAX_BODY_BYTES};
use axum::{
    Json,
    body::{Bytes, to_bytes},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::seen::STALE;
use crate::words;

/// With room for the fields around a verb's answer.
const MAX_ANSWER_BYTES: usize = MAX_BODY_BYTES + 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    #[serde(skip)]
    status: StatusCode,
    error: Option<String>,
    /// The input field that the error is about.
    field: Option<String>,
    is_stale: bool,
    /// Why there is no outcome yet. The page then repeats the request, to wait for one.
    waiting: Option<String>,
    note: Option<String>,
    /// A new token, which is shown once.
    secret: Option<String>,
    /// Where the browser must go next.
    redirect: Option<String>,
}

#[derive(Deserialize)]
struct VerbCall<'a> {
    verb: String,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Answered {
    ok: bool,
}

#[derive(Default, Deserialize)]
struct Issued {
    token: Option<String>,
    redirect: Option<String>,
}

impl Reply {
    pub fn refused(error: Error) -> Self {
        Self::of_fault(&error.into_fault())
    }

    /// After an outage the action may have been done, so the page repeats it with the same id.
    pub fn is_final(&self) -> bool {
        self.status != StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::json!([self.status.as_u16(), self]).to_string().into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (status, reply) = serde_json::from_slice(bytes)?;
        Ok(Self { status: StatusCode::from_u16(status).map_err(std::io::Error::other)?, ..reply })
    }

    /// Reads the API's response to a request for `path` that had the body `input`.
    pub async fn of(path: &str, input: &Bytes, response: Response) -> Result<Self> {
        let is_refusal = !response.status().is_success();
        let body = to_bytes(response.into_body(), MAX_ANSWER_BYTES).await;
        let body = body.map_err(std::io::Error::other)?;
        let is_pull_request = path.ends_with("/pull-request");
        if is_refusal {
            let unknown = || Fault::new(ErrorCode::Internal, "");
            Ok(Self::of_fault(&Fault::from_body(&body).unwrap_or_else(|_| unknown())))
        } else if is_pull_request || path.ends_with("/requests") {
            let input = input.clone();
            blocking(move || {
                let call = match is_pull_request {
                    true => VerbCall { verb: coding::PUBLISH.into(), body: None },
                    false => serde_json::from_slice(&input)?,
                };
                Self::of_verb(&call, serde_json::from_slice(&body)?)
            })
            .await
        } else {
            let Issued { token, redirect } = serde_json::from_slice(&body).unwrap_or_default();
            Ok(Self { secret: token, redirect, ..Self::default() })
        }
    }

    fn of_verb(call: &VerbCall, request: RequestView) -> Result<Self> {
        let Some(answer) = request.answer else {
            let waiting = Some(
                match request.state {
                    RequestState::Waiting => {
                        "The machine is offline. This will be done when it connects."
                    }
                    _ => "Waiting for the machine…",
                }
                .into(),
            );
            return Ok(Self { waiting, ..Self::default() });
        };
        let answer = answer.get().as_bytes();
        let is_refusal = !serde_json::from_slice::<Answered>(answer).is_ok_and(|it| it.ok);
        if is_refusal && let Some(fault) = json_bounds::refusal(answer) {
            return Ok(Self::of_fault(&fault));
        }
        let subject = subject_of(call.body.map_or("", RawValue::get));
        Ok(match outcome_of(&call.verb, &subject, is_refusal, answer) {
            Outcome::Failed { code, message } => Self::of_fault(&Fault::new(code, message)),
            Outcome::Done { note } => Self { note, ..Self::default() },
            Outcome::Waiting => Self::default(),
        })
    }

    fn of_fault(fault: &Fault) -> Self {
        let field = fault.details.get("field").and_then(|it| it.as_str()).map(String::from);
        // The page takes 401 to mean that it was signed out, which a machine's refusal does not.
        let status = match fault.code {
            ErrorCode::Unauthorized => StatusCode::FORBIDDEN,
            _ => http_status(fault),
        };
        let is_stale = fault.details.contains_key(STALE);
        Self { status, error: Some(words::refusal(fault)), field, is_stale, ..Self::default() }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
