//! A console's log that is cut, damaged or removed, and reading one from the middle.

use std::{
    fs::{self, OpenOptions},
    io::Read,
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Stdio,
};

use serde_json::Value;

use super::{ApiClient, cli, served_with};
use crate::{
    http,
    support::{Ran, StoredLog, World, assert_has, counted, files, read, wait_until},
};

fn only_log(world: &World) -> PathBuf {
    let [log] = files(&world.console.path("data/logs")).try_into().unwrap();
    log
}

/// What the console's process has read so far, from files and sockets.
fn bytes_read(world: &World) -> u64 {
    let counts = read(format!("/proc/{}/io", world.console.address["pid"]));
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
}

#[test]
fn a_slow_reader_whose_log_is_removed_meanwhile_is_told_and_does_not_exit_0() {
    let world = served_with(&["--keep-logs", "1s"]);
    let mut run = world.console.command(&["console", "run", "box", "--id", "j", "--"]);
    run.args(["head", "-c", "60000000", "/dev/zero"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut run = run.spawn().unwrap();
    run.stdout.as_mut().unwrap().read_exact(&mut [0; 1]).unwrap();
    wait_until("the log to go", || world.console.count_logs() == 0);
    let ran = Ran(run.wait_with_output().unwrap()).fails(125, "retention has removed this log");
    assert!(ran.0.stdout.len() < 59_999_999);
}

#[test]
fn a_log_that_reached_its_cap_is_no_success_by_any_way_of_reading_it() {
    let world = served_with(&["--max-log", "50KB"]);
    cli(&world.console, "run box --id j -- seq 300000").fails(125, "is incomplete");
    assert_eq!(world.job("j")["status"], "done");
    cli(&world.console, "logs j").fails(125, "cap of 50000 bytes");
    cli(&world.console, "logs j --follow").fails(125, "cap of 50000 bytes");
    let lines = cli(&world.console, "logs j --json").fails(125, "cap of 50000 bytes").out();
    assert_has(lines.lines().last().unwrap(), r#""exit":125,"gaps":1"#);
    let owner = ApiClient::owner(&world.console);
    assert_eq!(owner.get("jobs/j/log").header("x-log-gaps"), "1");
    assert_has(owner.sign_in().get("job?id=j").text(), "Its log is incomplete");
}

#[test]
fn a_flipped_byte_a_cut_file_and_a_missing_file_are_each_a_marked_gap() {
    let world = World::new();
    cli(&world.console, "run box --id j -- seq 300000").ok();
    let (whole, log) = (counted(300_000), only_log(&world));
    let sound = fs::read(&log).unwrap();
    let middle = sound.len() / 2;
    let open = || OpenOptions::new().write(true).open(&log).unwrap();
    let faults: [(&dyn Fn(), bool); 3] = [
        (&|| open().write_all_at(&[sound[middle] ^ 1], middle as u64).unwrap(), true),
        (&|| open().set_len(middle as u64).unwrap(), false),
        (&|| fs::remove_file(&log).unwrap(), false),
    ];
    for (damage, has_its_end) in faults {
        fs::write(&log, &sound).unwrap();
        damage();
        let shown = world.follow("j").fails(125, "gap in the output").out();
        assert_eq!(shown.ends_with("\n300000\n"), has_its_end);
        let stored = StoredLog::of(&world.console, "j");
        assert!(stored.gaps() == 1 && stored.is_stdout_but_for_gaps(whole.as_bytes()));
        let raw = world.console.operator().send("GET", "jobs/j/log", "");
        assert!(raw.is_err(), "raw output cannot mark a gap, so it is broken off");
    }
}

#[test]
fn a_follower_that_resumes_near_the_end_of_a_long_log_costs_no_reading_of_its_start() {
    const BYTES: u64 = 40_000_000;
    let world = World::new();
    world.detach("j", &format!("head -c {BYTES} /dev/zero; hold go; echo last"));
    wait_until("the output", || world.console.stored_logs() >= BYTES);
    world.agent.release("go");
    world.await_status("j", "done");
    let count = StoredLog::of(&world.console, "j").each("stdout").count();

    let before = bytes_read(&world);
    let events = |query: &str| {
        let path = format!("jobs/j/events?{query}");
        let text =
            http::api(&world.console, "GET", &path, &[("accept", "text/event-stream")], "").text();
        let events = text.split_once("event: job").unwrap().0.lines();
        Vec::<Value>::from_iter(
            events.flat_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()),
        )
    };
    let [second_last, last] = events(&format!("after={}", count - 2)).try_into().unwrap();
    assert_eq!(
        world.console.operator().get(&format!("jobs/j/log?offset={BYTES}")).text(),
        "last\n"
    );
    assert!(bytes_read(&world) - before < BYTES / 4);
    assert_eq!(events(&format!("cursor={}", second_last["cursor"])), [last]);
    let refusal = ApiClient::owner(&world.console).get("jobs/j/events?cursor=3");
    assert_has(refusal.text(), "is not the end of one of this log's events");
}
