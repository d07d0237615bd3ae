//! The console's end of the link: one WebSocket for each machine.
//!
//! A task is as large as its largest step, and thousands of these are idle. So the larger steps are boxed,
//! and so is each loop's state, of which an `async fn` would otherwise keep two copies.

mod fetches;
mod ingest;
mod job_records;
mod outgoing;
mod relayed;
mod reports;
mod sender;
mod session;
mod skill_sync;

use std::{sync::Arc, time::Duration};

use ac_catalog::Catalog;
use ac_console_api::MachineProfile;
use ac_console_cluster::Replica;
use ac_console_store::{CredentialRow, Db, Durability, Error, Result, Retention, Store, now};
use ac_protocol::{
    Codec, ErrorCode, Fault, Frame,
    frame::{Hello, Versions, Welcome},
    limits::MAX_FRAME_BYTES,
};
use axum::{
    Router,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::{HeaderMap, header},
    response::Response,
    routing::get,
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::{
    http::error::ApiResult,
    services::{
        auth::bearer,
        changes::Changes,
        connections::{Connections, SessionGuard, revoked},
        files::Files,
        logs::Logs,
        quota::{MachineQuota, PROFILE_COST},
        secrets::Secrets,
    },
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The machines whose `hello` is being read and stored. When a fleet arrives at once, the others'
/// stay in the kernel.
const MAX_HANDSHAKES: usize = 256;
/// After this a handshake goes ahead without its turn, so that silent machines lock no other out.
/// With the probe of an earlier session, it must fit in the 10 seconds that an agent waits.
const TURN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a last `bye` may take to go out and be read.
const BYE_TIMEOUT: Duration = Duration::from_secs(2);
/// Kept small, because each of thousands of idle connections holds this much. It grows for a
/// large frame.
const READ_BUFFER: usize = 512;

/// What every machine's session shares.
#[derive(Clone)]
pub struct LinkContext {
    pub store: Store,
    pub connections: Arc<Connections>,
    pub changes: Arc<Changes>,
    pub logs: Arc<Logs>,
    pub files: Arc<Files>,
    pub secrets: Arc<Secrets>,
    pub catalog: Arc<Catalog>,
    pub retention: Retention,
    pub replica: Option<Arc<Replica>>,
}

/// One connection's frames. It is split, so that a full socket never stops reading.
struct FrameSocket {
    codec: Codec,
    source: SplitStream<WebSocket>,
    sink: SplitSink<WebSocket, Message>,
}

pub fn routes<S>(context: Arc<LinkContext>) -> Router<S> {
    let state = (context, Arc::new(Semaphore::new(MAX_HANDSHAKES)));
    Router::new().route(&format!("/{}", ac_protocol::LINK_PATH), get(upgrade)).with_state(state)
}

/// Checks a machine's credential, and turns its request into a WebSocket.
async fn upgrade(
    State((context, turns)): State<(Arc<LinkContext>, Arc<Semaphore>)>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> ApiResult<Response> {
    context.replica.iter().try_for_each(|replica| replica.check_ready())?;
    let token = bearer(&headers).unwrap_or_default().to_owned();
    // The error is not `revoked`, because a console that was restored from a backup may know this
    // machine again later.
    let unknown = "it does not know this credential; if its data was reset, pair again";
    let credential = context.store.read(move |db| db.credential(&token)).await?;
    let credential = credential.ok_or_else(|| Error::refused(ErrorCode::Unauthorized, unknown))?;
    let offered =
        headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().flat_map(|value| value.to_str());
    let codec = offered
        .flat_map(|value| value.split(','))
        .find_map(|name| Codec::from_subprotocol(name.trim()));
    let codec = codec.ok_or_else(|| {
        Error::refused(ErrorCode::Invalid, "offer the subprotocol ac.v1.msgpack or ac.v1.json")
    })?;
    let quota = context.connections.quota_for(&credential);
    let slot = quota.links.clone().try_acquire_owned().map_err(|_| {
        Error::refused(ErrorCode::Busy, "too many of this machine's connections are open")
    })?;
    Ok(upgrade
        .protocols([codec.subprotocol()])
        .read_buffer_size(READ_BUFFER)
        .max_message_size(MAX_FRAME_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .on_upgrade(async move |socket| {
            serve(context, &turns, credential, quota, codec, socket).await;
            drop(slot);
        }))
}

async fn serve(
    context: Arc<LinkContext>,
    turns: &Semaphore,
    credential: CredentialRow,
    quota: Arc<MachineQuota>,
    codec: Codec,
    socket: WebSocket,
) {
    quota.spend(PROFILE_COST).await;
    let (sink, source) = socket.split();
    let mut socket = FrameSocket { codec, source, sink };
    let in_turn = async {
        let _turn = timeout(TURN_TIMEOUT, turns.acquire()).await;
        Box::pin(handshake(&context, &credential, &mut socket)).await
    };
    let end_reason = match in_turn.await {
        Ok((hello, guard, context)) => {
            session::run(context, credential, quota, hello, &mut socket, guard).await
        }
        Err(error) => {
            let refusal = format!("refused: {}", cause_of(&error));
            let _ = context
                .store
                .write_unsynced(move |db| db.set_last_error(&credential.machine, &refusal, now()))
                .await;
            error
        }
    };
    // Keep reading, so that the agent closes first. Closing with unread data would reset the
    // connection and lose the `bye`.
    let bye = async {
        socket.send(&Frame::Bye(end_reason.into_fault())).await?;
        while socket.receive().await.is_ok() {}
        Result::<()>::Ok(())
    };
    let _ = Box::pin(timeout(BYE_TIMEOUT, bye)).await;
}

/// Also gives the context through which the session must write.
async fn handshake(
    context: &Arc<LinkContext>,
    credential: &CredentialRow,
    socket: &mut FrameSocket,
) -> Result<(Box<Hello>, SessionGuard, Arc<LinkContext>)> {
    let Ok(Ok(Frame::Hello(hello))) = timeout(HELLO_TIMEOUT, socket.receive()).await else {
        return Err(violation("the first frame must be a valid `hello`"));
    };
    if credential.revoked {
        return Err(revoked().into());
    }
    let protocol = Versions::SUPPORTED.negotiate(hello.protocol).ok_or_else(|| {
        let ours = Versions::SUPPORTED;
        let theirs = hello.protocol;
        let message = format!(
            "it speaks protocol versions {} to {}, and this agent {} to {}; upgrade the older one",
            ours.min, ours.max, theirs.min, theirs.max
        );
        Error::refused(ErrorCode::UnsupportedVersion, message)
    })?;
    if hello.machine != credential.machine {
        return Err(violation("the credential is another machine's"));
    }
    let guard =
        context.connections.register(&credential.machine, &hello.journal, credential.seq).await?;
    let context = guard.lease().map_or(context.clone(), |lease| {
        let store = context.store.leased(lease);
        LinkContext {
            files: context.files.with_store(store.clone()).into(),
            store,
            ..LinkContext::clone(context)
        }
        .into()
    });
    let presented = credential.clone();
    let journal = hello.journal.clone();
    let is_known_identity =
        context.store.read(move |db| db.is_known_identity(&presented, &journal)).await?;
    let reported = hello.clone();
    let credential_seq = credential.seq;
    let record = move |db: Db| {
        let Hello { hostname, os, arch, version, offer, journal, machine, .. } = *reported;
        db.revoke_before(&machine, credential_seq)?;
        let audit =
            db.machine(machine.as_str())?.profile.audit.filter(|audit| audit.journal == journal);
        db.set_profile(&machine, &MachineProfile { hostname, os, arch, version, offer, audit })?;
        db.set_seen(&machine, &journal, now())?;
        db.machine(machine.as_str())
    };
    // Only a new journal or credential needs an fsync. Every `hello` repeats the rest.
    let durability = if is_known_identity { Durability::Lazy } else { Durability::Synced };
    let machine = context.store.write_own_rows(durability, record).await?;
    tracing::info!("{:?} is online", machine.name);
    context.changes.slot_freed(machine.id.clone());
    let mut welcome = Welcome::new(protocol, machine.id, machine.name, now());
    welcome.timestamps = true;
    welcome.audit = machine.profile.audit.map(|audit| audit.head);
    socket.send(&Frame::Welcome(welcome)).await?;
    Ok((hello, guard, context))
}

impl FrameSocket {
    async fn receive(&mut self) -> Result<Frame> {
        read_frame(&mut self.source, self.codec).await
    }

    async fn send(&mut self, frame: &Frame) -> Result<()> {
        self.sink.send(encode(self.codec, frame)?).await.map_err(|_| lost())
    }
}

/// Reads the next frame. An invalid one reads as [`Frame::Unknown`], since closing would only make
/// the agent send it again.
async fn read_frame(source: &mut SplitStream<WebSocket>, codec: Codec) -> Result<Frame> {
    // One read can bring hundreds of frames, so yield to other machines' tasks now and then.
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

/// Sleeps until a deadline, or for ever if there is none.
async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

fn violation(message: &str) -> Error {
    Fault::new(ErrorCode::Protocol, message).into()
}

fn lost() -> Error {
    violation("the connection was lost")
}

/// Why a connection ended, for the machine's page. An outage's details can name the console's own hosts.
fn cause_of(error: &Error) -> String {
    match error {
        Error::Unavailable { service, .. } => format!("{service} was unavailable"),
        other => other.to_string(),
    }
}
