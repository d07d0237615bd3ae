//! A console's move from its first format, interrupted at each step.

use std::fs;

use super::{FIRST_RELEASE, assertions, fixtures, stopped_console};
use crate::support::files;

#[test]
fn a_console_that_dies_at_any_step_of_its_migration_loses_nothing() {
    for step in ["migrated", "log-written", "logs-converted", "logs-switched"] {
        let mut console = stopped_console(&fixtures().join(FIRST_RELEASE));
        let mut serve = console.command(&["console", "serve", "--listen", "127.0.0.1:0"]);
        console.home.start(serve.env("AC_CONSOLE_CRASH_AT", step)).finish().code(1);
        // What was written and not yet synced may be lost with the power.
        if step == "log-written" {
            fs::write(console.path("data/logs/1.events"), "torn").unwrap();
        }
        console.start();
        assertions::assert_console_has_its_records(&console);
        assert_eq!(
            files(&console.path("data/logs")),
            [console.path("data/logs/1.events")],
            "{step}"
        );
    }
}

#[test]
fn an_old_log_that_is_cut_short_keeps_its_start_and_marks_the_gap() {
    let mut console = stopped_console(&fixtures().join(FIRST_RELEASE));
    let log = console.path("data/logs/1.log");
    let whole = fs::read(&log).unwrap();
    fs::write(&log, &whole[..whole.len() - 1]).unwrap();
    console.start();
    let shown = console.cli(&["logs", "j"]).fails(125, "damaged or missing on the console's disk");
    assert_eq!(shown.0.stdout, b"out\n\xff");
}

#[test]
fn an_old_log_that_cannot_be_read_is_a_gap_and_is_left_where_it_is() {
    let mut console = stopped_console(&fixtures().join(FIRST_RELEASE));
    let log = console.path("data/logs/1.log");
    fs::remove_file(&log).and_then(|()| fs::create_dir(&log)).unwrap();
    console.start();
    console.cli(&["logs", "j"]).fails(125, "damaged or missing on the console's disk");
    assert!(log.exists() && console.log().contains("is left as it is"));
}
