use std::{
    cell::Cell,
    collections::VecDeque,
    net::{TcpListener, TcpStream},
    time::{Instant, SystemTime},
};

use ac_protocol::{
    Codec, Frame, Grants, Id,
    frame::{Ack, Answer, Credit, Hello, Position, Request, Resume, Welcome},
    job::{Event, Job},
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, handshake::server};

use super::{Agent, Home, WAIT_TIMEOUT, wait_for};

/// A console that a test plays by hand, to send what the reference console never would.
pub struct Script(TcpListener);

/// One connection from the agent.
pub struct Peer {
    pub socket: WebSocket<TcpStream>,
    codec: Codec,
    pub hello: Hello,
    /// Whether to confirm events as they come.
    pub crediting: bool,
    /// Frames that came while the test waited for others.
    pub held: VecDeque<Frame>,
}

impl Script {
    /// Starts an agent that is paired with a new script.
    pub fn start(settings: &str) -> (Self, Agent) {
        Self::start_with(settings, |_| {})
    }

    /// `prepare` comes before the agent starts.
    pub fn start_with(settings: &str, prepare: impl FnOnce(&mut Agent)) -> (Self, Agent) {
        let script = Self(TcpListener::bind("127.0.0.1:0").unwrap());
        script.0.set_nonblocking(true).unwrap();
        let mut agent = Agent::new(settings);
        script.pair(&agent);
        prepare(&mut agent);
        agent.start();
        (script, agent)
    }

    pub fn pair(&self, agent: &Agent) {
        let credential = json!({
            "format": { "version": 1, "oldestReader": 1 },
            "access": { "url": format!("http://{}", self.0.local_addr().unwrap()), "trust": "public", "headers": [] },
            "token": "made-up", "consoleId": "script", "machineId": "m1", "machineName": "box",
        });
        agent.write(".local/state/ac-agent/credential.json", credential.to_string());
    }

    /// Welcomes the agent and grants it everything.
    pub fn accept(&self) -> Peer {
        let mut peer = self.accept_hello();
        peer.welcome(now());
        peer
    }

    /// Skips the connections that a dead agent left behind.
    pub fn accept_hello(&self) -> Peer {
        let codec = Cell::new(Codec::default());
        let choose_codec = |request: &server::Request, mut response: server::Response| {
            let offered = request.headers()["sec-websocket-protocol"].to_str().unwrap();
            codec.set(offered.split(", ").find_map(Codec::from_subprotocol).unwrap());
            let name = codec.get().subprotocol().parse().unwrap();
            response.headers_mut().insert("sec-websocket-protocol", name);
            Ok(response)
        };
        wait_for("the agent to dial", || {
            let (stream, _) = self.0.accept().ok()?;
            stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
            stream.set_nodelay(true).unwrap();
            let mut socket = tungstenite::accept_hdr(stream, choose_codec).ok()?;
            let Frame::Hello(hello) = codec.get().decode(&socket.read().ok()?.into_data()).unwrap()
            else {
                panic!("the first frame is not `hello`");
            };
            Some(Peer {
                socket,
                codec: codec.get(),
                hello: *hello,
                crediting: true,
                held: VecDeque::new(),
            })
        })
    }
}

impl Peer {
    pub fn welcome(&mut self, time: i64) {
        self.send(Frame::Welcome(Welcome::new(1, id("m1"), "box".into(), time)));
        self.grant("r1", "console", &["agent.exec.command", "agent.git.read", "agent.git.pull"]);
    }

    pub fn grant(&mut self, revision: &str, plugin: &str, capabilities: &[&str]) {
        let held = capabilities.iter().map(ToString::to_string).collect();
        self.send(Frame::Grants(Grants::new(revision.into(), [(id(plugin), held)].into())));
    }

    pub fn send(&mut self, frame: Frame) {
        assert!(self.try_send(&frame), "the agent hung up");
    }

