//! The owner's rules, as `ac-agent policy` sets them on a running agent.

use std::{fs, io::Write, os::unix::fs::symlink, thread};

use ac_protocol::Frame;
use serde_json::json;

use crate::support::{
    Agent, Legacy, Script, Transport, World, assert_has, counted, read, wait_until,
};

fn policy(agent: &Agent, words: &str) {
    agent.run(&[&["policy"], &words.split(' ').collect::<Vec<_>>()[..]].concat()).ok();
}

#[test]
fn an_edit_applies_at_once_and_a_bad_one_changes_nothing() {
    let world = World::with("# Keep me.");
    policy(&world.agent, "deny agent.exec.command");
    world.sh("true").fails(125, "ac-agent policy allow agent.exec.command");
    policy(&world.agent, "allow Agent.Exec.Command");
    world.sh("true").ok();
    world.agent.run(&["policy", "deny", "agent.exec.comand"]).fails(0, "no verb needs");
    assert_eq!(world.agent.run(&["policy", "deny", "agent.exec.codex"]).ok().err(), "");
    let before = read(world.agent.path(Agent::CONFIG));
    assert_has(&before, "# Keep me.");
    for (words, complaint) in [
        (["max_permission", "all"], "is not read_only"),
        (["network", "maybe"], "expected a boolean"),
        (["netwerk", "true"], "is not one of"),
        (["trusted_keys", "ssh-ed25519"], "expected an SSH public key"),
    ] {
        let refused = world.agent.run(&[&["policy", "set"], &words[..]].concat());
        assert!(!refused.fails(1, complaint).err().contains("correct the file"));
    }
    assert_eq!(read(world.agent.path(Agent::CONFIG)), before);
    policy(&world.agent, "set hidden --add more");
    let hidden = world.agent.run(&["policy", "--json"]).json()["hidden"].take();
    assert!(
        [".ssh", "more"]
            .iter()
            .all(|name| hidden.as_array().unwrap().contains(&json!(world.agent.path(name))))
    );
}

#[test]
fn unset_paths_are_shown_as_the_repositories_and_are_null_in_json() {
    let world = World::with("");
    let shown = world.agent.run(&["policy", "show"]).ok();
    assert_has(shown.out(), "the repositories (an MCP token has its own paths)");
    assert_eq!(world.agent.run(&["policy", "--json"]).json().get("paths"), Some(&json!(null)));
}

#[test]
fn the_allowlist_the_read_only_switch_and_the_maximums_hold() {
    let legacy = Legacy::new(Transport::Listener, |agent| {
        ["app", "private"]
            .iter()
            .for_each(|name| drop(agent.write(&format!("repos/{name}/.git/HEAD"), "")));
        agent.fake("claude", "true");
    });
    let (world, agent) = (&legacy.world, &legacy.world.agent);
    policy(agent, "set repos app");
    assert_eq!(legacy.call("repos.list", json!({})).ok()["repos"].as_array().unwrap().len(), 1);
    let refused = world.attach(&["--repo", "private"], "true").finish().fails(125, "no such repo");
    assert_has(refused.err(), "`ac-agent repos` on the machine");
    policy(agent, "set max-timeout 50ms");
    world.attach(&["--timeout", "1h"], "hold never").finish().code(124);
    policy(agent, "set max_prompt 10");
    legacy
        .call("exec.claude", json!({ "repo": "app", "prompt": "eleven byte" }))
        .refused_saying(413, "at most 10 B");

    policy(agent, "set read_only TRUE");
    legacy.call("repos.pull", json!({ "name": "app" })).refused_saying(403, "read-only");
    assert_eq!(world.call("jobs.clear-finished", json!({}))["code"], "policy");
    legacy
        .call("exec.claude", json!({ "repo": "app", "prompt": "p" }))
        .refused_saying(403, "cannot hold a job to read_only");
    let job = world.call("jobs.start", json!({ "command": ["true"], "permission": "full_access" }))
        ["job"]
        .take();
    assert_eq!((&job["permission"], &job["awaitingApproval"]), (&json!("read_only"), &json!(true)));

    policy(agent, "set max_requests_per_minute 1");
    legacy.call("repos.list", json!({})).ok();
    legacy.call("repos.list", json!({})).refused_saying(429, "1 requests a minute");
    assert_eq!(world.call("jobs.cancel", json!({ "id": job["id"] }))["ok"], true);
    policy(agent, "unset max_requests_per_minute");
    legacy.call("repos.list", json!({})).ok();
}

