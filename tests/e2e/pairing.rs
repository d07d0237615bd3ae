use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::{
    http,
    support::{Agent, Console, World, assert_has, files, read, wait_until},
};

#[test]
fn a_running_agent_picks_up_a_pairing_whose_code_was_typed_loosely() {
    let (console, mut agent) = (Console::new(&[]), Agent::new(""));
    agent.write(Agent::CONFIG, "");
    agent.start();
    agent.await_link("unpaired");
    let flags =
        ["--name", "box", "--allow", "Agent.Exec.Command", "--max-permission", "full-access"];
    let (pairing, code) = agent.ask_to_pair(&format!("{}/", console.url()), &flags);
    assert_has(
        console
            .cli(&["approve", &format!(" {}", code.to_lowercase().replace('-', " "))])
            .ok()
            .out(),
        "box",
    );
    let last: Value =
        serde_json::from_str(pairing.finish().ok().out().lines().last().unwrap()).unwrap();
    assert_eq!((&last["paired"], &last["machineId"]), (&json!(true), &console.machines()[0]["id"]));
    console.cli(&["approve", &code]).fails(1, "wrong, used or older");
    assert_eq!(World { agent, console }.sh("echo hi").ok().out(), "hi\n");
}

#[test]
fn pair_prints_a_code_and_a_link_and_opens_the_browser() {
    let (console, mut agent) = (Console::new(&[]), Agent::new(""));
    let opener = agent.write("bin/xdg-open", "#!/bin/sh\necho \"$1\" >> \"$HOME/opened\"\n");
    fs::set_permissions(opener, fs::Permissions::from_mode(0o755)).unwrap();
    agent.home.set("PATH", agent.path("bin"));
    agent.home.set("DISPLAY", ":99");
    let quiet = agent.spawn(&["pair", "--console", &console.url(), "--no-browser"]);
    quiet.await_err("waiting up to 10 minutes");
    let pairing = agent.spawn(&["pair", "--console", &console.url()]);
    pairing.await_err("waiting");
    let code = pairing.out()["code: ".len()..][..9].to_owned();
    let link = format!("{}/device?user_code={code}\n", console.url());
    assert_eq!(pairing.out(), format!("code: {code}\nlink: {link}"));
    wait_until("the browser", || read(agent.path("opened")) == link);
}

#[test]
fn the_credential_is_private_and_the_console_keeps_only_its_hash() {
    let world = World::new();
    let path = world.agent.state().join("credential.json");
    for (path, mode) in
        [(&path, 0o600), (&world.agent.state(), 0o700), (&world.console.path("data"), 0o700)]
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode, "{path:?}");
    }
    let credential: Value = serde_json::from_str(&read(path)).unwrap();
    let token = credential["token"].as_str().unwrap();
    assert!(token.len() > 64);
    for file in files(&world.console.path("")) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(token), "{file:?}");
    }
    assert!(!world.agent.log().contains(token));
}

#[test]
fn a_denied_pairing_leaves_the_old_credential_and_policy() {
    let world = World::new();
    let config = read(world.agent.path(Agent::CONFIG));
    let (pairing, code) =
        world.agent.ask_to_pair(&world.console.url(), &["--max-permission", "read_only"]);
    world.console.cli(&["deny", &code]).ok();
    pairing.finish().fails(1, "denied");
    assert_eq!(read(world.agent.path(Agent::CONFIG)), config);
    world.console.relay.cut();
    world.sh("true").ok();
}

#[test]
fn a_replacement_that_never_connects_leaves_the_old_credential_working() {
    let (world, other) = (World::new(), Agent::new(""));
    let token = world.console.cli(&["enrol", "--replace", "box"]).ok().0.stdout;
    other
        .run_with_input(&["pair", "--console", &world.console.url(), "--token-stdin"], &token)
        .ok();
    world.console.relay.cut();
    assert_eq!(world.sh("echo $HOME/").ok().out().trim(), world.agent.path("").to_str().unwrap());
}

#[test]
fn an_enrolment_token_works_once_and_until_it_expires() {
    let (console, agent) = (Console::new(&[]), Agent::new(""));
    let pair = |token: &str| {
        agent.run_with_input(
            &["pair", "--console", &console.url(), "--token-stdin"],
            token.as_bytes(),
        )
    };
    let token = console.cli(&["enrol", "--grant", "agent.git.read"]).ok().out();
    pair(&format!("\u{feff}\r\n{}\r\n", token.trim())).ok();
    assert_eq!(console.machines()[0]["grants"], json!({ "console": ["agent.git.read"] }));
    pair(&token).fails(1, "wrong, used or expired");
    pair(&console.cli(&["enrol", "--expires", "0s"]).ok().out()).fails(1, "wrong, used or expired");
    pair("\n").fails(1, "no token on stdin");
}

