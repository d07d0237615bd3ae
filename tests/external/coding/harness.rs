//! A machine with the real runtimes, whose only network is loopback and whose model is scripted.

use std::{fs, net::TcpListener, path::Path};

use serde_json::{Value, json};

use crate::{
    rerun,
    sandbox::owner,
    support::{Agent, Console, Process, Ran, World, wait_for},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const KEY: &str = "made-up-provider-key";
const PROVIDERS: &str = "api.anthropic.com api.kimi.com auth.kimi.com auth.openai.com chatgpt.com \
    cloudcode-pa.googleapis.com mcp.example model.example oauth2.googleapis.com platform.claude.com";

pub struct Harness {
    pub world: World,
    pub runtime: &'static str,
    model: Process,
}

/// Does a test in a network namespace of its own.
pub fn with_harness(runtime: &'static str, settings: &str, test: impl FnOnce(&mut Harness)) {
    rerun::offline(|| test(&mut Harness::new(runtime, settings, Model::Local)));
}

/// Claude Code uses its usual host, and the others one that their settings name.
pub fn provider_of(runtime: &str) -> &'static str {
    if runtime == "claude" { "api.anthropic.com" } else { "model.example" }
}

/// The same, with the model at a provider's own name on a mock internet, behind TLS.
pub fn with_provider(runtime: &'static str, settings: &str, test: impl FnOnce(&mut Harness)) {
    on_mock_internet(|| test(&mut Harness::new(runtime, settings, Model::Remote)));
}

/// The same, with no key. The provider takes only the subscription in `login_stub.py`, which the
/// files in the console's `control` folder steer.
pub fn with_subscription(runtime: &'static str, settings: &str, test: impl FnOnce(&mut Harness)) {
    on_mock_internet(|| test(&mut Harness::new(runtime, settings, Model::Subscription)));
}

fn on_mock_internet(test: impl FnOnce()) {
    let mocks = format!("{ROOT}/tests/sandbox/with-mock-internet.sh");
    rerun::under(&["unshare", "--net", "--mount", &mocks], test);
}

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Local,
    Remote,
    Subscription,
}

impl Harness {
    fn new(runtime: &'static str, settings: &str, place: Model) -> Self {
        let is_remote = place != Model::Local;
        let bin = format!("{ROOT}/target/tools/runtimes/bin");
        assert!(
            Path::new(&bin).join(runtime).exists(),
            "{runtime} is missing; use tests/external/run"
        );
        // Kimi needs a newer Node than some systems have.
        let tools = format!("{ROOT}/target/tools");
        let kimi = format!(
            "runtimes.kimi = {{ command = ['{tools}/node/bin/node', '{bin}/kimi', 'acp'], readable = ['{tools}/runtimes/node_modules'] }}"
        );
        let console = Console::new(&[]);
        let mut agent = Agent::new(&format!("jobs.login_environment = false\n{kimi}\n{settings}"));
        let mut stub = console.program("/usr/bin/python3");
        stub.arg(format!("{ROOT}/tests/external/tools/model_stub.py"));
        if is_remote {
            let (pem, authority) =
                ac_net::Pem::with_new_authority(PROVIDERS.split(' ').map(Into::into).collect())
                    .unwrap();
            let certificate = console.write("model.pem", pem.chain + &pem.key);
            stub.args(["--address", "11.0.0.3", "--port", "443", "--certificate", &certificate]);
            let authority = agent.write("authority.pem", authority);
            agent.home.set("SSL_CERT_FILE", &authority);
            agent.home.set("NODE_EXTRA_CA_CERTS", &authority);
        }
        if place == Model::Subscription {
            stub.arg("--control").arg(console.path("control"));
        }
        let model = console.home.start(&mut stub);
        let port = model.first_json_line();
        let url = if is_remote {
            format!("https://{}", provider_of(runtime))
        } else {
            format!("http://127.0.0.1:{port}")
        };
        let provider = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": format!("{url}/v1"), "apiKey": KEY }, "models": { "m": {} } });
        let opencode = json!({ "model": "stub/m", "small_model": "stub/m", "autoupdate": false, "share": "disabled", "enabled_providers": ["stub"], "provider": { "stub": provider } });
        agent.write(".config/opencode/opencode.json", opencode.to_string());
        agent.write(".codex/config.toml", include_str!("codex.toml").replace("URL", &url));
        agent.write(
            ".hermes/config.yaml",
            include_str!("hermes.yaml").replace("URL", &url).replace("KEY", KEY),
        );
        agent.write(".gemini/settings.json", include_str!("gemini.json"));
        agent.write(
            ".kimi-code/config.toml",
            include_str!("kimi.toml").replace("URL", &url).replace("KEY", KEY),
        );
        agent.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        let path = format!("{}:{bin}:/usr/bin:/bin", agent.path("bin").display());
        let variables =
            [("PATH", &*path), ("AC_AGENT_SANDBOX", ""), ("npm_config_offline", "true")];
        let keys = ["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY", "STUB_API_KEY"];
        let keys =
            keys.map(|name| (name, KEY)).into_iter().filter(|_| place != Model::Subscription);
        let switches = [
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "CLAUDE_CODE_MAX_RETRIES",
            "DISABLE_AUTOUPDATER",
            "HERMES_DISABLE_LAZY_INSTALLS",
            "KIMI_CODE_NO_AUTO_UPDATE",
            "KIMI_DISABLE_TELEMETRY",
            "OPENCODE_DISABLE_AUTOUPDATE",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS",
            "OPENCODE_DISABLE_LSP_DOWNLOAD",
            "OPENCODE_DISABLE_MODELS_FETCH",
        ];
        for (name, value) in
            variables.into_iter().chain(keys).chain(switches.map(|name| (name, "1")))
        {
            agent.home.set(name, value);
        }
        if !is_remote {
            agent.home.set("ANTHROPIC_BASE_URL", &url);
        }
        if place != Model::Subscription {
            agent.home.set("GOOGLE_GEMINI_BASE_URL", &url);
        }
        agent.home.set("AC_AGENT_RECORD_WIRE", agent.path("wire"));
        owner(
            &agent,
            "git init -qb main --bare origin.git; git clone -q origin.git repos/app; cd repos/app; echo 1 > file; git add .; git commit -qm 1; git push -q origin main",
        );
        agent.enrol(&console, &console.url(), &[]).ok();
        agent.start();
        agent.await_link("connected");
        Self { world: World { agent, console }, runtime, model }
    }

