//! launchd and Task Scheduler, played by `tools/manager.py` from the definitions that `install` writes.

use std::os::unix::fs::symlink;

use crate::{
    support::{Agent, assert_has, kill, read},
    systemd::{daemon_pid, install, successor},
};

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/external/tools/manager.py");

fn machine(manager: &str) -> Agent {
    let mut agent = Agent::new("");
    let odd = agent.path(r#"a b 100% $HOME & <q> 'r' é {{name}}"#);
    crate::support::copy_tree(&agent.path(".config/ac-agent"), &odd);
    agent.home.set("AC_AGENT_CONFIG_DIR", &odd);
    agent.home.set("AC_AGENT_STATE_DIR", odd.join("state"));
    agent.home.set("AC_AGENT_MANAGER", manager);
    agent.write("bin/.keep", "");
    for program in ["launchctl", "schtasks", "taskkill", "powershell"] {
        symlink(STAND_IN, agent.path("bin").join(program)).unwrap();
    }
    agent
        .home
        .set("PATH", format!("{}:{}", agent.path("bin").display(), std::env::var("PATH").unwrap()));
    agent
}

#[test]
fn each_keeps_the_agent_up_and_its_job_going_and_lets_it_stop() {
    for (manager, [up, down]) in
        [("launchd", ["running", "unloaded"]), ("schtasks", ["Running", "Ready"])]
    {
        let world = install(machine(manager));
        let agent = &world.agent;
        let job = world.attach(&[], "echo before; hold go; echo after");
        job.await_out("before");
        let killed = daemon_pid(agent);
        kill(killed);
        assert_eq!(successor(agent, killed)["service"], up);
        agent.run(&["restart"]).ok();
        assert_has(agent.run(&["install"]).ok().out(), "restarted");
        agent.run(&["stop"]).ok();
        assert_eq!(agent.run(&["status"]).json()["service"], down);
        agent.release("go");
        agent.run(&["start"]).ok();
        assert_eq!(job.finish().ok().out(), "before\nafter\n");
        agent.run(&["uninstall", "--purge"]).ok();
        agent.await_no_job_processes();
        assert_eq!(
            read(agent.path("manager/task"))
                + &read(agent.path("Library/LaunchAgents/ac-agent.plist")),
            ""
        );
    }
}

#[test]
fn a_mac_with_nobody_at_the_desktop_runs_the_agent_in_the_background_session() {
    let agent = machine("launchd");
    let no_desktop = agent.write("no-desktop", "");
    let world = install(agent);
    let agent = &world.agent;
    let domain = || read(agent.path("manager/domain"));
    assert_eq!(domain(), "user");
    assert_has(agent.run(&["doctor"]).out(), "cannot use the Keychain");

    // A login at the desktop starts no second agent, and the next restart moves this one there.
    std::fs::remove_file(&no_desktop).unwrap();
    agent.run(&["start"]).ok();
    assert_eq!(domain(), "user");
    assert_eq!(agent.run(&["status"]).json()["service"], "running");
    agent.run(&["restart"]).ok();
    assert_eq!(domain(), "gui");

    agent.run(&["stop"]).ok();
    agent.write("no-desktop", "");
    agent.run(&["start"]).ok();
    assert_eq!(domain(), "user");
    assert_eq!(world.sh("echo ran").ok().out(), "ran\n");
    agent.run(&["uninstall", "--purge"]).ok();
    agent.await_no_job_processes();
}
