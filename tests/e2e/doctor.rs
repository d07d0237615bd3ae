use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::Value;

use crate::support::{
    Agent, Console, Legacy, Relay, Transport, Verdict, assert_has, files, wait_until,
};

/// A sound machine, with nothing on its `PATH` but basic tools.
fn machine() -> Legacy {
    Legacy::unpaired(Transport::Listener, |_| {})
}

/// The one check that fails, which must be this one, as its detail and its fix.
#[track_caller]
fn fault(agent: &Agent, name: &str) -> String {
    let report = agent.run(&["doctor", "--json"]).code(1).json();
    let failed: Vec<&Value> =
        report["checks"].as_array().unwrap().iter().filter(|it| it["status"] == "fail").collect();
    assert_eq!(failed.iter().map(|it| &it["name"]).collect::<Vec<_>>(), [name], "{report}");
    format!("{} {}", failed[0]["detail"].as_str().unwrap(), failed[0]["fix"].as_str().unwrap())
}

#[test]
fn a_sound_machine_passes_every_check() {
    let printed = machine().world.agent.run(&["doctor"]).ok().out();
    for name in ["config", "modes", "dns", "proxy", "tls", "pairing", "clock", "journal", "git"] {
        assert_has(&printed, &format!("ok    {name} "));
    }
    assert_has(&printed, "warn  claude    it is not on the agent's PATH");
    assert_has(&printed, " is free for ");
}

#[test]
fn on_a_new_machine_it_says_what_to_run_and_writes_nothing() {
    let mut agent = Agent::new("");
    agent.home.set("PATH", agent.path("bin"));
    let printed = agent.run(&["doctor"]).code(1).out();
    assert_has(&printed, "fix: run `ac-agent install`");
    assert_has(&printed, "fix: run `ac-agent pair --console URL`");
    assert!(!agent.state().exists() && files(&agent.path(".config")).len() == 1);
}

#[test]
fn a_user_without_linger_is_told_so_even_root_and_whatever_the_environment_says() {
    let mut agent = Agent::new("");
    let user = agent.home.start(agent.program("id").arg("-un")).finish().ok().out();
    agent.fake("systemctl", "echo active");
    agent.home.set("PATH", agent.path("bin"));
    let record = r#"{"format": {"version": 1, "oldestReader": 1}, "environment": {}}"#;
    agent.write(".local/state/ac-agent/service.json", record);
    let _service = agent.spawn(&["serve", "--service"]);
    wait_until("the agent", || agent.run(&["status"]).out().contains("\"running\": true"));
    let lingers = Path::new("/var/lib/systemd/linger").join(user.trim()).exists();
    let printed = agent.run(&["doctor"]).out();
    let advice = format!("loginctl enable-linger {}`", user.trim());
    assert_eq!(printed.contains(&advice), !lingers, "{printed}");
}

#[test]
fn each_fault_is_named_with_its_fix() {
    let mut world = machine().world;
    let (agent, credential) = (&world.agent, world.agent.state().join("credential.json"));
    fs::set_permissions(&credential, fs::Permissions::from_mode(0o644)).unwrap();
    assert_has(fault(agent, "modes"), "chmod");
    fs::set_permissions(&credential, fs::Permissions::from_mode(0o600)).unwrap();
    agent.configure("policy.denny = []");
    assert_has(fault(agent, "config"), "`denny`");
    agent.configure("env.PATH = '/nowhere'");
    assert_has(fault(agent, "git"), "not on the agent's PATH (/nowhere)");
    agent.configure("");

    let impostor = Console::new(&["--self-signed"]);
    world.console.relay.point_at(Some(impostor.socket_address()));
    assert_has(fault(agent, "tls"), "not the pinned one");
    world.console.relay.point_at(Some(world.console.socket_address()));

    let proxy = Relay::new();
    proxy.guard(|_| Verdict::Answer("407 Proxy Authentication Required".into()));
    proxy.point_at(Some(world.console.socket_address()));
    world.agent.home.set("HTTPS_PROXY", format!("http://user:hunter22@{}", proxy.address));
    let said = fault(&world.agent, "proxy");
    assert!(said.contains("407") && !said.contains("hunter22"), "{said}");
    world.agent.home.env.pop();

    world.console.cli(&["revoke", "box"]).ok();
    world.agent.await_link("revoked");
    assert_has(fault(&world.agent, "pairing"), "revoked");

    world.agent.kill();
    fs::remove_file(world.agent.state().join("journal.db-wal")).unwrap();
    fs::write(world.agent.state().join("journal.db"), "not a database".repeat(500)).unwrap();
    assert_has(world.agent.run(&["doctor"]).code(1).out(), "FAIL  journal");
}
