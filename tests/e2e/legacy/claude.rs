//! `exec/claude` and `/v1/jobs`, with a script in Claude Code's place.

use serde_json::{Value, json};

use crate::support::{
    Agent, Answer, Incoming, Legacy, Transport, on_both_http_transports, on_every_transport, read,
    wait_for,
};

/// A `claude` that records how it was started, and runs its prompt as a script.
fn prepare(agent: &mut Agent) {
    agent.write("repos/app/.git", "");
    agent.fake("claude", r#"echo "$PWD: $*" > "$HOME/started"; eval "$(cat)""#);
}

fn start(legacy: &Legacy, prompt: &str) -> String {
    start_with(legacy, json!({ "repo": "app", "prompt": prompt }))
}

fn start_with(legacy: &Legacy, input: Value) -> String {
    let answer = legacy.call("exec.claude", input).accepted();
    assert_eq!(answer, json!({ "ok": true, "jobId": answer["jobId"] }));
    answer["jobId"].as_str().unwrap().into()
}

fn get(legacy: &Legacy, id: &str) -> Value {
    legacy.call("jobs.get", json!({ "id": id })).ok()["job"].take()
}

fn ended(legacy: &Legacy, id: &str) -> Value {
    wait_for("the job to end", || Some(get(legacy, id)).filter(|job| job["status"] != "running"))
}

fn events(legacy: &Legacy, id: &str, headers: &[(&str, &str)]) -> Incoming {
    legacy.as_plugin(&format!("GET /v1/jobs/{id}/events"), headers, b"")
}

fn line(id: usize, text: &str) -> String {
    format!("id: {id}\nevent: line\ndata: {}", json!(text))
}

fn done(status: &str, code: Value) -> String {
    format!("event: done\ndata: {}", json!({ "status": status, "exitCode": code }))
}

#[test]
fn claude_runs_in_the_repository_with_its_prompt_on_stdin() {
    on_every_transport(prepare, |legacy| {
        let repo = legacy.world.agent.path("repos/app").display().to_string();
        let job = ended(legacy, &start(legacy, "exit 0"));
        let started = || read(legacy.world.agent.path("started"));
        let own_settings = "--setting-sources user";
        assert_eq!(
            started(),
            format!("{repo}: -p --permission-mode plan --add-dir {repo} {own_settings}\n")
        );
        let view =
            ["kind", "label", "status", "exitCode", "repo", "permissionMode"].map(|key| &job[key]);
        assert_eq!(json!(view), json!(["claude", "claude exit 0", "done", 0, "app", "plan"]));
        assert!(job["startedAt"].as_i64().unwrap() <= job["endedAt"].as_i64().unwrap());

        let input = json!({ "repo": "app", "prompt": "exit\t3\n", "permissionMode": "acceptEdits", "model": "opus-4.1" });
        let job = ended(legacy, &start_with(legacy, input));
        assert_eq!(
            started(),
            format!(
                "{repo}: -p --permission-mode acceptEdits --add-dir {repo} --model opus-4.1 {own_settings}\n"
            )
        );
        assert_eq!((&job["status"], &job["exitCode"]), (&json!("failed"), &json!(3)));
    });
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    on_every_transport(prepare, |legacy| {
        let call = |field: &str, value: Value| {
            let mut input = json!({ "repo": "app", "prompt": "true" });
            input[field] = value;
            legacy.call("exec.claude", input)
        };
        call("repo", json!("../app")).refused(404, "no such repo");
        call("prompt", json!("")).refused_saying(400, "prompt");
        call("permissionMode", json!("default")).refused_saying(400, "bypassPermissions");
        assert_eq!(legacy.call("jobs.list", json!({})).ok()["jobs"], json!([]));
        ended(legacy, &start(legacy, &"#".repeat(8192)));
        std::fs::remove_file(legacy.world.agent.path("bin/claude")).unwrap();
        call("model", json!("opus")).refused(502, "claude not found on PATH");
    });
}

#[test]
fn a_fifth_job_is_refused_and_finished_jobs_are_cleared() {
    on_every_transport(prepare, |legacy| {
        let mut ids =
            ["a", "b", "b", "b"].map(|barrier| start(legacy, &format!("hold {barrier}"))).to_vec();
        legacy
            .call("exec.claude", json!({ "repo": "app", "prompt": "true" }))
            .refused(429, "too many running jobs");
        legacy.world.agent.release("a");
        ended(legacy, &ids[0]);
        ids.push(start(legacy, "hold b"));
        ids.reverse();
        let listed = || -> Vec<String> {
            let jobs = legacy.call("jobs.list", json!({})).ok()["jobs"].take();
            jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().into()).collect()
        };
        assert_eq!(listed(), ids);
        // Over the socket, a job stays until the console has its result.
        let cleared = wait_for("a job to be cleared", || {
            Some(legacy.call("jobs.clear-finished", json!({})).ok()).filter(|it| it["cleared"] != 0)
        });
        assert_eq!(cleared, json!({ "ok": true, "cleared": 1 }));
        let gone = ids.pop().unwrap();
        assert_eq!(listed(), ids);
        for id in [&*gone, "unknown", "not an id"] {
            legacy.call("jobs.get", json!({ "id": id })).refused(404, "no such job");
        }
    });
}

