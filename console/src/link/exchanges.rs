use std::{collections::HashMap, sync::Arc};

use ac_protocol::{
    Frame, Id, Outbox,
    limits::MAX_OPEN_RELAYS,
    relay::{Relay, RelayRef, Relayed},
};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::body::holding;

/// The relayed HTTP exchanges that are open on one connection.
pub struct Exchanges {
    open: HashMap<Id, Exchange>,
    /// A permit for each byte that may wait for its caller to read it.
    room: Arc<Semaphore>,
}

struct Exchange {
    pieces: mpsc::Sender<Relayed>,
    /// Until then it keeps its place even if its caller has left, so that callers cannot queue up
    /// more than the limit by leaving.
    answered: bool,
}

/// Gets an exchange's pieces, or `None` when too many are open.
pub type Opened = oneshot::Sender<Option<mpsc::Receiver<Relayed>>>;

impl Exchanges {
    pub fn new(room: Arc<Semaphore>) -> Self {
        Self { open: HashMap::new(), room }
    }

    pub fn awaits(&self, id: &Id) -> bool {
        self.open.contains_key(id)
    }

    pub fn open(&mut self, relay: Relay, opened: Opened, outbox: &mut Outbox) {
        self.hang_up_abandoned(outbox);
        let (pieces, receiver) = mpsc::channel(1);
        let has_room = self.open.len() < MAX_OPEN_RELAYS;
        if opened.send(has_room.then_some(receiver)).is_ok() && has_room {
            self.open.insert(relay.id.clone(), Exchange { pieces, answered: false });
            outbox.push(Frame::Relay(relay));
        }
    }

    pub fn take(&mut self, piece: Relayed, outbox: &mut Outbox) {
        let Some((id, exchange)) = self.open.remove_entry(&piece.id) else { return };
        // The next piece is asked for only once this one is taken, so the channel is never full.
        let more = piece.more;
        match (more, self.count_in(piece).is_some_and(|it| exchange.pieces.try_send(it).is_ok())) {
            (true, true) => drop(self.open.insert(id, Exchange { answered: true, ..exchange })),
            (true, false) => outbox.push(Frame::Hangup(RelayRef::new(id))),
            (false, _) => {}
        }
    }

    pub fn hang_up_abandoned(&mut self, outbox: &mut Outbox) {
        for (id, _) in self.open.extract_if(|_, it| it.answered && it.pieces.is_closed()) {
            outbox.push(Frame::Hangup(RelayRef::new(id)));
        }
    }

    /// `None` if callers have left too much of this machine's responses unread.
    fn count_in(&self, mut piece: Relayed) -> Option<Relayed> {
        let permit = self.room.clone().try_acquire_many_owned(piece.body.len().try_into().ok()?);
        piece.body = holding(std::mem::take(&mut piece.body.0), permit.ok()?).into();
        Some(piece)
    }
}
