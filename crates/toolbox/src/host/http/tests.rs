//! Tests the tools over a fake network, in which every connection ends at the test's own server.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    sync::Mutex,
};

use ac_config::{PRODUCT, Trust};
use ac_net::Certificate;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const CLOSED_PORT: u16 = 81;
const SILENT_PORT: u16 = 82;

struct FakeNetwork {
    certificate: Certificate,
    is_trusted: bool,
    dialled: Mutex<Vec<String>>,
}

impl Network for FakeNetwork {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let addresses = match name {
            "one.example" => "11.0.0.1",
            "two.example" => "11.0.0.2",
            "inner.example" => "10.0.0.1",
            "mixed.example" => "11.0.0.1 fd00::1",
            "rebinding.example" if self.dialled().is_empty() => "11.0.0.3",
            "rebinding.example" => "192.168.0.1",
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        Ok(addresses.split(' ').map(|it| it.parse().unwrap()).collect())
    }

    async fn connect(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        self.dialled.lock().unwrap().push(peer.to_string());
        match peer.port() {
            CLOSED_PORT => return Err(io::ErrorKind::ConnectionRefused.into()),
            SILENT_PORT => std::future::pending().await,
            _ => {}
        }
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let client = TcpStream::connect(listener.local_addr()?).await?;
        let stream = listener.accept().await?.0;
        let acceptor = self.certificate.acceptor.clone();
        tokio::spawn(async move {
            let server = http1::Builder::new();
            if peer.port() != 443 {
                let _ = server.serve_connection(TokioIo::new(stream), service_fn(serve)).await;
            } else if let Ok(stream) = acceptor.accept(stream).await {
                let _ = server.serve_connection(TokioIo::new(stream), service_fn(serve)).await;
            }
        });
        Ok(client)
    }

    fn trust(&self) -> Trust {
        if self.is_trusted { Trust::Pin(self.certificate.fingerprint) } else { Trust::Public }
    }
}

impl FakeNetwork {
    fn new() -> Self {
        let certificate = Certificate::load_or_create(tempfile::tempdir().unwrap().path()).unwrap();
        Self { certificate, is_trusted: true, dialled: Mutex::default() }
    }

    fn dialled(&self) -> Vec<String> {
        self.dialled.lock().unwrap().clone()
    }

    async fn request(&self, input: Value) -> Result<Response, Fault> {
        request(self, &Config::default(), typed(input)).await
    }

    async fn get(&self, input: Value) -> Result<Page, Fault> {
        web_fetch(self, &Config::default(), typed(input)).await
    }

    async fn check(&self, input: Value) -> Result<Checked, Fault> {
        port_check(self, &Config::default(), typed(input)).await
    }
}

fn typed<T: DeserializeOwned>(input: Value) -> T {
    serde_json::from_value(input).unwrap()
}

/// `/STATUS?URL` redirects, and a path with no other meaning echoes the request.
async fn serve(
    request: hyper::Request<Incoming>,
) -> Result<hyper::Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let answer = hyper::Response::builder().header("content-type", "text/plain");
    let (answer, body) = match (&head.uri.path()[1..], head.uri.query()) {
        ("long", _) => (answer, "é".repeat(1 << 20)),
        ("binary", _) => (answer, "a\0b".into()),
        ("loop", _) => (answer.status(302).header("location", "/loop"), String::new()),
        (status, Some(next)) => (answer.status(status).header("location", next), String::new()),
        _ => {
            let body = body.collect().await.unwrap().to_bytes();
            (answer.status(201), format!("{} {:?} {body:?}", head.method, head.headers))
        }
    };
    Ok(answer.body(body.into()).unwrap())
}

#[tokio::test]
async fn a_request_goes_whole_to_the_address_that_was_checked() {
    let network = FakeNetwork::new();
    let input = json!({
        "url": "https://one.example/", "method": "put", "headers": { "X-A": "b" }, "body": "hello",
    });
    let Response { page, headers } = network.request(input).await.unwrap();
    assert_eq!((page.status, headers["content-type"].as_str()), (201, "text/plain"));
    for part in ["PUT ", r#""host": "one.example""#, r#""x-a": "b""#, PRODUCT, r#"b"hello""#] {
        assert!(page.text.contains(part), "{part} is not in {}", page.text);
    }
    assert_eq!(network.dialled(), ["11.0.0.1:443"]);
}

#[tokio::test]
async fn an_unknown_certificate_is_refused() {
    let network = FakeNetwork { is_trusted: false, ..FakeNetwork::new() };
    let refusal = network.get(json!({ "url": "https://one.example/" })).await.unwrap_err();
    assert!(refusal.message.starts_with("TLS failed: the certificate is not trusted"), "{refusal}");
}

