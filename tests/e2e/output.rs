//! What `run` and `logs` say when output is not whole, not exact or not as asked.

use std::{fs::File, io::Read, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::{Ran, World, assert_has, wait_until};

fn json_lines(ran: &Ran) -> Vec<Value> {
    ran.out().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn masking_is_said_on_stderr_and_in_json() {
    let world = World::new();
    world.agent.write("archive", format!("before ghp_{} after", "a1B2".repeat(9)));
    let ran = world.attach(&["--id", "j"], "cat $HOME/archive").finish().fails(0, "were masked");
    assert_eq!(ran.out(), "before ghp_*** after");
    world.console.cli(&["logs", "j"]).fails(0, "were masked");
    world.agent.run(&["jobs", "logs", "j"]).fails(0, "were masked");
    let result = json_lines(&world.console.cli(&["logs", "j", "--json"])).pop().unwrap();
    assert_eq!(result["data"]["job"]["masked"], true);
    assert_eq!(world.sh("echo plain").ok().err(), "");
}

#[test]
fn a_lowered_permission_or_timeout_is_said_however_the_job_is_started() {
    let world = World::with("policy.max_permission = 'workspace_write'\npolicy.max_timeout = '1h'");
    let asked = ["--permission", "full_access", "--timeout", "2h"];
    for flags in [&["--id", "j"][..], &["--detach"], &["--json"]] {
        let ran = world.attach(&[&asked, flags].concat(), "true").finish();
        ran.fails(0, "full_access").fails(0, "workspace_write").fails(0, "timeout");
    }
    assert_eq!(world.job("j")["warnings"].as_array().unwrap().len(), 2);
    assert_eq!(world.attach(&["--permission", "read_only"], "true").finish().ok().err(), "");
}

#[test]
fn the_log_names_the_processes_that_a_job_left_running() {
    let world = World::new();
    let ran = world.sh("nohup sleep 4321 >/dev/null 2>&1 &");
    ran.fails(0, "no process outlives its job").fails(0, "sleep 4321");
    assert_eq!(world.sh("sleep 0.1 & wait").ok().err(), "");
}

#[test]
fn merged_output_keeps_the_order_of_every_write() {
    let world = World::new();
    let script = "for n in $(seq 200); do echo out $n; echo err $n >&2; done";
    let ran = world.attach(&["--merge-output"], script).finish().ok();
    let expected: String = (1..=200).map(|n| format!("out {n}\nerr {n}\n")).collect();
    assert_eq!((ran.out(), ran.err()), (expected, String::new()));
}

#[test]
fn json_lines_carry_every_byte_and_end_with_the_result() {
    let world = World::new();
    let job = world.attach(
        &["--json", "--id", "j"],
        r"printf 'caf\303'; hold a; printf '\251'; hold b; printf '\377'; exit 3",
    );
    for (lines, barrier) in [(1, "a"), (2, "b")] {
        wait_until("an event", || job.out().lines().count() == lines);
        world.agent.release(barrier);
    }
    let mut lines = json_lines(&job.finish().code(3));
    let result = lines.pop().unwrap();
    assert_eq!(
        json!([
            result["kind"],
            result["data"]["exit"],
            result["data"]["gaps"],
            result["data"]["job"]["id"]
        ]),
        json!(["result", 3, 0, "j"])
    );
    let text: String = lines.iter().map(|line| line["data"].as_str().unwrap()).collect();
    assert_eq!(text, "café\u{fffd}");
    let bytes = lines.iter().map(|line| BASE64_STANDARD.decode(line["base64"].as_str().unwrap()));
    assert_eq!(bytes.flat_map(Result::unwrap).collect::<Vec<_>>(), b"caf\xc3\xa9\xff");
}

#[test]
fn output_that_cannot_be_written_is_never_a_success() {
    let world = World::new();
    world.attach(&["--id", "j"], "seq 300000").finish().ok();
    for (home, args) in [
        (&world.console.home, &["console", "logs", "j"][..]),
        (&world.console.home, &["console", "logs", "j", "--follow"]),
        (&world.agent.home, &["jobs", "logs", "j"]),
    ] {
        let mut child = home.command(args).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 1]).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(141), "{args:?}");
    }
    let mut run = world.console.command(&["console", "run", "box", "--", "echo", "lost"]);
    let full = File::create("/dev/full").unwrap();
    Ran(run.stdout(full).output().unwrap()).fails(125, "No space left");
}

#[test]
fn the_log_of_an_unfinished_job_says_that_more_may_come() {
    let world = World::new();
    world.detach("j", "hold go");
    world.await_status("j", "running");
    assert_has(world.console.cli(&["logs", "j"]).ok().err(), "is still running");
    world.agent.release("go");
    world.follow("j").ok();
    assert_eq!(world.console.cli(&["logs", "j"]).ok().err(), "");
}
