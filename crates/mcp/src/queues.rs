//! Runs a session over two bounded queues, for the SSE and stdio transports.

use futures_util::stream;
use rmcp::{
    ServiceExt,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    service::ServerInitializeError,
    transport::sink_stream::SinkStreamTransport,
};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, PollSender};

use crate::tools::Tools;

/// Messages that may wait in either direction.
const MAX_QUEUED_MESSAGES: usize = 16;

/// The senders of a session's queues. Dropping this ends the server's input.
pub struct Session {
    pub to_server: mpsc::Sender<ClientJsonRpcMessage>,
    /// While it is full, the client is not reading, and nothing more should be taken from it.
    pub to_client: mpsc::Sender<ServerJsonRpcMessage>,
}

pub type Replies = mpsc::Receiver<ServerJsonRpcMessage>;
pub type ServeResult = Result<(), Box<ServerInitializeError>>;

/// Opens a session. Returns its senders, the server's replies, and the future that runs the server.
pub fn open(
    tools: Tools,
    closed: CancellationToken,
) -> (Session, Replies, impl Future<Output = ServeResult> + Send) {
    let (to_server, mut requests) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let (to_client, replies) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let requests = stream::poll_fn(move |context| requests.poll_recv(context));
    let transport = SinkStreamTransport::new(PollSender::new(to_client.clone()), requests);
    let server = async move {
        match tools.serve_with_ct(transport, closed).await {
            Ok(server) => drop(server.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    };
    (Session { to_server, to_client }, replies, server)
}