#[test]
fn events_are_whole_lines_live_and_replayed_and_from_the_last_event_id() {
    on_both_http_transports(prepare, |legacy| {
        let id = start(
            legacy,
            r#"printf 'one\r\n\nt\303'; hold a; echo warning >&2; hold b; printf '\251 "q"\nlast'; exit 2"#,
        );
        let mut live = events(legacy, &id, &[]);
        assert_eq!([live.event().unwrap(), live.event().unwrap()], [line(0, "one"), line(1, "")]);
        legacy.world.agent.release("a");
        assert_eq!(live.event().unwrap(), line(2, "warning"));
        legacy.world.agent.release("b");
        let rest = [line(3, "té \"q\""), line(4, "last"), done("failed", json!(2))];
        assert_eq!(live.events(), rest);
        assert_eq!(events(legacy, &id, &[]).events().len(), 6);
        assert_eq!(events(legacy, &id, &[("last-event-id", "2")]).events(), rest);
        Answer::from(events(legacy, "unknown", &[])).refused(404, "no such job");
        legacy.push_grants(json!(1), &[]).ok();
        Answer::from(events(legacy, &id, &[])).refused_saying(403, "agent.exec.claude");
    });
}

#[test]
fn a_job_and_its_events_survive_a_killed_agent() {
    on_both_http_transports(prepare, |legacy| {
        let id = start(legacy, "echo before; hold go; echo after");
        let mut live = events(legacy, &id, &[]);
        assert_eq!(live.event().unwrap(), line(0, "before"));
        legacy.restart();
        assert_eq!(live.event(), None);
        assert_eq!(get(legacy, &id)["status"], "running");
        legacy.world.agent.release("go");
        assert_eq!(
            events(legacy, &id, &[("last-event-id", "0")]).events(),
            [line(1, "after"), done("done", json!(0))]
        );
    });
}

#[test]
fn lines_keep_their_positions_after_earlier_ones_have_aged_out() {
    let legacy = Legacy::new(Transport::Relay, |agent| {
        prepare(agent);
        agent.configure("jobs.keep_output = '64 KiB'");
    });
    let id = start(&legacy, "seq 0 99999");
    ended(&legacy, &id);
    let mut events = events(&legacy, &id, &[]).events();
    assert_eq!(events.pop().unwrap(), done("done", json!(0)));
    assert!((1000..50_000).contains(&events.len()), "{}", events.len());
    // The first that is left may have lost its start.
    for (event, position) in events[1..].iter().rev().zip((0..100_000).rev()) {
        assert_eq!(*event, line(position, &position.to_string()));
    }
}

