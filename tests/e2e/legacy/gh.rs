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
fn an_allowed_command_reaches_gh_as_it_was_given() {
    on_every_transport(prepare, |legacy| {
        let longest = format!("pr comment 1 --body={}", "\t".repeat(64 << 10));
        for line in [
            "issue comment 7 --repo o/r --body one\n\t$(id)",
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
            ("pr list --search a\nb", r#""a\nb" for --search has a control character"#),
            (&format!("pr comment 1 --body {}", "x".repeat(65537)), "over 64 KiB"),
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
