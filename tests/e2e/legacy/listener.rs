//! What only the loopback listener has: its certificate, its address and its bounds.

use std::{
    io::{Read, Write},
    net::TcpListener,
};

use serde_json::json;

use crate::support::{
    Agent, Answer, Console, Legacy, Pinned, Transport, assert_has, read, wait_for, wait_until,
};

fn status(agent: &Agent) -> serde_json::Value {
    agent.run(&["status"]).ok().json()
}

#[test]
fn pair_prints_three_lines_that_a_console_can_pin_and_pair_with() {
    let mut agent = Agent::new("");
    agent.start();
    let printed = agent.run(&["pair"]).ok();
    assert_eq!(printed.err(), "");
    let pattern = r"(?-u)\Acode:        ([2-9A-HJKMNP-Z]{8})\nurl:         (https://127\.0\.0\.1:\d+)\nfingerprint: ((?:[0-9A-F]{2}:){31}[0-9A-F]{2})\n\z";
    let printed = printed.out();
    let (_, [code, url, fingerprint]) =
        regex::Regex::new(pattern).unwrap().captures(&printed).expect(&printed).extract();
    let mut server = Pinned { url: url.into(), fingerprint: fingerprint.into() };
    Answer::from(server.send("POST /v1/pair", &[], json!({ "code": code }).to_string().as_bytes()))
        .ok();
    server.fingerprint = ["00"; 32].join(":");
    assert!(server.connect().is_err());
}

#[test]
fn the_usual_port_is_8788_and_the_variable_overrides_the_file() {
    let mut agent = Agent::new("");
    let url = |agent: &Agent| agent.run(&["pair", "--json"]).ok().json()["url"].take();
    agent.home.set("AC_AGENT_PORT", " ");
    assert_eq!(url(&agent), "https://127.0.0.1:8788");
    agent.configure("port = 9001\nbind = '::1'");
    assert_eq!(url(&agent), "https://[::1]:9001");
    agent.home.set("AC_AGENT_PORT", "9002");
    assert_eq!(url(&agent), "https://[::1]:9002");
    agent.home.set("AC_AGENT_PORT", "high");
    agent.run(&["serve"]).fails(1, r#"AC_AGENT_PORT must be a port number, but is "high""#);
}

#[test]
fn a_legacy_install_keeps_its_certificate_and_settings_and_listens_on_loopback() {
    let made = rcgen::generate_simple_self_signed(["melody".to_owned()]).unwrap();
    let (certificate, key) =
        (made.cert.pem().replace('\n', "\r\n"), made.signing_key.serialize_pem());
    let legacy = Legacy::new(Transport::Listener, |agent| {
        agent.write(".local/state/ac-agent/cert.pem", &certificate);
        agent.write(".local/state/ac-agent/key.pem", &key);
        agent.write(".local/state/ac-agent/pair.json", r#"{"hash": "from the legacy agent"}"#);
        agent.write("src/app/.git", "");
        let root = agent.path("src").display().to_string();
        let settings = format!(
            "port = 8788\r\nbind = \"0.0.0.0\"\r\nmachine = \"melody\"\r\nrepos_root = \"{root}\"\r\nfuture = 1\r\n"
        );
        agent.write(Agent::CONFIG, format!("\u{feff}{settings}"));
    });
    let agent = &legacy.world.agent;
    assert_eq!(read(agent.state().join("cert.pem")), certificate);
    assert_has(
        agent.log(),
        "loopback only; to reach it from another host, run `ac-agent pair --console URL`",
    );
    assert!(legacy.server.url.starts_with("https://127.0.0.1:"));
    assert_eq!(legacy.call("repos.list", json!({})).ok()["repos"][0]["name"], "app");

    let status = status(agent);
    assert_eq!(status["health"]["machine"], "melody");
    let shown = [
        "configSource",
        "paired",
        "grants",
        "reposRoot",
        "reposCount",
        "publishDir",
        "virtualized",
        "jobs",
    ];
    let expected = json!([
        "file", true, { "revision": 1, "plugins": 1 }, agent.path("src"), 1, null, false, { "running": 0, "queued": 0 },
    ]);
    assert_eq!(json!(shown.map(|key| &status[key])), expected);
}

#[test]
fn status_works_with_no_agent_and_no_files() {
    let agent = Agent::new("");
    std::fs::remove_file(agent.path(Agent::CONFIG)).unwrap();
    let status = status(&agent);
    let shown = ["running", "configSource", "paired", "fingerprint", "grants", "reposCount"]
        .map(|key| &status[key]);
    assert_eq!(json!(shown), json!([false, "defaults", false, null, null, 0]));
    assert_eq!(status["health"]["ok"], false);
    assert!(!agent.state().exists());
}

#[test]
fn a_busy_port_or_a_damaged_certificate_stops_only_the_listener_and_only_until_it_is_cured() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let (console, mut agent) = (Console::new(&[]), Agent::new(""));
    agent.home.set("AC_AGENT_PORT", holder.local_addr().unwrap().port().to_string());
    let certificate = agent.write(".local/state/ac-agent/cert.pem", "damaged");
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    console.cli(&["run", "box", "--", "true"]).ok();
    assert_has(status(&agent)["listener"]["error"].to_string(), "set `port` in agent.toml");
    drop(holder);
    wait_until("the next cause", || {
        status(&agent)["listener"]["error"].to_string().contains("cert.pem")
    });
    assert_eq!(read(&certificate), "damaged");
    std::fs::remove_file(certificate).unwrap();
    wait_until("the listener", || status(&agent)["health"]["ok"] == true);
}

#[test]
fn a_foreign_host_is_refused_unless_the_owner_lists_it() {
    let legacy = Legacy::new(Transport::Listener, |agent| {
        agent
            .configure("allowed_hosts = ['Agent.Example.com', 'https://tunnel.example.net:8443/']");
    });
    let ask = |host| Answer::from(legacy.server.send("GET /v1/health", &[("host", host)], b""));
    for host in
        ["localhost:1", "127.0.0.1", "[::1]:8788", "agent.example.COM:443", "tunnel.example.net"]
    {
        ask(host).ok();
    }
    for host in ["example.com", "localhost.example.com", "192.0.2.1:8788", ""] {
        ask(host).refused_saying(403, "allowed_hosts");
    }
}

#[test]
fn connections_are_bounded_and_slow_clients_lose_theirs() {
    let legacy = Legacy::new(Transport::Listener, |_| {});
    std::thread::scope(|scope| {
        let stalled = scope
            .spawn(|| legacy.as_plugin("POST /v1/repos/x/pull", &[("content-length", "9")], b"{"));
        let mut half_a_head = legacy.server.connect().unwrap();
        half_a_head.write_all(b"GET /v1/health HTTP/1.1\r\n").unwrap();
        Answer::from(stalled.join().unwrap()).refused(408, "request body too slow");
        let closed = half_a_head.read_to_end(&mut Vec::new());
        assert!(!closed.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    });

    let health = || Answer::from(legacy.server.send("GET /v1/health", &[], b""));
    let silent: Vec<_> = (0..128)
        .map(|_| std::net::TcpStream::connect(legacy.server.authority()).unwrap())
        .collect();
    health().refused(503, "too many connections");
    drop(silent);
    wait_for("room", || Some(health()).filter(|answer| answer.status == Some(200)));
}
