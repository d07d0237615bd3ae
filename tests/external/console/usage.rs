//! The Usage page.

use serde_json::json;

use super::signed_in;
use crate::{rerun, support::World};

#[test]
fn usage_is_charted_and_filtered_and_marks_what_is_estimated_or_unpriced() {
    rerun::offline(|| {
        let mut world = World::new();
        world.sh("true").ok();
        world.console.kill();
        let database = rusqlite::Connection::open(world.console.path("data/console.db")).unwrap();
        for ago in (0..28_u64).filter(|ago| ago % 7 != 5) {
            let size = 3 + ago * 7 % 11;
            for (agent, model, cost, estimated, unpriced) in [
                ("reviewer", "claude-opus-5-6", size * 910_000, 0, 0),
                ("claude", "made-up", size * 140_000, size * 140_000, 0),
                ("codex", "homebrew", 0, 0, 1),
            ] {
                let usage = json!({
                    "requests": if unpriced > 0 { 1 } else { size * 9 }, "inputTokens": size * 31_417,
                    "cacheReadTokens": size * cost / 20, "outputTokens": size * 2718,
                    "microUsd": cost, "estimatedMicroUsd": estimated, "unpricedRequests": unpriced,
                });
                let sql = "INSERT INTO usage SELECT seq, date('now', ?1), ?2, ?3, machine, 'app', ?4, '', '' FROM jobs";
                if unpriced == 0 || ago % 9 == 0 {
                    let row = (format!("-{ago} days"), model, usage.to_string(), agent);
                    database.execute(sql, row).unwrap();
                }
            }
        }
        drop(database);
        world.console.start();

        let mut page = signed_in(&world.console);
        page.press("Usage")
            .see("marks an estimate")
            .see("leaves out 4 requests")
            .audit("usage-month");
        let costs = "[...document.querySelectorAll('#by-model [data-label=Cost]')].map(it => it.innerText.replace(/[\\d.]+/, ''))";
        assert_eq!(page.read(costs), json!(["$", "~$", "unpriced"]));
        page.tab_to("Show as a table").key("Enter");
        page.until("document.querySelectorAll('.chart [open] tbody tr').length == 24");
        page.choose("Agent", "codex").double_click("Filter").see("Clear").press("7 days");
        page.until("location.search == '?agent=codex&days=7'").reload().see("leaves out 1 request");
        page.choose("Model", "made-up").press("Filter").see("matches the filters");
        page.back().until(&format!("{costs}.join() == 'unpriced'"));
    });
}
