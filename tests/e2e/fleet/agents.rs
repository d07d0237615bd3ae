//! Named agents: saving them, and what their jobs carry.

use serde_json::{Value, json};

use super::{
    ApiClient, cli, column,
    fake_machine::{FakeMachine, input},
};
use crate::support::{Console, assert_has, read};

const SAVED: &str =
    "--runtime claude --model big --system-prompt Review --permission workspace_write";

/// A console with the agent `rev`, which has the skill `app/lint` on `box`.
fn with_reviewer() -> (Console, FakeMachine) {
    let console = Console::new(&[]);
    let mut machine = FakeMachine::new(&console, "box");
    cli(&console, &format!("agent add Rev {SAVED}")).ok();
    cli(&console, "agent bind REV box app/lint").ok();
    machine.take("skills.bind");
    (console, machine)
}

/// Starts a job by the API, which does not wait for a refusal as `--detach` does.
fn start(console: &Console, id: &str, body: Value) -> u16 {
    let request = json!({ "id": id, "verb": "jobs.start", "agent": "rev", "body": body });
    ApiClient::owner(console).post("machines/box/requests", request).status
}

fn run(console: &Console, machine: &mut FakeMachine, flags: &str) -> Value {
    let words = format!("console run --detach --prompt go {flags}");
    let run = console.spawn(&Vec::from_iter(words.split_whitespace()));
    let spec = machine.take("jobs.start");
    run.finish().ok();
    spec
}

fn saved_spec() -> Value {
    json!({
        "runtime": "claude", "model": "big", "systemPrompt": "Review", "permission": "workspace_write",
        "prompt": "go", "agent": { "name": "rev", "skills": [{ "repo": "app", "name": "lint" }] },
    })
}

#[test]
fn an_agent_is_saved_under_one_name_in_any_case_and_outlasts_a_restart() {
    let mut console = Console::new(&[]);
    assert_eq!(cli(&console, &format!("agent add Rev {SAVED}")).ok().out(), "Saved rev.\n");
    cli(&console, "agent add REV --runtime codex").fails(1, "--replace");
    console.kill();
    console.start();
    assert_has(
        cli(&console, "agent list").ok().out(),
        "rev   claude   big    workspace_write  Review",
    );
    assert_has(cli(&console, "agent show rEv").ok().out(), "workspace_write\n\nReview\n");
    cli(&console, "agent add REV --runtime Codex --replace").ok();
    assert_eq!(
        cli(&console, "agent list --json").ok().json(),
        json!([{ "name": "rev", "runtime": "codex", "model": null, "systemPrompt": null, "permission": null }])
    );
    assert_eq!(cli(&console, "agent remove Rev --json").ok().json()["name"], "rev");
    for action in ["show", "remove"] {
        cli(&console, &format!("agent {action} rev")).fails(1, "there is no agent rev");
    }
    let deeds = column(&cli(&console, "activity --json").ok().json(), "what");
    assert_eq!(deeds, ["agent.removed", "agent.replaced", "agent.added"]);
}

#[test]
fn a_prompt_file_is_the_same_from_any_editor() {
    let console = Console::new(&[]);
    for text in ["审查\n\tit", "审查\n\tit\n", "\u{feff}审查\r\n\tit\r\n"] {
        let file = console.write("prompt.md", text);
        let add =
            format!("agent add a --runtime claude --replace --json --system-prompt-file {file}");
        assert_eq!(cli(&console, &add).ok().json()["systemPrompt"], "审查\n\tit", "{text:?}");
    }
}

#[test]
fn agents_are_bounded_in_number_and_size() {
    let console = Console::new(&[]);
    let owner = ApiClient::owner(&console);
    let save = |name: &str, field: &str, value: String| {
        let mut agent = json!({ "name": name, "runtime": "claude", "replace": true });
        agent[field] = value.into();
        owner.post("agents", agent).status
    };
    assert_eq!(save("a0", "systemPrompt", "\x01".repeat(32 << 10)), 200);
    assert_eq!(save("a0", "systemPrompt", "x".repeat((32 << 10) + 1)), 413);
    for (field, value) in [
        ("name", "x".repeat(65)),
        ("name", "../x".into()),
        ("runtime", " ".into()),
        ("model", "x".repeat(201)),
        ("model", "a\nb".into()),
        ("systemPrompt", "a\0b".into()),
    ] {
        assert_eq!(save("a0", field, value), 400, "{field}");
    }
    (1..100).for_each(|n| assert_eq!(save(&format!("a{n}"), "model", "m".into()), 200));
    assert_eq!(["a100", "a1"].map(|name| save(name, "model", "m".into())), [413, 200]);
}

