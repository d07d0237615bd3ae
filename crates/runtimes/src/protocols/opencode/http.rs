//! Carries an adapter's calls to OpenCode's server, and the server's events back.

use std::{io, path::PathBuf};

use ac_net::{HttpRequest, read_prefix};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::{
    Response,
    body::Incoming,
    header::{self, HeaderValue},
};
use serde_json::{Value, json};
use tokio::{io::AsyncRead, sync::mpsc};
use tokio_util::io::StreamReader;

use crate::{
    adapter::Fields,
    lines::{MAX_MESSAGE_BYTES, UNREADABLE, lines, parse},
    protocols::rpc,
};

/// Without it, any program on the machine could use the server.
pub const PASSWORD_VARIABLE: &str = "OPENCODE_SERVER_PASSWORD";
pub const USER_VARIABLE: &str = "OPENCODE_SERVER_USERNAME";
pub const USER: &str = "opencode";
const ANNOUNCEMENT: &str = "listening on http://127.0.0.1:";

struct Server {
    port: u16,
    inbound: Option<PathBuf>,
    authorization: String,
}

/// Ends when the server's events do.
pub async fn carry(
    stdout: impl AsyncRead + Unpin,
    password: String,
    inbound: Option<PathBuf>,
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
    let server = Server { port, inbound, authorization };
    let listen = async {
        let body = server.send("GET /event", &Value::Null).await?.into_body();
        let mut events =
            lines(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
        while let Some(line) = events.try_next().await? {
            let Some(event) = line.strip_prefix(b"data:").map(parse) else { continue };
            let message = match event["type"].as_str() {
                Some(name) => {
                    let mut message = rpc::notification(name, event["properties"].clone());
                    if event[UNREADABLE] == true {
                        message[UNREADABLE] = true.into();
                    }
                    message
                }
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
        let (body, is_truncated) =
            read_prefix(body, MAX_MESSAGE_BYTES).await.map_err(io::Error::other)?;
        if is_truncated {
            return Err(io::Error::other("length limit exceeded"));
        }
        let body = parse(&body);
        if head.status.is_success() {
            return Ok(rpc::reply(&call["id"], body));
        }
        let message = format!("{} answered {}", call["method"].text(), head.status);
        let error =
            json!({ "code": head.status.as_u16(), "message": message, "data": body["data"] });
        Ok(json!({ "id": call["id"], "error": error }))
    }

    /// Sends a request to a route such as `GET /event`.
    async fn send(&self, route: &str, body: &Value) -> io::Result<Response<Incoming>> {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let method = method.parse().map_err(io::Error::other)?;
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        let mut request = HttpRequest::new(method, url.parse().map_err(io::Error::other)?);
        let authorization = self.authorization.parse().map_err(io::Error::other)?;
        request.headers.insert(header::AUTHORIZATION, authorization);
        request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if !body.is_null() {
            request.body = body.to_string().into();
        }
        let Some(inbound) = &self.inbound else {
            return request.send().await.map_err(io::Error::other);
        };
        let stream = ac_os::confine::connect_inside(inbound.clone(), self.port).await?;
        stream.set_nodelay(true)?;
        request.send_over(Box::new(stream)).await.map_err(io::Error::other)
    }
}
