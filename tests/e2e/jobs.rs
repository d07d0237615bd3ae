//! The queue, timeouts, retention, and the commands that look after jobs.

use std::{io::Read, path::Path, process::Stdio};

use serde_json::json;

use crate::support::{World, assert_has, counted, read, signal, wait_until};

#[test]
fn the_queue_is_bounded_the_rest_waits_in_the_console_and_the_order_outlasts_a_restart() {
    let mut world = World::with("jobs.max_running = 1\njobs.max_queued = 3");
    world.detach("0", "hold go");
    world.await_status("0", "running");
    for id in ["1", "2", "3"] {
        world.detach(id, &format!("echo {id} >> $HOME/order"));
    }
    let fourth = world.attach(&["--id", "4"], "echo 4 >> $HOME/order");
    fourth.await_err("waits in the console until there is room");
    assert_eq!(world.job("4")["status"], "pending");
    world.agent.restart();
    assert_eq!(world.agent.run(&["status"]).json()["jobs"], json!({ "running": 1, "queued": 3 }));
    world.agent.release("go");
    fourth.finish().ok();
    assert_eq!(read(world.agent.path("order")), counted(4));
}

#[test]
fn jobs_that_waited_for_the_machine_start_in_the_order_that_they_were_given() {
    let mut world = World::with("jobs.max_running = 1");
    world.agent.kill();
    world.console.await_online(false);
    for id in 1..=20 {
        world.detach(&id.to_string(), &format!("echo {id} >> $HOME/order"));
    }
    world.agent.start();
    world.follow("20").ok();
    assert_eq!(read(world.agent.path("order")), counted(20));
}

#[test]
fn a_queued_job_is_cancelled_without_running() {
    let world = World::with("jobs.max_running = 1");
    world.detach("blocker", "hold go");
    world.detach("j", "touch $HOME/ran");
    world.await_status("j", "queued");
    world.console.cli(&["cancel", "j"]).ok();
    assert!(world.await_status("j", "cancelled")["startedAt"].is_null());
    world.agent.release("go");
    world.sh("test ! -e $HOME/ran").ok();
}

#[test]
fn debug_logs_follow_a_job_by_its_id_and_quote_none_of_it() {
    let mut world = World::new();
    let supervisor_logs = |world: &World, name: &str| -> String {
        let files = crate::support::files(&world.agent.state().join("jobs"));
        files.into_iter().filter(|path| path.ends_with(name)).map(read).collect()
    };
    world.sh("true").ok();
    assert_eq!(supervisor_logs(&world, "supervisor-debug.log"), "");

    world.agent.home.set("AC_AGENT_LOG", "debug");
    world.agent.restart();
    world.agent.await_link("connected");
    world.attach(&["--id", "traced"], "echo private-word").finish().ok();
    let line = |step: &str| format!("request{{id=traced}}: {step}");
    for step in ["admitted", "queued", "launched", "ended", "acknowledged"] {
        wait_until(step, || world.agent.log().contains(&line(step)));
    }
    let log = supervisor_logs(&world, "supervisor-debug.log");
    for step in ["spawned", "exited", "result synced"] {
        assert!(log.contains(&line(step)), "{log}");
    }
    assert!(!log.contains("private-word"), "{log}");
    assert_eq!(supervisor_logs(&world, "supervisor.log"), "");
}

#[test]
fn a_timeout_ends_a_job_while_the_agent_is_down() {
    let mut world = World::new();
    let run = world.attach(&["--id", "j", "--timeout", "1s"], "echo began; sleep 300");
    run.await_out("began");
    world.agent.kill();
    world.agent.await_no_job_processes();
    world.agent.start();
    run.finish().fails(124, "timed out");
    assert_eq!(world.job("j")["status"], "timed_out");
}

#[test]
fn a_job_with_no_repository_gets_a_scratch_folder_that_is_then_removed() {
    let world = World::new();
    let ran = world.sh("ls -A; mkdir locked; touch locked/file; chmod 500 locked; pwd").ok();
    let scratch = ran.out();
    assert!(Path::new(scratch.trim()).starts_with(world.agent.state()));
    wait_until("the scratch folder to go", || !Path::new(scratch.trim()).exists());
}

#[test]
fn retention_bounds_the_disk_by_size_count_and_age() {
    let world = World::with("retention.max_disk = '2500 kB'");
    let kept = || world.agent.run(&["jobs", "--json"]).ok().json().as_array().unwrap().len();
    (0..4).for_each(|_| drop(world.sh("head -c 1000000 /dev/zero").ok()));
    wait_until("the limit on size", || kept() == 2 && world.agent.stored_output() < 2_500_000);
    world.agent.configure("retention.max_jobs = 1");
    world.agent.link();
    wait_until("the limit on count", || kept() == 1);
    world.agent.configure("retention.job_age = '3s'");
    world.sh("true").ok();
    wait_until("the limit on age", || {
        crate::support::files(&world.agent.state().join("jobs")).is_empty()
    });
}

