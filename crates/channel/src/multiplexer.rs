//! The channels of one link, at either of its ends.

use std::{collections::HashMap, future, sync::Arc};

use ac_protocol::{
    Fault, Frame, Id,
    channel::{
        ChannelClose, ChannelData, MAX_MESSAGE_BYTES, MAX_OPEN_CHANNELS, MESSAGE_COST,
        STREAM_WINDOW,
    },
};
use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::sync::{Semaphore, mpsc};

use crate::Connection;

/// What may wait for one channel's reader. An end that keeps to its window never gets this far.
const MAX_UNREAD_BYTES: usize = 4 * STREAM_WINDOW;

/// Receiving never waits, so that one slow channel cannot hold the link up. Dropping it ends them all.
#[derive(Default)]
pub struct Multiplexer {
    readers: HashMap<Id, Reader>,
    /// Each ends with its channel's `channel_close`.
    frames: SelectAll<BoxStream<'static, Frame>>,
}

struct Reader {
    sender: mpsc::Sender<Bytes>,
    room: Arc<Semaphore>,
}

impl Multiplexer {
    pub fn open(&mut self, id: Id) -> Result<Connection, Fault> {
        if self.frames.len() >= MAX_OPEN_CHANNELS || self.readers.contains_key(&id) {
            return Err(crate::transient(format!(
                "a machine can have {MAX_OPEN_CHANNELS} channels open"
            )));
        }
        let (to_reader, receiver) = mpsc::channel(MAX_UNREAD_BYTES / MESSAGE_COST);
        let (sender, mut sent) = mpsc::channel(1);
        let room = Semaphore::new(MAX_UNREAD_BYTES).into();
        self.readers.insert(id.clone(), Reader { sender: to_reader, room });
        let close = Frame::ChannelClose(ChannelClose::new(id.clone()));
        let messages = stream::poll_fn(move |context| sent.poll_recv(context));
        let frames = messages
            .map(move |it: Bytes| Frame::ChannelData(ChannelData::new(id.clone(), it.into())));
        self.frames.push(frames.chain(stream::iter([close])).boxed());
        Ok(Connection { sender, receiver })
    }

    /// Passes a message on. If there is no room for it, its channel ends.
    pub fn receive(&mut self, ChannelData { id, data, .. }: ChannelData) {
        let pass_on = |reader: &Reader| {
            let len = u32::try_from(data.len()).ok().filter(|_| data.len() <= MAX_MESSAGE_BYTES)?;
            let permit = reader.room.clone().try_acquire_many_owned(len).ok()?;
            reader.sender.try_send(ac_net::with_permit(data.0, permit)).ok()
        };
        if self.readers.get(&id).and_then(pass_on).is_none() {
            self.close(&id);
        }
    }

    /// The other end has closed a channel.
    pub fn close(&mut self, id: &Id) {
        self.readers.remove(id);
    }

    /// Waits for a frame to send. The channels take turns. It is cancel safe.
    pub async fn next(&mut self) -> Frame {
        let Some(frame) = self.frames.next().await else { return future::pending().await };
        if let Frame::ChannelClose(close) = &frame {
            self.close(&close.id);
        }
        frame
    }
}
