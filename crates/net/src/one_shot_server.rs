//! A loopback server that hands one document to one child process, once.

use std::{
    convert::Infallible,
    future::ready,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

/// Twice what a browser opens to one proxy.
const MAX_CONNECTIONS: usize = 64;

/// Serves the document at `/SECRET` until this is dropped.
///
/// It forwards nothing, so a child that has it as its proxy reaches nothing else.
pub struct OneShotServer {
    pub address: SocketAddr,
    pub secret: String,
    document: Arc<Document>,
    _server: AbortOnDropHandle<()>,
}

struct Document {
    path: String,
    content_type: &'static str,
    body: Mutex<Option<Bytes>>,
}

impl OneShotServer {
    pub async fn open(content_type: &'static str, body: Bytes) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let secret = hex::encode(ac_os::random::<16>());
        let (path, body) = (format!("/{secret}"), Mutex::new(Some(body)));
        let document = Arc::new(Document { path, content_type, body });
        let address = listener.local_addr()?;
        let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener, document.clone())));
        Ok(Self { address, secret, document, _server })
    }

    pub fn was_taken(&self) -> bool {
        self.document.body.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }
}

async fn serve(listener: TcpListener, document: Arc<Document>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let document = document.clone();
        let service =
            service_fn(move |request| ready(Ok::<_, Infallible>(document.answer(&request))));
        let mut server = http1::Builder::new();
        connections.spawn(server.keep_alive(false).serve_connection(TokioIo::new(stream), service));
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}

impl Document {
    fn answer(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let is_asked_for = request.uri().path().as_bytes().ct_eq(self.path.as_bytes()).into();
        let mut held = self.body.lock().unwrap_or_else(PoisonError::into_inner);
        let mut response = Response::default();
        if let Some(body) = held.take_if(|_| is_asked_for) {
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type));
            *response.body_mut() = body.into();
        } else if request.method() == Method::CONNECT {
            *response.status_mut() = StatusCode::FORBIDDEN;
        } else {
            // A browser that is sent here stays on the page that it has.
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    #[tokio::test]
    async fn the_document_goes_once_and_only_to_the_holder_of_the_secret() {
        let one_shot = OneShotServer::open("text/plain", "the document".into()).await.unwrap();
        let ask = async |target: &str| {
            let mut stream = TcpStream::connect(one_shot.address).await.unwrap();
            stream.write_all(format!("{target} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
            let mut response = String::new();
            stream.read_to_string(&mut response).await.unwrap();
            (response[9..12].to_owned(), response.ends_with("the document"))
        };
        let right = format!("GET /{}", one_shot.secret);
        assert_eq!(ask("GET /").await, ("204".into(), false));
        assert_eq!(ask(&format!("CONNECT {}", one_shot.address)).await, ("403".into(), false));
        assert!(!one_shot.was_taken());
        assert_eq!(ask(&right).await, ("200".into(), true));
        assert_eq!(ask(&right).await, ("204".into(), false));
        assert!(one_shot.was_taken());
    }
}