#[test]
fn a_job_that_the_owner_cancels_reads_as_failed() {
    let legacy = Legacy::new(Transport::Listener, prepare);
    let id = start(&legacy, "echo up; hold never");
    let mut live = events(&legacy, &id, &[]);
    live.event().unwrap();
    legacy.world.agent.run(&["jobs", "cancel", &id]).ok();
    assert_eq!(live.events(), [done("failed", json!(null))]);
    assert_eq!(get(&legacy, &id)["error"]["error"], "the job was cancelled");
    assert_eq!(
        legacy.world.agent.run(&["jobs", "show", &id, "--json"]).json()["status"],
        "cancelled"
    );
}

#[test]
fn max_permission_and_its_default_bind_every_transport() {
    on_every_transport(prepare, |legacy| {
        let mode_under = |policy: &str| {
            legacy.world.agent.write(
                Agent::CONFIG,
                format!("machine = 'box'\njobs.probe_runtimes = false\npolicy.unconfined = 'allow'\n{policy}"),
            );
            let input =
                json!({ "repo": "app", "prompt": "true", "permissionMode": "bypassPermissions" });
            let mode = ended(legacy, &start_with(legacy, input))["permissionMode"]
                .as_str()
                .unwrap()
                .to_owned();
            let started = read(legacy.world.agent.path("started"));
            assert!(started.contains(&format!("--permission-mode {mode} ")), "{started}");
            assert_eq!(started.contains("--setting-sources user"), mode != "bypassPermissions");
            mode
        };
        assert_eq!(mode_under(""), "acceptEdits");
        assert_eq!(mode_under("policy.max_permission = 'full_access'"), "bypassPermissions");
        assert_eq!(mode_under("policy.max_permission = 'read_only'"), "plan");
    });
}

#[test]
fn each_pairing_sees_its_own_jobs_and_the_sockets_stream_to_its_console() {
    let legacy = Legacy::new(Transport::Listener, prepare);
    let (over_rest, world) = (start(&legacy, "echo rest"), &legacy.world);
    let input = r#"{"repo": "app", "prompt": "echo socket"}"#;
    let answer = world.console.cli(&["call", "box", "exec.claude", input, "--id", "j"]).ok().json();
    assert_eq!(answer, json!({ "ok": true, "jobId": "j" }));
    assert_eq!(world.follow("j").ok().out(), "socket\n");
    assert_eq!(world.call("jobs.get", json!({ "id": over_rest }))["code"], "not_found");
    legacy.call("jobs.get", json!({ "id": "j" })).refused(404, "no such job");
    Answer::from(events(&legacy, "j", &[])).refused(404, "no such job");
}

#[test]
fn an_open_event_stream_ends_with_its_token_or_its_grant() {
    for withdraws_grant in [false, true] {
        let legacy = Legacy::new(Transport::Relay, |agent| {
            agent.write("repos/app/.git/HEAD", "");
            agent.fake("claude", "echo before; hold go; echo after");
        });
        let odd = json!({ "repo": "app", "prompt": "p", "permissionMode": { "plan": null } });
        legacy.call("exec.claude", odd).refused_saying(400, "expected a string");
        let id =
            legacy.call("exec.claude", json!({ "repo": "app", "prompt": "p" })).accepted()["jobId"]
                .take();
        let mut stream =
            legacy.as_plugin(&format!("GET /v1/jobs/{}/events", id.as_str().unwrap()), &[], b"");
        assert!(stream.event().unwrap().contains("before"));
        if withdraws_grant {
            legacy.push_grants(json!(2), &[]).ok();
        } else {
            legacy.world.agent.run(&["unpair", "--legacy"]).ok();
        }
        legacy.world.agent.release("go");
        assert_eq!(stream.events(), [""; 0]);
    }
}