#[tokio::test]
async fn a_private_host_is_never_dialled_however_it_is_written() {
    let hosts = "127.0.0.1 2130706433 0x7f.1 0177.0.0.1 0 [::1] [::ffff:10.0.0.1] 169.254.169.254 \
        [64:ff9b::a9fe:a9fe] LOCALHOST. metadata.google.internal inner.example mixed.example";
    for host in hosts.split_whitespace() {
        let network = FakeNetwork::new();
        let url = format!("http://{host}/");
        let refusals = [
            network.request(json!({ "url": url })).await.unwrap_err(),
            network.get(json!({ "url": url })).await.unwrap_err(),
            network.check(json!({ "host": host, "port": 80 })).await.unwrap_err(),
            network
                .get(json!({ "url": format!("http://one.example/302?{url}") }))
                .await
                .unwrap_err(),
        ];
        assert!(refusals.iter().all(|it| it.code == ErrorCode::Policy), "{host}: {refusals:?}");
        assert_eq!(network.dialled(), ["11.0.0.1:80"], "{host}");
    }
}

#[tokio::test]
async fn a_name_that_turns_private_is_checked_again() {
    let network = FakeNetwork::new();
    let refusal = network.get(json!({ "url": "http://rebinding.example/307?/" })).await;
    assert_eq!(refusal.unwrap_err().code, ErrorCode::Policy);
    assert_eq!(network.dialled(), ["11.0.0.3:80"]);
}

#[tokio::test]
async fn credentials_follow_a_redirect_only_within_their_origin() {
    let headers = json!({ "Authorization": "s3cret", "Cookie": "s3cret", "X-Own": "s3cret" });
    for (next, kept) in [
        ("/", 3),
        ("https://two.example/", 0),
        ("http://one.example/", 0),
        ("https://two.example/302?https://one.example/", 0),
    ] {
        let input = json!({ "url": format!("https://one.example/302?{next}"), "headers": headers });
        let page = FakeNetwork::new().request(input).await.unwrap().page;
        assert_eq!((page.status, page.text.matches("s3cret").count()), (201, kept), "{next}");
    }
}

#[tokio::test]
async fn a_redirect_keeps_the_method_only_where_its_status_says_so() {
    for (status, method, body) in [(302, "GET", ""), (303, "GET", ""), (307, "POST", "x")] {
        let url = format!("http://one.example/{status}?/");
        let input = json!({ "url": url, "method": "POST", "body": "x" });
        let text = FakeNetwork::new().request(input).await.unwrap().page.text;
        assert!(text.starts_with(method) && text.ends_with(&format!("b{body:?}")), "{text}");
    }
}

#[tokio::test]
async fn bodies_and_redirects_are_bounded() {
    let network = FakeNetwork::new();
    let long = "http://one.example/long";
    for (asked, got) in [(json!(null), 100_000), (json!(10), 10), (json!(1 << 30), 1_000_000)] {
        let page = network.get(json!({ "url": long, "max_bytes": asked })).await.unwrap();
        assert_eq!((page.text.len(), page.truncated), (got, true));
    }
    let page = network.get(json!({ "url": "http://one.example/binary" })).await.unwrap();
    assert!(page.binary && page.text.is_empty());
    let endless = network.get(json!({ "url": "http://one.example/loop" })).await.unwrap_err();
    assert!(endless.message.ends_with("more than 10"), "{endless}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_runs_out_of_time() {
    let input = json!({ "url": format!("http://one.example:{SILENT_PORT}/") });
    assert_eq!(FakeNetwork::new().get(input).await.unwrap_err().code, ErrorCode::TimedOut);
}

#[tokio::test]
async fn a_malformed_request_is_refused_before_anything_is_dialled() {
    let network = FakeNetwork::new();
    let url = "http://one.example/";
    for input in [
        json!({ "url": "ftp://one.example/" }),
        json!({ "url": "one.example" }),
        json!({ "url": "http://me:pw@one.example/" }),
        json!({ "url": url, "method": "CONNECT" }),
        json!({ "url": url, "headers": { "Host": "two.example" } }),
        json!({ "url": url, "headers": { "A": "b\r\nC: d" } }),
    ] {
        let refusal = network.request(input.clone()).await.unwrap_err();
        assert_eq!(refusal.code, ErrorCode::Invalid, "{input}");
    }
    assert!(network.dialled().is_empty());
}

#[tokio::test]
async fn a_port_is_open_closed_or_silent() {
    let network = FakeNetwork::new();
    let open = network.check(json!({ "host": "2a00::1", "port": 80 })).await.unwrap();
    assert_eq!((open.open, open.address.as_deref()), (true, Some("2a00::1")));
    for (port, timeout_ms, reason) in
        [(CLOSED_PORT, 5000, "connection refused"), (SILENT_PORT, 5, "no answer within 5 ms")]
    {
        let input = json!({ "host": "one.example", "port": port, "timeout_ms": timeout_ms });
        let closed = network.check(input).await.unwrap();
        assert_eq!((closed.open, closed.reason.as_deref()), (false, Some(reason)));
    }
}
