//! A machine that a test plays by hand, to choose what it says and see what it is sent.

use std::net::TcpStream;

use ac_protocol::{
    Codec, Fault, Frame,
    frame::{Answer, Credit, Request},
    relay::Relay,
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{
    self, ClientRequestBuilder, HandshakeError, Message, WebSocket,
};

use super::{ApiClient, await_presence, cli, pair};
use crate::support::{Agent, Console, WAIT_TIMEOUT, read};

pub struct FakeMachine {
    name: String,
    credential: Value,
    socket: Option<WebSocket<TcpStream>>,
    pub offer: Value,
    pub codec: Codec,
}

impl FakeMachine {
    /// It has the runtimes `claude` and `codex` and the label `pool`, and is connected.
    pub fn new(console: &Console, name: &str) -> Self {
        let agent = Agent::new(&format!("machine = '{name}'"));
        pair(console, &agent, &cli(console, "enrol --label pool").ok().out()).ok();
        let credential = serde_json::from_str(&read(agent.state().join("credential.json")));
        let offer = json!({
            "capabilities": ["agent.exec.claude", "agent.exec.codex"],
            "runtimes": [{ "name": "claude" }, { "name": "codex" }],
            "features": ["deadlines"],
        });
        let mut fake = Self {
            name: name.into(),
            credential: credential.unwrap(),
            socket: None,
            offer,
            codec: Codec::Json,
        };
        fake.connect(console);
        fake
    }

    pub fn id(&self) -> &str {
        self.credential["machineId"].as_str().unwrap()
    }

    pub fn token(&self) -> &str {
        self.credential["token"].as_str().unwrap()
    }

    pub fn connect(&mut self, console: &Console) {
        self.greet(console, self.hello());
        while !matches!(self.receive(), Frame::Welcome(_)) {}
    }

    pub fn hello(&self) -> Value {
        json!({
            "type": "hello", "protocol": { "min": 1, "max": 1 }, "version": "3.0.0", "journal": "j",
            "machine": self.id(), "heartbeatMs": 600_000, "offer": self.offer,
        })
    }

    pub fn greet(&mut self, console: &Console, hello: Value) {
        self.leave(console);
        self.socket = Some(self.dial(console).unwrap());
        self.send(hello);
    }

    /// Another socket, or the status of the refusal.
    pub fn dial(&self, console: &Console) -> Result<WebSocket<TcpStream>, u16> {
        let url = format!("ws://{}/link", console.socket_address()).parse().unwrap();
        let request = ClientRequestBuilder::new(url)
            .with_header("authorization", format!("Bearer {}", self.token()))
            .with_sub_protocol(self.codec.subprotocol());
        let stream = TcpStream::connect(console.socket_address()).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(socket),
            Err(HandshakeError::Failure(tungstenite::Error::Http(no))) => Err(no.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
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
        ApiClient::owner(console).post(&path, json!({ "verb": "repos.list" }));
        self.take("repos.list");
    }

    /// Waits until the console has dealt with all that was sent, and gives what it said meanwhile.
    pub fn settle(&mut self) -> Vec<Frame> {
        // A ping is answered as soon as it is read, and the console reads only a few frames ahead.
        (0..8).for_each(|_| self.send(json!({ "type": "missing", "jobs": [] })));
        self.send(json!(Frame::Ping));
        std::iter::repeat_with(|| self.receive()).take_while(|it| *it != Frame::Pong).collect()
    }

    /// The next relayed request, of whose body only the last piece is kept.
    pub fn relay(&mut self) -> Relay {
        loop {
            match self.receive() {
                Frame::Relay(relay) => return relay,
                Frame::Part(part) => self.send_frame(&Frame::Credit(Credit::new(part.seq))),
                _ => {}
            }
        }
    }

    pub fn await_bye(&mut self) -> Fault {
        loop {
            if let Frame::Bye(fault) = self.receive() {
                return fault;
            }
        }
    }

    /// Under the JSON codec, it need not be a frame.
    pub fn send(&mut self, frame: Value) {
        match self.codec {
            Codec::Json => self.send_bytes(frame.to_string().into()).unwrap(),
            _ => self.send_frame(&serde_json::from_value(frame).unwrap()),
        }
    }

    pub fn send_frame(&mut self, frame: &Frame) {
        self.send_bytes(self.codec.encode(frame).unwrap()).unwrap();
    }

    pub fn send_bytes(&mut self, bytes: Vec<u8>) -> tungstenite::Result<()> {
        let message = match self.codec {
            Codec::Json => Message::text(String::from_utf8(bytes).unwrap()),
            _ => Message::binary(bytes),
        };
        self.socket.as_mut().unwrap().send(message)
    }

    pub fn receive(&mut self) -> Frame {
        self.codec.decode(&self.socket.as_mut().unwrap().read().unwrap().into_data()).unwrap()
    }
}

pub fn input(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}
