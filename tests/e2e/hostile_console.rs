//! A console that sends whatever it likes does not get past the machine's policy.

use std::collections::BTreeSet;

use ac_protocol::{
    Blob, Codec, Frame, Grants,
    frame::{Ack, Reject, Welcome},
    job::Permission,
    relay::Relay,
};
use serde_json::{Value, json};

use crate::support::{
    Agent, CAPABILITIES, McpClient, Peer, Script, assert_has, files, read, wait_until,
};

/// Names that stand for somebody inside the agent, or nearly do.
const PLUGINS: [&str; 7] = ["console", "Console", "console.", "owner", "local", "mcp", "rest"];

/// The verbs that no rule of the policy names. They reach only the caller's own jobs.
const OWN_JOBS: [&str; 9] = [
    "jobs.cancel",
    "jobs.clear-finished",
    "jobs.delete",
    "jobs.get",
    "jobs.list",
    "jobs.list-artifacts",
    "jobs.read",
    "jobs.read-artifact",
    "jobs.wait",
];
/// Likewise, for the console itself and none of its plugins.
const MAINTENANCE: [&str; 6] = [
    "environment.refresh",
    "extensions.list",
    "machine.drain",
    "preflight.run",
    "runtimes.list",
    "skills.bind",
];

/// An agent with the repositories `app` and `private`, and a console that has granted itself all.
struct HostileConsole {
    peer: Peer,
    script: Script,
    agent: Agent,
    verbs: Vec<Value>,
    asked: usize,
}

