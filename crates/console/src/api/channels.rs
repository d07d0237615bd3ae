//! The WebSocket on which a client opens a channel.

use std::future;

use ac_channel::Connection;
use ac_console_store::Error;
use ac_protocol::{ErrorCode, channel::MAX_MESSAGE_BYTES};
use axum::{
    Extension,
    extract::{
        FromRequestParts, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::{HeaderMap, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use super::{App, AuthedCaller, extract::Path, route_table::Described};
use crate::http::error::{ApiError, ApiResult};

pub struct Upgrade(WebSocketUpgrade);
pub struct Upgraded(Response);

pub async fn open(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    headers: HeaderMap,
    Upgrade(upgrade): Upgrade,
) -> ApiResult<Upgraded> {
    let machine = app.machines.get(key).await?.id;
    let slot = app.channels.reserve()?;
    let upgrade = upgrade
        .read_buffer_size(MAX_MESSAGE_BYTES)
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES);
    Ok(Upgraded(upgrade.on_upgrade(async move |socket| {
        app.channels.serve(machine, headers, caller.address, connection(socket)).await;
        drop(slot);
    })))
}

fn connection(socket: WebSocket) -> Connection {
    let (sink, source) = socket.split();
    let sink =
        sink.with(|bytes: Bytes| future::ready(Ok::<_, axum::Error>(Message::Binary(bytes))));
    let source = source.scan((), |(), message| {
        future::ready(match message {
            Ok(message @ (Message::Binary(_) | Message::Text(_))) => Some(message.into_data()),
            Ok(Message::Ping(_) | Message::Pong(_)) => Some(Bytes::new()),
            Ok(Message::Close(_)) | Err(_) => None,
        })
    });
    Connection::over_websocket(sink, source)
}

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let message = "this route takes a WebSocket; a proxy before the console must pass those on";
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await;
        upgrade.map(Self).map_err(|_| Error::refused(ErrorCode::Invalid, message).into())
    }
}

impl IntoResponse for Upgraded {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Described for Upgrade {}

impl Described for Upgraded {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        operation["responses"]["101"] = json!({ "description": "The channel's WebSocket" });
    }
}
