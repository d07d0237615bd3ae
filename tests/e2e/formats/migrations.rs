//! A console's move from its first format, interrupted at each step.

use std::fs;

use serde_json::json;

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

#[test]
fn the_jobs_that_continued_one_another_become_conversations() {
    let mut console = stopped_console(&fixtures().join(FIRST_RELEASE));
    let database = rusqlite::Connection::open(console.path("data/console.db")).unwrap();
    // `fork` continues the first job again, and what `orphan` continued has been forgotten.
    let turns = [
        ("a", None),
        ("other", None),
        ("b", Some("a")),
        ("c", Some("b")),
        ("fork", Some("a")),
        ("orphan", Some("gone")),
    ];
    for (id, continues) in turns {
        let usage = json!({ "requests": 2, "microUsd": 5, "unpricedRequests": 1 });
        let turn = json!({ "runtime": "claude", "approvals": "ask", "continues": continues, "usage": usage });
        let sql = "INSERT INTO jobs (id, machine, ended, status, plugin, words, ended_at, is_coding, job)
            SELECT ?1, machine, 1, status, plugin, ?1, ended_at, 1, json_set(job, '$.id', ?1, '$.conversation', json(?2))
            FROM jobs WHERE id = 'j'";
        database.execute(sql, (id, turn.to_string())).unwrap();
        let sql = "INSERT INTO usage VALUES (last_insert_rowid(), '2026-01-31', 'm', ?)";
        database.execute(sql, [usage.to_string()]).unwrap();
    }
    let sql = "INSERT INTO requests (machine, plugin, id, verb, issued_at, sent, answered, body, answer)
        SELECT id, 'console', ?1, 'jobs.publish', 0, 1, 1, CAST(?2 AS BLOB), CAST(?3 AS BLOB) FROM machines";
    for (job, answer) in [
        ("b", json!({ "ok": true, "url": "https://forge.invalid/1" })),
        ("other", json!({ "ok": false })),
    ] {
        let row = (format!("pr-{job}"), json!({ "id": job }).to_string(), answer.to_string());
        database.execute(sql, row).unwrap();
    }
    drop(database);

    console.start();
    let sum = console.cli(&["usage", "--by", "agent", "--json"]).ok().json()["rows"][0].take();
    assert_eq!([&sum["agent"], &sum["microUsd"]], [&json!("claude"), &json!(30)]);
    let listed = console.cli(&["conversations", "--json"]).ok().json();
    let row = |it: &serde_json::Value| {
        let (usage, url) = (&it["usage"], &it["pullRequest"]["url"]);
        json!([
            it["id"],
            it["latestTurn"],
            it["turns"],
            usage["microUsd"],
            usage["unpricedRequests"],
            url
        ])
    };
    assert_eq!(
        listed.as_array().unwrap().iter().map(row).collect::<Vec<_>>(),
        [
            json!(["orphan", "orphan", 1, 5, 1, null]),
            json!(["a", "fork", 4, 20, 4, "https://forge.invalid/1"]),
            json!(["other", "other", 1, 5, 1, null]),
        ]
    );
    console.cli(&["conversation", "j"]).fails(1, "there is no conversation j");
}