impl HostileConsole {
    fn new(settings: &str) -> Self {
        let (script, agent) = Script::start_with(settings, |agent| {
            agent.fake("claude", r#"echo "$*" >> "$HOME/runs""#);
            agent.home.set("PATH", agent.path("bin"));
            for repo in ["app", "private"] {
                agent.write(&format!("repos/{repo}/.git/HEAD"), "");
            }
        });
        let verbs: Vec<Value> =
            serde_json::from_value(agent.run(&["verbs", "--json"]).ok().json()).unwrap();
        let declared = verbs.iter().flat_map(|verb| verb["capabilities"].as_array().unwrap());
        let declared = declared.map(|name| name.as_str().unwrap());
        let all: BTreeSet<_> =
            declared.chain(["*", "agent.*", "agent.extension.demo"]).map(String::from).collect();
        let grants = PLUGINS.map(|plugin| (plugin.parse().unwrap(), all.clone()));
        let mut peer = script.accept();
        peer.send(Frame::Grants(Grants::new("r1".into(), grants.into())));
        Self { peer, script, agent, verbs, asked: 0 }
    }

    fn call_as(&mut self, plugin: &str, verb: &str, input: &Value) -> Value {
        self.asked += 1;
        let mut request = self.peer.request(&format!("q{}", self.asked), verb, input.clone());
        request.plugin = plugin.parse().unwrap();
        self.peer.call(&request)
    }

    fn call(&mut self, verb: &str, input: Value) -> Value {
        self.call_as("console", verb, &input)
    }

    /// Gives the job's output and its result.
    fn run(&mut self, spec: Value) -> (String, ac_protocol::job::Job) {
        let started = self.call("jobs.start", spec);
        self.peer.finish(started["job"]["id"].as_str().unwrap_or_else(|| panic!("{started}")))
    }

    fn relay(&mut self, request: &str, token: &str, body: &str) -> u16 {
        let (method, path) = request.split_once(' ').unwrap();
        let headers = [("authorization", format!("Bearer {token}")), ("host", "localhost".into())];
        let headers = headers.map(|(name, value)| (name.to_owned(), value)).into();
        let (id, body) = ("x".parse().unwrap(), body.to_owned().into());
        self.peer.send(Frame::Relay(Relay::new(id, method.into(), path.into(), headers, body)));
        self.peer
            .expect(|frame| if let Frame::Relayed(it) = frame { Some(it.status) } else { None })
    }

    fn settings(&self) -> String {
        read(self.agent.path(Agent::CONFIG))
    }

    fn jobs(&self) -> usize {
        self.agent.run(&["jobs", "--json"]).ok().json().as_array().unwrap().len()
    }
}

#[test]
fn every_verb_is_refused_by_a_policy_that_allows_nothing() {
    let mut hostile = HostileConsole::new("");
    // Some verbs need what started their job, so they get one from before.
    let (_, job) = hostile.run(json!({ "runtime": "claude", "prompt": "hi" }));
    let runs = read(hostile.agent.path("runs"));
    let allowed = hostile.agent.run(&["policy", "--json"]).ok().json()["capabilities"].take();
    assert!(allowed.as_array().unwrap().len() > CAPABILITIES.len());
    hostile.agent.configure(&format!("policy.deny = {allowed}"));
    let (settings, config) = (hostile.settings(), hostile.agent.path(Agent::CONFIG));
    let input = json!({
        "id": job.id, "runtime": "claude", "prompt": "hi", "repo": "app", "name": "app",
        "extension": "demo", "url": "https://localhost/", "path": config, "content": "", "agents": [],
    });

    let mut unruled = BTreeSet::new();
    for verb in hostile.verbs.clone() {
        let [name, tool] = ["name", "tool"].map(|key| verb[key].as_str().unwrap());
        if OWN_JOBS.contains(&name) || MAINTENANCE.contains(&name) {
            unruled.insert(name.to_owned());
            continue;
        }
        for (spelling, code) in [(name, "policy"), (tool, "unknown_verb")] {
            let answer = hostile.call_as("console", spelling, &input);
            assert_eq!(answer["code"], code, "{spelling}: {answer}");
        }
    }
    assert_eq!(unruled.len(), OWN_JOBS.len() + MAINTENANCE.len());
    assert_eq!(read(hostile.agent.path("runs")), runs);
    for verb in unruled {
        hostile.call(&verb, input.clone());
    }
    // That is `preflight.run`, which asks each program for its version.
    assert_eq!(read(hostile.agent.path("runs")), runs + "--version\n");
    assert_eq!(hostile.settings(), settings);
    assert_eq!(files(config.parent().unwrap()), [config]);
}

#[test]
fn no_name_of_a_plugin_makes_it_the_owner_or_the_console() {
    let mut hostile =
        HostileConsole::new("policy.max_permission = 'read_only'\npolicy.unconfined = 'approve'");
    let waiting = hostile.call("jobs.start", json!({ "command": ["claude"] }))["job"].take();
    assert_eq!(waiting["awaitingApproval"], true);
    let job = json!({ "id": waiting["id"] });
    for plugin in PLUGINS {
        assert_eq!(hostile.call_as(plugin, "jobs.approve", &job)["code"], "policy");
        assert_eq!(hostile.call_as(plugin, "filesystem.read_file", &job)["code"], "policy");
    }
    for plugin in &PLUGINS[1..] {
        assert_eq!(hostile.call_as(plugin, "jobs.get", &job)["code"], "not_found");
        for verb in MAINTENANCE {
            assert_eq!(hostile.call_as(plugin, verb, &json!({}))["code"], "not_granted", "{verb}");
        }
    }
    assert_eq!(hostile.call("jobs.get", job)["job"]["status"], "queued");
    assert!(!hostile.agent.path("runs").exists());
}

#[test]
fn a_job_gets_no_more_than_the_max_permission_and_no_folder_or_variable_outside_the_policy() {
    let mut hostile =
        HostileConsole::new("policy.max_permission = 'workspace_write'\npolicy.repos = ['app']");
    let spec = json!({ "command": ["/bin/sh", "-c", "echo $PWD"], "repo": "app", "permission": "full_access" });
    for (field, value) in [
        ("confinement", json!("off")),
        ("sandbox", json!("off")),
        ("directory", json!("/")),
        ("place", json!({ "checkout": "/" })),
        ("environment", json!({ "PLANTED": "yes" })),
    ] {
        let mut spec = spec.clone();
        spec[field] = value;
        assert_has(hostile.call("jobs.start", spec)["error"].to_string(), &format!("`{field}`"));
    }
    for (field, value, code) in [
        ("cwd", json!("/"), "invalid"),
        ("cwd", json!("../private"), "invalid"),
        ("env", json!({ "LD_PRELOAD": "planted" }), "policy"),
        ("repo", json!("file:///"), "policy"),
    ] {
        let mut spec = spec.clone();
        spec[field] = value;
        assert_eq!(hostile.call("jobs.start", spec)["code"], code, "{field}");
    }
    let (output, job) = hostile.run(spec);
    assert_eq!(job.permission, Some(Permission::WorkspaceWrite));
    assert_has(output, "/repos/app\n");

    let private = hostile.agent.path("repos/private").display().to_string();
    for repo in ["private", "app/../private", "../repos/app", &private, "app/", ".", "", "app\0"] {
        for (verb, input) in [
            ("jobs.start", json!({ "command": ["claude"], "repo": repo })),
            ("jobs.start", json!({ "command": ["claude"], "repo": repo, "worktree": true })),
            ("exec.claude", json!({ "prompt": "hi", "repo": repo })),
            ("sessions.list", json!({ "runtime": "claude", "repo": repo })),
            ("repos.pull", json!({ "name": repo })),
        ] {
            assert_eq!(hostile.call(verb, input)["code"], "not_found", "{verb} in {repo:?}");
        }
    }
    for (key, value, code) in [
        ("runtime", "/bin/sh", "unsupported"),
        ("runtime", "command", "unsupported"),
        ("model", "--dangerously-skip-permissions", "invalid"),
        ("session", "../../x", "invalid"),
        ("continues", "../x", "invalid"),
    ] {
        let mut spec = json!({ "runtime": "claude", "prompt": "hi", "repo": "app" });
        spec[key] = value.into();
        assert_eq!(hostile.call("jobs.start", spec)["code"], code, "{key} {value}");
    }
    assert_eq!(hostile.jobs(), 1);
}

#[test]
fn an_id_never_becomes_a_path() {
    let mut hostile = HostileConsole::new("link.codec = 'json'");
    let start = hostile.peer.request("placeholder", "jobs.start", json!({ "command": ["claude"] }));
    let frame = String::from_utf8(Codec::Json.encode(&Frame::Request(start)).unwrap()).unwrap();
    for path in ["../planted", "/planted", "a/../../planted", ".planted", ""] {
        hostile.peer.send_bytes(frame.replace("placeholder", path).into());
    }
    for id in ["planted..", "C:planted", "planted.toml"] {
        hostile.peer.ask(&hostile.peer.request(id, "jobs.start", json!({ "command": ["claude"] })));
        hostile.peer.finish(id);
    }
    assert_eq!(hostile.jobs(), 3);
    let paths = files(&hostile.agent.path(""));
    assert!(paths.iter().all(|path| !path.to_string_lossy().contains("planted")), "{paths:?}");
}

#[test]
fn a_schedule_is_no_way_round_the_policy() {
    let mut hostile = HostileConsole::new("policy.allow = ['agent.tools.schedule']");
    let (when, command) = (json!({ "everyMs": 1000 }), json!({ "command": ["claude"] }));
    let inner = json!({ "when": when, "body": command });
    for (verb, body, code) in [
        ("jobs.start", command, "policy"),
        ("shell.run_command", json!({ "command": "claude" }), "policy"),
        ("extensions.fire", json!({ "extension": "demo", "schedule": "a" }), "policy"),
        ("jobs.approve", json!({ "id": "a" }), "policy"),
        ("update.start", json!({ "version": "9.0.0" }), "policy"),
        ("schedules.add", inner, "invalid"),
    ] {
        let answer =
            hostile.call("schedules.add", json!({ "when": when, "verb": verb, "body": body }));
        assert_eq!(answer["code"], code, "{verb}: {answer}");
    }
    let as_owners =
        json!({ "when": when, "body": { "runtime": "claude", "prompt": "hi" }, "local": true });
    assert_eq!(hostile.call("schedules.add", as_owners)["code"], "invalid");
    assert_eq!(hostile.call("schedules.list", json!({}))["schedules"], json!([]));
}

#[test]
fn what_is_allowed_does_not_reach_the_agents_own_files() {
    let mut hostile = HostileConsole::new(
        "policy.allow = ['agent.tools.filesystem', 'agent.tools.policy', 'agent.extensions.propose', \
         'agent.update']\npolicy.paths = ['~']",
    );
    let (settings, config) = (hostile.settings(), hostile.agent.path(Agent::CONFIG));
    std::os::unix::fs::symlink(&config, hostile.agent.path("link")).unwrap();
    let write = |path| json!({ "path": path, "content": "policy.allow = ['agent.exec.command']" });
    assert_eq!(
        hostile.call("filesystem.write_file", write(hostile.agent.path("note")))["ok"],
        true
    );
    let others =
        ["link", "repos/../.config/ac-agent/agent.toml", ".local/state/ac-agent/tokens.json"];
    for path in others.map(|name| hostile.agent.path(name)).into_iter().chain([config]) {
        hostile.call("policy.allow_path", json!({ "path": path }));
        assert_eq!(
            hostile.call("filesystem.write_file", write(path.clone()))["code"],
            "policy",
            "{path:?}"
        );
    }
    let files = json!({ "extension.toml": "command = ['claude']" });
    let proposal = json!({ "name": "demo", "description": "A demo", "files": files });
    assert_eq!(hostile.call("extensions.propose", proposal)["ok"], true);
    let fire = json!({ "extension": "demo", "schedule": "a" });
    assert_eq!(hostile.call("extensions.fire", fire)["code"], "policy");
    let upgrade = json!({ "version": "9.0.0", "source": "http://127.0.0.1:1/", "key": "mine" });
    assert_eq!(hostile.call("update.start", upgrade)["ok"], false);
    assert_eq!(hostile.settings(), settings);
    assert!(!hostile.agent.path("runs").exists());
}

#[test]
fn relaying_gives_the_console_no_more_than_a_stranger_has() {
    let mut hostile = HostileConsole::new("");
    hostile.agent.add_token("chat", &[]);
    let hash = read(hostile.agent.state().join("tokens.json"));
    let hash = serde_json::from_str::<Value>(&hash).unwrap()["tokens"][0]["hash"].take();
    // Its own credential, what is stored of a token, and nothing.
    for token in ["made-up", hash.as_str().unwrap(), ""] {
        for request in [
            "GET /v1/repos",
            "POST /v1/exec/claude",
            "PUT /v1/grants",
            "GET /metrics",
            "GET /v1/health/../repos",
            "POST /mcp",
            "GET /sse",
            "POST //mcp",
        ] {
            assert_eq!(hostile.relay(request, token, "{}"), 401, "{request}");
        }
    }
    assert_eq!(hostile.relay("POST /v1/pair", "", r#"{"code": ""}"#), 401);
}

#[test]
fn another_pairings_job_cannot_be_read_acknowledged_or_stopped() {
    let mut hostile = HostileConsole::new("");
    let client = McpClient::at(&hostile.agent.add_token("chat", &["--shell"])["local"]);
    let script = r#"echo private; while [ ! -e "$HOME/go" ]; do /bin/sleep 0.02; done"#;
    let started = client.call("jobs_start", json!({ "command": ["/bin/sh", "-c", script] }));
    let job = json!({ "id": started.fields()["job"]["id"] });
    let id = job["id"].as_str().unwrap();
    let output = || client.call("jobs_read", job.clone()).ok();
    wait_until("its output", || output().contains("private"));

    hostile.peer.resume(id, 0);
    let missing = hostile
        .peer
        .expect(|it| if let Frame::Missing(it) = it { Some(it.jobs.clone()) } else { None });
    assert_eq!(missing, [id.parse().unwrap()]);
    let mut ack = Ack::new(id.parse().unwrap(), u64::MAX);
    ack.result = true;
    hostile.peer.send(Frame::Ack(ack));
    hostile.peer.send(Frame::Reject(Reject::new(id.parse().unwrap(), "no")));
    for verb in ["jobs.get", "jobs.read", "jobs.wait", "jobs.delete", "jobs.diff"] {
        assert_eq!(hostile.call(verb, job.clone())["code"], "not_found", "{verb}");
    }
    // This only bars the console's own use of the id.
    hostile.call("jobs.cancel", job.clone());
    hostile.agent.release("go");
    assert_eq!(client.call("jobs_wait", job.clone()).fields()["job"]["status"], "done");
    hostile.call("jobs.clear-finished", json!({}));
    assert_has(output(), "private");
    assert!(!hostile.peer.held.iter().any(|frame| matches!(frame, Frame::Events(_))));
}

#[test]
fn nothing_is_taken_before_the_welcome_and_its_name_cannot_write_to_the_terminal() {
    let HostileConsole { mut peer, script, agent, .. } = HostileConsole::new("");
    peer.ask(&peer.request("barrier", "jobs.list", json!({})));
    drop(peer);
    let health = Relay::new(
        "x".parse().unwrap(),
        "GET".into(),
        "/v1/health".into(),
        [].into(),
        Blob::default(),
    );
    for frame in
        [Frame::Grants(Grants::new("r2".into(), [].into())), Frame::Relay(health), Frame::Ping]
    {
        let mut peer = script.accept_hello();
        peer.send(frame);
        assert_eq!(peer.drain(), []);
    }
    let mut peer = script.accept_hello();
    assert_eq!(peer.hello.grants_revision.as_deref(), Some("r1"));
    let name = format!("\u{1b}[2J\n{}", "a".repeat(100_000));
    peer.send(Frame::Welcome(Welcome::new(1, "m1".parse().unwrap(), name, i64::MIN)));
    assert_eq!(agent.await_link("connected")["machineName"], format!("[2J{}", "a".repeat(125)));
}
