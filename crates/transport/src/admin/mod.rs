//! The owner's door: a socket in the state folder, which only the owner can enter.
//!
//! A connection carries one [`AdminRequest`] and its [`AdminResponse`]s, each a line of JSON.

mod answers;
mod channel;

use std::{io, sync::Arc};

use ac_dispatch::AppState;
use ac_net::lines;
use ac_os::ipc;
use ac_protocol::{ErrorCode, Fault};
pub use answers::Transports;
pub use channel::{AdminRequest, AdminResponse, Channel, DaemonStatus};
use tokio::{
    io::BufReader,
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

use self::answers::answer;
use crate::bounds::{ACCEPT_RETRY, LARGE_BODY, MAX_LARGE_BODIES, MAX_TURNED_AWAY, SLOW_CLIENT};

const MAX_CONNECTIONS: usize = 64;
/// Room for the longest MCP message.
const MAX_ASK_BYTES: usize = 16 << 20;

struct Server {
    app: AppState,
    doors: Transports,
    connections: Semaphore,
    large_asks: Semaphore,
}

/// Serves the door, and never ends.
pub async fn serve(listener: ipc::Listener, app: AppState, doors: Transports) {
    let (connections, large_asks) =
        (Semaphore::new(MAX_CONNECTIONS), Semaphore::new(MAX_LARGE_BODIES));
    let server = Arc::new(Server { app, doors, connections, large_asks });
    let sockets = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_TURNED_AWAY));
    // Any further client waits in the system's queue. Were it cut off, it would think that no agent runs.
    while let Ok(socket) = sockets.clone().acquire_owned().await {
        let Ok(stream) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (server, channel) = (server.clone(), Channel(BufReader::new(stream)));
        tokio::spawn(async move { (server.converse(channel).await, socket) });
    }
}

impl Server {
    async fn converse(&self, mut channel: Channel) -> io::Result<()> {
        let Ok(_slot) = self.connections.try_acquire() else {
            let message = format!("{MAX_CONNECTIONS} commands are connected already");
            let refusal = AdminResponse::Refusal(Fault::new(ErrorCode::Busy, message));
            timeout(SLOW_CLIENT, lines::skip_rest(&mut channel.0)).await??;
            return timeout(SLOW_CLIENT, channel.send(&refusal)).await?;
        };
        let last = match timeout(SLOW_CLIENT, self.read_ask(&mut channel)).await?? {
            Ok((ask, _large)) => answer(ask, &mut channel, &self.app, &self.doors).await,
            Err(fault) => Err(fault),
        };
        channel.send(&last.unwrap_or_else(AdminResponse::Refusal)).await
    }

    /// A large ask comes with its turn.
    async fn read_ask(
        &self,
        Channel(input): &mut Channel,
    ) -> io::Result<Result<(AdminRequest, Option<SemaphorePermit<'_>>), Fault>> {
        let (mut line, mut turn) = (Vec::new(), None);
        if !lines::read_within(input, &mut line, LARGE_BODY).await? {
            turn = self.large_asks.acquire().await.ok();
            if !lines::read_within(input, &mut line, MAX_ASK_BYTES).await? {
                // The client reads only once it has written.
                return lines::skip_rest(input).await.map(|()| Err(ac_verb::too_large()));
            }
        }
        let ask = ac_verb::count_values(&line).and_then(|_| {
            serde_json::from_slice(&line).map_err(|_| {
                ac_verb::invalid(
                    "the agent does not know this command; it may be of another version",
                )
            })
        });
        Ok(ask.map(|ask| (ask, turn)))
    }
}
