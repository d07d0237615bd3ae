//! One hop of a channel.

use std::{future, pin::pin, time::Duration};

use ac_protocol::{
    Fault,
    channel::{Control, MAX_MESSAGE_BYTES, Message, Resume},
};
use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_util::codec::LengthDelimitedCodec;

/// The messages that wait in each direction. Their sender waits for room.
const QUEUED_MESSAGES: usize = 4;
/// How often each end of a WebSocket sends an empty message.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Three missed heartbeats.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// How long a last message may take to go out and be read.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A client sends its `resume` as soon as the channel is open.
const RESUME_WAIT: Duration = Duration::from_secs(60);

/// Encoded messages, both ways and in order. Dropping it ends it, after those that were sent.
pub struct Connection {
    pub sender: mpsc::Sender<Bytes>,
    pub receiver: mpsc::Receiver<Bytes>,
}

/// A connection, and the `resume` that its other end has sent.
pub struct Attachment {
    pub connection: Connection,
    pub resume: Resume,
}

impl Connection {
    /// Both ends of a connection within this process.
    pub fn pair() -> (Self, Self) {
        let (there, from_here) = mpsc::channel(QUEUED_MESSAGES);
        let (back, from_there) = mpsc::channel(QUEUED_MESSAGES);
        (Self { sender: there, receiver: from_there }, Self { sender: back, receiver: from_here })
    }

    /// Over a socket to another process on this machine. Each message follows its length.
    pub fn over_socket(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let framed =
            LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_framed(socket);
        let (sink, source) = framed.split::<Bytes>();
        let source = source.scan((), |(), message| future::ready(message.ok().map(Bytes::from)));
        Self::spawn(sink, source, false)
    }

    /// Over the halves of a WebSocket. That can fail in silence, so it gets heartbeats.
    pub fn over_websocket(
        sink: impl Sink<Bytes> + Send + 'static,
        source: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Self {
        Self::spawn(sink, source, true)
    }

    /// Passes each message that is sent from now on through a function, such as one that signs it.
    pub fn map_sent(self, mut change: impl FnMut(Bytes) -> Bytes + Send + 'static) -> Self {
        let Self { sender: onward, receiver } = self;
        let (sender, mut sent) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(async move {
            while let Some(message) = sent.recv().await
                && onward.send(change(message)).await.is_ok()
            {}
        });
        Self { sender, receiver }
    }

    /// Waits for the next message. A `close` with an error, or the connection's end, is an error.
    pub async fn receive(&mut self) -> Result<Message, Fault> {
        match Message::decode(&self.receiver.recv().await.ok_or_else(crate::lost)?)? {
            Message::Control(Control::Close { error: Some(fault) }) => Err(fault),
            message => Ok(message),
        }
    }

    /// Sends a message. If the connection has ended, the next receive says so.
    pub async fn send(&self, message: impl Into<Message>) {
        let encoded = message.into().encode();
        let _ = self.sender.send(encoded).await;
    }

    /// Sends `close`, and waits briefly for the other end to go.
    pub async fn close(self, error: Option<Fault>) {
        let Self { sender, mut receiver } = self;
        let close = async {
            let _ = sender.send(Message::from(Control::Close { error }).encode()).await;
            drop(sender);
            while receiver.recv().await.is_some() {}
        };
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    }

    /// Waits for a client's `resume`.
    pub async fn into_attachment(mut self) -> Option<Attachment> {
        match timeout(RESUME_WAIT, self.receive()).await.ok()?.ok()? {
            Message::Control(Control::Resume(resume)) => {
                Some(Attachment { connection: self, resume })
            }
            _ => None,
        }
    }

    fn spawn(
        sink: impl Sink<Bytes> + Send + 'static,
        source: impl Stream<Item = Bytes> + Send + 'static,
        has_heartbeats: bool,
    ) -> Self {
        let (near, Self { sender, receiver }) = Self::pair();
        tokio::spawn(async move {
            let mut reading = pin!(read(source, sender, has_heartbeats));
            tokio::select! {
                () = &mut reading => {}
                // Closing with unread data would reset the socket, and lose the last messages.
                () = write(sink, receiver, has_heartbeats) => drop(timeout(MAX_SILENCE, reading).await),
            }
        });
        near
    }
}

impl Attachment {
    /// Ends the client's stream for good. The caller does not wait for that.
    pub fn refuse(self, fault: Fault) {
        tokio::spawn(self.connection.close(Some(fault)));
    }
}

async fn read(
    source: impl Stream<Item = Bytes>,
    sender: mpsc::Sender<Bytes>,
    has_heartbeats: bool,
) {
    let mut source = pin!(source);
    let silence = if has_heartbeats { MAX_SILENCE } else { Duration::MAX };
    while let Ok(Some(message)) = timeout(silence, source.next()).await {
        if !message.is_empty() {
            let _ = sender.send(message).await;
        }
    }
}

async fn write(sink: impl Sink<Bytes>, mut receiver: mpsc::Receiver<Bytes>, has_heartbeats: bool) {
    let mut sink = pin!(sink);
    let mut heartbeats = interval(HEARTBEAT);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    heartbeats.reset();
    loop {
        let message = tokio::select! {
            message = receiver.recv() => message,
            _ = heartbeats.tick(), if has_heartbeats => Some(Bytes::new()),
        };
        let Some(message) = message else { break };
        if sink.send(message).await.is_err() {
            return;
        }
    }
    let _ = sink.close().await;
}
