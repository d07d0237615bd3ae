use std::{fs, io, path::PathBuf};

use crate::support::{Agent, Console, World, counted, wait_until};

/// A world whose agent has a 24 MiB disk of its own, and the path of a file that can fill it.
fn world_on_a_small_disk() -> (World, PathBuf) {
    let (console, mut agent) = (Console::new(&[]), Agent::new(""));
    agent.enrol(&console, &console.url(), &[]).ok();
    let script = r#"mkdir disk && mount -t tmpfs -o size=24m tmpfs disk && cp -a "$1/." disk && exec "$2" serve --state-dir disk"#;
    let mut unshare = agent.program("unshare");
    unshare
        .args(["-Urm", "sh", "-c", script, "sh"])
        .arg(agent.state())
        .arg(env!("CARGO_BIN_EXE_ac-agent"));
    let daemon = agent.home.start(&mut unshare);
    daemon.await_err("connected");
    let ballast = format!("/proc/{}/root{}", daemon.pid(), agent.path("disk/ballast").display());
    agent.process = Some(daemon);
    (World { agent, console }, ballast.into())
}

fn fill(ballast: &PathBuf) {
    let mut file = fs::File::options().append(true).create(true).open(ballast).unwrap();
    assert_eq!(
        io::copy(&mut io::repeat(0), &mut file).unwrap_err().kind(),
        io::ErrorKind::StorageFull
    );
}

#[test]
fn a_full_disk_pauses_a_job_and_refuses_new_ones_until_it_is_freed() {
    let (world, ballast) = world_on_a_small_disk();
    let run =
        world.attach(&[], "echo began; hold full; seq 1 1000000; touch $HOME/wrote-it-all; exit 3");
    run.await_out("began");
    fill(&ballast);
    world.agent.release("full");
    // What fits in the job's reserve still comes.
    run.await_out("\n1000\n");
    world.sh("true").fails(125, "disk of the machine's state folder is full");
    assert_eq!(world.call("repos.list", serde_json::json!({}))["ok"], true);
    assert!(!world.agent.path("wrote-it-all").exists());

    fs::remove_file(ballast).unwrap();
    assert!(run.finish().code(3).out() == format!("began\n{}", counted(1_000_000)));
    world.sh("true").ok();
}

#[test]
fn a_job_on_a_full_disk_can_be_cancelled_and_its_result_is_kept() {
    let (world, ballast) = world_on_a_small_disk();
    let run = world.attach(&["--id", "j"], "echo began; hold full; seq 1 1000000");
    run.await_out("began");
    fill(&ballast);
    world.agent.release("full");
    run.await_out("\n1000\n");
    world.console.cli(&["cancel", "j"]).ok();
    let ran = run.finish().code(130);
    assert!(
        counted(1_000_000).starts_with(&ran.out()["began\n".len()..]) && !ran.err().contains("gap")
    );
    world.agent.await_no_job_processes();
    fs::remove_file(ballast).unwrap();
    wait_until("the journal to catch up", || world.agent.log().contains("cancelled job=j"));
}
