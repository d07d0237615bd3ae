//! The agent as a container's first process, in namespaces of its own.

use rustix::process::Signal;

use crate::support::{Agent, Console, Process, World, kill, read, signal, wait_until};

/// Serves as process 1, after a script has run there.
fn contain(agent: &Agent, prepare: &str) -> Process {
    let mut command = agent.program("unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]);
    command.arg(format!("{prepare}\nexec \"$0\" serve")).arg(&agent.binary);
    let container = agent.home.start(&mut command);
    container.await_err(" serves ");
    container
}

/// Zombies too.
fn children(parent: u32) -> Vec<u32> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.flat_map(|entry| entry.file_name().to_string_lossy().parse());
    let mark = format!("\nPPid:\t{parent}\n");
    pids.filter(|pid| read(format!("/proc/{pid}/status")).contains(&mark)).collect()
}

#[test]
fn as_process_1_the_agent_reaps_orphans_keeps_exit_codes_and_stops_when_asked() {
    let world = World { agent: Agent::new(""), console: Console::new(&[]) };
    world.agent.enrol(&world.console, &world.console.url(), &[]).ok();
    let container = contain(&world.agent, "(sleep 600 &)");
    let first = children(container.pid())[0];
    let is_orphan = |pid: &u32| read(format!("/proc/{pid}/comm")) == "sleep\n";
    let orphan = children(first).into_iter().find(is_orphan).unwrap();
    kill(orphan);
    wait_until("the orphan to be reaped", || !children(first).contains(&orphan));
    world.sh("exit 7").code(7);
    signal(first, Signal::TERM);
    container.finish().fails(0, "stopped; 0 running jobs");
}

#[test]
fn a_container_exits_with_the_agents_code_or_signal() {
    let agent = Agent::new("");
    let container = contain(&agent, "");
    let first = children(container.pid())[0];
    let mut rival = agent.program("unshare");
    rival.args(["--pid", "--fork", "--mount-proc"]).arg(&agent.binary).arg("serve");
    agent.home.start(&mut rival).finish().code(1);
    signal(first, Signal::USR1);
    container.finish().code(128 + Signal::USR1.as_raw());
}

#[test]
fn a_missing_an_empty_and_an_uninitialized_machine_id_are_the_same_host() {
    let agent = Agent::new("");
    let is_another_host = |prepare: &str| {
        let container = contain(&agent, &format!("mount -t tmpfs tmpfs /etc; {prepare}"));
        signal(children(container.pid())[0], Signal::TERM);
        container.finish().ok().err().contains("its journal has a new id")
    };
    for prepare in ["", "echo uninitialized >/etc/machine-id", ": >/etc/machine-id", ""] {
        assert!(!is_another_host(prepare), "{prepare}");
    }
    assert!(is_another_host("echo 0123456789abcdef0123456789abcdef >/etc/machine-id"));
}
