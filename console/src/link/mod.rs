//! The console's end of the link: one WebSocket for each machine.

mod allowance;
mod binder;
mod cap;
mod dispatch;
mod due;
mod exchanges;
mod fleet;
mod intake;
mod outgoing;
mod records;
mod reports;
mod session;
mod window;

pub use allowance::Allowance;
pub use fleet::{Command, Fleet};

use std::{sync::Arc, time::Duration};

use ac_protocol::{
    Codec, ErrorCode, Fault, Frame,
    frame::{Hello, Versions, Welcome},
    limits::MAX_FRAME_BYTES,
};
use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::{HeaderMap, header},
    response::Response,
};
use futures_util::{SinkExt, StreamExt, stream::SplitStream};
use tokio::{sync::mpsc, time::timeout};

use self::fleet::Occupancy;
use crate::{
    access::bearer,
    error::{Error, Result},
    hub::Hub,
    now,
    store::{CredentialRow, Db},
    types::Profile,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a last `bye` may take to go out and be read.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
/// An idle connection holds this much, and there can be thousands.
const READ_BUFFER: usize = 16 << 10;

/// One connection's frames. Writing has its own task, so that a full socket never stops reading.
struct Wire {
    codec: Codec,
    source: SplitStream<WebSocket>,
    to_writer: mpsc::Sender<Message>,
}

pub async fn upgrade(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response> {
    let token = bearer(&headers).unwrap_or_default().to_owned();
    // Not `revoked`: a console that was restored from a backup may know this machine again later.
    let unknown = "it does not know this credential; if its data was reset, pair again";
    let credential = hub.store.read(move |db| db.credential(&token)).await?;
    let credential = credential.ok_or_else(|| Error::refused(ErrorCode::Unauthorized, unknown))?;
    let offered =
        headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().flat_map(|value| value.to_str());
    let codec = offered
        .flat_map(|value| value.split(','))
        .find_map(|name| Codec::from_subprotocol(name.trim()));
    let codec = codec.ok_or_else(|| {
        Error::refused(ErrorCode::Invalid, "offer the subprotocol ac.v1.msgpack or ac.v1.json")
    })?;
    let allowance = hub.fleet.allowance_for(&credential);
    let slot = allowance.links.clone().try_acquire_owned().map_err(|_| {
        Error::refused(ErrorCode::Busy, "too many of this machine's connections are open")
    })?;
    Ok(upgrade
        .protocols([codec.subprotocol()])
        .read_buffer_size(READ_BUFFER)
        .max_message_size(MAX_FRAME_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .on_upgrade(async move |socket| {
            serve(hub, credential, allowance, codec, socket).await;
            drop(slot);
        }))
}

async fn serve(
    hub: Arc<Hub>,
    credential: CredentialRow,
    allowance: Arc<Allowance>,
    codec: Codec,
    socket: WebSocket,
) {
    allowance.spend(allowance::PROFILE_COST).await;
    let (mut sink, source) = socket.split();
    let (to_writer, mut messages) = mpsc::channel(1);
    let writer = tokio::spawn(async move {
        while let Some(message) = messages.recv().await
            && sink.send(message).await.is_ok()
        {}
    });
    let mut wire = Wire { codec, source, to_writer };
    let ending = match greet(&hub, &credential, &mut wire).await {
        Ok((hello, occupancy)) => {
            session::run(hub, credential, allowance, *hello, &mut wire, occupancy).await
        }
        Err(error) => {
            let refusal = format!("refused: {error}");
            let _ = hub
                .store
                .run_unsynced(move |db| db.set_last_error(&credential.machine, &refusal, now()))
                .await;
            error
        }
    };
    // Reading on lets the agent close first. Unread data would reset the connection, `bye` and all.
    let farewell = async {
        wire.send(&Frame::Bye(ending.into_fault())).await?;
        while wire.receive().await.is_ok() {}
        Result::<()>::Ok(())
    };
    let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
    writer.abort();
}

async fn greet(
    hub: &Hub,
    credential: &CredentialRow,
    wire: &mut Wire,
) -> Result<(Box<Hello>, Occupancy)> {
    let Ok(Ok(Frame::Hello(hello))) = timeout(HELLO_TIMEOUT, wire.receive()).await else {
        return Err(violation("the first frame must be a valid `hello`"));
    };
    if credential.revoked {
        return Err(fleet::revoked().into());
    }
    let protocol = Versions::SUPPORTED.negotiate(hello.protocol).ok_or_else(|| {
        let (ours, theirs) = (Versions::SUPPORTED, hello.protocol);
        let message = format!(
            "it speaks protocol versions {} to {}, and this agent {} to {}; upgrade the older one",
            ours.min, ours.max, theirs.min, theirs.max
        );
        Error::refused(ErrorCode::UnsupportedVersion, message)
    })?;
    if hello.machine != credential.machine {
        return Err(violation("the credential is another machine's"));
    }
    let occupancy =
        hub.fleet.take_seat(&credential.machine, &hello.journal, credential.seq).await?;
    let (comer, journal) = (credential.clone(), hello.journal.clone());
    let is_returning = hub.store.read(move |db| db.is_returning(&comer, &journal)).await?;
    let (told, credential) = (hello.clone(), credential.clone());
    let record = move |db: Db| {
        let Hello { hostname, os, arch, version, offer, journal, machine, .. } = *told;
        db.revoke_before(&machine, credential.seq)?;
        let audit =
            db.machine(machine.as_str())?.profile.audit.filter(|audit| audit.journal == journal);
        db.set_profile(&machine, &Profile { hostname, os, arch, version, offer, audit })?;
        db.set_seen(&machine, &journal, now())?;
        db.machine(machine.as_str())
    };
    // Only a new journal or credential must outlast a power cut. Every `hello` tells the rest again.
    let machine = match is_returning {
        true => hub.store.run_unsynced(record).await?,
        false => hub.store.run(record).await?,
    };
    tracing::info!("{:?} is online", machine.name);
    let mut welcome = Welcome::new(protocol, machine.id, machine.name, now());
    welcome.audit = machine.profile.audit.map(|audit| audit.head);
    wire.send(&Frame::Welcome(welcome)).await?;
    Ok((hello, occupancy))
}

impl Wire {
    async fn receive(&mut self) -> Result<Frame> {
        read_frame(&mut self.source, self.codec).await
    }

    async fn send(&self, frame: &Frame) -> Result<()> {
        self.to_writer.send(encode(self.codec, frame)?).await.map_err(|_| lost())
    }
}

/// A message that is not a frame reads as [`Frame::Unknown`]: closing would only have it sent again.
async fn read_frame(source: &mut SplitStream<WebSocket>, codec: Codec) -> Result<Frame> {
    // One read can bring hundreds of frames, and other machines must get their turns.
    tokio::task::coop::consume_budget().await;
    match source.next().await {
        Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
            Ok(codec.decode(&message.into_data()).unwrap_or(Frame::Unknown))
        }
        Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(Frame::Unknown),
        Some(Ok(Message::Close(_)) | Err(_)) | None => Err(lost()),
    }
}

fn encode(codec: Codec, frame: &Frame) -> Result<Message> {
    let unsendable =
        |error: &dyn std::error::Error| Error::refused(ErrorCode::Internal, error.to_string());
    let bytes = codec.encode(frame).map_err(|error| unsendable(&error))?;
    Ok(if codec.is_text() {
        Message::text(String::from_utf8(bytes).map_err(|error| unsendable(&error))?)
    } else {
        Message::binary(bytes)
    })
}

fn violation(message: &str) -> Error {
    Fault::new(ErrorCode::Protocol, message).into()
}

fn lost() -> Error {
    violation("the connection was lost")
}
