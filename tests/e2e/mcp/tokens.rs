use serde_json::json;

use super::{client, machine, note};
use crate::support::{McpClient, assert_has, files, read, wait_until};

#[test]
fn each_change_to_a_token_applies_to_its_next_call() {
    let world = machine("");
    let session = client(&world, "chat", &[]).0.in_session();
    let set = |flags: &[&str]| world.agent.run(&[&["token", "set", "chat"], flags].concat()).ok();
    let write = json!({ "path": world.agent.path("work/new"), "content": "x" });
    let run = json!({ "command": "echo hi" });

    session.call("write_file", write.clone()).ok();
    for (tool, input) in [("run_command", &run), ("jobs_start", &json!({ "command": ["true"] }))] {
        session.call(tool, input.clone()).fails("no shell");
        assert!(!session.has_tool(tool));
    }
    let later = json!({ "command": "true", "every_seconds": 60 });
    session.call("schedule_command", later).fails("no shell");
    set(&["--shell"]);
    assert!(session.call("run_command", run.clone()).ok().starts_with("hi\n"));

    set(&["--read-only"]);
    session.call("write_file", write.clone()).fails("read-only");
    session.call("run_command", run.clone()).fails("read-only");
    assert!(session.has_tool("read_file") && !session.has_tool("write_file"));

    set(&["--read-only=false", "--scopes", "Shell, read_file"]);
    session.call("read_file", note(&world)).ok();
    session.call("run_command", run).ok();
    session.call("write_file", write).fails("among its scopes");
    session.call("repos_list", json!({})).fails("among its scopes");

    set(&["--deny", "work/note.txt"]);
    session.call("read_file", note(&world)).fails("denied");
    set(&["--deny", "", "--paths", "elsewhere"]);
    session.call("read_file", note(&world)).fails("outside the allowed paths");

    set(&["--paths", "work", "--rpm", "1"]);
    session.call("read_file", note(&world)).ok();
    session.call("read_file", note(&world)).fails("at most 1 requests a minute");

    set(&["--rpm", "0", "--expires", "1s"]);
    wait_until("the token to expire", || session.request("ping", json!({})).status == 401);
    assert_eq!(world.agent.run(&["token", "list", "--json"]).ok().json()[0]["expired"], true);
    set(&["--expires", "never"]);
    session.call("read_file", note(&world)).ok();
}

#[test]
fn tools_that_paths_cannot_restrict_must_be_named() {
    let world = machine("");
    let (client, _) = client(&world, "chat", &["--shell"]);
    let names = || -> Vec<String> {
        client.tools().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    };
    let set = |scopes| world.agent.run(&["token", "set", "chat", "--scopes", scopes]).ok().out();
    let default = names();
    client.call("exec_gh", json!({ "args": [] })).fails("among its scopes");
    let later = json!({ "when": { "daily": "09:00" }, "verb": "exec.gh", "body": { "args": [] } });
    client.call("schedules_add", later).fails("does not have exec_gh among its scopes");

    set("all");
    let added: Vec<_> = names().into_iter().filter(|name| !default.contains(name)).collect();
    let expected = "desktop_open exec_gh publish_mirror scan_context_pressure \
                    scan_memory_footprint scan_subagent_cost scan_toolchain_inventory";
    assert_eq!(added.join(" "), expected);
    assert_has(set("default,exec_gh"), " default, exec_gh\n");
    assert!(client.has_tool("exec_gh") && names().len() == default.len() + 1);
}

#[test]
fn the_policy_is_above_every_token() {
    let world = machine("policy.paths = ['~/work/inner']");
    let (client, _) = client(&world, "chat", &["--shell"]);
    client.call("read_file", note(&world)).fails("outside the allowed paths");
    let inner = world.agent.write("work/inner/a", "a");
    assert_eq!(client.call("read_file", json!({ "path": inner })).ok(), "a");
    client.call("system_info", json!({})).fails("ac-agent policy allow agent.tools.system");
    assert!(!client.has_tool("system_info"));
    for verb in ["update_start", "jobs_approve"] {
        assert!(!client.has_tool(verb));
        assert!(client.call(verb, json!({})).is_error);
    }
    world.agent.run(&["policy", "deny", "agent.tools.filesystem"]).ok();
    client.call("read_file", json!({ "path": inner })).fails("policy does not allow");
}

#[test]
fn a_token_has_only_the_repositories_that_its_paths_reach() {
    let world = machine("");
    for repo in ["repos/open", "repos/shut"] {
        assert!(world.agent.program("git").args(["init", "-q", repo]).status().unwrap().success());
    }
    let issued = world.agent.add_token("chat", &["--shell", "--deny", "repos/shut"]);
    assert_eq!(issued["allowedPaths"].as_array().unwrap().len(), 2);
    let client = McpClient::at(&issued["local"]);
    let listed = client.call("repos_list", json!({})).fields();
    assert_eq!((&listed["repos"][0]["name"], &listed["repos"][1]), (&json!("open"), &json!(null)));
    client.call("jobs_start", json!({ "command": ["true"], "repo": "shut" })).fails("no such repo");
}