#[test]
fn open_takes_more_only_over_the_socket_once_the_owner_and_the_console_opt_in() {
    let legacy = Legacy::new(Transport::Listener, |agent| {
        agent.fake("xdg-open", r#"echo "$1" >> "$HOME/opened""#)
    });
    let (world, agent) = (&legacy.world, &legacy.world.agent);
    let open = |url: &str| world.call("desktop.open", json!({ "url": url }));
    assert_eq!(open("http://example.com/")["code"], "invalid");
    policy(agent, "allow agent.desktop.open-more");
    assert_eq!(open("http://example.com/")["code"], "not_granted");
    world.console.cli(&["grant", "box", "agent.desktop.open-more"]).ok();
    legacy
        .call("desktop.open", json!({ "url": "http://example.com/" }))
        .refused(400, "url must be an https: or claude: URL");

    let (report, script) = (agent.write("docs/a b.pdf", ""), agent.write("docs/run.SH", ""));
    symlink(&script, agent.path("docs/innocent.pdf")).unwrap();
    fs::create_dir(agent.path("docs/Thing.app")).unwrap();
    let path = |name| agent.path(name).display().to_string();
    let refused = [
        script,
        path("docs/innocent.pdf"),
        path("docs/Thing.app"),
        path("bin/xdg-open"),
        "/dev/null".into(),
        path("none"),
    ];
    let odd = [
        agent.write(".ssh/id", ""),
        "docs/a b.pdf".into(),
        "file://host/share".into(),
        "mailto:a@example.com?Attach=/etc/passwd".into(),
    ];
    refused.iter().chain(&odd).for_each(|url| assert_eq!(open(url)["ok"], false, "{url}"));
    let mut expected = String::new();
    let as_url = format!("file://{}", report.replace(' ', "%20"));
    for (url, argument) in [
        ("http://example.com/", "http://example.com/"),
        ("mailto:a@example.com", "mailto:a@example.com"),
        (&report, &report),
        (&as_url, &report),
    ] {
        assert_eq!(open(url)["ok"], true, "{url}");
        expected += &format!("{argument}\n");
        wait_until(url, || read(agent.path("opened")) == expected);
    }
}

#[test]
fn a_running_agent_keeps_its_policy_while_the_file_is_missing_empty_or_half_written() {
    let world = World::with("policy.repos = ['app']");
    for name in ["app", "private"] {
        world.agent.write(&format!("repos/{name}/.git/HEAD"), "");
    }
    let path = world.agent.path(Agent::CONFIG);
    let good = read(&path);
    let assert_holds = || {
        assert_eq!(world.call("repos.list", json!({}))["repos"].as_array().unwrap().len(), 1);
        world.sh("true").ok();
    };
    fs::remove_file(&path).unwrap();
    assert_holds();
    world.agent.run(&["policy", "deny", "agent.update"]).fails(1, "put the file back");
    fs::write(&path, "").unwrap();
    world
        .agent
        .run(&["repos", "add", "repos/app", "--name", "other"])
        .fails(1, "put the file back");
    assert_holds();
    // Its first lines are a valid file, with no list of repositories.
    let (start, rest) = good.split_at(good.find("policy.repos").unwrap());
    let mut writer = fs::File::create(&path).unwrap();
    writer.write_all(start.as_bytes()).unwrap();
    assert_holds();
    writer.write_all(rest.as_bytes()).unwrap();
    drop(writer);

    thread::scope(|scope| {
        let callers = [(); 2].map(|()| scope.spawn(|| (0..10).for_each(|_| assert_holds())));
        while !callers.iter().all(|caller| caller.is_finished()) {
            fs::write(&path, &good).unwrap();
        }
    });
    world.agent.configure("policy.repos = ['app', 'private']");
    assert_eq!(world.call("repos.list", json!({}))["repos"].as_array().unwrap().len(), 2);
}

#[test]
fn edits_that_are_made_at_once_all_hold() {
    let agent = Agent::new("");
    let edits: Vec<_> = (0..12)
        .flat_map(|number| {
            [format!("deny agent.extension.e{number}"), format!("set writable --add w{number}x")]
        })
        .collect();
    thread::scope(|scope| {
        edits.iter().for_each(|words| drop(scope.spawn(|| policy(&agent, words))))
    });
    let saved = read(agent.path(Agent::CONFIG));
    edits.iter().for_each(|words| assert_has(&saved, words.rsplit(' ').next().unwrap()));
}

#[test]
fn jobs_that_come_just_after_an_edit_keep_their_order() {
    let (script, agent) = Script::start("");
    let mut peer = script.accept();
    agent.configure("jobs.max_running = 1");
    for number in 1..=30 {
        peer.send(Frame::Request(
            peer.job(&format!("j{number}"), &format!("echo {number} >> $HOME/order")),
        ));
        // Spread over the time that the edit takes to settle.
        agent.run(&["--version"]).ok();
    }
    wait_until("all to run", || read(agent.path("order")).lines().count() == 30);
    assert_eq!(read(agent.path("order")), counted(30));
}
