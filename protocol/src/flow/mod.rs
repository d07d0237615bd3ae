//! Flow control and pieces, the same at both ends of a connection.

mod inbox;
mod outbox;
mod weight;
mod window;

pub use inbox::{Inbox, Received};
pub use outbox::Outbox;

use crate::{Blob, Frame, Id};

/// The plugin, id and body of a frame whose body may travel in pieces.
fn body_of(frame: &mut Frame) -> Option<(Id, &Id, &mut Blob)> {
    match frame {
        Frame::Request(request) => Some((request.plugin.clone(), &request.id, &mut request.body)),
        Frame::Answer(answer) => Some((answer.plugin.clone(), &answer.id, &mut answer.body)),
        Frame::Relay(relay) => Some((Id::console_plugin(), &relay.id, &mut relay.body)),
        Frame::Relayed(relayed) => Some((Id::console_plugin(), &relayed.id, &mut relayed.body)),
        Frame::Fetched(fetched) => Some((Id::console_plugin(), &fetched.id, &mut fetched.body)),
        _ => None,
    }
}
