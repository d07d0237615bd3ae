//! Lets other replicas use the sessions that are here.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use ac_console_store::Peer;
use ac_net::{Certificate, Pem, Resumption};
use ac_os::token::TokenHash;
use ac_protocol::{Id, relay::Relayed};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{MAX_HELLO_BYTES, MAX_MESSAGE_BYTES, Message, OPEN_TIMEOUT, Wire};
use crate::connections::{Connections, SessionCommand};

/// The connections that have yet to show the secret. Others wait in the kernel.
const MAX_HANDSHAKES: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type PeerWire = Wire<TlsStream<TcpStream>>;

pub struct PeerServer {
    pub peer: Peer,
    listener: TcpListener,
    acceptor: TlsAcceptor,
    secret: TokenHash,
}

impl PeerServer {
    /// Its certificate lasts only as long as the process.
    pub async fn bind(address: SocketAddr, secret: TokenHash) -> io::Result<Self> {
        let pem = Pem::self_signed("ac-agent replica", vec!["replica".into()])
            .map_err(io::Error::other)?;
        let Certificate { fingerprint, acceptor } =
            Certificate::from_pem(&pem, Resumption::Off).map_err(io::Error::other)?;
        let listener = TcpListener::bind(address).await?;
        let peer = Peer {
            address: listener.local_addr()?.to_string(),
            fingerprint: fingerprint.to_string(),
        };
        Ok(Self { peer, listener, acceptor, secret })
    }

    /// Never returns.
    pub async fn serve(&self, connections: &Arc<Connections>) {
        let (handshakes, mut tasks) = (Arc::new(Semaphore::new(MAX_HANDSHAKES)), JoinSet::new());
        loop {
            let slot = handshakes.clone().acquire_owned().await;
            let Ok((stream, _)) = self.listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            let (acceptor, secret, connections) =
                (self.acceptor.clone(), self.secret, connections.clone());
            tasks.spawn(async move {
                let (wire, machine) =
                    timeout(OPEN_TIMEOUT, authenticate(stream, acceptor, secret)).await??;
                drop(slot);
                serve(wire, connections.commands_here(&machine)).await
            });
        }
    }
}

async fn authenticate(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    expected: TokenHash,
) -> io::Result<(PeerWire, Id)> {
    stream.set_nodelay(true)?;
    let mut wire = Wire::new(acceptor.accept(stream).await?, MAX_HELLO_BYTES);
    match wire.receive().await? {
        Message::Hello { secret, machine } if TokenHash(secret) == expected => {
            wire.0.codec_mut().set_max_frame_length(MAX_MESSAGE_BYTES);
            Ok((wire, machine))
        }
        _ => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

async fn serve(
    mut wire: PeerWire,
    session: Option<mpsc::Sender<SessionCommand>>,
) -> io::Result<()> {
    let request = wire.receive().await?;
    let Some(session) = session else { return wire.send(Message::Offline).await };
    let answer = match request {
        Message::Probe => ask(&session, SessionCommand::Probe).await.map(|()| Message::Opened),
        Message::Channel(open) => {
            match ask(&session, |reply| SessionCommand::OpenChannel(open, reply)).await {
                Some(Ok(machine)) => {
                    wire.send(Message::Opened).await?;
                    ac_channel::relay(wire.into_channel(), machine, Ok, std::future::pending())
                        .await;
                    return Ok(());
                }
                refused => refused.and_then(Result::err).map(Message::Refused),
            }
        }
        Message::Relay(relay) => {
            match ask(&session, |reply| SessionCommand::Relay(relay, reply)).await {
                Some(Some(pieces)) => return pass_pieces(wire, pieces, session).await,
                refused => refused.map(|_| Message::Busy),
            }
        }
        _ => None,
    };
    wire.send(answer.unwrap_or(Message::Offline)).await
}

/// Gives `None` if the session has ended.
async fn ask<T>(
    session: &mpsc::Sender<SessionCommand>,
    command: impl FnOnce(oneshot::Sender<T>) -> SessionCommand,
) -> Option<T> {
    let (reply, answer) = oneshot::channel();
    session.send(command(reply)).await.ok()?;
    answer.await.ok()
}

async fn pass_pieces(
    mut wire: PeerWire,
    mut pieces: mpsc::Receiver<Relayed>,
    session: mpsc::Sender<SessionCommand>,
) -> io::Result<()> {
    wire.send(Message::Opened).await?;
    loop {
        tokio::select! {
            piece = pieces.recv() => match piece {
                Some(piece) => wire.send(Message::Piece(piece.into())).await?,
                None => return Ok(()),
            },
            message = wire.receive() => {
                let Message::Pull(id) = message? else { return Ok(()) };
                let _ = session.send(SessionCommand::Pull(id)).await;
            }
        }
    }
}
