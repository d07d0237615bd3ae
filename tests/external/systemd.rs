//! Running a test as an ordinary user, under a `systemd --user` of its own.

use std::{env, fs, os::unix::fs::symlink};

use serde_json::Value;

use crate::support::{Agent, Console, Home, Ran, World, wait_for};

/// Runs the calling test again inside private namespaces, where it does `test`.
pub fn inside(test: impl FnOnce()) {
    crate::rerun::under(
        &[
            "bash",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/external/tools/with-user-systemd.sh"),
        ],
        test,
    );
}

/// An agent that is not installed yet, whose home is the manager's too.
pub fn machine(settings: &str) -> Agent {
    let mut agent = Agent::new(settings);
    agent.home.own_binary();
    for name in ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "USER"] {
        agent.home.set(name, env::var(name).unwrap());
    }
    let units = env::home_dir().unwrap().join(".config/systemd");
    fs::create_dir_all(units.join("user")).unwrap();
    symlink(units, agent.path(".config/systemd")).unwrap();
    // The bus starts at its first use, and must not get the home that marks the agent's processes.
    agent.home.start(agent.program("busctl").args(["--user", "list"])).finish().ok();
    let home = agent.path("");
    systemctl(
        &agent,
        &["set-environment", &format!("HOME={}", home.to_str().unwrap().trim_end_matches('/'))],
    )
    .ok();
    agent
}

/// Pairs and installs in one step.
pub fn install(agent: Agent) -> World {
    let console = Console::new(&[]);
    let token = console.cli(&["enrol"]).ok().0.stdout;
    agent.run_with_input(&["install", "--console", &console.url(), "--token-stdin"], &token).ok();
    assert_eq!(agent.link()["state"], "connected");
    World { agent, console }
}

pub fn systemctl(home: &Home, args: &[&str]) -> Ran {
    home.start(home.program("systemctl").arg("--user").args(args)).finish()
}

/// The status of a daemon that is not the one with this pid.
#[track_caller]
pub fn successor(agent: &Agent, pid: u32) -> Value {
    wait_for("another daemon", || {
        let status: Value = serde_json::from_str(&agent.run(&["status"]).out()).ok()?;
        Some(status).filter(|it| it["running"] == true && it["pid"] != pid)
    })
}

pub fn daemon_pid(agent: &Agent) -> u32 {
    successor(agent, 0)["pid"].as_u64().unwrap().try_into().unwrap()
}
