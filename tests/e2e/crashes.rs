//! Starting again from whatever a crash left on disk.

use std::fs::{self, File};

use ac_protocol::job::Status;
use serde_json::json;

use crate::support::{Agent, Console, Script, World, is_alive, kill, pid_in, read, wait_until};

/// Kills the daemon or the supervisor at a step, then lets an agent recover.
/// Gives the job's status and how often it ran.
#[cfg(debug_assertions)]
fn crash_at(step: &str, kills_daemon: bool) -> (String, usize) {
    let mut world = World::new();
    world.agent.home.set("AC_AGENT_CRASH_AT", step);
    world.agent.restart();
    world.agent.home.env.clear();
    let run = world.attach(&["--id", "j"], "echo ran >> $HOME/runs; echo output");
    if kills_daemon {
        wait_until("the crash", || world.agent.process.as_mut().unwrap().has_exited());
        world.agent.start();
    }
    let (ran, status) = (run.finish(), world.job("j")["status"].as_str().unwrap().to_owned());
    if status == "done" {
        assert_eq!(ran.ok().out(), "output\n");
    }
    world.agent.await_no_job_processes();
    (status, read(world.agent.path("runs")).lines().count())
}

#[test]
#[cfg(debug_assertions)]
fn a_daemon_killed_at_any_step_of_a_launch_runs_the_job_exactly_once() {
    for step in [
        "admitting",
        "accepted",
        "folder-created",
        "supervisor-spawned",
        "supervisor-told",
        "launched",
    ] {
        assert_eq!(crash_at(step, true), ("done".into(), 1), "{step}");
    }
}

#[test]
#[cfg(debug_assertions)]
fn a_supervisor_killed_at_any_step_never_has_its_job_run_again() {
    assert_eq!(crash_at("locked", false), ("failed".into(), 0));
    assert_eq!(crash_at("marked", false), ("interrupted".into(), 0));
    assert!(matches!(crash_at("spawned", false), (status, 0 | 1) if status == "interrupted"));
    assert_eq!(crash_at("exited", false), ("interrupted".into(), 1));
}

#[test]
#[cfg(debug_assertions)]
fn a_verb_that_was_cut_off_has_an_unknown_outcome() {
    let mut world = World::new();
    world.agent.home.set("AC_AGENT_CRASH_AT", "verb-begun");
    world.agent.restart();
    world.agent.home.env.clear();
    let call = world.console.spawn(&["console", "call", "box", "repos.pull", r#"{"name": "app"}"#]);
    wait_until("the crash", || world.agent.process.as_mut().unwrap().has_exited());
    world.agent.start();
    assert_eq!(call.finish().code(1).json()["code"], "outcome_unknown");
}

#[test]
fn a_second_serve_exits_and_names_the_running_one() {
    let world = World::new();
    world
        .agent
        .run(&["serve"])
        .fails(1, &format!("(pid {})", world.agent.process.as_ref().unwrap().pid()));
    world.sh("true").ok();
}

#[test]
fn after_a_reboot_a_job_is_interrupted_and_a_stranger_with_a_recorded_pid_is_left_alone() {
    let mut world = World::new();
    let run = world
        .attach(&[], "echo ran >> $HOME/runs; echo $$ > $HOME/pid; echo began; exec sleep 300");
    run.await_out("began");
    world.agent.kill();
    // Parents come first, so the supervisor dies before it can see its job end.
    let job = pid_in(world.agent.path("pid"));
    world.agent.job_processes().into_iter().filter(|&pid| pid != job).chain([job]).for_each(kill);

    let mut stranger = world.console.home.start(world.console.program("sleep").arg("300"));
    for file in crate::support::files(&world.agent.state())
        .iter()
        .filter(|file| file.to_string_lossy().ends_with("lock"))
    {
        fs::write(file, stranger.pid().to_string()).unwrap();
    }
    world.agent.start();
    assert_eq!(run.finish().fails(125, "will not be run again").out(), "began\n");
    assert!(!stranger.has_exited());
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}

#[test]
fn an_empty_lock_file_and_last_records_cut_in_half_leave_the_earlier_ones_whole() {
    let (script, mut agent) = Script::start("");
    let mut peer = script.accept();
    peer.ask(&peer.job(
        "j",
        "echo $PPID > $HOME/supervisor; echo first; hold go; echo the second record; sleep 300",
    ));
    let mut next_end = || {
        peer.expect(|frame| {
            if let ac_protocol::Frame::Events(events) = frame { Some(events.end) } else { None }
        })
    };
    next_end();
    agent.release("go");
    let sent = next_end();
    peer.grant("the last record", "console", &[]);
    peer.ask(&peer.request("barrier", "jobs.list", json!({})));
    agent.kill();
    kill(pid_in(agent.path("supervisor")));
    for file in [agent.segment_files().remove(0), agent.state().join("journal.db-wal")] {
        File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .set_len(file.metadata().unwrap().len() - 10)
            .unwrap();
    }
    fs::write(agent.state().join("daemon.lock"), "").unwrap();

    agent.start();
    let mut peer = script.accept();
    assert_eq!(peer.hello.grants_revision.as_deref(), Some("r1"));
    peer.resume("j", 0);
    let (output, job) = peer.finish("j");
    assert_eq!((&*output, job.status), ("first\n", Status::Interrupted));
    // A console that had the record before it was cut is past the stream's end.
    peer.resume("j", sent);
    assert_eq!(peer.finish("j"), (String::new(), job));
}

#[test]
fn a_job_whose_folder_was_deleted_under_it_is_not_launched_again() {
    let mut world = World::new();
    world.detach("j", "echo ran >> $HOME/runs; echo $$ > $HOME/pid; sleep 300");
    world.await_status("j", "running");
    // The journal takes its writes in order, so this one comes after the job's change of status.
    world.sh("true").ok();
    let pid = pid_in(world.agent.path("pid"));
    world.agent.kill();
    fs::remove_dir_all(world.agent.state().join("jobs")).unwrap();
    world.agent.start();
    world.await_status("j", "interrupted");
    assert!(!is_alive(pid));
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}

#[test]
fn data_in_a_newer_format_is_refused_untouched() {
    let (mut console, mut agent) = (Console::new(&[]), Agent::new(""));
    agent.start();
    agent.kill();
    console.kill();
    let serve_console = ["console", "serve", "--listen", "127.0.0.1:0"];
    for (home, database, serve) in [
        (&agent.home, agent.state().join("journal.db"), &["serve"][..]),
        (&console.home, console.path("data/console.db"), &serve_console),
    ] {
        rusqlite::Connection::open(&database)
            .unwrap()
            .pragma_update(None, "user_version", 98 << 16 | 99)
            .unwrap();
        let before = fs::read(&database).unwrap();
        home.run(serve).fails(1, "format 99, which is too new");
        assert!(fs::read(&database).unwrap() == before);
    }

    // A later format that says that this version can read it is opened.
    rusqlite::Connection::open(agent.state().join("journal.db"))
        .unwrap()
        .pragma_update(None, "user_version", 1 << 16 | 99)
        .unwrap();
    agent.start();
    agent.kill();
    agent.write(
        ".local/state/ac-agent/credential.json",
        r#"{"format": {"version": 3, "oldestReader": 2}, "other": 1}"#,
    );
    agent.run(&["serve"]).fails(1, "credential.json: it is in format 3, which is too new");
}
