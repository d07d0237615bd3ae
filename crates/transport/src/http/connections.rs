//! Accepts a listener's connections and serves HTTP/1.1 on each.
//!
//! `axum::serve` is not used, because it has no TLS, no limit on connections and no timeouts.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use ac_protocol::{ErrorCode, Fault};
use axum::{
    body::{Body, HttpBody},
    http::{Request, StatusCode},
    response::Response,
};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{HttpServer, ListenerKind, body::LargeBodyPermits, response::standalone_error};
use crate::limits::{
    ACCEPT_RETRY_DELAY, CLIENT_TIMEOUT, MAX_LARGE_BODIES, MAX_REFUSED_CONNECTIONS,
};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// What the connections of one listener share.
struct Connections {
    server: Arc<HttpServer>,
    kind: ListenerKind,
    tls: Option<TlsAcceptor>,
    permits: Semaphore,
    large_bodies: LargeBodyPermits,
}

/// A request body that is read to its end if it is dropped early. Closing a socket with unread
/// data would reset the connection, and the client would lose the response.
struct DrainOnDrop(Option<Incoming>);

/// Serves the listener, and never ends.
pub async fn accept(
    server: Arc<HttpServer>,
    kind: ListenerKind,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
) {
    let connections = Arc::new(Connections {
        server,
        kind,
        tls,
        permits: Semaphore::new(MAX_CONNECTIONS),
        large_bodies: LargeBodyPermits(Semaphore::new(MAX_LARGE_BODIES).into()),
    });
    let sockets = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_REFUSED_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if let Ok(socket_permit) = sockets.clone().try_acquire_owned() {
            let connections = connections.clone();
            tokio::spawn(async move {
                // A client that disconnects or times out is not worth a line in the log.
                let _ = connections.serve(stream).await;
                drop(socket_permit);
            });
        }
    }
}

impl Connections {
    async fn serve(&self, stream: TcpStream) -> Result<(), axum::BoxError> {
        let permit = self.permits.try_acquire();
        let is_within_limit = permit.is_ok();
        stream.set_nodelay(true)?;
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(CLIENT_TIMEOUT));
        let stream = Box::pin(stream);
        let stream = match &self.tls {
            None => Either::Left(stream),
            Some(tls) => Either::Right(timeout(CLIENT_TIMEOUT, tls.accept(stream)).await??),
        };
        let service = service_fn(|request| async {
            let response = if is_within_limit { self.respond(request).await } else { busy() };
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT);
        http.max_buf_size(MAX_HEAD_BYTES).keep_alive(is_within_limit);
        Ok(http.serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn respond(&self, request: Request<Incoming>) -> Response {
        let mut request = request.map(|body| Body::new(DrainOnDrop(Some(body))));
        request.extensions_mut().insert(self.large_bodies.clone());
        self.server.respond(self.kind, request).await
    }
}

fn busy() -> Response {
    let fault = Fault::new(ErrorCode::Busy, "too many connections");
    standalone_error(StatusCode::SERVICE_UNAVAILABLE, &fault)
}

impl HttpBody for DrainOnDrop {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if frame.is_none() {
            self.0 = None;
        }
        Poll::Ready(frame)
    }
}

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if let Some(body) = self.0.take().filter(|body| !body.is_end_stream()) {
            let mut chunks = Body::new(body).into_data_stream();
            let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
            tokio::spawn(async { timeout(CLIENT_TIMEOUT, drain).await });
        }
    }
}
