//! Tracks the HTTP requests that are being relayed over one connection.

use std::{collections::HashMap, sync::Arc};

use ac_net::with_permit;
use ac_protocol::{
    Frame, Id, Outbox,
    limits::MAX_OPEN_RELAYS,
    relay::{Relay, RelayRef, Relayed},
};
use tokio::sync::{Semaphore, mpsc};

use crate::services::connections::RelayOpened;

/// The relayed HTTP exchanges that are open on one connection.
pub struct RelayedRequests {
    open: HashMap<Id, RelayedRequest>,
    /// A permit for each byte that may wait for its caller to read it.
    unread_bytes: Arc<Semaphore>,
}

struct RelayedRequest {
    pieces: mpsc::Sender<Relayed>,
    /// The first piece has come. Until then the request counts even if its caller has left, so that
    /// callers cannot pass the limit by disconnecting.
    answered: bool,
}

impl RelayedRequests {
    pub fn new(unread_bytes: Arc<Semaphore>) -> Self {
        Self { open: HashMap::new(), unread_bytes }
    }

    pub fn awaits(&self, id: &Id) -> bool {
        self.open.contains_key(id)
    }

    pub fn open(&mut self, relay: Relay, opened: RelayOpened, outbox: &mut Outbox) {
        self.hang_up_abandoned(outbox);
        let (pieces, receiver) = mpsc::channel(1);
        let has_room = self.open.len() < MAX_OPEN_RELAYS;
        if opened.send(has_room.then_some(receiver)).is_ok() && has_room {
            self.open.insert(relay.id.clone(), RelayedRequest { pieces, answered: false });
            outbox.push(Frame::Relay(relay));
        }
    }

    pub fn handle_piece(&mut self, piece: Relayed, outbox: &mut Outbox) {
        let Some((id, request)) = self.open.remove_entry(&piece.id) else { return };
        // The next piece is asked for only once this one is taken, so the channel is never full.
        let more = piece.more;
        let is_delivered = self.charge(piece).is_some_and(|it| request.pieces.try_send(it).is_ok());
        if more && is_delivered {
            self.open.insert(id, RelayedRequest { answered: true, ..request });
        } else if more {
            outbox.push(Frame::Hangup(RelayRef::new(id)));
        }
    }

    pub fn hang_up_abandoned(&mut self, outbox: &mut Outbox) {
        for (id, _) in self.open.extract_if(|_, it| it.answered && it.pieces.is_closed()) {
            outbox.push(Frame::Hangup(RelayRef::new(id)));
        }
    }

    /// Counts a piece against the machine's unread bytes. Returns `None` if there is no room for
    /// it.
    fn charge(&self, mut piece: Relayed) -> Option<Relayed> {
        let permit =
            self.unread_bytes.clone().try_acquire_many_owned(piece.body.len().try_into().ok()?);
        piece.body = with_permit(std::mem::take(&mut piece.body.0), permit.ok()?).into();
        Some(piece)
    }
}
