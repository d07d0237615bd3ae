//! Costs, budgets and a subscription's limits.

use serde_json::{Value, json};

use super::{
    harness::{with_harness, with_subscription},
    subscriptions::sign_in,
};
use crate::support::{assert_has, read};

#[test]
fn claudes_cost_is_its_own_with_the_one_hour_cache() {
    with_harness("claude", "", |harness| {
        harness.run("j", "", "cache: 100000").ok();
        let wire = read(harness.world.agent.path("wire"));
        let mut messages = wire.lines().map(|it| serde_json::from_str::<Value>(&it[2..]).unwrap());
        let own = messages.find_map(|it| it["total_cost_usd"].as_f64()).unwrap();
        let usage = &harness.world.job("j")["conversation"]["usage"];
        assert_eq!(
            [&usage["microUsd"], &usage["cacheWriteTokens"]],
            [(own * 1e6).round() as u64, 100_000]
        );
        // The budget is held to the estimate, which comes first.
        assert_eq!(harness.events("j", "usage")[0]["microUsd"], usage["microUsd"]);
    });
}

#[test]
fn a_budget_that_cannot_be_enforced_is_refused_before_the_model_is_asked() {
    with_harness("codex", "", |harness| {
        for (runtime, flags, code, saying) in [
            ("codex", "--max-cost 1 --model gpt-x", 125, "no price for gpt-x"),
            ("codex", "--max-cost 1", 1, "no price for stub"),
            ("opencode", "--max-cost 1", 1, "no price for stub/m"),
            ("gemini", "--max-tokens 1000", 125, "--max-tool-calls"),
        ] {
            harness.runtime = runtime;
            harness.run(&format!("{runtime}-{code}"), flags, "say: ok").fails(code, saying);
        }
        assert_eq!(harness.requests().len(), 0);

        let agent = &harness.world.agent;
        agent.configure(
            "jobs.login_environment = false\nscans.models.stub = { input = 1, output = 2 }",
        );
        let file = agent.path(".config/opencode/opencode.json");
        let priced = read(&file).replace(r#""m":{}"#, r#""m":{"cost":{"input":1,"output":2}}"#);
        std::fs::write(file, priced).unwrap();
        for runtime in ["codex", "opencode"] {
            harness.runtime = runtime;
            harness.run(runtime, "--max-cost 1", "say: ok").ok();
            assert_eq!(harness.world.job(runtime)["conversation"]["usage"]["microUsd"], 114);
        }
    });
}

#[test]
fn a_call_of_geminis_that_needs_approval_counts_against_the_budget() {
    with_harness("gemini", "", |harness| {
        harness
            .run("j", "--permission workspace_write --max-tool-calls 0", "run: touch made")
            .fails(1, "0 tool calls");
        assert_eq!(harness.events("j", "tool_call").len(), 1);
        assert!(!std::path::Path::new(&harness.in_app("made")).exists());
    });
}

#[test]
fn a_job_that_reaches_a_subscriptions_limit_says_when_it_resets() {
    with_subscription("claude", "", |harness| {
        let reset = ac_os::now() / 1000 + 7200;
        for runtime in ["claude", "codex", "opencode"] {
            harness.runtime = runtime;
            sign_in(harness, 3600);
            let ran = harness
                .run(runtime, "", &format!("limit: {reset}"))
                .fails(1, "the limit resets at 20");
            let error = &harness.world.job(runtime)["error"];
            assert_eq!(error["code"], "rate_limited", "{}", ran.err());
            // OpenCode is told how long to wait, and adds that to its own clock.
            assert!((error["resetsAt"].as_i64().unwrap() - reset * 1000).abs() < 60_000, "{error}");
        }
        harness.runtime = "claude";
        harness.run("allowed", "", "say: ok").ok();
        let used = |it: &Value| json!([it["name"], it["usedPercent"]]);
        let windows: Vec<_> = harness.events("allowed", "limit").iter().map(used).collect();
        assert_eq!(windows, [json!(["five_hour", 25]), json!(["seven_day", 10])]);
        assert_has(harness.cli(&["usage"]).ok().out(), "seven_day");
    });
}

#[test]
fn codex_counts_a_request_once_when_the_next_one_fails() {
    with_subscription("codex", "", |harness| {
        sign_in(harness, 3600);
        harness.run("j", "", &format!("later: {}", ac_os::now() / 1000 + 7200)).fails(1, "resets");
        let reports = read(harness.world.agent.path("wire")).matches("tokenUsage/updated").count();
        assert!(reports > 1, "Codex no longer repeats its report");
        assert_eq!(harness.world.job("j")["conversation"]["usage"]["inputTokens"], 100);
    });
}
