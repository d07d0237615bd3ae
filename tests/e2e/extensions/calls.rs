use serde_json::json;

use super::{SERVER, await_calls, calls_of, echo, machine, starts, text, write};
use crate::support::{McpClient, World, assert_has, is_alive, wait_until};

#[test]
fn a_server_becomes_verbs_under_grants_policy_masking_and_audit() {
    let world = World::with(
        "env.SHARED_TOKEN = 'made-up-shared-secret'\nenv.KEPT_TOKEN = 'made-up-kept-secret'",
    );
    world.agent.write("tools/server.sh", SERVER);
    let add = ["extension", "add", "Demo", "--env", "SHARED_TOKEN", "--", "sh", "tools/server.sh"];
    assert_has(world.agent.run(&add).ok().out(), "demo:echo");
    assert_eq!(world.call("demo:echo", json!({}))["code"], "not_granted");
    wait_until("the console to be offered it", || {
        world.console.machines()[0].to_string().contains("agent.extension.demo")
    });
    world.console.cli(&["grant", "box", "agent.extension.demo"]).ok();
    assert_eq!(starts(&world).len(), 1, "nothing has used it yet");

    assert_eq!(echo(&world), "one hi");
    let environment = text(world.call("demo:env", json!({})));
    assert_has(&environment, "SHARED_TOKEN=*** ");
    assert!(!environment.contains("KEPT_TOKEN") && !environment.contains("AC_AGENT_PORT"));
    let failed = world.call("demo:fail", json!({}));
    assert_eq!((&failed["code"], &failed["error"]), (&json!("failed"), &json!("no such luck")));
    assert_eq!(starts(&world).len(), 2);
    assert_has(world.agent.run(&["audit"]).ok().out(), "demo:echo");
    assert_eq!(
        world.call("extensions.list", json!({}))["extensions"][0]["verbs"][0]["name"],
        "demo:echo"
    );
    assert_eq!(
        world.agent.run(&["extension", "call", "demo:echo", r#"{"text":"you"}"#]).ok().out(),
        "one you\n"
    );

    let client = |name, flags| McpClient::at(&world.agent.add_token(name, flags)["local"]);
    let (chat, reader) = (client("chat", &[]), client("reader", &["--read-only"]));
    assert_eq!(chat.call("demo__echo", json!({ "text": "you" })).ok(), "one you");
    chat.call("demo__echo", json!({ "txt": "you" })).fails("unknown field");
    reader.call("demo__echo", json!({})).fails("read-only");

    world.agent.run(&["policy", "deny", "agent.extension.demo"]).ok();
    assert_eq!(world.call("demo:echo", json!({}))["code"], "policy");
    world.agent.run(&["extension", "disable", "demo"]).ok();
    assert_eq!(world.call("demo:echo", json!({}))["code"], "unknown_verb");
    world.agent.run(&["extension", "call", "demo:echo"]).fails(1, "no enabled extension");
    world.agent.await_no_job_processes();
    world.agent.run(&["extension", "enable", "demo"]).ok();
    assert_eq!(echo(&world), "one hi");
    world.agent.run(&["extension", "remove", "demo"]).ok();
    assert_eq!(world.agent.run(&["extension", "list", "--json"]).ok().json(), json!([]));
    assert!(!world.agent.run(&["policy"]).ok().out().contains("agent.extension.demo"));
    world.agent.await_no_job_processes();
}

#[test]
fn a_tool_runs_once_for_each_id_unless_the_manifest_says_that_it_is_safe() {
    let mut world = machine("", "idle = '200ms'\ntools.where.replay_safe = true");
    let send =
        |world: &World, verb, id| world.console.cli(&["call", "box", verb, "--id", id]).json();
    for id in ["first", "first"] {
        send(&world, "demo:echo", id);
    }
    assert_eq!(calls_of(&world, "echo"), 1);
    let idle = starts(&world)[1];
    wait_until("the idle server to stop", || !is_alive(idle));

    let cut_off = world.console.spawn(&["console", "call", "box", "demo:wait"]);
    await_calls(&world, "wait", 1);
    world.agent.restart();
    assert_eq!(cut_off.finish().json()["code"], "outcome_unknown");
    assert_eq!(calls_of(&world, "wait"), 1);

    write(&world, SERVER, "tools.wait.replay_safe = true");
    world.agent.run(&["extension", "reload", "--trust"]).ok();
    let resent = world.console.spawn(&["console", "call", "box", "demo:wait"]);
    await_calls(&world, "wait", 2);
    world.agent.restart();
    await_calls(&world, "wait", 3);
    world.agent.write("go", "");
    assert_eq!(text(resent.finish().ok().json()), "one");
}

#[test]
fn each_conversation_has_its_own_server_and_makes_one_call_at_a_time() {
    let manifest = "per_conversation = true\nonly_listed = true\n[tools]\nwhere = {}\nwait = {}\n\
                    open = { from = 'echo', arguments = ['url'], urls = ['url'] }";
    let world = machine("", manifest);
    let place = |input| text(world.call("demo:where", input));
    let [a, b, unnamed] =
        [json!({ "conversation": "a" }), json!({ "conversation": "b" }), json!({})].map(place);
    assert_eq!(place(json!({ "conversation": "a" })), a);
    let token = McpClient::at(&world.agent.add_token("chat", &[])["local"]);
    let tokens = token.call("demo__where", json!({})).ok();
    assert_eq!(std::collections::BTreeSet::from([&a, &b, &unnamed, &tokens]).len(), 4);
    token.call("demo__where", json!({ "conversation": "a" })).fails("conversation");
    assert_eq!(world.call("demo:where", json!({ "conversation": "../b" }))["code"], "invalid");

    let in_a =
        |verb| world.console.spawn(&["console", "call", "box", verb, r#"{"conversation":"a"}"#]);
    let (first, mut second) =
        (in_a("demo:wait"), (await_calls(&world, "wait", 1), in_a("demo:where")).1);
    assert_eq!(place(json!({ "conversation": "b" })), b);
    assert!(!second.has_exited());
    world.agent.write("go", "");
    assert_eq!(
        (text(first.finish().json()), text(second.finish().json())),
        ("one".into(), a.clone())
    );

    assert_eq!(world.call("demo:echo", json!({}))["code"], "unknown_verb");
    assert_eq!(world.call("demo:open", json!({ "url": "https://example.invalid/" }))["ok"], true);
    for input in [
        json!({ "url": "file:///x" }),
        json!({ "url": "http://a:b@x/" }),
        json!({ "url": 1 }),
        json!({ "text": "x" }),
    ] {
        assert_eq!(world.call("demo:open", input)["code"], "invalid");
    }

    let servers = starts(&world);
    world.call("extensions.forget", json!({ "extension": "demo", "conversation": "a" }));
    assert!(!is_alive(servers[1]) && !std::path::Path::new(&a).exists());
    world.agent.run(&["token", "revoke", "chat"]).ok();
    wait_until("the token's server to stop", || !is_alive(servers[4]));
    assert!(is_alive(servers[2]) && !std::path::Path::new(&tokens).exists());
    world.console.cli(&["revoke", "box"]).ok();
    world.agent.await_no_job_processes();
}

#[test]
fn a_manifest_s_schedules_fire_as_jobs_and_its_runs_happen_once() {
    let declared = "[[schedules]]\nid = 'often'\nevery = '1s'\ntool = 'echo'\ninput.text = 'tick'\nreport = true\n\
                    [[schedules]]\nid = 'rarely'\nevery = '300d'\ntool = 'where'\n";
    let run = "[[runs]]\nid = 'trial'\nschedule = 'rarely'\nat = 'now'\n";
    let mut world =
        machine("policy.max_permission = 'workspace_write'", &format!("{declared}{run}"));
    let reported = crate::support::wait_for("a firing to reach the console", || {
        let jobs = world.console.cli(&["jobs", "--json"]).ok().json();
        jobs.as_array()?.iter().find(|job| job["status"] == "done").cloned()
    });
    assert_eq!(world.follow(reported["id"].as_str().unwrap()).out(), "one tick\n");
    await_calls(&world, "where", 1);

    let rarely =
        |world: &World| world.agent.run(&["schedule", "show", "extension:demo:rarely", "--json"]);
    let deadline = |world: &World| {
        rarely(world).ok().out().lines().find(|it| it.contains("nextAt")).unwrap().to_owned()
    };
    let before = deadline(&world);
    for manifest in
        [declared.to_owned(), format!("{declared}{run}{}", run.replace("trial", "again"))]
    {
        write(&world, SERVER, &manifest);
        world.agent.run(&["extension", "reload", "--trust"]).ok();
    }
    await_calls(&world, "where", 2);
    world.agent.restart();
    let ticks = calls_of(&world, "echo");
    wait_until("more firings", || calls_of(&world, "echo") > ticks + 1);
    assert_eq!((calls_of(&world, "where"), deadline(&world)), (2, before));

    world.agent.run(&["extension", "disable", "demo"]).ok();
    wait_until("its schedules to go", || !rarely(&world).0.status.success());
}

#[test]
fn calls_that_wait_their_turn_do_not_outlast_the_extension_and_servers_are_few() {
    let world = machine("", "per_conversation = true");
    let wait_in = |conversation: usize| {
        let input = json!({ "conversation": conversation.to_string() }).to_string();
        world.console.spawn(&["console", "call", "box", "demo:wait", &input])
    };
    let begun: Vec<_> = (0..8).map(wait_in).collect();
    await_calls(&world, "wait", 8);
    let (queued, ninth) = (wait_in(0), wait_in(8));
    assert_eq!(ninth.finish().json()["code"], "busy");
    let removal = world.agent.spawn(&["extension", "remove", "demo"]);
    wait_until("it to be off", || {
        world.call("extensions.list", json!({}))["extensions"] == json!([])
    });
    world.agent.write("go", "");
    assert_eq!(queued.finish().json()["code"], "not_found");
    begun.into_iter().for_each(|call| assert_eq!(text(call.finish().json()), "one"));
    removal.finish().ok();
    assert!(!starts(&world).into_iter().any(is_alive));
    assert_eq!(calls_of(&world, "wait"), 8);
}
