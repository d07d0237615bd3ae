//! A loopback server that hands one document to one child process, once.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
};

use axum::{
    Router,
    extract::State,
    http::{Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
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
        let path = format!("/{secret}");
        let document = Arc::new(Document { path, content_type, body: Mutex::new(Some(body)) });
        let address = listener.local_addr()?;
        let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener, document.clone())));
        Ok(Self { address, secret, document, _server })
    }

    pub fn was_taken(&self) -> bool {
        self.document.body.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }
}

/// Owns its connections, so that they close when it is aborted. Those of `axum::serve` would not.
async fn serve(listener: TcpListener, document: Arc<Document>) {
    let router = Router::new().fallback(respond).with_state(document);
    let mut http = http1::Builder::new();
    http.keep_alive(false);
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let service = TowerToHyperService::new(router.clone());
        connections.spawn(http.serve_connection(TokioIo::new(stream), service));
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}

/// Answers every request. The path is a secret, so it is compared in constant time and not routed.
async fn respond(State(document): State<Arc<Document>>, method: Method, uri: Uri) -> Response {
    if uri.path().as_bytes().ct_eq(document.path.as_bytes()).into()
        && let Some(body) = document.body.lock().unwrap_or_else(PoisonError::into_inner).take()
    {
        ([(header::CONTENT_TYPE, document.content_type)], body).into_response()
    } else if method == Method::CONNECT {
        StatusCode::FORBIDDEN.into_response()
    } else {
        // A browser that is sent here stays on the page that it has.
        StatusCode::NO_CONTENT.into_response()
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
        let send = async |target: &str| {
            let mut stream = TcpStream::connect(one_shot.address).await.unwrap();
            stream.write_all(format!("{target} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
            let mut response = String::new();
            stream.read_to_string(&mut response).await.unwrap();
            (response[9..12].to_owned(), response.ends_with("the document"))
        };
        let right = format!("GET /{}", one_shot.secret);
        assert_eq!(send("GET /").await, ("204".into(), false));
        assert_eq!(send(&format!("CONNECT {}", one_shot.address)).await, ("403".into(), false));
        assert!(!one_shot.was_taken());
        assert_eq!(send(&right).await, ("200".into(), true));
        assert_eq!(send(&right).await, ("204".into(), false));
        assert!(one_shot.was_taken());
    }
}
