//! `console forward`: reaching a machine's port from this computer.

use std::{
    io, net::Ipv4Addr, num::NonZeroU16, pin::pin, process::ExitCode, sync::Arc, time::Duration,
};

use ac_channel::{Ends, Stream};
use ac_os::{blocking, terminal::EndSignals};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::{MAX_OPEN_CHANNELS, Target},
};
use ac_terminal::{job_summary, note, out};
use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    channel::{Channel, ChannelOptions, Session},
    client::Client,
    stdin,
};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(group(ArgGroup::new("way").required(true).args(["ports", "stdio"])))]
#[command(override_usage = "ac-agent console forward [OPTIONS] <MACHINE> <LOCALPORT:PORT>
       ac-agent console forward [OPTIONS] <MACHINE> --stdio <PORT>")]
pub struct Forward {
    /// The machine's name or id
    machine: String,
    /// Listen on this computer's loopback at LOCALPORT, and connect to PORT on the machine's. One
    /// number stands for both, and a LOCALPORT of 0 picks a free one
    #[arg(value_name = "LOCALPORT:PORT", value_parser = ports)]
    ports: Option<(u16, NonZeroU16)>,
    /// Connect stdin and stdout to this port, as ssh's ProxyCommand needs
    #[arg(long, value_name = "PORT")]
    stdio: Option<NonZeroU16>,
    /// Connect to a server that this job runs, inside its own network
    #[arg(long, value_name = "JOB")]
    job: Option<Id>,
    #[command(flatten)]
    options: ChannelOptions,
}

impl Forward {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let port = self.stdio.or(self.ports.map(|(_, port)| port)).context("name a port")?;
        let job = match &self.job {
            Some(typed) => Some(client.job(typed).await?.job.id),
            None => None,
        };
        let channel =
            Channel::new(client, &self.machine, Target::Forward { port, job }, self.options)
                .await?;
        let stop = CancellationToken::new();
        let mut signals = EndSignals::listen()?;
        let stopping = stop.clone();
        tokio::spawn(async move {
            signals.recv().await;
            stopping.cancel();
        });
        match self.ports {
            Some((local, _)) => {
                let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
                let listener = bound.with_context(|| {
                    format!("cannot listen on port {local}; give another, or 0 for any")
                })?;
                if stop.run_until_cancelled(channel.check()).await.transpose()?.is_some() {
                    out!("{}", listener.local_addr()?)?;
                    note!(
                        "forwarding that address to port {port} on {}; press Ctrl-C to stop",
                        self.machine
                    );
                    serve(listener, channel.into(), &stop).await?;
                }
            }
            None => carry(&channel, &stop, standard_streams).await?,
        }
        Ok(if stop.is_cancelled() { job_summary::CANCELLED.into() } else { ExitCode::SUCCESS })
    }
}

/// Carries each connection that comes, until it is told to stop or is no longer allowed.
async fn serve(
    listener: TcpListener,
    channel: Arc<Channel>,
    stop: &CancellationToken,
) -> Result<(), Fault> {
    let mut connections = JoinSet::new();
    let stop = stop.child_token();
    let result = loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_OPEN_CHANNELS => match accepted {
                Ok((socket, _)) => {
                    let (channel, stop) = (channel.clone(), stop.clone());
                    connections.spawn(async move { carry(&channel, &stop, |ends| ends.carry(socket)).await });
                }
                Err(_) => sleep(ACCEPT_RETRY).await,
            },
            Some(carried) = connections.join_next() => match carried {
                // A browser often resets a connection that it no longer needs.
                Ok(Err(fault)) if fault.code == ErrorCode::Interrupted => {}
                Ok(Err(fault)) if [ErrorCode::Failed, ErrorCode::Expired, ErrorCode::Busy].contains(&fault.code) => {
                    note!("a connection was reset: {fault}");
                }
                Ok(Err(fault)) => break Err(fault),
                _ => {}
            },
            () = stop.cancelled() => break Ok(()),
        }
    };
    stop.cancel();
    connections.join_all().await;
    result
}

/// Carries one connection, whose side on this computer is `local`.
async fn carry<Local: Future<Output = io::Result<()>>>(
    channel: &Channel,
    stop: &CancellationToken,
    local: impl FnOnce(Ends) -> Local,
) -> Result<(), Fault> {
    let (mut session, ends) = Session::new();
    let mut local = pin!(local(ends));
    let broken = |error: io::Error| {
        Fault::new(ErrorCode::Interrupted, format!("the connection broke at the client: {error}"))
    };
    let is_done = |stream: &Stream| stream.is_delivered() && stream.has_taken_end();
    let both = async {
        tokio::try_join!(session.run(channel, is_done), async {
            local.as_mut().await.map_err(broken)
        })
    };
    let carried = stop.run_until_cancelled(both).await;
    let error = match &carried {
        Some(carried) => carried.clone().err(),
        None => Some(Fault::new(ErrorCode::Interrupted, "the client was stopped")),
    };
    session.bridge.close(error).await;
    carried.transpose().map(drop)
}

async fn standard_streams(Ends { outgoing, mut incoming }: Ends) -> io::Result<()> {
    let read = async { stdin::send_all(outgoing).await.map_err(io::Error::other) };
    let write = blocking(move || {
        incoming.copy_to(io::stdout()).inspect(|()| ac_os::terminal::close_stdout())
    });
    tokio::try_join!(read, write).map(drop)
}

fn ports(text: &str) -> Result<(u16, NonZeroU16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    local
        .trim()
        .parse()
        .ok()
        .zip(remote.trim().parse().ok())
        .ok_or("give two ports, such as 8080:3000")
}
