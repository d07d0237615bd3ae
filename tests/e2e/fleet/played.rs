//! A machine that a test plays by hand, to see the bytes that the console sends it.

use std::net::TcpStream;

use ac_protocol::{
    Codec, Frame,
    frame::{Answer, Request},
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message, WebSocket};

use super::{Holder, await_presence, cli, pair};
use crate::support::{Agent, Console, PATIENCE, read};

pub struct Played {
    name: String,
    credential: Value,
    socket: Option<WebSocket<TcpStream>>,
    pub offer: Value,
}

impl Played {
    /// It has the runtimes `claude` and `codex` and the label `pool`, and is connected.
    pub fn new(console: &Console, name: &str) -> Self {
        let agent = Agent::new(&format!("machine = '{name}'"));
        pair(console, &agent, &cli(console, "enrol --label pool").ok().out()).ok();
        let credential = serde_json::from_str(&read(agent.state().join("credential.json")));
        let offer = json!({
            "capabilities": ["agent.exec.claude", "agent.exec.codex"],
            "runtimes": [{ "name": "claude" }, { "name": "codex" }],
        });
        let mut played =
            Self { name: name.into(), credential: credential.unwrap(), socket: None, offer };
        played.connect(console);
        played
    }

    pub fn connect(&mut self, console: &Console) {
        self.leave(console);
        let url = format!("ws://{}/link", console.socket_address()).parse().unwrap();
        let bearer = format!("Bearer {}", self.credential["token"].as_str().unwrap());
        let request = ClientRequestBuilder::new(url)
            .with_header("authorization", bearer)
            .with_sub_protocol(Codec::Json.subprotocol());
        let stream = TcpStream::connect(console.socket_address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        self.socket = Some(tungstenite::client(request, stream).unwrap().0);
        self.send(json!({
            "type": "hello", "protocol": { "min": 1, "max": 1 }, "version": "3.0.0", "journal": "j",
            "machine": self.credential["machineId"], "heartbeatMs": 600_000, "offer": self.offer,
        }));
        while !matches!(self.receive(), Frame::Welcome(_)) {}
    }

    pub fn leave(&mut self, console: &Console) {
        self.socket = None;
        await_presence(console, &self.name, false);
    }

    /// The next request, which must be for this verb.
    #[track_caller]
    pub fn request(&mut self, verb: &str) -> Request {
        loop {
            if let Frame::Request(request) = self.receive() {
                assert_eq!(request.verb, verb, "{}", input(&request));
                return request;
            }
        }
    }

    pub fn answer(&mut self, request: &Request, body: Value) {
        let mut answer =
            Answer::new(request.id.clone(), request.plugin.clone(), body.to_string().into());
        answer.code = serde_json::from_value(body["code"].clone()).unwrap();
        self.send(json!(Frame::Answer(answer)));
    }

    /// Accepts the next request, and gives its input.
    #[track_caller]
    pub fn take(&mut self, verb: &str) -> Value {
        let request = self.request(verb);
        self.answer(&request, json!({ "ok": true }));
        input(&request)
    }

    /// Requests come in order, so nothing was due if a new one is the next.
    #[track_caller]
    pub fn expect_nothing(&mut self, console: &Console) {
        let path = format!("machines/{}/requests", self.name);
        Holder::owner(console).post(&path, json!({ "verb": "repos.list" }));
        self.take("repos.list");
    }

    fn send(&mut self, frame: Value) {
        self.socket.as_mut().unwrap().send(Message::text(frame.to_string())).unwrap();
    }

    fn receive(&mut self) -> Frame {
        Codec::Json.decode(&self.socket.as_mut().unwrap().read().unwrap().into_data()).unwrap()
    }
}

pub fn input(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}
