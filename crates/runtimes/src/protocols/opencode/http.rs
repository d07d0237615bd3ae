//! Carries an adapter's calls to OpenCode's server, and the server's events back.

use std::{io, net::Ipv4Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response, body::Incoming, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{io::AsyncRead, net::TcpStream, sync::mpsc};
use tokio_util::io::StreamReader;

use crate::{
    adapter::Fields,
    lines::{MAX_MESSAGE_BYTES, lines, parse},
    protocols::rpc,
};

/// Without it, any program on the machine could use the server.
pub const PASSWORD_VARIABLE: &str = "OPENCODE_SERVER_PASSWORD";
pub const USER_VARIABLE: &str = "OPENCODE_SERVER_USERNAME";
pub const USER: &str = "opencode";
const ANNOUNCEMENT: &str = "listening on http://127.0.0.1:";

struct Server {
    port: u16,
    authorization: String,
}

/// Ends when the server's events do.
pub async fn carry(
    stdout: impl AsyncRead + Unpin,
    password: String,
    mut calls: mpsc::Receiver<Value>,
    messages: mpsc::Sender<Value>,
) -> io::Result<()> {
    let mut stdout = lines(stdout);
    let port = loop {
        let line = stdout.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        let line = String::from_utf8_lossy(&line);
        if let Some(Ok(port)) = line.split_once(ANNOUNCEMENT).map(|(_, port)| port.trim().parse()) {
            break port;
        }
    };
    let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}")));
    let server = Server { port, authorization };
    let listen = async {
        let body = server.send("GET /event", &Value::Null).await?.into_body();
        let mut events =
            lines(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
        while let Some(line) = events.try_next().await? {
            let Some(event) = line.strip_prefix(b"data:").map(parse) else { continue };
            let message = match event["type"].as_str() {
                Some(name) => rpc::notification(name, event["properties"].clone()),
                None => event,
            };
            messages.send(message).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let ask = async {
        while let Some(call) = calls.recv().await {
            messages.send(server.call(&call).await?).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    tokio::select! {
        ended = listen => ended,
        ended = ask => ended,
        // A full pipe would stop the server.
        () = stdout.for_each(async |_| {}) => Ok(()),
    }
}

impl Server {
    async fn call(&self, call: &Value) -> io::Result<Value> {
        let (head, body) = self.send(call["method"].text(), &call["params"]).await?.into_parts();
        let body =
            Limited::new(body, MAX_MESSAGE_BYTES).collect().await.map_err(io::Error::other)?;
        let body = parse(&body.to_bytes());
        if head.status.is_success() {
            return Ok(rpc::reply(&call["id"], body));
        }
        let message = format!("{} answered {}", call["method"].text(), head.status);
        let error =
            json!({ "code": head.status.as_u16(), "message": message, "data": body["data"] });
        Ok(json!({ "id": call["id"], "error": error }))
    }

    async fn send(&self, method: &str, body: &Value) -> io::Result<Response<Incoming>> {
        let (verb, path) = method.split_once(' ').unwrap_or_default();
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let request = Request::builder()
            .method(verb)
            .uri(path)
            .header(header::HOST, format!("127.0.0.1:{}", self.port))
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(body))
            .map_err(io::Error::other)?;
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(io::Error::other)
    }
}
