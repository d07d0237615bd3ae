//! `exec/gh`, with a script in gh's place.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Agent, Answer, Legacy, assert_has, on_every_transport, read};

/// A `gh` that prints its arguments.
fn prepare(agent: &mut Agent) {
    agent.fake("gh", r#"touch "$HOME/ran"; printf '%s|' "$@""#);
}

fn gh(legacy: &Legacy, line: &str) -> Answer {
    legacy.call("exec.gh", json!({ "args": line.split(' ').collect::<Vec<_>>() }))
}

#[test]
fn each_row_of_the_allowlist_reaches_gh_as_it_was_given() {
    on_every_transport(prepare, |legacy| {
        let longest = format!("pr comment 1 --body={}", "\t".repeat(64 << 10));
        for line in [
            "issue view 7 --repo o/my.repo --json title,body",
            "issue list --repo=o/r --json number --limit 200 --label a --label b --author @me --search -label:x --state all",
            "issue comment 7 --repo o/r --body one\n\t$(id)",
            "pr view --repo o/r --json url 123456789",
            "pr list --repo o/r --json url --limit=1 --label a --author b --search c --state merged",
            "pr checks 1 --repo o/r --json state",
            "release view v1.2.3-rc.1 --repo o/r",
            "api /repos/o/r/pulls --method GET",
            &longest,
        ] {
            let stdout = format!("{}|", line.replace(' ', "|"));
            let ran = json!({ "ok": true, "code": 0, "stdout": stdout, "stderr": "", "truncated": false });
            assert!(gh(legacy, line).ok() == ran, "{line:.200}");
        }
    });
}

#[test]
fn anything_else_is_refused_and_logged_before_gh_is_looked_for() {
    on_every_transport(prepare, |legacy| {
        for (line, saying) in [
            ("repo delete o/r", r#""repo delete" is not an allowed subcommand"#),
            ("issue delete 1", "issue delete"),
            ("--repo o/r pr list", "--repo"),
            (
                "pr comment 1 --body-file /etc/passwd",
                r#""--body-file" is not allowed for pr comment"#,
            ),
            ("issue comment 1 --editor", "--editor"),
            ("pr view 1 --web", "--web"),
            ("pr view 1 -R o/r", "-R"),
            ("release view v1 --json name", "--json"),
            ("api users/a --hostname=elsewhere", "--hostname"),
            ("api repos/o/r -f a=b", "-f"),
            ("api repos/o/r -F a=b", "-F"),
            ("api repos/o/r --input x", "--input"),
            ("api repos/o/r --method=DELETE", r#""DELETE" for --method is not GET"#),
            ("api /repos/../search/issues", "/repos/../search/issues"),
            ("api repos/o/r/issues?state=all", "no query"),
            ("pr view -- 1", r#""--""#),
            ("pr comment 1 --body -", "never allowed"),
            ("pr view", "needs a number"),
            ("pr view 1 2", "one argument too many"),
            ("pr list --repo", "needs a value"),
            ("pr list --repo ../r", "OWNER/NAME"),
            ("pr list --limit 201", "1 to 200"),
            ("pr list --search a\nb", r#""a\nb" for --search has a control character"#),
            ("pr comment 1 --body a\rb", "control character"),
            (&format!("pr list --search {}", "x".repeat(4097)), "over 4 KiB"),
            (&format!("pr comment 1 --body {}", "x".repeat(65537)), "over 64 KiB"),
            (&format!("pr list{}", " --label=a".repeat(31)), "1 to 32"),
        ] {
            let refusal = gh(legacy, line).refused_saying(400, saying);
            let error = refusal["error"].as_str().unwrap();
            assert_has(legacy.world.agent.log(), &format!("gh refused: {error}\n"));
        }
        for args in [json!([]), json!("pr list"), json!(["pr", 1]), Value::Null] {
            legacy.call("exec.gh", json!({ "args": args })).refused_saying(400, "");
        }
        assert!(!legacy.world.agent.path("ran").exists());
        gh(legacy, &format!("pr list{}", " --label=a".repeat(30))).ok();

        fs::remove_file(legacy.world.agent.path("bin/gh")).unwrap();
        gh(legacy, "repo delete").refused_saying(400, "repo delete");
        gh(legacy, "pr list").refused(502, "gh not found on PATH");
    });
}

#[test]
fn a_failing_gh_is_a_success_and_each_output_is_cut_at_one_mebibyte() {
    on_every_transport(prepare, |legacy| {
        let run = |script: &str, line| {
            legacy.world.agent.fake("gh", script);
            gh(legacy, line).ok()
        };
        let failed =
            json!({ "ok": true, "code": 4, "stdout": "a\n", "stderr": "b\n", "truncated": false });
        assert_eq!(run("echo a; echo b >&2; exit 4", "pr list"), failed);
        assert_eq!(run("echo a; echo b >&2; exit 4", "api users/a --jq .a"), failed);
        for (script, cut) in [("seq 300000", "stdout"), ("seq 300000 >&2", "stderr")] {
            let ran = run(script, "pr list");
            assert_eq!(
                (ran[cut].as_str().unwrap().len(), &ran["truncated"]),
                (1 << 20, &json!(true))
            );
        }
        legacy.world.agent.fake("gh", "head -c 17000000 /dev/zero");
        gh(legacy, "api users/a --jq .a").refused_saying(502, "over 16 MiB");
    });
}

#[test]
fn the_gh_that_gets_the_filter_has_none_of_the_agents_environment() {
    on_every_transport(
        |agent| {
            let record = agent.path("runs");
            agent.fake("gh", &format!(r#"echo "$* $GH_TOKEN $OTHER;" >> {record:?}; echo {{}}"#));
            agent.home.set("GH_TOKEN", "owners-token");
            agent.home.set("OTHER", "owners-other");
        },
        |legacy| {
            gh(legacy, "api rate_limit --jq $ENV.GH_TOKEN").ok();
            let runs = read(legacy.world.agent.path("runs"));
            let (fetch, filter) = runs.split_once(";\n").unwrap();
            assert_eq!(fetch, "api rate_limit --jq=. owners-token owners-other");
            assert!(filter.contains("$ENV.GH_TOKEN") && !filter.contains("owners"), "{filter}");
        },
    );
}
