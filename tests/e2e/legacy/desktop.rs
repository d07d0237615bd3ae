//! `open` and health's `claudeDesktop`, with scripts in the place of the desktop's programs.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    Answer, CAPABILITIES, Legacy, Script, Transport, on_every_transport, read, wait_for, wait_until,
};

#[test]
fn a_url_reaches_the_launcher_as_one_argument_and_other_schemes_never_do() {
    // It stays, as a browser would.
    let launcher = r#"echo "$#:$1" >> "$HOME/opened"; hold never"#;
    on_every_transport(
        |agent| agent.fake("xdg-open", launcher),
        |legacy| {
            let open = |url: &str| legacy.call("desktop.open", json!({ "url": url }));
            open("file:///etc/passwd").refused(400, "url must be an https: or claude: URL");
            legacy.call("desktop.open", json!({ "url": 7 })).refused_saying(400, "string");

            let mut expected = String::new();
            for (url, given) in [
                ("claude://code/new?q=a%20b&folder=%2Fsrv", None),
                ("https://example.com/a;b?c=$(id)&d=`id`", None),
                (" HTTPS://Example.com", Some("https://example.com/")),
                ("claude:a\" --flag", Some("claude:a%22%20--flag")),
            ] {
                assert_eq!(open(url).ok(), json!({ "ok": true }));
                expected += &format!("1:{}\n", given.unwrap_or(url));
                let opened = || read(legacy.world.agent.path("opened"));
                wait_until("the launcher", || opened().lines().count() >= expected.lines().count());
                assert_eq!(opened(), expected);
            }
            fs::remove_file(legacy.world.agent.path("bin/xdg-open")).unwrap();
            open("https://example.com").refused(502, "xdg-open not found on PATH");
        },
    );
}

#[test]
fn a_resent_open_or_comment_runs_once_and_a_resent_read_runs_again() {
    let (script, mut agent) = Script::start("");
    agent.fake("xdg-open", r#"echo "$1" >> "$HOME/opened""#);
    agent.fake("gh", r#"echo "$2" >> "$HOME/ran""#);
    agent.home.set("PATH", agent.path("bin"));
    drop(script.accept());
    agent.restart();
    let mut peer = script.accept();
    peer.grant("r1", "console", &CAPABILITIES);
    for (id, verb, input) in [
        ("a", "desktop.open", json!({ "url": "claude://a" })),
        ("b", "exec.gh", json!({ "args": ["pr", "comment", "1", "--body", "once"] })),
        ("c", "exec.gh", json!({ "args": ["pr", "view", "1"] })),
    ] {
        let request = peer.request(id, verb, input);
        for _ in 0..2 {
            assert_eq!(peer.call(&request)["ok"], true);
        }
    }
    agent.await_no_job_processes();
    assert_eq!(read(agent.path("opened")), "claude://a\n");
    assert_eq!(read(agent.path("ran")), "comment\nview\nview\n");
}

fn claude_desktop(legacy: &Legacy) -> Option<Value> {
    Answer::from(legacy.server.send("GET /v1/health", &[], b"")).ok().get("claudeDesktop").cloned()
}

#[test]
fn health_says_whether_claude_desktop_is_there_only_once_it_knows() {
    for transport in [Transport::Listener, Transport::Relay] {
        let mut legacy = Legacy::unpaired(transport, |agent| {
            agent.fake("xdg-mime", r#"echo "$*" >> "$HOME/asked"; echo claude.desktop"#);
        });
        assert_eq!(wait_for("an answer", || claude_desktop(&legacy)), true);
        legacy.world.agent.process.as_ref().unwrap().await_err("claude desktop: yes\n");
        assert_eq!(claude_desktop(&legacy), Some(json!(true)));
        let asked = read(legacy.world.agent.path("asked"));
        assert_eq!(asked, "query default x-scheme-handler/claude\n", "health starts no detection");

        let program = legacy.world.agent.path("bin/xdg-mime");
        fs::remove_file(&program).unwrap();
        legacy.restart();
        assert_eq!(wait_for("an answer", || claude_desktop(&legacy)), false);
        legacy.world.agent.process.as_ref().unwrap().await_err("claude desktop: no\n");

        fs::write(program, "it is there, but cannot be run").unwrap();
        legacy.restart();
        legacy.world.agent.process.as_ref().unwrap().await_err("detection is inconclusive");
        assert_eq!(claude_desktop(&legacy), None);
    }
}
