//! A console of the legacy API, over each of the transports that must answer it alike.

use std::{fs, os::unix::fs::symlink};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{Agent, Console, Incoming, Pinned, World};

pub const CAPABILITIES: [&str; 10] = [
    "agent.desktop.open",
    "agent.exec.claude",
    "agent.exec.gh",
    "agent.git.pull",
    "agent.git.read",
    "agent.publish.mirror",
    "agent.scan.context-pressure",
    "agent.scan.memory-footprint",
    "agent.scan.subagent-cost",
    "agent.scan.toolchain-inventory",
];

/// All that is on the agent's `PATH`, until a test adds to `~/bin`.
const TOOLS: [&str; 10] =
    ["cat", "env", "git", "head", "mkdir", "seq", "sh", "sleep", "touch", "tr"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// The agent's own, on loopback.
    Listener,
    /// The console's, below a path.
    Relay,
    /// `console call`, with the verb's name.
    Socket,
}

/// A paired console whose plugin `reports` holds every legacy capability, at revision 1.
pub struct Legacy {
    pub world: World,
    pub transport: Transport,
    /// For the socket transport, this is the listener.
    pub server: Pinned,
    pub bearer: String,
}

#[derive(Debug)]
pub struct Answer {
    /// The socket has none.
    pub status: Option<u16>,
    pub body: Value,
}

/// Runs a test on a new machine for each transport. `prepare` comes before the agent starts.
pub fn on_every_transport(prepare: impl Fn(&mut Agent), test: impl Fn(&mut Legacy)) {
    for transport in [Transport::Listener, Transport::Relay, Transport::Socket] {
        test(&mut Legacy::new(transport, &prepare));
    }
}

/// The input of a `publish.mirror` that sends these reports, each an href and its content.
pub fn publication(files: &[(&str, &str)], wanted: &[&str], options: &[&str]) -> Value {
    let files =
        files.iter().map(|(href, it)| json!({ "href": href, "base64": STANDARD.encode(it) }));
    let [pdf, prune] = ["pdf", "prune"].map(|option| options.contains(&option));
    json!({ "files": files.collect::<Value>(), "wanted": wanted, "pdf": pdf, "prune": prune })
}

/// For what only HTTP has.
pub fn on_both_http_transports(prepare: impl Fn(&mut Agent), test: impl Fn(&mut Legacy)) {
    for transport in [Transport::Listener, Transport::Relay] {
        test(&mut Legacy::new(transport, &prepare));
    }
}

impl Legacy {
    pub fn new(transport: Transport, prepare: impl Fn(&mut Agent)) -> Self {
        let mut legacy = Self::unpaired(transport, prepare);
        if transport == Transport::Socket {
            let grant = [&["grant", "box", "--plugin", "reports"], &CAPABILITIES[..]].concat();
            legacy.world.console.cli(&grant).ok();
        } else {
            legacy.pair(&[]);
            legacy.push_grants(json!(1), &CAPABILITIES).ok();
        }
        legacy
    }

    #[expect(clippy::print_stdout, reason = "the test harness shows it with a failure")]
    pub fn unpaired(transport: Transport, prepare: impl Fn(&mut Agent)) -> Self {
        println!("over {transport:?}");
        let (console, mut agent) = (Console::new(&["--self-signed"]), Agent::new(""));
        let path = std::env::var_os("PATH").unwrap();
        fs::create_dir(agent.path("bin")).unwrap();
        for tool in TOOLS {
            let found =
                std::env::split_paths(&path).map(|dir| dir.join(tool)).find(|it| it.exists());
            symlink(found.unwrap(), agent.path("bin").join(tool)).unwrap();
        }
        agent.home.set("PATH", agent.path("bin"));
        prepare(&mut agent);
        let pin = ["--pin", console.address["fingerprint"].as_str().unwrap()];
        agent.enrol(&console, &console.url(), &pin).ok();
        agent.start();
        agent.await_link("connected");
        let world = World { agent, console };
        Self { server: Self::locate(&world, transport), world, transport, bearer: String::new() }
    }

    /// Kills the agent, starts it again and finds its new port.
    pub fn restart(&mut self) {
        self.world.agent.restart();
        self.world.agent.await_link("connected");
        self.server = Self::locate(&self.world, self.transport);
    }

    pub fn mint_code(&self, flags: &[&str]) -> String {
        let printed = self.world.agent.run(&[&["pair", "--json"], flags].concat()).ok().json();
        printed["code"].as_str().unwrap().into()
    }

    pub fn redeem(&self, code: &str) -> Answer {
        self.server
            .send("POST /v1/pair", &[], json!({ "code": code }).to_string().as_bytes())
            .into()
    }

