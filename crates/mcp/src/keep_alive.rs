//! Keeps a slow call's response stream busy, so that the agent learns when its client has left.
//!
//! From protocol version 2026-07-28, a client cancels a call by closing that stream. The console's
//! relay passes a disconnect on only once the response has begun, and when a piece of it arrives.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream;
use tokio::time::timeout;

/// About the longest that a cancel takes to cross the relay.
const INTERVAL: Duration = Duration::from_secs(1);
const EVENT_STREAM: &str = "text/event-stream";
/// Clients ignore a comment.
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// Gives a quick response as it is. A slow one becomes a stream of comments that ends with its
/// message. Dropping that stream drops `response`.
pub async fn respond(response: impl Future<Output = Response> + Send + 'static) -> Response {
    let mut response = Box::pin(response);
    if let Ok(response) = timeout(INTERVAL, &mut response).await {
        return response;
    }
    let chunks = stream::unfold(Some(response), async |pending| {
        let mut pending = pending?;
        let next = match timeout(INTERVAL, &mut pending).await {
            Ok(response) => (Ok::<_, Infallible>(as_events(response).await), None),
            Err(_) => (Ok(COMMENT), Some(pending)),
        };
        Some(next)
    });
    ([(header::CONTENT_TYPE, EVENT_STREAM)], Body::from_stream(chunks)).into_response()
}

/// Gives a response's body as events. Some errors come as one line of plain JSON.
async fn as_events(response: Response) -> Bytes {
    let is_events =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == EVENT_STREAM);
    // It holds one answer, whose size its verb has bounded.
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    if is_events { body } else { [b"data: ", &body[..], b"\n\n"].concat().into() }
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;

    use super::*;

    async fn answer_after(
        millis: u64,
        content_type: &'static str,
        body: &'static str,
    ) -> (u16, Bytes) {
        let response = respond(async move {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            (StatusCode::BAD_REQUEST, [(header::CONTENT_TYPE, content_type)], body).into_response()
        })
        .await;
        (response.status().as_u16(), to_bytes(response.into_body(), usize::MAX).await.unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_quick_response_is_unchanged_and_a_slow_one_follows_comments() {
        let json = "application/json";
        assert_eq!(answer_after(900, json, "{}").await, (400, "{}".into()));
        assert_eq!(answer_after(2500, json, "{}").await, (200, ":\n\ndata: {}\n\n".into()));
        let slow = answer_after(3500, EVENT_STREAM, "data: 1\n\n").await;
        assert_eq!(slow, (200, ":\n\n:\n\ndata: 1\n\n".into()));
    }
}
