use std::collections::HashMap;

use ac_protocol::{
    Frame, Id, Outbox,
    limits::MAX_OPEN_RELAYS,
    relay::{Relay, RelayRef, Relayed},
};
use tokio::sync::{mpsc, oneshot};

/// The relayed HTTP exchanges that are open on one connection.
#[derive(Default)]
pub struct Exchanges(HashMap<Id, Exchange>);

struct Exchange {
    pieces: mpsc::Sender<Relayed>,
    /// Until then it keeps its place even if its caller has left, so that callers cannot queue up
    /// more than the limit by leaving.
    answered: bool,
}

/// Gets an exchange's pieces, or `None` when too many are open.
pub type Opened = oneshot::Sender<Option<mpsc::Receiver<Relayed>>>;

impl Exchanges {
    pub fn open(&mut self, relay: Relay, opened: Opened, outbox: &mut Outbox) {
        self.hang_up_abandoned(outbox);
        let (pieces, receiver) = mpsc::channel(1);
        let has_room = self.0.len() < MAX_OPEN_RELAYS;
        if opened.send(has_room.then_some(receiver)).is_ok() && has_room {
            self.0.insert(relay.id.clone(), Exchange { pieces, answered: false });
            outbox.push(Frame::Relay(relay));
        }
    }

    pub fn take(&mut self, piece: Relayed, outbox: &mut Outbox) {
        let Some((id, exchange)) = self.0.remove_entry(&piece.id) else { return };
        // The next piece is asked for only once this one is taken, so there is always room.
        match (piece.more, exchange.pieces.try_send(piece)) {
            (true, Ok(())) => drop(self.0.insert(id, Exchange { answered: true, ..exchange })),
            (true, Err(_)) => outbox.push(Frame::Hangup(RelayRef::new(id))),
            (false, _) => {}
        }
    }

    pub fn hang_up_abandoned(&mut self, outbox: &mut Outbox) {
        for (id, _) in self.0.extract_if(|_, it| it.answered && it.pieces.is_closed()) {
            outbox.push(Frame::Hangup(RelayRef::new(id)));
        }
    }
}
