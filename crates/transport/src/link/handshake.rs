//! Opens a connection with `hello` and `welcome`, and encodes and decodes its frames.

use std::time::Duration;

use ac_config::{Credential, VERSION};
use ac_journal::Principal;
use ac_net::{DialError, Dialler, Socket};
use ac_protocol::{
    Codec, ErrorCode, Fault, Frame,
    frame::{Answer, Hello, Offer, Versions, Welcome},
    limits::MISSED_HEARTBEATS,
};
use futures_util::{SinkExt, Stream, StreamExt};
use tokio_tungstenite::tungstenite::{self, Message};

use super::{AppState, LinkError, throttled_log};

/// Leaves a console time to find out whether another agent with our credential still answers.
const MIN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NAME_CHARS: usize = 128;

/// A connection that the console has accepted.
pub struct Established {
    pub socket: Socket,
    pub codec: Codec,
    pub heartbeat: Duration,
    pub offer: Offer,
    pub welcome: Welcome,
}

/// One message from the console.
pub enum Incoming {
    Frame(Frame),
    /// The message could not be decoded. This holds the reply that says why.
    Malformed(Frame),
}

pub async fn connect(app: &AppState, credential: &Credential) -> Result<Established, LinkError> {
    let settings = app.config.current().link.clone();
    let offer = app.dispatcher.offer();
    let mut hello = Hello::new(
        VERSION.into(),
        credential.machine_id.clone(),
        app.journal.id().clone(),
        settings.heartbeat.as_millis().try_into().unwrap_or(u64::MAX),
        offer.clone(),
    );
    hello.hostname = ac_os::host::name();
    hello.os = std::env::consts::OS.into();
    hello.arch = std::env::consts::ARCH.into();
    let stored = app.dispatcher.grants(&Principal::link(&credential.console_id)).await?;
    hello.grants_revision = stored.map(|stored| stored.grants.revision);

    let handshake = async {
        let dialler = Dialler::new(credential.access.clone());
        let (mut socket, codec) = dialler.open_socket(&credential.token, settings.codec).await?;
        socket.send(encode(codec, &Frame::Hello(Box::new(hello)))?).await?;
        let welcome = await_welcome(&mut socket, codec).await?;
        if welcome.machine != credential.machine_id
            || !Versions::SUPPORTED.contains(welcome.protocol)
        {
            let Welcome { machine, protocol, .. } = &welcome;
            return Err(LinkError::Protocol(format!(
                "it welcomed machine {machine} with version {protocol}"
            )));
        }
        Ok(Established { socket, codec, heartbeat: settings.heartbeat, offer, welcome })
    };
    let time_limit = (settings.heartbeat * MISSED_HEARTBEATS).max(MIN_TIMEOUT);
    tokio::time::timeout(time_limit, handshake).await.map_err(|_| DialError::Timeout(time_limit))?
}

pub fn encode(codec: Codec, frame: &Frame) -> Result<Message, LinkError> {
    let bytes = codec.encode(frame)?;
    Ok(if codec.is_text() {
        Message::Text(bytes.try_into().map_err(tungstenite::Error::from)?)
    } else {
        Message::binary(bytes)
    })
}

/// Waits for the next message. A `bye` is an error.
pub async fn receive(
    socket: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
    codec: Codec,
) -> Result<Incoming, LinkError> {
    let bytes = match socket.next().await.transpose()? {
        Some(message @ (Message::Text(_) | Message::Binary(_))) => message.into_data(),
        Some(Message::Close(_)) | None => return Err(LinkError::Closed),
        Some(_) => return Ok(Incoming::Frame(Frame::Unknown)),
    };
    match codec.decode(&bytes) {
        Ok(Frame::Bye(fault)) => Err(LinkError::Bye(fault)),
        Ok(frame) => Ok(Incoming::Frame(frame)),
        // The connection stays open: after a reconnect the console would only resend the message.
        Err(error) => {
            // The decoder's message can quote the frame.
            let cause = format!("{:.300}", error.to_string());
            let is_logged =
                throttled_log::warn(&format!("ignoring a message from the console: {cause}"));
            Ok(match codec.malformed_request(&bytes) {
                Some((id, plugin)) => {
                    let fault = Fault::new(ErrorCode::Invalid, cause);
                    Incoming::Malformed(Frame::Answer(Answer::refusal(id, plugin, &fault)))
                }
                None if is_logged => {
                    Incoming::Malformed(Frame::Warning(Fault::new(ErrorCode::Protocol, cause)))
                }
                None => Incoming::Frame(Frame::Unknown),
            })
        }
    }
}

async fn await_welcome(socket: &mut Socket, codec: Codec) -> Result<Welcome, LinkError> {
    loop {
        match receive(socket, codec).await? {
            Incoming::Frame(Frame::Welcome(mut welcome)) => {
                // The name appears in the log, the owner's terminal and every refusal.
                let printable = welcome.name.chars().filter(|c| !c.is_control());
                welcome.name = printable.take(MAX_NAME_CHARS).collect();
                return Ok(welcome);
            }
            Incoming::Frame(Frame::Unknown) => {}
            Incoming::Malformed(reply) => socket.send(encode(codec, &reply)?).await?,
            Incoming::Frame(_) => {
                return Err(LinkError::Protocol("it sent another frame before `welcome`".into()));
            }
        }
    }
}
