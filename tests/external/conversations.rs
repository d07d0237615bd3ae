//! Conversations with the real Claude Code, in the sandbox.

use serde_json::json;

use crate::{
    coding::{sign_in, with_harness, with_subscription},
    support::{assert_has, wait_for},
};

#[test]
fn a_plan_is_carried_out_and_tested_in_the_sandbox_with_the_agents_own_variables() {
    let settings = "policy.variables = ['TEAM']\nagents.ada.env.TRACKER_TOKEN = 'made-up-tracker'";
    with_harness("claude", settings, |harness| {
        let cli = |words: &str, last: &str| {
            harness.cli(&words.split(' ').chain([last]).collect::<Vec<_>>())
        };
        cli("agent add ada --runtime claude --daily-budget 5 --env", "TEAM=web").ok();
        let first =
            "run box --agent ada --repo app --worktree --permission read_only --id plan --prompt";
        cli(first, "run: touch early").ok();
        let script = "run: echo $TEAM > team; echo is $TRACKER_TOKEN";
        assert_has(
            cli("continue plan --permission workspace_write --prompt", script).ok().out(),
            "is ***",
        );
        assert_eq!(cli("diff plan", "--stat").ok().out(), "+1  -0  team\n");

        let private = harness.world.agent.write("private", "the owner's");
        let tested = cli("run --in plan --id test -- cat team", &private).fails(1, "No such file");
        assert_eq!(tested.out(), "web\n");
        assert_eq!(harness.world.job("test")["sandbox"], "namespaces");
        let spent = cli("conversation plan", "--json").ok().json()["usage"].take();
        assert!(spent["microUsd"].as_u64() > Some(0), "{spent}");
        assert_eq!(spent, cli("usage", "--json").ok().json()["total"]);
        assert_eq!(spent, cli("agent show ada", "--json").ok().json()["today"]);
    });
}

#[test]
fn a_turn_at_a_subscriptions_limit_is_followed_by_one_in_the_same_session() {
    with_subscription("claude", "", |harness| {
        sign_in(harness, 3600);
        let prompt = format!("limit: {}", ac_os::now() / 1000 + 10);
        harness.run("first", "--continue-after-limit=1", &prompt).fails(1, "does so by itself");
        let first = harness.world.job("first");
        let next = wait_for("the next turn's end", || {
            let whole = harness.cli(&["conversation", "first", "--json"]).ok().json();
            let id = whole["latestTurn"].as_str().filter(|id| first["continuedBy"] == *id)?;
            Some(harness.world.job(id))
        });
        assert!(next["startedAt"].as_i64() >= first["error"]["resetsAt"].as_i64());
        let turn = &next["conversation"];
        assert_eq!(
            json!([turn["session"], turn["resumed"]]),
            json!([first["conversation"]["session"], true])
        );
    });
}