    /// False once the agent has hung up.
    pub fn try_send(&mut self, frame: &Frame) -> bool {
        self.socket.send(Message::binary(self.codec.encode(frame).unwrap())).is_ok()
    }

    pub fn send_bytes(&mut self, message: Vec<u8>) {
        self.socket.send(Message::binary(message)).unwrap();
    }

    pub fn request(&self, name: &str, verb: &str, input: Value) -> Request {
        Request::new(
            id(name),
            id("console"),
            verb,
            input.to_string().into(),
            now(),
            self.hello.journal.clone(),
            "r1".into(),
        )
    }

    /// The request for a job that runs a shell script.
    pub fn job(&self, name: &str, script: &str) -> Request {
        self.request(name, "jobs.start", json!({ "command": Home::shell(script) }))
    }

    pub fn ask(&mut self, request: &Request) -> Answer {
        self.send(Frame::Request(request.clone()));
        self.expect(|frame| match frame {
            Frame::Answer(answer) if answer.id == request.id => Some(answer.clone()),
            _ => None,
        })
    }

    /// The answer's body.
    pub fn call(&mut self, request: &Request) -> Value {
        serde_json::from_slice(&self.ask(request).body).unwrap()
    }

    pub fn resume(&mut self, job: &str, offset: u64) {
        self.send(Frame::Resume(Resume::new(vec![Position::new(id(job), offset)])));
    }

    /// Reads a job's stream to its result, without acknowledging anything.
    pub fn stream(&mut self, job: &str) -> (Vec<Event>, Job) {
        let mut all = Vec::new();
        let result = self.expect(|frame| match frame {
            Frame::Result(result) if result.job.id.as_str() == job => Some(*result.job.clone()),
            _ => None,
        });
        self.held.retain(|frame| match frame {
            Frame::Events(events) if events.job.as_str() == job => {
                let is_output = |it: &&Event| it.kind.as_str() != Event::TIME;
                all.extend(events.events.iter().filter(is_output).cloned());
                false
            }
            _ => true,
        });
        (all, result)
    }

    /// Reads a job's stream to its result and acknowledges it. Gives the events' bytes as text.
    pub fn finish(&mut self, job: &str) -> (String, Job) {
        let (events, result) = self.stream(job);
        let mut ack = Ack::new(id(job), u64::MAX);
        ack.result = true;
        self.send(Frame::Ack(ack));
        (events.iter().map(|event| String::from_utf8_lossy(&event.data)).collect(), result)
    }

    /// The first frame that `wanted` takes, among those held and those to come.
    #[track_caller]
    pub fn expect<T>(&mut self, mut wanted: impl FnMut(&Frame) -> Option<T>) -> T {
        let (deadline, mut place) = (Instant::now() + WAIT_TIMEOUT, 0);
        loop {
            assert!(Instant::now() < deadline, "the frame did not come");
            if place == self.held.len() {
                let frame = self.read().expect("the agent hung up");
                self.held.push_back(frame);
            }
            if let Some(found) = wanted(&self.held[place]) {
                self.held.remove(place);
                return found;
            }
            place += 1;
        }
    }

    /// Reads until the agent hangs up, and gives what it sent.
    pub fn drain(mut self) -> Vec<Frame> {
        std::iter::from_fn(|| self.read()).collect()
    }

    fn read(&mut self) -> Option<Frame> {
        let frame = self.codec.decode(&self.socket.read().ok()?.into_data()).unwrap();
        let reply = match &frame {
            Frame::Ping => Frame::Pong,
            Frame::Events(events) if self.crediting => Frame::Credit(Credit::new(events.seq)),
            _ => return Some(frame),
        };
        self.try_send(&reply);
        Some(frame)
    }
}

fn id(text: &str) -> Id {
    text.parse().unwrap()
}

fn now() -> i64 {
    ac_protocol::timestamp(SystemTime::now())
}
