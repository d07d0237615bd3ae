//! The local side of a [`Bridge`](crate::Bridge), for sockets, pipes and threads.

use std::{
    io::{self, BufRead, Read, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use ac_protocol::{
    Fault,
    channel::{Control, MAX_DATA_BYTES, Message},
};
use bytes::{Buf, Bytes};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

/// If the stream stops before its `end`, an error of these holds the [`Fault`] that says why.
pub struct Ends {
    pub outgoing: Outgoing,
    pub incoming: Incoming,
}

/// As [`Write`], it blocks, and each write is a message.
#[derive(Clone)]
pub struct Outgoing {
    sender: mpsc::Sender<Message>,
    failure: Arc<OnceLock<Fault>>,
}

/// As [`BufRead`], it blocks.
pub struct Incoming {
    receiver: mpsc::Receiver<Message>,
    unread: Bytes,
    has_ended: bool,
    failure: Arc<OnceLock<Fault>>,
}

impl Ends {
    /// Carries a TCP connection until both directions have ended. If they do not, even because this
    /// process is killed, the connection is reset, so that its peer cannot take a part for the whole.
    pub async fn carry(self, mut socket: TcpStream) -> io::Result<()> {
        let Self { outgoing, mut incoming } = self;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        let (reader, mut writer) = socket.split();
        let write = async {
            incoming.write_to(&mut writer).await?;
            // This fails if the peer has closed its end altogether.
            let _ = writer.shutdown().await;
            Ok(())
        };
        tokio::try_join!(outgoing.read_from(reader), write)?;
        // macOS refuses options on a socket that is closed both ways, which has nothing left to send.
        let _ = SockRef::from(&socket).set_linger(None);
        Ok(())
    }
}

impl Outgoing {
    pub(crate) fn new(sender: mpsc::Sender<Message>, failure: Arc<OnceLock<Fault>>) -> Self {
        Self { sender, failure }
    }

    pub async fn send(&self, message: Message) -> io::Result<()> {
        self.sender.send(message).await.map_err(|_| stopped(&self.failure))
    }

    /// Sends all that a reader has. It blocks.
    pub fn copy_from(&mut self, mut reader: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; MAX_DATA_BYTES];
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(len) => self.write_all(&buffer[..len])?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn read_from(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = vec![0; MAX_DATA_BYTES];
        while let len @ 1.. = reader.read(&mut buffer).await? {
            self.send(Message::Data(Bytes::copy_from_slice(&buffer[..len]))).await?;
        }
        self.send(Control::End.into()).await
    }
}

impl Write for Outgoing {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let data = &data[..data.len().min(MAX_DATA_BYTES)];
        let sent = self.sender.blocking_send(Message::Data(Bytes::copy_from_slice(data)));
        sent.map(|()| data.len()).map_err(|_| stopped(&self.failure))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Incoming {
    pub(crate) fn new(receiver: mpsc::Receiver<Message>, failure: Arc<OnceLock<Fault>>) -> Self {
        Self { receiver, unread: Bytes::new(), has_ended: false, failure }
    }

    /// Writes all of the stream, up to its `end`.
    pub async fn write_to(&mut self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        while !self.has_ended {
            let message = self.receiver.recv().await;
            self.handle(message)?;
            writer.write_all_buf(&mut self.unread).await?;
        }
        writer.flush().await
    }

    /// The same, blocking, and with a flush after each message.
    pub fn copy_to(&mut self, mut writer: impl Write) -> io::Result<()> {
        while !self.fill_buf()?.is_empty() {
            writer.write_all(&std::mem::take(&mut self.unread))?;
            writer.flush()?;
        }
        Ok(())
    }

    fn handle(&mut self, message: Option<Message>) -> io::Result<()> {
        match message.ok_or_else(|| stopped(&self.failure))? {
            Message::Data(data) => self.unread = data,
            Message::Control(control) => self.has_ended = control == Control::End,
        }
        Ok(())
    }
}

impl BufRead for Incoming {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty() && !self.has_ended {
            let message = self.receiver.blocking_recv();
            self.handle(message)?;
        }
        Ok(&self.unread)
    }

    fn consume(&mut self, len: usize) {
        self.unread.advance(len);
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = Read::read(&mut self.fill_buf()?, buffer)?;
        self.consume(len);
        Ok(len)
    }
}

fn stopped(failure: &OnceLock<Fault>) -> io::Error {
    io::Error::other(failure.get().cloned().unwrap_or_else(crate::lost))
}