#[test]
fn a_replaced_machine_keeps_its_name_grants_and_history() {
    let (mut world, mut successor) = (World::new(), Agent::new("machine = 'new laptop'"));
    world.attach(&["--id", "old"], "echo history").finish().ok();
    world.console.cli(&["ungrant", "box", "agent.git.pull"]).ok();
    world.console.cli(&["grant", "box", "agent.git.read", "--plugin", "reports"]).ok();
    let before = world.console.machines().remove(0);

    let (pairing, code) = successor.ask_to_pair(&world.console.url(), &[]);
    world
        .console
        .cli(&["approve", &code, "--replace", "nobody"])
        .fails(1, "no machine is called nobody");
    world.console.cli(&["approve", &code, "--replace", "BOX"]).ok();
    pairing.finish().ok();
    successor.start();
    world.agent.await_link("revoked");
    world.agent = successor;
    world.sh("true").ok();
    let [after] = &world.console.machines()[..] else { panic!("there should be one machine") };
    assert!(
        ["id", "name", "grants"].iter().all(|key| before[key] == after[key]),
        "{before} {after}"
    );
    assert_eq!(world.follow("old").ok().out(), "history\n");
}

#[test]
fn revoking_disconnects_cancels_queued_jobs_and_pairing_again_delivers_the_rest() {
    let world = World::with("jobs.max_running = 1");
    let running = world.attach(&["--id", "running"], "echo before; hold go; echo after; exit 4");
    running.await_out("before");
    world.detach("queued", "touch $HOME/ran");
    world.await_status("queued", "queued");

    world.console.cli(&["revoke", "box"]).ok();
    assert_has(world.agent.await_link("revoked")["advice"].as_str().unwrap(), "pair again");
    running.finish().fails(125, "box was revoked");
    world.sh("true").fails(125, "box is revoked");
    world.agent.release("go");
    world.agent.run(&["jobs", "follow", "running"]).code(4);

    world.agent.enrol(&world.console, &world.console.url(), &[]).ok();
    assert_eq!(world.console.machines().len(), 1);
    assert_eq!(world.follow("running").code(4).out(), "before\nafter\n");
    world.follow("queued").code(130);
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn unpair_revokes_from_the_machines_side_even_with_the_console_down() {
    let mut world = World::new();
    assert_eq!(world.agent.run(&["unpair", "--json"]).ok().json()["consoleTold"], true);
    world.agent.await_link("unpaired");
    let machine = world.console.machines().remove(0);
    assert_eq!((&machine["revoked"], &machine["online"]), (&json!(true), &json!(false)));
    world.agent.run(&["unpair"]).fails(1, "not paired");

    world.agent.enrol(&world.console, &world.console.url(), &[]).ok();
    world.agent.await_link("connected");
    world.console.kill();
    world.agent.run(&["unpair"]).fails(0, "the console was not told");
    world.agent.await_link("unpaired");
}

#[test]
fn another_console_sees_none_of_the_former_ones_jobs() {
    let mut world = World::new();
    world.attach(&["--id", "private"], "true").finish().ok();
    world.console = Console::new(&[]);
    world.agent.enrol(&world.console, &world.console.url(), &[]).fails(0, "replaces the pairing");
    assert_eq!(world.call("jobs.list", json!({}))["jobs"], json!([]));
    assert_eq!(world.attach(&["--id", "private"], "echo new").finish().ok().out(), "new\n");
}

#[test]
fn pairing_rides_out_a_console_restart() {
    let (mut console, agent) = (Console::new(&[]), Agent::new(""));
    let (pairing, code) = agent.ask_to_pair(&console.url(), &[]);
    console.kill();
    console.start();
    console.cli(&["approve", &code]).ok();
    pairing.finish().ok();
}

#[test]
fn asking_for_codes_and_guessing_them_are_rate_limited() {
    let console = Console::new(&[]);
    let apply = || {
        let form = [("client_id", "ac-agent"), ("name", "box"), ("os", "linux")];
        http::post_form(&format!("{}/oauth/device_authorization", console.url()), "", &form)
    };
    let code = apply().json()["user_code"].as_str().unwrap().to_owned();
    // Twice the allowance, in case the minute turns meanwhile.
    let refusal = (0..41).map(|_| apply()).find(|reply| reply.status == 429).unwrap();
    assert_eq!(refusal.json()["error"], "slow_down");
    let look_up =
        |code: &str| http::api(&console, "GET", &format!("pairings/{code}"), &[], "").status;
    assert!((0..30).all(|_| look_up(&code) == 200));
    assert!((0..21).any(|_| look_up("AAAA-AAAA") == 429));
}
