//! A session whose messages pass through two bounded queues, for the transports written here.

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
const QUEUE: usize = 16;

/// Dropping it ends the server's input.
pub struct Session {
    pub to_server: mpsc::Sender<ClientJsonRpcMessage>,
    /// While it is full, the client is not reading, and nothing more should be taken from it.
    pub to_client: mpsc::Sender<ServerJsonRpcMessage>,
}

pub type Replies = mpsc::Receiver<ServerJsonRpcMessage>;
pub type Served = Result<(), Box<ServerInitializeError>>;

/// The future is the server.
pub fn open(
    tools: Tools,
    end: CancellationToken,
) -> (Session, Replies, impl Future<Output = Served> + Send) {
    let ((to_server, mut requests), (to_client, replies)) =
        (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    let requests = stream::poll_fn(move |context| requests.poll_recv(context));
    let transport = SinkStreamTransport::new(PollSender::new(to_client.clone()), requests);
    let server = async move {
        match tools.serve_with_ct(transport, end).await {
            Ok(server) => drop(server.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    };
    (Session { to_server, to_client }, replies, server)
}
