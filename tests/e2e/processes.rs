//! Nothing is left behind, and output is bytes.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::support::{Agent, Console, World, assert_has, is_alive, kill, pid_in, read, wait_until};

/// Three ways to get away from a parent. Each writes its pid, and ignores a polite signal.
const ESCAPE: &str = r#"
    trap '' TERM
    setsid sh -c 'echo $$ > $HOME/1; exec sleep 300' &
    (setsid env -i sh -c "echo \$\$ > $HOME/2; exec sleep 300" &)
    (sh -c 'echo $$ > $HOME/3; kill -STOP $$' &)
    echo $PPID > $HOME/supervisor
    wait"#;

fn detached_pids(agent: &Agent) -> [u32; 3] {
    ["1", "2", "3"].map(|name| pid_in(agent.path(name)))
}

#[test]
fn a_cancel_leaves_no_descendant_however_it_detached() {
    let world = World::with("jobs.cancel_grace = '200ms'");
    world.detach("j", ESCAPE);
    let pids = detached_pids(&world.agent);
    world.console.cli(&["cancel", "j"]).ok();
    world.follow("j").fails(130, "was cancelled");
    assert_eq!(pids.map(is_alive), [false; 3]);
    assert_eq!(world.job("j")["signal"]["name"], "SIGKILL");
}

#[test]
fn a_cancelled_job_gets_its_grace_period_and_its_last_output_arrives() {
    let world = World::with("jobs.cancel_grace = '1h'");
    let run = world.attach(
        &["--id", "j"],
        "trap 'hold tidy; echo tidied; exit 9' TERM; setsid sleep 300 & echo ready; wait",
    );
    run.await_out("ready");
    world.console.cli(&["cancel", "j"]).ok();
    world.agent.release("tidy");
    assert_eq!(run.finish().code(130).out(), "ready\ntidied\n");
    assert_eq!(world.job("j")["exitCode"], 9);
    world.agent.await_no_job_processes();
}

#[test]
fn a_background_child_does_not_hold_its_job_open() {
    let world = World::new();
    assert_eq!(world.sh("echo 1; sleep 600 & echo $! > $HOME/pid; echo 2").ok().out(), "1\n2\n");
    assert!(!is_alive(pid_in(world.agent.path("pid"))));
}

#[test]
fn a_killed_supervisors_processes_are_gone_before_the_job_is_interrupted() {
    let world = World::new();
    let run = world.attach(&["--id", "j"], &format!("echo kept; {ESCAPE}"));
    let pids = detached_pids(&world.agent);
    run.await_out("kept");
    kill(pid_in(world.agent.path("supervisor")));
    let ran = run.finish().fails(125, "its last output may be missing");
    assert_eq!(pids.map(is_alive), [false; 3]);
    assert_eq!((&*ran.out(), &world.job("j")["status"]), ("kept\n", &json!("interrupted")));
}

#[test]
fn a_supervisor_that_is_told_to_stop_ends_its_job() {
    let world = World::new();
    let run = world.attach(&[], "echo $PPID > $HOME/supervisor; sleep 300");
    crate::support::signal(pid_in(world.agent.path("supervisor")), rustix::process::Signal::TERM);
    run.finish().fails(125, "as in a shutdown");
    world.agent.await_no_job_processes();
}

#[test]
fn a_job_that_signals_its_own_group_does_not_reach_its_supervisor() {
    World::new().sh("kill -KILL 0").fails(137, "killed by SIGKILL");
}

#[test]
fn a_job_killed_for_memory_fails_alone_with_the_signal_named() {
    let world = World::new();
    let (victim, other) = (
        world.attach(&["--id", "j"], "echo $$ > $HOME/pid; exec sleep 300"),
        world.attach(&[], "echo up; hold go"),
    );
    other.await_out("up");
    // This is all that the kernel's out-of-memory killer does.
    kill(pid_in(world.agent.path("pid")));
    victim.finish().fails(137, "killed by SIGKILL");
    let job = world.job("j");
    assert_eq!(
        (&job["status"], &job["exitCode"], &job["signal"]["name"]),
        (&json!("failed"), &json!(null), &json!("SIGKILL"))
    );
    world.agent.release("go");
    other.finish().ok();
}

#[test]
fn any_bytes_and_the_result_arrive_under_both_codecs() {
    for codec in ["msgpack", "json"] {
        let world = World::with(&format!("link.codec = '{codec}'"));
        let ran = world.sh(r"printf 'a\0b\377'; printf '\r\n\033' >&2; exit 1").code(1);
        assert_eq!((&ran.0.stdout[..], &ran.0.stderr[..]), (&b"a\0b\xff"[..], &b"\r\n\x1b"[..]));
        let before = world.console.relay.uploaded();
        assert!(world.sh("head -c 3000000 /dev/zero").ok().0.stdout == [0; 3_000_000]);
        assert_eq!(
            world.console.relay.uploaded() - before > 4_000_000,
            codec == "json",
            "the codec was not used"
        );
    }
}