#[test]
fn retention_spares_what_the_console_has_not_acknowledged() {
    let mut world = World::with("retention.max_jobs = 0");
    world.detach("undelivered", "hold go; echo precious");
    world.await_status("undelivered", "running");
    world.attach(&["--id", "delivered"], "true").finish().ok();
    world.console.kill();
    world.agent.release("go");
    world.agent.run(&["jobs", "follow", "undelivered"]).ok();
    world.agent.restart();
    world
        .agent
        .run(&["jobs", "delete", "undelivered"])
        .fails(1, "does not have the job's result yet");
    world.console.start();
    assert_eq!(world.follow("undelivered").ok().out(), "precious\n");
    wait_until("both to be deleted", || world.agent.run(&["jobs", "--json"]).json() == json!([]));
}

#[test]
fn the_owner_lists_shows_follows_and_cancels_with_no_console() {
    let mut world = World::new();
    world.detach("j", "echo one; hold go; echo two; sleep 300");
    world.await_status("j", "running");
    world.console.kill();
    assert_has(world.agent.run(&["jobs"]).ok().out(), "j    running");
    assert_has(world.agent.run(&["jobs", "show", "j"]).ok().out(), "full_access");
    world.agent.run(&["jobs", "show", "other"]).fails(1, "no such job");
    let follower = world.agent.spawn(&["jobs", "logs", "-f", "j"]);
    follower.await_out("one");
    assert_eq!(world.agent.run(&["jobs", "logs", "j"]).ok().out(), "one\n");
    world.agent.kill();
    world.agent.run(&["jobs"]).fails(1, "ac-agent serve");
    world.agent.release("go");
    world.agent.start();
    follower.await_out("two");
    world.agent.run(&["jobs", "cancel", "j"]).ok();
    assert_eq!(follower.finish().code(130).out(), "one\ntwo\n");
    world.console.start();
    world.await_status("j", "cancelled");
}

#[test]
fn interrupting_run_cancels_its_job_and_interrupting_logs_does_not() {
    let world = World::new();
    let run = world.attach(&["--id", "j"], "echo began; sleep 300");
    run.await_out("began");
    let logs = world.console.spawn(&["console", "logs", "j", "--follow"]);
    logs.await_out("began");
    signal(logs.pid(), rustix::process::Signal::TERM);
    logs.finish();
    assert_eq!(world.call("jobs.get", json!({ "id": "j" }))["job"]["status"], "running");
    signal(run.pid(), rustix::process::Signal::INT);
    run.finish().fails(130, "was cancelled");
    world.agent.await_no_job_processes();
}

#[test]
fn run_cancels_its_job_when_its_reader_leaves() {
    let world = World::with("jobs.max_unacknowledged = '1 MiB'");
    let mut command = world.console.command(&["console", "run", "box", "--id", "j", "--", "yes"]);
    let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
    run.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(141));
    world.await_status("j", "cancelled");
}

#[test]
fn listings_do_not_pass_control_characters_to_the_terminal() {
    let world = World::new();
    world
        .console
        .cli(&["run", "box", "--id", "j", "--repo", "\x1b[2J", "--", "echo", "\x1b[2J"])
        .fails(125, "no such repo");
    for listing in [world.console.cli(&["jobs"]), world.console.cli(&["job", "j"])] {
        assert!(listing.out().contains("[2J") && !listing.out().contains('\x1b'));
    }
}

#[test]
fn listings_quote_a_commands_arguments() {
    let world = World::new();
    world.console.cli(&["run", "box", "--", "sh", "-c", "echo a b"]).ok();
    for listing in [world.console.cli(&["jobs"]), world.agent.run(&["jobs"])] {
        assert_has(listing.ok().out(), "sh -c 'echo a b'");
    }
}

#[test]
fn a_whole_script_given_as_the_program_fails_alone() {
    let world = World::new();
    let spec = serde_json::json!({ "command": ["echo \"a\"\n".repeat(80_000)] }).to_string();
    let start = ["console", "call", "box", "jobs.start", "-", "--id", "big"];
    world.console.run_with_input(&start, spec.as_bytes()).ok();
    assert_eq!(world.await_status("big", "failed")["error"]["code"], "spawn_failed");
    world.sh("true").ok();
}

#[test]
fn one_plugin_cannot_cancel_another_plugins_job_in_advance() {
    let world = World::new();
    let cancel = ["call", "box", "jobs.cancel", r#"{"id":"nightly"}"#, "--plugin", "nobody"];
    world.console.cli(&cancel).ok();
    assert_eq!(world.attach(&["--id", "nightly"], "echo hi").finish().ok().out(), "hi\n");
}

#[test]
fn a_queued_job_does_not_run_in_a_checkout_that_was_removed_meanwhile() {
    let world = World::with("jobs.max_running = 1");
    world.agent.write("app/.git", "");
    world.agent.run(&["repos", "add", "app"]).ok();
    world.detach("first", "hold go");
    world.attach(&["--detach", "--id", "second", "--repo", "app"], "touch ran").finish().ok();
    world.await_status("second", "queued");
    world.agent.run(&["repos", "remove", "app"]).ok();
    world.agent.release("go");
    assert_eq!(world.await_status("second", "failed")["error"]["code"], "not_found");
    assert!(!world.agent.path("app/ran").exists());
}
