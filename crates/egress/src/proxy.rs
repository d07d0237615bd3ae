//! The connections that pass through us: those to a job's HTTP proxy, those for the machine's
//! proxy, and those to a model provider.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ac_net::{Proxy, Stream};
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::{
    Method, Request, Response, StatusCode, Uri, body::Incoming, header, service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};

use crate::{Egress, Refusal, authority, lock, look_up};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 128 << 10;
const HTTP_PORT: u16 = 80;

pub(crate) type Body = Either<Incoming, Full<Bytes>>;

pub(crate) enum Hop {
    Direct(Vec<SocketAddr>),
    Through(Proxy),
}

impl Egress {
    /// Carries a connection that was made with no proxy in mind.
    pub(crate) async fn tunnel(
        &'static self,
        peer: SocketAddr,
        client: TcpStream,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        if let Some(provider) = self.provider_at(peer) {
            return self.stand_in_for(provider, Box::new(client)).await;
        }
        let (host, port) = (self.host_of(peer), peer.port());
        let hop = self.hop(&host, port, true).await?;
        carry(client, hop.connect(Some(&authority(&host, port))).await?).await
    }

    pub(crate) async fn serve_proxy(&'static self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        serve(Box::new(client), |request| self.forward(request)).await
    }

    pub(crate) async fn forward(
        &'static self,
        mut request: Request<Incoming>,
    ) -> io::Result<Response<Body>> {
        let is_tunnel = request.method() == Method::CONNECT;
        let uri = request.uri();
        let Some(host) = uri.host().filter(|_| is_tunnel || uri.scheme_str() == Some("http"))
        else {
            return Ok(text(
                StatusCode::BAD_REQUEST,
                "this is a proxy for http and CONNECT".into(),
            ));
        };
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let port = uri.port_u16().unwrap_or(HTTP_PORT);
        let provider = self.keys.server(&host, port);
        let hop = self.hop(&host, port, is_tunnel).await?;
        if is_tunnel {
            let upgraded = async {
                hyper::upgrade::on(request).await.map(TokioIo::new).map_err(io::Error::other)
            };
            match provider {
                Some(it) => {
                    tokio::spawn(async { self.stand_in_for(it, Box::new(upgraded.await?)).await })
                }
                None => {
                    let server = hop.connect(Some(&authority(&host, port))).await?;
                    tokio::spawn(async { carry(upgraded.await?, server).await })
                }
            };
            return Ok(text(StatusCode::OK, String::new()));
        }
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        if let Some(provider) = provider {
            return self.send_with_key(provider, request).await;
        }
        match &hop {
            Hop::Through(proxy) => {
                let credentials = proxy.credentials().cloned();
                request
                    .headers_mut()
                    .extend(credentials.map(|it| (header::PROXY_AUTHORIZATION, it)));
            }
            Hop::Direct(_) => keep_only_path(&mut request),
        }
        send(hop.connect(None).await?, request.map(Either::Left)).await
    }

    pub(crate) async fn hop(
        &'static self,
        host: &str,
        port: u16,
        is_tunnel: bool,
    ) -> io::Result<Hop> {
        let denied = format!("the job's sandbox denied {}", authority(host, port));
        let host = host.to_owned();
        let chosen = ac_os::blocking(move || self.choose_hop(&host, port, is_tunnel)).await;
        chosen.map_err(|_| io::Error::new(io::ErrorKind::PermissionDenied, denied))
    }

    /// Looks a host up, decides about it and records it. The addresses that were checked are the
    /// ones that are dialled.
    fn choose_hop(&self, host: &str, port: u16, is_tunnel: bool) -> Result<Hop, Refusal> {
        let note = |decision| self.note(host, Some(port), decision);
        let (addresses, names) = match host.parse::<IpAddr>() {
            Ok(address) => (vec![address.to_canonical()], Vec::new()),
            Err(_) => {
                self.policy.check_lookup(host).or_else(|refusal| note(Err(refusal)))?;
                let is_unresolved = lock(&self.names).known_stand_in(host).is_some()
                    && self.keys.servers().all(|server| server.host != host);
                (if is_unresolved { Vec::new() } else { look_up(host) }, vec![host.to_owned()])
            }
        };
        let proxy = self.proxy_for(host, port, is_tunnel);
        let peers: Vec<_> =
            addresses.iter().map(|&address| SocketAddr::new(address, port)).collect();
        if peers.is_empty() && proxy.is_some() {
            note(self.policy.check_unresolved(host, Some(port)))?;
            lock(&self.names).stand_in(host);
        } else if !peers.is_empty() {
            let is_own = ac_os::host::is_own_address;
            note(peers.iter().try_for_each(|&it| self.policy.check(it, &names, is_own(it.ip()))))?;
        }
        let proxy = proxy.filter(|_| !addresses.iter().any(IpAddr::is_loopback));
        Ok(proxy.map_or(Hop::Direct(peers), Hop::Through))
    }
}

impl Hop {
    /// Connects to the next hop. A proxy is asked for a tunnel if there is a target.
    pub async fn connect(&self, target: Option<&str>) -> io::Result<Box<dyn Stream>> {
        let connect = async {
            let through = match (self, target) {
                (Self::Direct(peers), _) if peers.is_empty() => {
                    return Err(io::Error::other("the host has no address"));
                }
                (Self::Direct(peers), _) => {
                    let stream = TcpStream::connect(&peers[..]).await?;
                    stream.set_nodelay(true)?;
                    return Ok(Box::new(stream) as Box<dyn Stream>);
                }
                (Self::Through(proxy), Some(target)) => proxy.tunnel(target).await,
                (Self::Through(proxy), None) => proxy.connect().await,
            };
            through.map_err(|error| io::Error::other(ac_os::describe(&error)))
        };
        timeout(CONNECT_TIMEOUT, connect).await?
    }
}

/// Serves HTTP on a connection. A failure becomes an answer.
pub(crate) async fn serve<F>(
    client: Box<dyn Stream>,
    answer: impl Fn(Request<Incoming>) -> F,
) -> io::Result<()>
where
    F: Future<Output = io::Result<Response<Body>>> + Send,
{
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => text(StatusCode::FORBIDDEN, error.to_string()),
        _ => text(StatusCode::BAD_GATEWAY, error.to_string()),
    };
    let service = service_fn(|request| {
        let answered = answer(request);
        async move { io::Result::Ok(answered.await.unwrap_or_else(explain)) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    let served = server.preserve_header_case(true).serve_connection(TokioIo::new(client), service);
    served.with_upgrades().await.map_err(io::Error::other)
}

/// Passes one request on. If it opens a WebSocket, that is carried too.
pub(crate) async fn send(
    server: Box<dyn Stream>,
    mut request: Request<Body>,
) -> io::Result<Response<Body>> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let connected = client.preserve_header_case(true).handshake(TokioIo::new(server)).await;
    let (mut sender, driver) = connected.map_err(io::Error::other)?;
    tokio::spawn(driver.with_upgrades());
    let client = hyper::upgrade::on(&mut request);
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(async {
            let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
            carry(TokioIo::new(client), Box::new(TokioIo::new(server))).await
        });
    }
    Ok(response.map(Either::Left))
}

pub(crate) fn keep_only_path<B>(request: &mut Request<B>) {
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
}

async fn carry(mut client: impl Stream, mut server: Box<dyn Stream>) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES)
        .await
        .map(drop)
}

pub(crate) fn text(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Either::Right(Full::from(text)));
    *response.status_mut() = status;
    response
}