#[test]
fn a_secret_is_neither_stored_nor_logged() {
    let mut world = machine("");
    world.agent.home.set("AC_AGENT_LOG", "trace");
    world.agent.restart();
    world.agent.await_link("connected");
    let (client, issued) = client(&world, "chat", &["--shell"]);
    let secret = issued["token"].as_str().unwrap();
    for client in [client.in_session(), McpClient::at(&issued["console"])] {
        client.call("read_file", note(&world)).ok();
        client.call("read_file", json!({ "path": secret })).fails("not an absolute path");
    }
    let commands = [&["token", "show", "chat"][..], &["token", "list", "--json"], &["audit"]];
    let mut seen: Vec<_> = commands.map(|args| world.agent.run(args).ok().out()).into();
    assert_has(&seen[2], "token.added");
    seen.extend([world.agent.log(), world.console.log()]);
    let stored = [world.agent.state(), world.console.path("data")].map(|dir| files(&dir)).concat();
    let bytes = stored.iter().flat_map(std::fs::read);
    seen.extend(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    assert!(!seen.concat().contains(&secret[4..]));
}

#[test]
fn revoking_a_token_drops_its_queued_jobs_and_its_schedules() {
    let mut world = machine("jobs.max_running = 1");
    world.detach("blocker", "until [ -e $HOME/go ]; do sleep 0.05; done");
    world.await_status("blocker", "running");
    let marker = world.agent.path("work/ran");
    let jobs = ["online", "offline", "narrowed"].map(|name| {
        let (client, _) = client(&world, name, &["--shell"]);
        client.call("schedule_command", json!({ "command": "true", "every_seconds": 60 })).ok();
        client.call("jobs_start", json!({ "command": ["touch", marker] })).fields()["job"]["id"]
            .take()
    });
    world.agent.run(&["token", "revoke", "online"]).ok();
    world.agent.run(&["token", "set", "narrowed", "--shell=false"]).ok();
    assert_eq!(
        world.agent.run(&["schedule", "list", "--json"]).ok().out().matches("\"id\"").count(),
        2
    );
    world.agent.kill();
    world.agent.run(&["token", "revoke", "offline"]).ok();
    world.agent.start();
    world.agent.write("go", "");
    for id in &jobs {
        let show =
            || world.agent.run(&["jobs", "show", id.as_str().unwrap(), "--json"]).ok().json();
        wait_until("the job to end", || !show()["endedAt"].is_null());
        assert_ne!(show()["status"], "done");
    }
    assert!(!marker.exists());
    wait_until("the schedules to go", || {
        world.agent.run(&["schedule", "list", "--json"]).ok().out().matches("\"id\"").count() == 1
    });
}

#[test]
fn mistakes_at_the_command_line_are_named() {
    let world = machine("");
    let added = world.agent.run(&["token", "add", "chat"]).ok();
    assert_has(added.err(), "agent.tools.sqlite");
    assert_has(added.out(), "mcpServers");
    let before = read(world.agent.state().join("tokens.json"));
    for (args, saying) in [
        (&["add", "CHAT"][..], "already a token"),
        (&["add", "b", "--scopes", "filesystm"], "filesystem"),
        (&["set", "chat", "--shell", "--expires", "2020-01-01"], "has passed"),
        (&["set", "chat", "--expires", "soon"], "30d"),
        (&["rotate", "nobody"], "token list"),
    ] {
        world.agent.run(&[&["token"], args].concat()).fails(1, saying);
    }
    assert_eq!(read(world.agent.state().join("tokens.json")), before);
    assert!(!world.agent.run(&["url"]).ok().err().contains("needs a token"));

    world.agent.run(&["policy", "set", "paths", "open"]).ok();
    let advice = |path| world.agent.run(&["token", "set", "chat", "--paths", path]).ok().err();
    assert_has(advice("shut"), "shut stays out of reach");
    assert!(!advice("open/inner").contains("out of reach"));
}

#[test]
fn a_link_can_neither_widen_a_token_s_paths_nor_lift_its_denial() {
    let world = machine("");
    let secret = world.agent.write("outside/secret", "x");
    let key = world.agent.write("work/real/key", "x");
    let link = |target, name| {
        std::os::unix::fs::symlink(world.agent.path(target), world.agent.path(name)).unwrap()
    };
    link("work/real", "work/current");
    let (client, _) = client(&world, "chat", &["--paths", "work/app", "--deny", "work/current"]);
    link("outside", "work/app");
    std::fs::remove_file(world.agent.path("work/current")).unwrap();
    client.call("read_file", json!({ "path": secret })).fails("outside the allowed paths");
    client.call("read_file", json!({ "path": key })).fails("denied");

    world.agent.configure(
        "policy.allow = ['agent.tools.filesystem']\npolicy.paths = ['~/work', '~/work/app']",
    );
    world.console.cli(&["grant", "box", "agent.tools.filesystem"]).ok();
    assert_eq!(world.call_tool("read_file", note(&world))["ok"], true);
    assert_eq!(world.call_tool("read_file", json!({ "path": secret }))["code"], "policy");
}

#[test]
fn writing_files_is_no_way_to_have_git_run_one() {
    let world = machine("");
    let set_up = "git init -q repos/app; cd repos/app; git config filter.x.clean ./clean.sh";
    world.agent.home.start(world.agent.program("sh").args(["-ec", set_up])).finish().ok();
    let (client, _) = client(&world, "chat", &["--paths", "repos/app"]);
    client.call("repos_status", json!({ "name": "app" })).fails("filter.x.clean");

    let write = |name: &str| {
        client.call("write_file", json!({ "path": format!("~/work/bare/{name}"), "content": "" }))
    };
    for name in ["config", "objects/x", "refs/x"] {
        write(name).ok();
    }
    write("HEAD").fails("bare repository");
}