    /// `console run` in `app`, still running.
    pub fn start(&self, id: &str, flags: &str, prompt: &str) -> Process {
        let run = [
            "console",
            "run",
            "box",
            "--repo",
            "app",
            "--id",
            id,
            "--runtime",
            self.runtime,
            "--prompt",
            prompt,
        ];
        self.world
            .console
            .spawn(&run.into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
    }

    pub fn run(&self, id: &str, flags: &str, prompt: &str) -> Ran {
        self.start(id, flags, prompt).finish()
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.world.console.cli(args)
    }

    pub fn in_app(&self, name: &str) -> String {
        self.world.agent.path("repos/app").join(name).display().to_string()
    }

    /// The data of a job's events of one kind.
    pub fn events(&self, id: &str, kind: &str) -> Vec<Value> {
        let lines = self.cli(&["logs", id, "--json"]).ok().out();
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["kind"] == kind).map(|mut event| event["data"].take()).collect()
    }

    /// What the model has been asked, less probes and titles.
    pub fn requests(&self) -> Vec<Value> {
        self.provider_log().into_iter().filter(|it| it["tools"].as_u64() > Some(0)).collect()
    }

    /// Every request that the provider has had.
    pub fn provider_log(&self) -> Vec<Value> {
        self.model.err().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Restarts the agent with one variable changed, or removed if the value is empty.
    pub fn restart_with(&mut self, variable: &str, value: &str) {
        let agent = &mut self.world.agent;
        agent.home.env.retain(|(name, _)| name != variable);
        if !value.is_empty() {
            agent.home.set(variable, value);
        }
        agent.restart();
    }

    /// Those in the model's last request.
    pub fn marks(&self) -> String {
        self.requests().last().unwrap()["marks"].to_string()
    }

    #[track_caller]
    pub fn await_approval(&self, id: &str) -> Value {
        wait_for("an approval", || {
            assert_eq!(
                serde_json::from_str::<Value>(&self.cli(&["job", id, "--json"]).out())
                    .unwrap_or_default()["endedAt"],
                Value::Null,
                "{}",
                self.cli(&["logs", id]).err()
            );
            let waiting = self.cli(&["approvals", "--json"]).ok().json();
            waiting.as_array().unwrap().iter().find(|it| it["job"] == id).cloned()
        })
    }

    /// A port that only a job with the network can connect to.
    pub fn listener(&self) -> (TcpListener, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        self.world.agent.run(&["policy", "set", "local_network", &address]).ok();
        let connect = format!(
            "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {})); print(\"conn\" + \"ected\")'",
            listener.local_addr().unwrap().port()
        );
        (listener, connect)
    }

    /// With `AC_RECORD` set, keeps what has crossed the wire since the last call, for the plain tests.
    pub fn record(&self, scene: &str) {
        let wire = self.world.agent.path("wire");
        // Hermes's recordings stand for all runtimes that speak ACP.
        if std::env::var_os("AC_RECORD").is_some() && !["gemini", "kimi"].contains(&self.runtime) {
            let home = self.world.agent.path("").display().to_string();
            let text = fs::read_to_string(&wire)
                .unwrap()
                .replace(home.trim_end_matches('/'), "/home/user")
                .replace(ROOT, "/opt");
            // A runtime's first start, to make its own folder, comes before the job's.
            let opening = text.rfind(r#"> {"jsonrpc":"2.0","id":1,"method":"initialize""#);
            let text = &text[opening.unwrap_or(0)..];
            let line = |line: &str| {
                let (direction, mut message) =
                    (&line[..2], serde_json::from_str(&line[2..]).unwrap());
                if direction == "< " {
                    truncate_json(&mut message);
                }
                format!("{direction}{message}\n")
            };
            let path = format!("{ROOT}/crates/runtimes/src/recorded/{}-{scene}.txt", self.runtime);
            fs::write(path, text.lines().map(line).collect::<String>()).unwrap();
        }
        fs::remove_file(wire).unwrap();
    }
}

/// Drops the runtime's catalogue of commands and tools, and its long texts.
fn truncate_json(value: &mut Value) {
    match value {
        Value::String(text) => text.truncate(text.floor_char_boundary(160)),
        Value::Array(items) => {
            items.truncate(3);
            items.iter_mut().for_each(truncate_json);
        }
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !["agents", "availableCommands", "commands", "description"].contains(&&**key)
            });
            fields.values_mut().for_each(truncate_json);
        }
        _ => {}
    }
}