    pub fn pair(&mut self, flags: &[&str]) {
        let paired = self.redeem(&self.mint_code(flags)).ok();
        self.bearer = format!("Bearer {}", paired["token"].as_str().unwrap());
    }

    pub fn push_grants(&self, revision: Value, capabilities: &[&str]) -> Answer {
        let body = json!({ "revision": revision, "grants": { "reports": capabilities } });
        self.as_console("PUT /v1/grants", &[], body.to_string().as_bytes()).into()
    }

    /// With the token and no plugin's headers.
    pub fn as_console(&self, request: &str, headers: &[(&str, &str)], body: &[u8]) -> Incoming {
        self.server.send(request, &[&[("authorization", &*self.bearer)], headers].concat(), body)
    }

    pub fn as_plugin(&self, request: &str, headers: &[(&str, &str)], body: &[u8]) -> Incoming {
        let plugin = [("x-ac-plugin", "reports"), ("x-ac-grants-revision", "1")];
        self.as_console(request, &[&plugin, headers].concat(), body)
    }

    /// Calls a verb as the plugin, at its documented route or by its name.
    pub fn call(&self, verb: &str, input: Value) -> Answer {
        if self.transport == Transport::Socket {
            return self.over_socket(verb, "reports", &input);
        }
        let (request, body) = route(verb, input);
        self.as_plugin(&request, &[], body.as_bytes()).into()
    }

    /// As [`call`](Self::call), for the console itself.
    pub fn call_as_console(&self, verb: &str, input: Value) -> Answer {
        if self.transport == Transport::Socket {
            return self.over_socket(verb, "console", &input);
        }
        let (request, body) = route(verb, input);
        self.as_console(&request, &[], body.as_bytes()).into()
    }

    fn over_socket(&self, verb: &str, plugin: &str, input: &Value) -> Answer {
        let call = ["console", "call", "box", verb, "-", "--plugin", plugin];
        let body = self.world.console.run_with_input(&call, input.to_string().as_bytes()).json();
        Answer { status: None, body }
    }

    fn locate(world: &World, transport: Transport) -> Pinned {
        if transport == Transport::Relay {
            return Pinned::from(&world.console.cli(&["relay", "box", "--json"]).ok().json());
        }
        let status = world.agent.run(&["status"]).ok().json();
        Pinned::from(
            &json!({ "url": status["listener"]["url"], "fingerprint": status["fingerprint"] }),
        )
    }
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Value {
        self.with(200, true)
    }

    #[track_caller]
    pub fn accepted(self) -> Value {
        self.with(202, true)
    }

    /// Has the status and exactly this error.
    #[track_caller]
    pub fn refused(self, status: u16, error: &str) -> Value {
        assert_eq!(self.body["error"], error, "{:?}", self.status);
        self.with(status, false)
    }

    /// Has the status, and an error with this in it.
    #[track_caller]
    pub fn refused_saying(self, status: u16, part: &str) -> Value {
        let body = self.with(status, false);
        super::assert_has(body["error"].as_str().unwrap(), part);
        body
    }

    #[track_caller]
    fn with(self, status: u16, ok: bool) -> Value {
        let found = (self.status.unwrap_or(status), &self.body["ok"]);
        assert_eq!(found, (status, &json!(ok)), "{:.500}", self.body.to_string());
        self.body
    }
}

impl From<Incoming> for Answer {
    fn from(response: Incoming) -> Self {
        Self { status: Some(response.status), body: response.json() }
    }
}

/// The legacy agent's routes, written out so that they do not come from the code under test.
fn route(verb: &str, mut input: Value) -> (String, String) {
    let mut segment = |name| {
        let value = input.as_object_mut().unwrap().remove(name).unwrap();
        percent_encoding::utf8_percent_encode(
            value.as_str().unwrap(),
            percent_encoding::NON_ALPHANUMERIC,
        )
        .to_string()
    };
    let request = match verb {
        "repos.list" => "GET /v1/repos".into(),
        "repos.status" => format!("GET /v1/repos/{}/status", segment("name")),
        "repos.pull" => format!("POST /v1/repos/{}/pull", segment("name")),
        "jobs.list" => "GET /v1/jobs".into(),
        "jobs.get" => format!("GET /v1/jobs/{}", segment("id")),
        "desktop.open" => "POST /v1/open".into(),
        "preflight.run" => "GET /v1/preflight".into(),
        _ => format!("POST /v1/{}", verb.replace('.', "/")),
    };
    let body = if request.starts_with("GET") { String::new() } else { input.to_string() };
    (request, body)
}
