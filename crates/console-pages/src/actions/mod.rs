//! The one way in which a page changes anything.
//!
//! A form is an [`Action`], and `assets/actions.js` posts it to `act/`, which has the API's routes.
//! Three things happen there that the API does not do:
//!
//! - The action is refused if its target is no longer as the user saw it ([`Seen`]).
//! - A repeated action gets the first one's reply, and has no further effect ([`Replies`]).
//! - The API's answer is put in plain words ([`Reply`]).

mod form;
mod replies;
mod reply;
mod seen;

use std::sync::Arc;

use ac_console::{api, services::auth::Caller, state::ServerState};
use ac_console_store::{Error, Result};
use ac_protocol::{ErrorCode, Id};
use axum::{
    Extension, Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::{self, Next},
};

pub use self::{form::Action, seen::Seen};
use self::{replies::Replies, reply::Reply};

/// The largest form is a named agent's, with its system prompt and its variables.
const MAX_ACTION_BYTES: usize = 2 << 20;

pub fn routes(server: &Arc<ServerState>) -> Router<Arc<ServerState>> {
    let act = middleware::from_fn_with_state((server.clone(), Arc::<Replies>::default()), act);
    api::authenticated(api::routes(server).layer(act), server)
}

async fn act(
    State((server, replies)): State<(Arc<ServerState>, Arc<Replies>)>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Reply {
    let key = header(&request, "idempotency-key").and_then(|key| key.parse::<Id>().ok());
    let slot = key.clone().map(|key| replies.slot(caller.token, key)).unwrap_or_default();
    // A task of its own, so that a browser which gives up cannot leave an action done and unrecorded.
    let task = tokio::spawn(async move {
        let action =
            async { carry_out(&caller, request, next).await.unwrap_or_else(Reply::refused) };
        let first = async || {
            // On replicas, a repeat can reach another one than the first request did.
            let Some((shared, key)) = server.shared_storage().zip(key) else { return action.await };
            let key = format!("{}:{key}", hex::encode(caller.token.0));
            let encoded = async {
                let reply = action.await;
                (reply.encode(), reply.is_final())
            };
            let reply = shared.once(&key, encoded).await;
            reply.and_then(|it| Reply::decode(&it)).unwrap_or_else(Reply::refused)
        };
        let kept = slot.get_or_try_init(async || {
            let reply = first().await;
            if reply.is_final() { Ok(reply) } else { Err(reply) }
        });
        kept.await.cloned().unwrap_or_else(|outage| outage)
    });
    task.await.unwrap_or_else(|error| Reply::refused(std::io::Error::other(error).into()))
}

async fn carry_out(caller: &Caller, request: Request, next: Next) -> Result<Reply> {
    caller.require_user()?;
    let seen = header(&request, "x-seen").map(Seen::decode).transpose()?;
    let (mut parts, body) = request.into_parts();
    let input = to_bytes(body, MAX_ACTION_BYTES)
        .await
        .map_err(|_| Error::refused(ErrorCode::TooLarge, "the form's text is too long"))?;
    if let Some(seen) = seen {
        parts.extensions.insert(seen.into_precondition());
    }
    let path = parts.uri.path().to_owned();
    let response = next.run(Request::from_parts(parts, Body::from(input.clone()))).await;
    Reply::of(&path, &input, response).await
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}
