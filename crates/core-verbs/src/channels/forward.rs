//! Forwarded connections, each of which outlasts its channels.

use std::{
    collections::HashMap,
    io,
    num::NonZeroU16,
    path::PathBuf,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_channel::{Attachment, Bridge, Connection, Stopped};
use ac_journal::Principal;
use ac_os::confine::{self, Backend};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::{MAX_OPEN_CHANNELS, RESUME_TIMEOUT},
    job::Status,
};
use tokio::{net::TcpStream, sync::mpsc, time::timeout};

use crate::Context;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Those with a channel, and as many again whose clients are away.
const MAX_CONNECTIONS: usize = 2 * MAX_OPEN_CHANNELS;

/// A port on a loopback.
pub struct Server {
    port: u16,
    /// The way to the loopback of a job that has its own.
    inbound: Option<PathBuf>,
}

/// Who has opened a channel, and with which request. Only the same again can resume a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Opener {
    pub pairing: Principal,
    pub plugin: Id,
    pub body: Vec<u8>,
}

type Connections = HashMap<(Opener, Id), mpsc::Sender<Attachment>>;

#[derive(Clone, Default)]
pub struct Forwards(Arc<Mutex<Connections>>);

impl Server {
    pub async fn find(
        context: &Context,
        port: NonZeroU16,
        job: Option<&Id>,
    ) -> Result<Self, Fault> {
        context.config.policy.check_forward_port(port)?;
        if context.config.policy.read_only {
            return Err(super::read_only());
        }
        let mut inbound = None;
        if let Some(id) = job {
            let handle = context.jobs.get(context.scope.clone(), id.clone()).await?;
            let job = handle.job();
            if job.status.is_final() {
                return Err(super::job::has_ended());
            } else if job.status != Status::Running {
                return Err(ac_channel::transient("the job has not started"));
            }
            let has_network = job.sandbox.as_deref() == Some(Backend::Namespaces.name());
            inbound = has_network.then(|| handle.folder.temporary());
        }
        Ok(Self { port: port.get(), inbound })
    }

    async fn connect(self) -> Result<TcpStream, Fault> {
        let Self { port, inbound } = self;
        let place = if inbound.is_some() { "in the job" } else { "on the machine" };
        let connect = async {
            match inbound {
                Some(inbound) => confine::connect_inside(inbound, port).await,
                // The error would be that of IPv6, which the machine may lack.
                None => TcpStream::connect(&ac_os::ports::loopback(port)[..])
                    .await
                    .map_err(|_| io::ErrorKind::ConnectionRefused.into()),
            }
        };
        let connected = timeout(CONNECT_TIMEOUT, connect).await.map_err(io::Error::from).flatten();
        connected.map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::ConnectionRefused => "nothing listens there".into(),
                io::ErrorKind::NotFound => {
                    "the job is just starting, or began before forwarding was allowed".into()
                }
                _ => error.to_string(),
            };
            Fault::new(ErrorCode::Failed, format!("cannot connect to port {port} {place}: {cause}"))
        })
    }
}

impl Forwards {
    /// Gives a channel to its connection. If that is new, this carries it to its end.
    pub async fn serve(self, server: Server, opener: Opener, client: Connection) {
        let Some(attachment) = client.into_attachment().await else { return };
        let key = (opener, attachment.resume.stream.clone());
        let known = self.connections().get(&key).cloned();
        if let Some(connection) = known {
            let _ = connection.send(attachment).await;
        } else if !attachment.resume.first {
            let message =
                "the machine no longer has the connection, as after a restart of its agent";
            attachment.refuse(Fault::new(ErrorCode::Expired, message));
        } else if self.connections().len() >= MAX_CONNECTIONS {
            attachment.refuse(Fault::new(
                ErrorCode::Busy,
                format!("a machine forwards {MAX_CONNECTIONS} connections at a time"),
            ));
        } else {
            let (sender, later) = mpsc::channel(1);
            self.connections().insert(key.clone(), sender);
            match server.connect().await {
                Ok(socket) => carry(socket, attachment, later).await,
                Err(fault) => attachment.refuse(fault),
            }
            self.connections().remove(&key);
        }
    }

    fn connections(&self) -> MutexGuard<'_, Connections> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Carries a connection until its client has closed it, or has been away for too long.
async fn carry(socket: TcpStream, first: Attachment, mut later: mpsc::Receiver<Attachment>) {
    let (mut bridge, ends) = Bridge::new(RESUME_TIMEOUT);
    bridge.stream.accept(first);
    let mut carrying = pin!(ends.carry(socket));
    let mut is_open = true;
    loop {
        tokio::select! {
            Some(attachment) = later.recv() => bridge.stream.accept(attachment),
            carried = &mut carrying, if is_open => match carried {
                Ok(()) => is_open = false,
                Err(error) => {
                    let broken = Fault::new(ErrorCode::Failed, format!("the server's connection broke: {error}"));
                    return bridge.close(Some(broken)).await;
                }
            },
            stopped = bridge.run() => match stopped {
                Stopped::Lost(_) => {}
                Stopped::Closed(None) if is_open && bridge.stream.has_taken_end() => break,
                Stopped::Closed(_) => return,
            },
        }
    }
    // The server has yet to read the client's last bytes.
    drop(bridge);
    let _ = timeout(RESUME_TIMEOUT, carrying).await;
}
