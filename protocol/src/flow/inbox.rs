use std::{collections::HashMap, time::Instant};

use super::{Outbox, body_of};
use crate::{
    ErrorCode, Fault, Frame, Id,
    channel::ChannelData,
    frame::{Events, Part},
    limits::{MAX_BODY_BYTES, MAX_OPEN_REQUESTS},
};

/// Handles what every connection handles alike: pings, credits, and joining pieces.
#[derive(Debug, Default)]
pub struct Inbox {
    /// By plugin and id. `None` marks a body that outgrew the limit and is being discarded.
    unfinished: HashMap<(Id, Id), Option<Vec<u8>>>,
    held: usize,
}

/// What became of a frame given to an [`Inbox`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Received {
    /// The inbox dealt with it.
    Handled,
    /// The caller must deal with it. A body that came in pieces is whole again.
    Frame(Frame),
    /// The body of this request or answer was past the limit, and is gone.
    TooLarge {
        /// The request's id.
        id: Id,
        /// The request's plugin.
        plugin: Id,
        /// The refusal to give.
        fault: Fault,
    },
}

impl Inbox {
    /// Takes a frame off the wire. On an error, close the connection.
    pub fn receive(
        &mut self,
        frame: Frame,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Result<Received, Fault> {
        match frame {
            Frame::Ping => outbox.push(Frame::Pong),
            Frame::Credit(credit) => outbox.take_credit(credit.seq, now),
            Frame::Part(part) => {
                outbox.owe_credit(part.seq);
                self.keep(part)?;
            }
            Frame::Events(Events { seq, .. }) | Frame::ChannelData(ChannelData { seq, .. }) => {
                outbox.owe_credit(seq);
                return Ok(Received::Frame(frame));
            }
            Frame::Unknown => {}
            _ => return Ok(self.complete(frame)),
        }
        Ok(Received::Handled)
    }

    fn keep(&mut self, part: Part) -> Result<(), Fault> {
        let slot = self.unfinished.entry((part.plugin, part.id)).or_insert(Some(Vec::new()));
        if let Some(body) = slot {
            if self.held + part.data.len() > MAX_BODY_BYTES {
                self.held -= body.len();
                *slot = None;
            } else {
                self.held += part.data.len();
                body.extend_from_slice(&part.data);
            }
        }
        if self.unfinished.len() > MAX_OPEN_REQUESTS {
            return Err(Fault::new(ErrorCode::Protocol, "too many bodies are unfinished"));
        }
        Ok(())
    }

    fn complete(&mut self, mut frame: Frame) -> Received {
        if let Some((plugin, id, last)) = body_of(&mut frame)
            && let Some(((plugin, id), body)) = self.unfinished.remove_entry(&(plugin, id.clone()))
        {
            self.held -= body.as_ref().map_or(0, Vec::len);
            let Some(mut body) = body.filter(|body| body.len() + last.len() <= MAX_BODY_BYTES)
            else {
                let message = format!("the body is past the limit of {MAX_BODY_BYTES} bytes");
                return Received::TooLarge {
                    id,
                    plugin,
                    fault: Fault::new(ErrorCode::TooLarge, message),
                };
            };
            body.extend_from_slice(last);
            *last = body.into();
        }
        Received::Frame(frame)
    }
}
