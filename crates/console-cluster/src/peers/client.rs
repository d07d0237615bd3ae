//! Stands in for a session that is on another replica.

use std::{io, sync::Arc};

use ac_config::Trust;
use ac_console_store::Store;
use ac_os::token::TokenHash;
use ac_protocol::{Id, relay::Relayed};
use tokio::{net::TcpStream, sync::mpsc, time::timeout};
use tokio_rustls::client::TlsStream;

use super::{MAX_MESSAGE_BYTES, Message, OPEN_TIMEOUT, Wire};
use crate::{connections::SessionCommand, topics::Topic};

type PeerWire = Wire<TlsStream<TcpStream>>;

pub struct Peers {
    pub store: Store,
    pub secret: TokenHash,
}

impl Peers {
    /// Takes the commands of one channel, relayed request or probe. A reply that is dropped means that the
    /// machine could not be reached, as it does with a session here.
    pub fn session(
        self: &Arc<Self>,
        replica: Id,
        machine: Id,
        presence: Topic<()>,
    ) -> mpsc::Sender<SessionCommand> {
        let (sender, mut commands) = mpsc::channel(1);
        let (peers, mut moved) = (self.clone(), presence.subscribe());
        tokio::spawn(async move {
            let Some(command) = commands.recv().await else { return };
            let wire = timeout(OPEN_TIMEOUT, peers.connect(replica, machine))
                .await
                .map_err(io::Error::from)
                .flatten();
            let Ok(wire) =
                wire.inspect_err(|error| tracing::warn!("cannot reach another replica: {error}"))
            else {
                return;
            };
            // A replica that is paused keeps its connections open, but loses its machines.
            let moved = async move {
                let _kept = presence;
                drop(moved.changed().await);
            };
            let _ = forward(wire, command, commands, moved).await;
        });
        sender
    }

    async fn connect(&self, replica: Id, machine: Id) -> io::Result<PeerWire> {
        let peer = self.store.read(move |db| db.peer(&replica)).await.map_err(io::Error::other)?;
        let peer = peer.ok_or_else(|| io::Error::other("it has gone"))?;
        let failed = |cause: String| io::Error::other(format!("{}: {cause}", peer.address));
        let stream =
            TcpStream::connect(&peer.address).await.map_err(|it| failed(it.to_string()))?;
        stream.set_nodelay(true)?;
        let trust = Trust::Pin(
            peer.fingerprint.parse().map_err(|_| failed("its fingerprint is damaged".into()))?,
        );
        let stream = ac_net::connect_tls(stream, "replica", &trust)
            .await
            .map_err(|it| failed(it.to_string()))?;
        let mut wire = Wire::new(stream, MAX_MESSAGE_BYTES);
        wire.send(Message::Hello { secret: self.secret.0, machine }).await.map(|()| wire)
    }
}

async fn forward(
    mut wire: PeerWire,
    command: SessionCommand,
    commands: mpsc::Receiver<SessionCommand>,
    moved: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut moved = std::pin::pin!(moved);
    let mut ask = async |wire: &mut PeerWire, message| {
        tokio::select! {
            answer = async { wire.send(message).await?; wire.receive().await } => answer,
            () = &mut moved => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    };
    match command {
        SessionCommand::Probe(reply) => {
            if let Message::Opened = ask(&mut wire, Message::Probe).await? {
                let _ = reply.send(());
            }
        }
        SessionCommand::OpenChannel(open, reply) => {
            match ask(&mut wire, Message::Channel(open)).await? {
                Message::Opened => drop(reply.send(Ok(wire.into_channel()))),
                Message::Refused(fault) => drop(reply.send(Err(fault))),
                _ => {}
            }
        }
        SessionCommand::Relay(relay, opened) => {
            let (pieces, receiver) = mpsc::channel(1);
            match ask(&mut wire, Message::Relay(relay)).await {
                Ok(Message::Offline) => {}
                Ok(Message::Busy) => drop(opened.send(None)),
                // After an error the request may have been sent, so its caller must see an answer that is cut short.
                answer => {
                    drop(opened.send(Some(receiver)));
                    answer?;
                    tokio::select! {
                        ended = pass_pieces(wire, pieces, commands) => ended?,
                        () = moved => {}
                    }
                }
            }
        }
        SessionCommand::Pull(_) | SessionCommand::Disconnect(_) => {}
    }
    Ok(())
}

async fn pass_pieces(
    mut wire: PeerWire,
    pieces: mpsc::Sender<Relayed>,
    mut commands: mpsc::Receiver<SessionCommand>,
) -> io::Result<()> {
    loop {
        tokio::select! {
            message = wire.receive() => {
                let Message::Piece(piece) = message? else { return Ok(()) };
                let _ = pieces.send(*piece).await;
            }
            Some(SessionCommand::Pull(id)) = commands.recv() => wire.send(Message::Pull(id)).await?,
            () = pieces.closed() => return Ok(()),
        }
    }
}
