//! Opens a WebSocket to a console: the link's, or a channel's.
//!
//! hyper makes the handshake, because the body of a refusal says why the console refused, for
//! example that it revoked the machine. tungstenite's own handshake keeps only the bytes that
//! arrived together with the head, and does not decode chunks.

use ac_protocol::{Codec, LINK_PATH, limits::MAX_FRAME_BYTES};
use bytes::Bytes;
use hyper::{Method, StatusCode, header, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{DialError, Dialler, read_body};

/// An error page is read only to find out who refused, and why.
const MAX_ERROR_PAGE_BYTES: usize = 256 << 10;
/// Most frames that an agent receives are small, and this buffer is part of its idle memory.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// Bounds the replies to WebSocket pings that pile up while the console does not read.
const MAX_WRITE_BUFFER_BYTES: usize = 4 * MAX_FRAME_BYTES;

/// A WebSocket to a console.
pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

impl Dialler {
    /// Opens the link. The console picks the codec; `preferred` is offered first.
    pub async fn open_socket(
        &self,
        token: &str,
        preferred: Codec,
    ) -> Result<(Socket, Codec), DialError> {
        let others = Codec::ALL.iter().copied().filter(|&codec| codec != preferred);
        let codecs = [preferred].into_iter().chain(others);
        let offered = codecs.map(Codec::subprotocol).collect::<Vec<_>>().join(", ");
        let (socket, chosen) = self.upgrade(LINK_PATH, token, Some(&offered)).await?;
        let codec = chosen.as_deref().and_then(Codec::from_subprotocol);
        Ok((
            socket,
            codec.ok_or_else(|| DialError::Malformed(format!("it chose none of {offered}")))?,
        ))
    }

    /// Opens a WebSocket at a path, and also gives the subprotocol that the console has chosen.
    pub async fn upgrade(
        &self,
        path: &str,
        token: &str,
        subprotocols: Option<&str>,
    ) -> Result<(Socket, Option<String>), DialError> {
        let key = generate_key();
        let mut request = self
            .request(Method::GET, path)
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key);
        if let Some(offered) = subprotocols {
            request = request.header(header::SEC_WEBSOCKET_PROTOCOL, offered);
        }
        let response = self.send(request, Bytes::new()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (head, body) = response.into_parts();
            let page = read_body(body, MAX_ERROR_PAGE_BYTES).await.unwrap_or_default();
            return Err(DialError::unexpected(&head, &page));
        }
        let text = |name| response.headers().get(name)?.to_str().ok();
        if text(header::SEC_WEBSOCKET_ACCEPT) != Some(&derive_accept_key(key.as_bytes())) {
            return Err(DialError::Malformed("its WebSocket handshake is wrong".into()));
        }
        let chosen = text(header::SEC_WEBSOCKET_PROTOCOL).map(String::from);
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_write_buffer_size(MAX_WRITE_BUFFER_BYTES)
            .max_message_size(Some(MAX_FRAME_BYTES))
            .max_frame_size(Some(MAX_FRAME_BYTES));
        let upgraded = TokioIo::new(hyper::upgrade::on(response).await?);
        Ok((WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await, chosen))
    }
}
