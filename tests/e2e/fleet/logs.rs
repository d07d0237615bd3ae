//! A log as the page has it: numbered lines, and a search of them.

use serde_json::json;

use super::{ApiClient, cli, served_with};
use crate::support::{World, assert_has, wait_until};

#[test]
fn lines_have_colour_and_the_last_of_their_progress_and_markup_stays_text() {
    let world = World::new();
    let script =
        r"printf '\033[1;31mal\033[0mert\n10%%\r55%%\r100%%\n<script>&</script>\r\n\377 unended'";
    world.attach(&["--id", "j"], script).finish().ok();
    let owner = ApiClient::owner(&world.console);
    let lines = owner.sign_in().get("lines?id=j").text();
    for shown in [
        r#"data-lines="4" data-ended"#,
        r##"<span class="bold" data-fg="#ff7b72">al</span>ert<"##,
        ">100%<",
        ">&lt;script&gt;&amp;&lt;/script&gt;<",
        ">\u{fffd} unended<",
    ] {
        assert_has(&lines, shown);
    }
    for hidden in ["55%", "<script", "\x1b", "\r"] {
        assert!(!lines.contains(hidden), "{hidden:?} is in {lines}");
    }
    let found = ["ALERT", "55", "31m", "unended", ""]
        .map(|text| owner.get(&format!("jobs/j/search?q={text}")).json()["lines"].take());
    assert_eq!(json!(found), json!([[1], [], [], [4], []]));
}

#[test]
fn a_long_log_opens_at_its_tail_and_any_chunk_and_match_has_its_own_number() {
    let mut world = World::new();
    cli(&world.console, "run box --id j -- seq -f this-is-n%g. 100050").ok();

    wait_until("an index that no reader has asked for", || {
        world.console.query("SELECT count(*) FROM log_seek_points") != "0"
    });
    world.console.kill();
    world.console.start();
    let owner = ApiClient::owner(&world.console);
    let browser = owner.sign_in();
    let tail = 100_001..=100_050;
    let chunks = [("", tail.clone()), ("0", 1..=200), ("333", 66_601..=66_800), ("9999", tail)];
    for (chunk, numbers) in chunks {
        let page = browser.get(&format!("lines?id=j&chunk={chunk}")).text();
        let rows: Vec<_> = page.split(r#"<div id="L"#).skip(1).collect();
        assert_eq!(rows.len(), numbers.clone().count());
        for (row, number) in rows.into_iter().zip(numbers) {
            assert!(row.starts_with(&format!("{number}\"")), "{row}");
            assert_has(row, &format!(">this-is-n{number}.<"));
        }
    }
    let search = |text: &str| owner.get(&format!("jobs/j/search?q={text}")).json();
    assert_eq!(search("n77777."), json!({ "lines": [77_777], "more": false }));
    assert_eq!(search("n"), json!({ "lines": Vec::from_iter(1..=10_000), "more": true }));
}

#[test]
fn the_lines_of_a_running_job_grow_and_an_unfinished_one_is_redrawn() {
    let world = World::new();
    world.detach("j", r"printf 'first\nwait'; hold go; printf '\rdone\nlast\n'");
    let browser = ApiClient::owner(&world.console).sign_in();
    let lines = || browser.get("lines?id=j").text();
    wait_until("the unfinished line", || lines().contains(">wait<"));
    assert!(!lines().contains("data-ended"));
    world.agent.release("go");
    world.follow("j").ok();
    assert_has(lines(), r#"data-lines="3" data-ended"#);
    assert!(lines().contains(">done<") && !lines().contains("wait"));
}

#[test]
fn a_line_of_one_output_is_never_spliced_with_a_line_of_the_other() {
    let world = World::new();
    world.detach("j", r"printf 'half a '; hold a; echo '+ traced' >&2; hold b; echo line");
    let browser = ApiClient::owner(&world.console).sign_in();
    let lines = || browser.get("lines?id=j").text();
    for (shown, barrier) in [("half a", "a"), ("traced", "b")] {
        wait_until(shown, || lines().contains(shown));
        world.agent.release(barrier);
    }
    world.follow("j").ok();
    assert_has(lines(), ">half a line<");
    assert_has(lines(), ">+ traced<");
}

#[test]
fn a_gap_is_never_folded_away_and_a_capped_log_says_so() {
    let world = served_with(&["--max-log", "50KB"]);
    world.detach("j", "echo '--- flood'; seq 300000");
    world.await_status("j", "done");
    let lines = ApiClient::owner(&world.console).sign_in().get("lines?id=j").text();
    for shown in ["data-capped", r#"class="gap""#, "Output is missing here", "cap of 50000"] {
        assert_has(&lines, shown);
    }
}

#[test]
fn asterisks_are_marked_only_while_they_may_stand_for_a_secret() {
    let world = World::new();
    world.agent.write("key", format!("ghp_{}", "a1B2".repeat(9)));
    world.attach(&["--id", "secret"], "cat $HOME/key").finish().ok();
    world.detach("plain", "echo 'make: *** stop'; hold go");
    let browser = ApiClient::owner(&world.console).sign_in();
    let is_marked = |id: &str| browser.get(&format!("lines?id={id}")).text().contains("masked");
    wait_until("the running job's mark", || is_marked("plain"));
    world.agent.release("go");
    world.follow("plain").ok();
    assert_eq!(["secret", "plain"].map(is_marked), [true, false]);
}
