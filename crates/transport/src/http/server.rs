//! HTTP/1.1 on one listener, with a bound on all that a client can take.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_net::http::{Body, Response};
use ac_protocol::{ErrorCode, Fault};
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, StatusCode,
    body::{Frame, Incoming},
    header::HeaderValue,
    http::request::Parts,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{Admitted, HttpServer, ListenerKind};
use crate::bounds::{ACCEPT_RETRY, LARGE_BODY, MAX_LARGE_BODIES, MAX_TURNED_AWAY, SLOW_CLIENT};

const MAX_CONNECTIONS: usize = 128;
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_HEAD_BYTES: usize = 64 << 10;

struct Server {
    site: Arc<HttpServer>,
    tls: Option<TlsAcceptor>,
    connections: Semaphore,
    large_bodies: Semaphore,
}

/// Serves the listener, and never ends.
pub async fn accept(site: Arc<HttpServer>, listener: TcpListener, tls: Option<TlsAcceptor>) {
    let (connections, large_bodies) =
        (Semaphore::new(MAX_CONNECTIONS), Semaphore::new(MAX_LARGE_BODIES));
    let server = Arc::new(Server { site, tls, connections, large_bodies });
    let sockets = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_TURNED_AWAY));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        if let Ok(socket) = sockets.clone().try_acquire_owned() {
            let server = server.clone();
            tokio::spawn(async move { (server.converse(stream).await, socket) });
        }
    }
}

impl Server {
    /// A client that breaks off is no concern of the log's.
    async fn converse(&self, stream: TcpStream) -> Option<()> {
        let slot = self.connections.try_acquire();
        stream.set_nodelay(true).ok()?;
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(SLOW_CLIENT));
        let stream = match (Box::pin(stream), &self.tls) {
            (stream, None) => Either::Left(stream),
            (stream, Some(tls)) => {
                Either::Right(timeout(SLOW_CLIENT, tls.accept(stream)).await.ok()?.ok()?)
            }
        };
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(to_http(match slot {
                Ok(_) => self.respond(request).await,
                Err(_) => Response::refusal(
                    StatusCode::SERVICE_UNAVAILABLE,
                    ErrorCode::Busy,
                    "too many connections",
                ),
            }))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(SLOW_CLIENT);
        http.max_buf_size(MAX_HEAD_BYTES).keep_alive(slot.is_ok());
        http.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(&self, request: Request<Incoming>) -> Response {
        let (head, mut body) = request.into_parts();
        let response = self.try_respond(&head, &mut body).await;
        response.unwrap_or_else(|refusal| {
            // Closing on unread data would reset the connection, refusal and all.
            tokio::spawn(timeout(SLOW_CLIENT, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
            refusal
        })
    }

    async fn try_respond(&self, head: &Parts, body: &mut Incoming) -> Result<Response, Response> {
        let entrance = if self.tls.is_some() { ListenerKind::Tls } else { ListenerKind::Plain };
        let admitted = self.site.admit(head, entrance).await?;
        let (deadline, mut bytes, mut large) = (Instant::now() + BODY_TIMEOUT, Vec::new(), None);
        while let Some(chunk) = next_chunk(body, deadline, &admitted, bytes.len()).await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGE_BODY && large.is_none() {
                large = Some(
                    timeout_at(deadline, self.large_bodies.acquire())
                        .await
                        .map_err(|_| too_slow())?,
                );
            }
        }
        Ok(self.site.answer(admitted, bytes.into()).await?)
    }
}

async fn next_chunk(
    body: &mut Incoming,
    deadline: Instant,
    admitted: &Admitted,
    read: usize,
) -> Result<Option<Bytes>, Response> {
    let frame = timeout_at(deadline.min(Instant::now() + SLOW_CLIENT), body.frame()).await;
    let frame = frame.map_err(|_| too_slow())?.transpose();
    let frame = frame.map_err(|_| Fault::new(ErrorCode::Invalid, "request body cut short"))?;
    let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
    admitted.check_length((read + chunk.as_ref().map_or(0, Bytes::len)) as u64)?;
    Ok(chunk)
}

fn too_slow() -> Response {
    Response::refusal(StatusCode::REQUEST_TIMEOUT, ErrorCode::TimedOut, "request body too slow")
}

fn to_http(response: Response) -> hyper::Response<UnsyncBoxBody<Bytes, Infallible>> {
    let mut http = hyper::Response::new(match response.body {
        Body::Whole(bytes) => Full::new(bytes).boxed_unsync(),
        Body::Stream(chunks) => {
            StreamBody::new(chunks.map(|it| Ok(Frame::data(it)))).boxed_unsync()
        }
    });
    *http.status_mut() = response.status;
    for (name, value) in response.headers {
        HeaderValue::try_from(value).map(|value| http.headers_mut().insert(name, value)).ok();
    }
    http
}