#[test]
fn a_job_carries_the_saved_settings_unless_a_flag_says_otherwise() {
    let (console, mut machine) = with_reviewer();
    assert_eq!(run(&console, &mut machine, "box --agent REV --id j"), saved_spec());
    assert_has(cli(&console, "job j").ok().out(), "\nagent    rev\n");
    assert_has(ApiClient::owner(&console).sign_in().get("job?id=j").text(), "agents?agent=rev");

    let flags = "box --agent rev --model small --system-prompt Mine --permission read_only";
    let spec = run(&console, &mut machine, flags);
    assert_eq!(
        [&spec["model"], &spec["systemPrompt"], &spec["permission"]],
        ["small", "Mine", "read_only"]
    );
    let spec = run(&console, &mut machine, "box --agent rev --runtime codex");
    assert_eq!(json!([spec["runtime"], spec["model"]]), json!(["codex", null]));

    cli(&console, "run box --agent other --prompt go").fails(125, "there is no agent other");
    assert_has(cli(&console, "run box --agent rev -- true").err(), "cannot be used with");
    assert_eq!(start(&console, "command", json!({ "command": ["true"] })), 400);
    let continuation = json!({ "id": "more", "verb": "jobs.start", "body": { "continues": "j" } });
    ApiClient::owner(&console).post("machines/box/requests", continuation);
    assert_eq!(cli(&console, "job more --json").ok().json()["agent"], "rev");
}

#[test]
fn a_dispatch_goes_where_the_agents_runtime_is_with_each_machines_own_skills() {
    let (console, mut machine) = with_reviewer();
    let [mut bare, mut unfit] = ["bare", "unfit"].map(|name| FakeMachine::new(&console, name));
    unfit.offer["runtimes"] = json!([{ "name": "codex" }]);
    unfit.connect(&console);
    let dispatch = "run --label pool --all --id d --agent rev --prompt go --detach --json";
    let placed = cli(&console, dispatch).code(125).json();
    assert_eq!(placed["skipped"], json!({ "unfit": "cannot run claude" }));
    assert_eq!(machine.take("jobs.start"), saved_spec());
    assert_eq!(bare.take("jobs.start")["agent"], json!({ "name": "rev" }));
    cli(&console, "agent remove rev").ok();
    assert_eq!(cli(&console, dispatch).code(125).json(), placed);
    bare.expect_nothing(&console);
}

#[test]
fn a_resend_and_a_repeat_are_the_first_job_whatever_became_of_the_agent() {
    let (console, mut machine) = with_reviewer();
    let go = json!({ "prompt": "go" });
    assert_eq!(start(&console, "j", go.clone()), 200);
    let first = machine.request("jobs.start");
    machine.leave(&console);
    for change in ["agent add rev --runtime codex --replace", "agent remove rev"] {
        cli(&console, change).ok();
        assert_eq!(start(&console, "j", go.clone()), 200);
    }
    assert_eq!(start(&console, "j", json!({ "prompt": "other" })), 409);
    machine.connect(&console);
    machine.take("skills.bind");
    assert_eq!(machine.request("jobs.start").body, first.body);
    machine.expect_nothing(&console);
}

#[test]
fn a_signature_covers_the_agents_settings_and_the_signer_is_shown_them() {
    let (mut console, mut machine) = with_reviewer();
    console.home.set("PATH", format!("{}:/usr/bin:/bin", console.path("bin").display()));
    console.fake("ssh-keygen", "cat > $HOME/signed; echo made-up");
    let words = "run box --id j --agent rev --prompt go --detach --sign-key key";
    let ran = cli(&console, words).ok();
    assert_has(ran.err(), "permission workspace_write, skills app/lint");
    assert_has(ran.err(), "system prompt: Review");
    let request = machine.request("jobs.start");
    assert_eq!(input(&request), saved_spec());
    assert!(read(console.path("signed")).as_bytes().ends_with(&request.body));
    assert!(request.signature.is_some());

    cli(&console, "agent add rev --runtime codex --replace").ok();
    cli(&console, words).fails(125, "rev has changed since");
    machine.expect_nothing(&console);
}

#[test]
fn a_plugin_has_no_way_to_an_agent() {
    let (console, mut machine) = with_reviewer();
    let (plugin, owner) = (ApiClient::new(&console, "ci --plugin ci"), ApiClient::owner(&console));
    let plain = json!({ "runtime": "claude", "prompt": "go" });
    let named = json!({ "runtime": "claude", "prompt": "go", "agent": { "name": "rev" } });
    let by_position = json!([
        [],
        "claude",
        "go",
        null,
        null,
        null,
        false,
        ["rev"],
        null,
        null,
        null,
        null,
        null,
        null,
        null
    ]);
    let requests = "machines/box/requests";
    for (path, mut body) in [
        (requests, json!({ "verb": "jobs.start", "body": plain, "agent": "rev" })),
        (requests, json!({ "verb": "jobs.start", "body": named })),
        (
            requests,
            json!({ "verb": "schedules.add", "body": { "when": { "daily": "09:00" }, "body": named } }),
        ),
        (requests, json!({ "verb": "skills.bind", "body": { "agents": [] } })),
        ("dispatches", json!({ "job": plain, "agent": "rev" })),
        ("dispatches", json!({ "job": named })),
    ] {
        assert_eq!(plugin.post(path, body.clone()).status, 403, "{body}");
        body["plugin"] = "ci".into();
        assert_eq!(owner.post(path, body.clone()).status, 403, "{body}");
    }
    assert_eq!(
        plugin.post(requests, json!({ "verb": "jobs.start", "body": by_position })).status,
        400
    );
    let unreadable = r#"{"verb":"jobs.start","body":{"x":1e999,"agent":{"name":"rev"}}}"#;
    assert_eq!(plugin.send("POST", requests, unreadable).status, 400);
    assert_eq!(plugin.post(requests, json!({ "verb": "jobs.start", "body": plain })).status, 200);
    assert_eq!(machine.take("jobs.start"), plain);
}
