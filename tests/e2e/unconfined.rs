//! A machine that has no sandbox fails closed. `tests/external` has the sandbox itself.

use serde_json::json;

use crate::support::{Agent, Console, World, assert_has, read};

const DEFAULTS: &str =
    "machine = 'box'\npolicy.allow = ['agent.exec.command']\nlink.max_backoff = '200ms'";

/// The policy's defaults, on a kernel whose Landlock is too old.
fn old_kernel() -> World {
    let mut world = World::new();
    world.agent.write(Agent::CONFIG, DEFAULTS);
    world.agent.home.set("AC_AGENT_SANDBOX", "landlock");
    world.agent.home.set("AC_AGENT_LANDLOCK_ABI", "2");
    world.agent.restart();
    world.agent.await_link("connected");
    world
}

#[test]
fn a_job_waits_for_the_owner_to_approve_its_exact_command_even_through_a_restart() {
    let mut world = old_kernel();
    let offer = world.console.machines()[0]["offer"].take();
    assert_eq!((offer.get("sandbox"), &offer["unconfined"]), (None, &json!("approve")));
    assert_has(world.agent.run(&["doctor"]).out(), "wait for `ac-agent jobs approve`");
    let run = world.console.spawn(&[
        "console",
        "run",
        "box",
        "--id",
        "j",
        "--permission",
        "full_access",
        "--",
        "echo",
        "a\u{202e}\nb",
    ]);
    run.await_err("waits for `ac-agent jobs approve j`");
    world.detach("other", "touch $HOME/ran");
    world.agent.restart();

    assert_eq!(world.call("jobs.approve", json!({ "id": "j" }))["code"], "policy");
    assert_has(world.agent.run(&["jobs"]).out(), "needs approval");
    world.agent.run(&["jobs", "approve", "j"]).fails(1, r#""echo" "a\u{202e}\nb""#);
    world.agent.run(&["jobs", "approve", "j", "--yes"]).ok();
    assert_eq!(run.finish().ok().out(), "a\u{202e}\nb\n");
    assert_eq!(
        [&world.job("j")["permission"], &world.job("j")["sandbox"]],
        ["workspace_write", "none"]
    );
    world
        .agent
        .run(&["jobs", "approve", "j", "--yes"])
        .fails(1, "no job of that id awaits approval");
    world.agent.run(&["jobs", "cancel", "other"]).ok();
    world.await_status("other", "cancelled");
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn the_policy_can_refuse_or_allow_instead_and_claude_never_waits() {
    let world = old_kernel();
    world.agent.write("repos/app/.git/HEAD", "");
    assert_eq!(
        world.call("exec.claude", json!({ "repo": "app", "prompt": "p" }))["code"],
        "unenforceable"
    );
    world.detach("waiting", "touch $HOME/ran");
    world.agent.run(&["policy", "set", "unconfined", "Refuse"]).ok();
    world.sh("true").fails(125, "cannot hold a job to workspace_write");
    world.agent.run(&["jobs", "approve", "waiting", "--yes"]).ok();
    assert_eq!(world.await_status("waiting", "failed")["error"]["code"], "unenforceable");
    world.agent.run(&["policy", "set", "unconfined", "allow"]).ok();
    world.sh("true").ok();
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn pair_asks_once_at_a_terminal() {
    let (console, agent) = (Console::new(&[]), Agent::new(""));
    agent.write(Agent::CONFIG, DEFAULTS);
    let pair = |typed: &[u8]| {
        let (keyboard, terminal) = terminal();
        rustix::io::write(&keyboard, typed).unwrap();
        let pairing = agent
            .home
            .start(agent.command(&["pair", "--json", "--console", &console.url()]).stdin(terminal));
        console.cli(&["approve", pairing.first_json_line()["userCode"].as_str().unwrap()]).ok();
        pairing.finish().ok().err()
    };
    assert_has(pair(b"Y\n"), "Run jobs unconfined?");
    assert_has(read(agent.path(Agent::CONFIG)), "unconfined = \"allow\"");
    assert!(!pair(b"n\n").contains("unconfined"));
}

fn terminal() -> (std::os::fd::OwnedFd, std::os::fd::OwnedFd) {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard, terminal)
}
