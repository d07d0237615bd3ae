//! Carries a channel or a relayed request to the replica that has its machine.
//!
//! Each takes a TLS connection of its own. The caller pins the certificate that the database names, and
//! then shows a secret that only this console's replicas have. Each message follows its length.

mod client;
mod server;

use std::{io, time::Duration};

use ac_channel::Connection;
use ac_protocol::{
    Fault, Id,
    channel::ChannelOpen,
    limits::MAX_BODY_BYTES,
    relay::{Relay, Relayed},
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, future};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub use self::{client::Peers, server::PeerServer};

/// For a connection, its handshake and its first message.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: usize = 1024;
/// A relayed body, with room for its head.
const MAX_MESSAGE_BYTES: usize = MAX_BODY_BYTES + (1 << 20);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Hello {
        secret: [u8; 32],
        machine: Id,
    },
    Probe,
    Relay(Box<Relay>),
    Pull(Id),
    /// After its `Opened`, the connection carries that channel's own messages.
    Channel(Box<ChannelOpen>),
    Opened,
    Offline,
    Busy,
    Refused(Fault),
    Piece(Box<Relayed>),
}

struct Wire<S>(Framed<S, LengthDelimitedCodec>);

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Wire<S> {
    fn new(stream: S, max_bytes: usize) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(max_bytes).new_framed(stream))
    }

    async fn send(&mut self, message: Message) -> io::Result<()> {
        self.0.send(Bytes::from(rmp_serde::to_vec_named(&message).map_err(io::Error::other)?)).await
    }

    /// It is cancel-safe.
    async fn receive(&mut self) -> io::Result<Message> {
        let bytes = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        rmp_serde::from_slice(&bytes).map_err(io::Error::other)
    }

    fn into_channel(self) -> Connection {
        let (sink, source) = self.0.split::<Bytes>();
        Connection::over_websocket(
            sink,
            source.scan((), |(), message| future::ready(message.ok().map(Bytes::from))),
        )
    }
}
