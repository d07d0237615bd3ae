//! One end of a stream, over one connection after another.

use std::time::Duration;

use ac_protocol::{
    Blob, ErrorCode, Fault, Id,
    channel::{Control, MAX_DATA_BYTES, Message, Resume},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Attachment, Connection,
    connection::CLOSE_TIMEOUT,
    window::{ReceiveWindow, SendWindow},
};

/// Nothing is sent or received except in [`step`](Self::step).
pub struct Stream {
    outgoing: SendWindow,
    incoming: ReceiveWindow,
    connection: Option<Connection>,
    /// The machine's answer to the client's `resume`, until that is sent.
    reply: Option<Message>,
    /// How long it waits for a connection.
    patience: Duration,
    unconnected_since: Instant,
}

/// The data that the other end has not taken, with which another process can go on.
#[derive(Serialize, Deserialize)]
pub struct Remainder {
    start: u64,
    data: Vec<Blob>,
    received: u64,
}

/// Why a stream has no connection.
#[derive(Debug)]
pub enum Stopped {
    /// Another connection can go on with it.
    Lost(Fault),
    /// It is over. With no fault, the other end has closed it on purpose.
    Closed(Option<Fault>),
}

impl Stream {
    /// Once it has had no connection for `patience`, it is closed as `expired`.
    pub fn new(patience: Duration) -> Self {
        Self {
            outgoing: SendWindow::default(),
            incoming: ReceiveWindow::default(),
            connection: None,
            reply: None,
            patience,
            unconnected_since: Instant::now(),
        }
    }

    /// The `resume` that this end would send now.
    pub fn position(&self, stream: Id) -> Resume {
        Resume::new(stream, self.incoming.offset())
    }

    /// Goes on from where the other end's `resume` says, in place of any earlier connection.
    pub fn attach(&mut self, Attachment { connection, resume }: Attachment) -> Result<(), Fault> {
        self.outgoing.resume(resume.offset)?;
        self.incoming.resume();
        self.connection = Some(connection);
        Ok(())
    }

    /// As [`attach`](Self::attach), on the machine, which answers a `resume` with its own.
    pub fn accept(&mut self, attachment: Attachment) {
        let reply = Control::Resume(self.position(attachment.resume.stream.clone()));
        match self.outgoing.resume(attachment.resume.offset) {
            Ok(()) => self.reply = self.attach(attachment).ok().map(|()| reply.into()),
            Err(fault) => attachment.refuse(fault),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether more may be sent. The source of the data should wait until then.
    pub fn has_room(&self) -> bool {
        self.outgoing.has_room()
    }

    pub fn send(&mut self, message: impl Into<Message>) {
        self.outgoing.push(message.into());
    }

    pub fn send_data(&mut self, data: impl Into<Bytes>) {
        let mut data = data.into();
        while !data.is_empty() {
            self.send(Message::Data(data.split_to(data.len().min(MAX_DATA_BYTES))));
        }
    }

    pub fn has_received(&self) -> bool {
        !self.incoming.is_empty()
    }

    /// The next data, `resize` or `end` from the other end. Taking it lets that end send more.
    pub fn take(&mut self) -> Option<Message> {
        self.incoming.take()
    }

    pub fn has_taken_end(&self) -> bool {
        self.incoming.has_taken_end()
    }

    /// Whether the other end has taken this one's `end`.
    pub fn is_delivered(&self) -> bool {
        self.outgoing.is_delivered()
    }

    /// Whether it has taken the other end's `end`, and has said so.
    pub fn has_confirmed_end(&self) -> bool {
        self.has_taken_end() && !self.incoming.is_ack_due()
    }

    pub fn remainder(&self) -> Remainder {
        let (start, messages) = self.outgoing.unacked();
        let data = messages.filter_map(|message| match message {
            Message::Data(data) => Some(data.to_vec().into()),
            Message::Control(_) => None,
        });
        Remainder { start, data: data.collect(), received: self.incoming.offset() }
    }

    /// Sends or receives one message. It is cancel safe.
    pub async fn step(&mut self) -> Result<(), Stopped> {
        let has_output =
            self.reply.is_some() || self.incoming.is_ack_due() || self.outgoing.has_next();
        let Self { outgoing, incoming, connection, reply, .. } = self;
        let Some(Connection { sender, receiver }) = connection else {
            sleep(self.patience.saturating_sub(self.unconnected_since.elapsed())).await;
            let expired = Fault::new(ErrorCode::Expired, "the other end was away for too long");
            return Err(Stopped::Closed(Some(expired)));
        };
        let received = tokio::select! {
            received = receiver.recv() => received,
            Ok(slot) = sender.reserve(), if has_output => {
                if let Some(next) = reply.take().or_else(|| incoming.take_ack()).or_else(|| outgoing.take_next()) {
                    slot.send(next.encode());
                }
                return Ok(());
            }
        };
        let fault = match received.as_ref().ok_or_else(crate::lost).and_then(Message::decode) {
            Ok(Message::Control(Control::Close { error })) => error,
            message => match message.and_then(|message| self.handle(message)) {
                Ok(()) => return Ok(()),
                Err(fault) => Some(fault),
            },
        };
        self.connection = None;
        self.unconnected_since = Instant::now();
        Err(match fault {
            Some(fault) if fault.asks_for_retry() => Stopped::Lost(fault),
            fault => Stopped::Closed(fault),
        })
    }

    /// Ends the stream for good, after a brief attempt to send what is ready.
    pub async fn close(mut self, error: Option<Fault>) {
        let Some(connection) = self.connection.take() else { return };
        let flush = async {
            while let Some(next) = self
                .reply
                .take()
                .or_else(|| self.incoming.take_ack())
                .or_else(|| self.outgoing.take_next())
            {
                connection.send(next).await;
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, flush).await;
        connection.close(error).await;
    }

    fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Control(Control::Ack { offset }) => self.outgoing.ack(offset),
            message if message.cost().is_some() => self.incoming.push(message),
            _ => Ok(()),
        }
    }
}

impl From<Remainder> for Stream {
    fn from(Remainder { start, data, received }: Remainder) -> Self {
        let (outgoing, incoming) =
            (SendWindow::starting_at(start), ReceiveWindow::starting_at(received));
        let mut stream = Self { outgoing, incoming, ..Self::new(Duration::ZERO) };
        data.iter().for_each(|data| stream.send_data(data.to_vec()));
        stream
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_expires_only_after_its_patience_with_no_connection() {
        let patience = Duration::from_secs(900);
        let mut stream = Stream::new(patience);
        let (connection, far) = Connection::pair();
        stream.attach(Attachment { connection, resume: Resume::new(ac_os::new_id(), 0) }).unwrap();
        assert!(timeout(2 * patience, stream.step()).await.is_err());
        drop(far);
        assert!(matches!(stream.step().await, Err(Stopped::Lost(_))));
        let lost_at = Instant::now();
        let Err(Stopped::Closed(Some(fault))) = stream.step().await else { panic!("it goes on") };
        assert_eq!((fault.code, lost_at.elapsed().as_secs()), (ErrorCode::Expired, 900));
    }
}
