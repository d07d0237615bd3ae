//! The transport of a client that starts its own server: one message per line, on stdin and stdout.

use std::{fmt, io};

use ac_net::lines;
use rmcp::{
    ErrorData,
    model::{JsonRpcError, RequestId, ServerJsonRpcMessage},
};
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    backend::McpBackend,
    message::{self, MAX_MESSAGE_BYTES},
    queues::{self, Replies, ServeResult, Session},
    tools::Tools,
};

/// A longer id is not repeated in a refusal.
const MAX_ID_BYTES: usize = 256;

/// Serves until the client closes either end.
pub async fn serve(backend: impl McpBackend) -> ServeResult {
    let (session, replies, server) = queues::open(Tools::new(backend), CancellationToken::new());
    let reading = AbortOnDropHandle::new(tokio::spawn(read(session)));
    let serve = async {
        let served = server.await;
        drop(reading);
        served
    };
    let (served, _) = tokio::join!(serve, write(replies));
    served
}

async fn read(Session { to_server, to_client }: Session) -> Option<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    loop {
        let mut line = Vec::new();
        match lines::read_within(&mut input, &mut line, MAX_MESSAGE_BYTES).await {
            Ok(true) => {}
            Ok(false) => lines::skip_rest(&mut input).await.ok()?,
            Err(_) if line.is_empty() => return None,
            // The last message needs no line feed.
            Err(_) => {}
        }
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if text.trim_ascii().is_empty() {
            continue;
        }
        let reply_permit = to_client.reserve().await.ok()?;
        let parsed = match message::check(text) {
            Ok(()) => serde_json::from_slice(text)
                .map_err(|_| ErrorData::parse_error("the line is not one JSON-RPC message", None)),
            Err(fault) => Err(ErrorData::invalid_request(fault.message, None)),
        };
        match parsed {
            Ok(message) => {
                drop(reply_permit);
                to_server.send(message).await.ok()?;
            }
            Err(error) => {
                reply_permit
                    .send(ServerJsonRpcMessage::Error(JsonRpcError::new(find_id(text), error)));
            }
        }
    }
}

async fn write(mut replies: Replies) -> io::Result<()> {
    let mut output = tokio::io::stdout();
    while let Some(reply) = replies.recv().await {
        let mut line = serde_json::to_vec(&reply)?;
        line.push(b'\n');
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}

/// Finds a message's id, even if the text after the id is truncated or invalid.
fn find_id(text: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);

    impl<'de> Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a message")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while let Some(key) = fields.next_key::<String>()? {
                if key == "id" {
                    *self.0 = fields.next_value()?;
                    break;
                }
                fields.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(text).deserialize_map(Finder(&mut id));
    id.filter(|id| id.to_string().len() <= MAX_ID_BYTES)
}
