//! `publish/mirror`: what a machine owns, and when it refuses to delete even that.

use serde_json::{Value, json};

use super::publish::{fake_browser, mirrored, prepare, publish};
use crate::support::{Legacy, on_every_transport};

/// What was pruned and what was vetoed, of the reports and then of the PDFs.
fn prune(legacy: &Legacy, wanted: &[&str]) -> Value {
    let done = publish(legacy, &[], wanted, &["pdf", "prune"]).ok();
    json!(["html", "pdf"].map(|tree| [&done[tree]["pruned"], &done[tree]["veto"]]))
}

fn pruned(html: usize, pdf: usize) -> Value {
    json!([[html, null], [pdf, null]])
}

#[test]
fn a_machine_prunes_only_what_it_published_or_adopted() {
    on_every_transport(prepare, |legacy| {
        let agent = &legacy.world.agent;
        for name in ["html/old.html", "html/theirs.html", "pdf/old.html.pdf", "pdf/theirs.html.pdf"]
        {
            agent.write(&format!("mirror/{name}"), "");
        }
        fake_browser(agent, "");
        let wanted = ["keep.html", "old.html", "x/y/new.html"];
        publish(legacy, &[("keep.html", ""), ("x/y/new.html", "")], &wanted, &["pdf"]).ok();
        // With a ledger, neither wanting a file nor sending its very bytes claims it.
        let unpruned = publish(legacy, &[("theirs.html", "")], &["theirs.html"], &["pdf"]).ok();
        assert_eq!(unpruned["html"]["pruned"], 0);

        assert_eq!(prune(legacy, &["keep.html"]), pruned(2, 2));
        assert_eq!(
            mirrored(legacy, ""),
            ["html/keep.html", "html/theirs.html", "pdf/keep.html.pdf", "pdf/theirs.html.pdf"]
        );
        assert!(!agent.path("mirror/html/x").exists());
        agent.write("mirror/html/old.html", "another machine's now");
        assert_eq!(prune(legacy, &["keep.html"]), pruned(0, 0));

        let adopted = agent.run(&["publish-adopt", "--json"]).ok().json();
        assert_eq!(adopted, json!({ "dest": agent.path("mirror"), "html": 3, "pdf": 2 }));
        assert_eq!(prune(legacy, &["keep.html"]), pruned(2, 1));
    });
}

#[test]
fn a_prune_of_everything_or_of_most_is_vetoed() {
    on_every_transport(prepare, |legacy| {
        let names: Vec<_> = (0..10).map(|number| format!("{number}.html")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let files: Vec<_> = names.iter().map(|&name| (name, "")).collect();
        fake_browser(&legacy.world.agent, "");
        publish(legacy, &files, &names, &["pdf"]).ok();

        let vetoed = |reason: &str| json!([[0, reason], [0, reason]]);
        assert_eq!(prune(legacy, &[]), vetoed("wanted is empty"));
        let most = "it would delete 6 of 10 files, which is over half";
        assert_eq!(prune(legacy, &names[..4]), vetoed(most));
        assert_eq!(mirrored(legacy, "").len(), 20);
        assert_eq!(prune(legacy, &names[..5]), pruned(5, 5), "half is not over half");
        assert_eq!(prune(legacy, &names[..1]), pruned(4, 4), "four are not many");
    });
}