#[test]
fn arguments_reach_the_program_with_no_shell_between() {
    let world = World::new();
    let ran =
        world.console.cli(&["run", "box", "--", "printf", "[%s]", "$HOME; *", "", "a b\n", "--id"]);
    assert_eq!(ran.ok().out(), "[$HOME; *][][a b\n][--id]");
}

#[test]
fn a_job_that_reads_stdin_gets_the_end_of_input() {
    assert_eq!(World::new().sh("cat; echo read it all").ok().out(), "read it all\n");
}

#[test]
fn a_missing_program_is_named_with_the_path_that_was_searched() {
    let ran = World::new()
        .console
        .cli(&["run", "box", "--", "no-such-program"])
        .fails(127, "\"no-such-program\"");
    assert_has(ran.err(), &std::env::var("PATH").unwrap());
}

#[test]
fn a_state_folder_with_a_long_path_spaces_and_accents_works() {
    let (console, mut agent) = (Console::new(&[]), Agent::new(""));
    agent.home.set("AC_AGENT_STATE_DIR", agent.path(&"été à Nîmes ".repeat(13)));
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    let mut world = World { agent, console };
    let run = world.attach(&["--id", "j"], "pwd; sleep 300");
    run.await_out("Nîmes");
    world.agent.restart();
    world.agent.run(&["jobs", "cancel", "j"]).ok();
    run.finish().code(130);
}

#[test]
fn a_job_does_not_inherit_the_operators_token() {
    let mut world = World::new();
    world.agent.home.set("AC_CONSOLE_TOKEN", "made-up");
    world.agent.home.set("ORDINARY", "kept");
    world.agent.restart();
    assert_eq!(world.sh("echo $AC_CONSOLE_TOKEN $ORDINARY").ok().out(), "kept\n");
}

/// After a failure, the home's own removal would overflow the stack and end all tests.
struct RemovedOnDrop(PathBuf);

impl Drop for RemovedOnDrop {
    fn drop(&mut self) {
        let _ = Command::new("rm").arg("-rf").arg(&self.0).status();
    }
}

#[test]
fn folders_of_any_depth_that_a_job_leaves_are_removed() {
    const NEST: &str = r#"
        levels=$(printf 'd/%.0s' $(seq 1000))
        mkdir top && mkfifo top/pipe && ln -s "$HOME/kept" top/link
        for round in $(seq 14); do mkdir -p new/$levels && mv top new/$levels && mv new top; done
        pwd"#;
    // With many descriptors a recursive walk runs out of stack, and with few it runs out of those.
    for open_files in ["$(ulimit -Hn)", "128"] {
        let mut world = World::new();
        let _cleanup = RemovedOnDrop(world.agent.state().join("scratch"));
        let kept = world.agent.write("kept/file", "kept");
        world.agent.start_by(&format!(r#"ulimit -Sn {open_files} && exec "$@""#));
        let scratch = world.sh(NEST).ok().out();
        wait_until("the scratch folder to go", || {
            assert!(!world.agent.process.as_mut().unwrap().has_exited());
            !Path::new(scratch.trim()).exists()
        });
        assert_eq!(read(kept), "kept");
    }
}

#[test]
fn children_get_default_signals_and_no_descriptor_while_the_agent_survives_a_hangup() {
    /// The C library keeps the two signals above these for itself.
    const STANDARD_SIGNALS: u64 = (1 << 31) - 1;
    let assert_clean = |report: String| {
        for field in ["SigBlk:\t", "SigIgn:\t"] {
            let mask = report.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            assert_eq!(u64::from_str_radix(mask, 16).unwrap() & STANDARD_SIGNALS, 0, "{field}");
        }
    };
    let mut world = World::with("jobs.login_environment = false");
    world.agent.write("repos/app/.git/HEAD", "");
    world.agent.fake("git", "exec cat /proc/self/status > $HOME/git-status");
    world.agent.start_by(
        r#"PATH=$HOME/bin:$PATH exec env --ignore-signal=HUP,QUIT --block-signal=USR1 "$@" 7> leaked"#,
    );
    let run = |words: &[&str]| world.console.cli(&[&["run", "box", "--"], words].concat()).ok();
    assert_clean(run(&["cat", "/proc/self/status"]).out());
    assert!(!run(&["ls", "-l", "/proc/self/fd"]).out().contains("leaked"));
    world.call("repos.list", json!({}));
    assert_clean(read(world.agent.path("git-status")));

    let agent = world.agent.process.as_ref().unwrap().pid();
    crate::support::signal(agent, rustix::process::Signal::HUP);
    crate::support::signal(agent, rustix::process::Signal::USR1);
    run(&["true"]);
}
