//! The admin socket. It is in the state folder, which only the machine's owner can open.
//!
//! A connection carries one [`AdminRequest`] and its [`AdminResponse`]s, each a line of JSON.

mod channel;
mod handlers;

use std::{io, sync::Arc};

use ac_dispatch::AppState;
use ac_net::lines;
use ac_os::ipc;
use ac_protocol::{ErrorCode, Fault};
pub use channel::{AdminRequest, AdminResponse, Channel, DaemonStatus};
pub use handlers::Transports;
use tokio::{
    io::BufReader,
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

use crate::limits::{
    ACCEPT_RETRY_DELAY, CLIENT_TIMEOUT, LARGE_BODY_BYTES, MAX_LARGE_BODIES, MAX_REFUSED_CONNECTIONS,
};

const MAX_CONNECTIONS: usize = 64;
/// Room for the longest MCP message.
const MAX_REQUEST_BYTES: usize = 16 << 20;

struct Server {
    app: AppState,
    transports: Transports,
    connections: Semaphore,
    large_requests: Semaphore,
}

/// Serves the socket, and never ends.
pub async fn serve(listener: ipc::Listener, app: AppState, transports: Transports) {
    let server = Arc::new(Server {
        app,
        transports,
        connections: Semaphore::new(MAX_CONNECTIONS),
        large_requests: Semaphore::new(MAX_LARGE_BODIES),
    });
    let sockets = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_REFUSED_CONNECTIONS));
    // Further clients wait in the kernel's backlog. One that was closed would think that no agent runs.
    while let Ok(socket_permit) = sockets.clone().acquire_owned().await {
        let Ok(stream) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let server = server.clone();
        tokio::spawn(async move {
            let _ = server.serve_connection(Channel(BufReader::new(stream))).await;
            drop(socket_permit);
        });
    }
}

impl Server {
    async fn serve_connection(&self, mut channel: Channel) -> io::Result<()> {
        let Ok(_permit) = self.connections.try_acquire() else {
            let message = format!("{MAX_CONNECTIONS} commands are connected already");
            let refusal = AdminResponse::Refusal(Fault::new(ErrorCode::Busy, message));
            timeout(CLIENT_TIMEOUT, lines::skip_rest(&mut channel.0)).await??;
            return timeout(CLIENT_TIMEOUT, channel.send(&refusal)).await?;
        };
        let response = match timeout(CLIENT_TIMEOUT, self.read_request(&mut channel)).await?? {
            Ok((request, _large_permit)) => {
                handlers::handle(request, &mut channel, &self.app, &self.transports).await
            }
            Err(fault) => Err(fault),
        };
        channel.send(&response.unwrap_or_else(AdminResponse::Refusal)).await
    }

    /// Reads the request. A large one comes with a permit, to be held while it is handled.
    async fn read_request(
        &self,
        Channel(input): &mut Channel,
    ) -> io::Result<Result<(AdminRequest, Option<SemaphorePermit<'_>>), Fault>> {
        let mut line = Vec::new();
        let mut permit = None;
        if !lines::read_within(input, &mut line, LARGE_BODY_BYTES).await? {
            permit = self.large_requests.acquire().await.ok();
            if !lines::read_within(input, &mut line, MAX_REQUEST_BYTES).await? {
                // The client reads the refusal only once it has written everything.
                lines::skip_rest(input).await?;
                return Ok(Err(ac_verb::too_large()));
            }
        }
        Ok(parse_request(&line).map(|request| (request, permit)))
    }
}

fn parse_request(line: &[u8]) -> Result<AdminRequest, Fault> {
    ac_verb::count_values(line)?;
    serde_json::from_slice(line).map_err(|_| {
        ac_verb::invalid("the agent does not know this command; it may be of another version")
    })
}
