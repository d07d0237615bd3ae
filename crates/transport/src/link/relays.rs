use std::{collections::HashMap, sync::Arc};

use ac_net::http::{Body, Response};
use ac_protocol::{
    ErrorCode, Fault, Id, Outbox,
    frame::Frame,
    limits::{MAX_OPEN_BYTES, MAX_OPEN_RELAYS},
    relay::{CONTINUE, Relay, Relayed},
};
use ac_verb::invalid;
use futures_util::StreamExt;
use hyper::{Request, http::request::Parts};
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::http::{HttpServer, ListenerKind};

/// The HTTP exchanges that the console relays over one connection.
pub struct Relays {
    site: Arc<HttpServer>,
    open: HashMap<Id, Exchange>,
    sender: Sender,
    short: mpsc::Receiver<Relayed>,
    long: mpsc::Receiver<Relayed>,
}

/// Keeps long pieces apart, so that they alone wait for a link that is backed up.
#[derive(Clone)]
struct Sender {
    short: mpsc::Sender<Relayed>,
    long: mpsc::Sender<Relayed>,
}

struct Exchange {
    /// Of its request, until that is answered.
    weight: usize,
    pulled: Arc<Notify>,
    _task: AbortOnDropHandle<Option<()>>,
}

impl Relays {
    pub fn new(site: Arc<HttpServer>) -> Self {
        let ((to_short, short), (to_long, long)) = (mpsc::channel(1), mpsc::channel(1));
        let sender = Sender { short: to_short, long: to_long };
        Self { site, open: HashMap::new(), sender, short, long }
    }

    pub fn start(&mut self, relay: Relay, weight: usize, outbox: &mut Outbox) {
        let held: usize = self.open.values().map(|exchange| exchange.weight).sum();
        if self.open.len() >= MAX_OPEN_RELAYS || held + weight > MAX_OPEN_BYTES {
            let refusal = Fault::new(ErrorCode::Busy, "too many relayed requests are open");
            return outbox.push(Frame::Relayed(first_piece(relay.id, &refusal.into())));
        }
        let (id, pulled) = (relay.id.clone(), Arc::new(Notify::new()));
        let task =
            tokio::spawn(serve(self.site.clone(), relay, self.sender.clone(), pulled.clone()));
        self.open.insert(id, Exchange { weight, pulled, _task: AbortOnDropHandle::new(task) });
    }

    pub fn pull(&self, id: &Id) {
        self.open.get(id).into_iter().for_each(|exchange| exchange.pulled.notify_one());
    }

    pub fn hang_up(&mut self, id: &Id) {
        self.open.remove(id);
    }

    /// Waits for a frame to send. It is safe to abandon the wait.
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

async fn serve(
    site: Arc<HttpServer>,
    relay: Relay,
    pieces: Sender,
    pulled: Arc<Notify>,
) -> Option<()> {
    let id = relay.id.clone();
    let Some(response) = respond(&site, relay).await.unwrap_or_else(|fault| Some(fault.into()))
    else {
        return pieces.send(Relayed::new(id, CONTINUE, Default::default())).await;
    };
    pieces.send(first_piece(id.clone(), &response)).await?;
    let Body::Stream(mut chunks) = response.body else { return None };
    loop {
        pulled.notified().await;
        let chunk = chunks.next().await;
        let mut piece = Relayed::new(
            id.clone(),
            response.status.as_u16(),
            chunk.clone().unwrap_or_default().into(),
        );
        piece.more = chunk.is_some();
        pieces.send(piece).await?;
        chunk?;
    }
}

/// `None` for a partial request that may be sent whole.
async fn respond(site: &HttpServer, relay: Relay) -> Result<Option<Response>, Fault> {
    let admitted = site.admit(&head(&relay)?, ListenerKind::Relay).await?;
    if relay.partial {
        return admitted.check_length(relay.body.len() as u64).map(|()| None);
    }
    site.answer(admitted, relay.body.0).await.map(Some)
}

fn head(relay: &Relay) -> Result<Parts, Fault> {
    let request = Request::builder().method(relay.method.as_str()).uri(&relay.path);
    let request =
        relay.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.body(()).map_err(|error| invalid(format!("invalid request: {error}")))?;
    Ok(request.into_parts().0)
}

fn first_piece(id: Id, response: &Response) -> Relayed {
    let mut piece = Relayed::new(id, response.status.as_u16(), Default::default());
    piece.headers =
        response.headers.iter().map(|(name, value)| ((*name).into(), value.clone())).collect();
    match &response.body {
        Body::Whole(bytes) => piece.body = bytes.clone().into(),
        Body::Stream(_) => piece.more = true,
    }
    piece
}
