//! Serves the HTTP requests that the console relays, with the same router as the loopback ports.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use ac_protocol::{
    Blob, ErrorCode, Fault, Id, Outbox,
    frame::Frame,
    limits::{MAX_OPEN_BYTES, MAX_OPEN_RELAYS},
    relay::{CONTINUE, Relay, Relayed},
};
use ac_verb::invalid;
use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, header},
};
use futures_util::StreamExt;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::http::{
    HttpServer, ListenerKind,
    body::Partial,
    response::{standalone_error, status_of},
};

/// The HTTP exchanges that the console relays over one connection.
pub struct Relays {
    http: Arc<HttpServer>,
    open: HashMap<Id, Exchange>,
    sender: Sender,
    short: mpsc::Receiver<Relayed>,
    long: mpsc::Receiver<Relayed>,
}

/// Queues long pieces separately, so that only they wait while the outbox is backed up.
#[derive(Clone)]
struct Sender {
    short: mpsc::Sender<Relayed>,
    long: mpsc::Sender<Relayed>,
}

struct Exchange {
    /// The request's size, which counts against the limit until the response starts.
    weight: usize,
    pulled: Arc<Notify>,
    _task: AbortOnDropHandle<Option<()>>,
}

impl Relays {
    pub fn new(http: Arc<HttpServer>) -> Self {
        let (to_short, short) = mpsc::channel(1);
        let (to_long, long) = mpsc::channel(1);
        let sender = Sender { short: to_short, long: to_long };
        Self { http, open: HashMap::new(), sender, short, long }
    }

    pub fn start(&mut self, relay: Relay, weight: usize, outbox: &mut Outbox) {
        let open_bytes: usize = self.open.values().map(|exchange| exchange.weight).sum();
        if self.open.len() >= MAX_OPEN_RELAYS || open_bytes + weight > MAX_OPEN_BYTES {
            let refusal = Fault::new(ErrorCode::Busy, "too many relayed requests are open");
            return outbox.push(Frame::Relayed(refusal_piece(relay.id, &refusal)));
        }
        let id = relay.id.clone();
        let pulled = Arc::new(Notify::new());
        let task =
            tokio::spawn(serve(self.http.clone(), relay, self.sender.clone(), pulled.clone()));
        self.open.insert(id, Exchange { weight, pulled, _task: AbortOnDropHandle::new(task) });
    }

    pub fn pull(&self, id: &Id) {
        if let Some(exchange) = self.open.get(id) {
            exchange.pulled.notify_one();
        }
    }

    pub fn hang_up(&mut self, id: &Id) {
        self.open.remove(id);
    }

    /// Waits for a frame to send. This is cancel-safe.
    pub async fn next(&mut self, is_backed_up: bool) -> Frame {
        let piece = tokio::select! {
            piece = self.short.recv() => piece,
            piece = self.long.recv(), if !is_backed_up => piece,
        };
        let piece = piece.expect("this holds the senders");
        if !piece.more {
            self.open.remove(&piece.id);
        } else if let Some(exchange) = self.open.get_mut(&piece.id) {
            exchange.weight = 0;
        }
        Frame::Relayed(piece)
    }
}

impl Sender {
    async fn send(&self, piece: Relayed) -> Option<()> {
        let queue = if Outbox::is_long(piece.body.len()) { &self.long } else { &self.short };
        queue.send(piece).await.ok()
    }
}

/// Serves one request. A body of known length goes in the first piece, and a stream goes one chunk
/// for each `pull`. Returns `None` if the connection has ended.
async fn serve(
    http: Arc<HttpServer>,
    relay: Relay,
    pieces: Sender,
    pulled: Arc<Notify>,
) -> Option<()> {
    let id = relay.id.clone();
    let (head, body) = match to_request(relay) {
        Ok(request) => http.respond(ListenerKind::Relay, request).await.into_parts(),
        Err(fault) => return pieces.send(refusal_piece(id, &fault)).await,
    };
    let status = head.status.as_u16();
    let mut first = Relayed::new(id.clone(), status, Blob::default());
    if status == CONTINUE {
        return pieces.send(first).await;
    }
    first.headers = relayed_headers(&head.headers);
    if body.size_hint().exact().is_some() {
        first.body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default().into();
        return pieces.send(first).await;
    }
    first.more = true;
    pieces.send(first).await?;
    let mut chunks = body.into_data_stream();
    loop {
        pulled.notified().await;
        let Some(Ok(chunk)) = chunks.next().await else {
            return pieces.send(Relayed::new(id, status, Blob::default())).await;
        };
        let mut piece = Relayed::new(id.clone(), status, chunk.into());
        piece.more = true;
        pieces.send(piece).await?;
    }
}

fn to_request(relay: Relay) -> Result<Request, Fault> {
    let mut request = Request::builder().method(relay.method.as_str()).uri(&relay.path);
    for (name, value) in &relay.headers {
        request = request.header(name, value);
    }
    if let Some(delegation) = relay.delegation {
        request = request.extension(delegation);
    }
    if relay.partial {
        request = request.extension(Partial);
    }
    request
        .body(Body::from(relay.body.0))
        .map_err(|error| invalid(format!("invalid request: {error}")))
}

/// Refuses a request that does not reach the router.
fn refusal_piece(id: Id, fault: &Fault) -> Relayed {
    let response = standalone_error(status_of(&fault.code), fault);
    let mut piece = Relayed::new(id, response.status().as_u16(), fault.to_body());
    piece.headers = relayed_headers(response.headers());
    piece
}

/// Leaves out the length, because the console frames its own response.
fn relayed_headers(headers: &HeaderMap) -> BTreeMap<String, String> {
    headers
        .iter()
        .filter(|(name, _)| *name != header::CONTENT_LENGTH)
        .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
        .collect()
}
