use std::process::Stdio;

use rustix::process::Signal;

use super::{await_activity, random_bytes, through_each_fault};
use crate::support::{Home, Process, World, assert_has, chaos, read, signal, wait_until};

fn start(world: &World, script: &str) -> Process {
    let mut command = world.console.command(&["console", "run", "box", "--id", "j", "-i", "--"]);
    world.console.home.start(command.args(Home::shell(script)).stdin(Stdio::piped()))
}

#[test]
fn input_arrives_exactly_and_is_audited() {
    let world = World::new();
    let input = random_bytes(5 << 20);
    let ran =
        world.console.run_with_input(&["console", "run", "box", "-i", "--", "cat"], &input).ok();
    assert!(ran.0.stdout == input);
    assert_eq!(world.console.cli(&["run", "box", "-i", "--", "wc", "-c"]).ok().out().trim(), "0");
    await_activity(&world, "channel.opened", "a job's input");
    await_activity(&world, "channel.closed", "a job's input: 5242880 bytes sent");
    wait_until("the machine's audit", || {
        world.agent.run(&["audit"]).out().contains(r#""received":5242880"#)
    });
}

#[test]
fn piped_input_gets_a_notice_unless_it_is_sent() {
    let world = World::new();
    let ran = world.console.run_with_input(&["console", "run", "box", "--", "cat"], b"text").ok();
    assert_eq!(ran.out(), "");
    assert_has(ran.err(), "add -i");
    assert!(!world.sh("true").ok().err().contains("add -i"));
}

#[test]
fn a_program_need_not_read_all_of_its_input() {
    let world = World::new();
    let input = "line\n".repeat(4 << 20);
    let ran = world
        .console
        .run_with_input(&["console", "run", "box", "-i", "--", "head", "-1"], input.as_bytes());
    assert_eq!(ran.ok().out(), "line\n");
}

#[test]
fn lines_pass_once_through_each_fault() {
    let mut world = World::new();
    let mut client = start(&world, "cat");
    client.type_line("first");
    client.await_out("first");
    through_each_fault(&mut world, |fault| {
        client.type_line(fault);
        client.await_out(fault);
    });
    client.type_in(b"last");
    assert_eq!(client.finish().ok().out(), "first\ncut\nagent\nconsole\nlast");
}

#[test]
fn a_busy_stream_passes_exactly_through_faults() {
    chaos::echo_through_faults(48, 6);
}

#[test]
fn a_job_whose_client_dies_never_sees_an_end_of_file() {
    let world = World::with("policy.max_idle = '2s'");
    let mut client = start(&world, "cat >$HOME/part; touch $HOME/whole");
    client.type_line("some");
    wait_until("the first line", || read(world.agent.path("part")) == "some\n");
    drop(client);
    world.await_status("j", "timed_out");
    assert!(!world.agent.path("whole").exists());
    world.console.cli(&["rerun", "j"]).fails(1, "input was not kept");
}

#[test]
fn ctrl_c_on_a_pipeline_does_not_end_the_input() {
    let world = World::with("jobs.cancel_grace = '1s'");
    let job = "trap '' TERM; cat >$HOME/part; touch $HOME/whole";
    let mut client = start(&world, job);
    client.type_line("some");
    wait_until("the first line", || read(world.agent.path("part")) == "some\n");
    signal(client.pid(), Signal::INT);
    client.type_in(b"");
    client.finish().code(130);
    assert!(!world.agent.path("whole").exists());
}
