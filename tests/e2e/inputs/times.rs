//! `--timestamps`.

use std::time::SystemTime;

use crate::support::{World, wait_until};

fn stamped(text: &str) -> Vec<(SystemTime, &str)> {
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(time, rest)| (humantime::parse_rfc3339(time).unwrap(), rest)).collect()
}

#[test]
fn a_line_has_the_time_when_it_was_printed_and_not_when_it_was_delivered() {
    let mut world = World::new();
    world.detach("j", "echo first; hold go; echo second; touch ~/printed; hold end");
    wait_until("the first line", || world.console.cli(&["logs", "j"]).out() == "first\n");
    world.console.kill();
    let released = SystemTime::now();
    world.agent.release("go");
    let on_machine = || world.agent.run(&["jobs", "logs", "j", "--timestamps"]).ok().out();
    wait_until("the second line", || on_machine().contains("second"));
    let (local, restarted) = (on_machine(), SystemTime::now());
    world.console.start();
    world.agent.release("end");

    let text = world.console.cli(&["logs", "j", "--follow", "--timestamps"]).ok().out();
    let [(first, "first"), (second, "second")] = stamped(&text)[..] else { panic!("{text}") };
    assert!(first <= released && first < second && second <= restarted, "{text}");
    assert_eq!(local, text);
    assert_eq!(world.console.operator().get("jobs/j/log").text(), "first\nsecond\n");
}

#[test]
fn json_lines_have_times_only_when_asked() {
    let world = World::new();
    let first_line = |flags: &str| {
        let out = world.sh_with(flags, "echo hi").ok().out();
        serde_json::from_str::<serde_json::Value>(out.lines().next().unwrap()).unwrap()
    };
    let (plain, timed) = (first_line("--json"), first_line("--json --timestamps"));
    assert_eq!([&plain["kind"], &timed["kind"]], ["stdout"; 2]);
    assert!(plain.get("time").is_none() && timed["time"].is_i64(), "{plain} {timed}");
}
