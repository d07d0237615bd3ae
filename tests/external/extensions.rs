//! An official reference server, Playwright's server with a real browser, and the example.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use serde_json::{Value, json};

use crate::{
    rerun::offline,
    support::{McpClient, World, assert_has, copy_tree, files},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Adds a server from `node_modules`, and has the console grant it.
fn add(world: &World, name: &str, script: &str, flags: &[&str]) {
    let node = format!("{ROOT}/target/tools/node/bin/node");
    let script = format!("{ROOT}/target/tools/runtimes/node_modules/{script}");
    world.agent.run(&[&["extension", "add", name, "--", &node, &script], flags].concat()).ok();
    world.console.cli(&["grant", "box", &format!("agent.extension.{name}")]).ok();
}

#[track_caller]
fn text(answer: Value) -> String {
    answer["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
}

/// How often `/transfer` has been asked for.
static TRANSFERS: AtomicUsize = AtomicUsize::new(0);

/// A site whose `/login?user=NAME` sets a cookie for the session, and whose pages say who has that.
fn site() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = |mut stream: std::net::TcpStream| {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let after = |start: &str| {
            head.iter().find_map(|line| line.split_once(start)?.1.split([' ', '&']).next())
        };
        TRANSFERS.fetch_add(after("GET /transfer").is_some().into(), Relaxed);
        let cookie =
            after("GET /login?user=").map(|user| format!("Set-Cookie: user={user}; HttpOnly\r\n"));
        let page = format!(
            "<h1>I am {}</h1><form action=/login><input name=user aria-label=User></form><input type=file>",
            after("Cookie: user=").unwrap_or("nobody")
        );
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nCache-Control: no-store\r\nConnection: close";
        write!(stream, "{head}\r\n{}\r\n{page}", cookie.unwrap_or_default())
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|stream| drop(std::thread::spawn(move || serve(stream))));
    });
    url
}

#[test]
fn the_official_reference_server_is_called_from_the_console() {
    offline(|| {
        let world = World::new();
        add(&world, "everything", "@modelcontextprotocol/server-everything/dist/index.js", &[]);
        assert_has(text(world.call("everything:echo", json!({ "message": "héllo" }))), "héllo");
        assert_has(text(world.call("everything:get-sum", json!({ "a": 2, "b": 40 }))), "42");
        assert_eq!(world.call("everything:get-sum", json!({ "a": "two" }))["code"], "failed");
        let image = world.call("everything:get-tiny-image", json!({}));
        assert!(image["content"].as_array().unwrap().iter().any(|block| block["type"] == "image"));
        let client = McpClient::at(&world.agent.add_token("chat", &[])["console"]);
        assert_has(client.call("everything__get_sum", json!({ "a": 1, "b": 2 })).ok(), "3");
    });
}

#[test]
fn two_conversations_have_separate_logins_that_survive_a_restart() {
    offline(|| {
        let (mut world, site) = (World::new(), site());
        let chromium = format!("--executable-path={ROOT}/target/tools/chromium/bin/chromium");
        // Chromium's own sandbox refuses root.
        add(&world, "browser", "@playwright/mcp/cli.js", &[&chromium, "--no-sandbox"]);
        let browse = |world: &World, conversation: &str, tool: &str, mut input: Value| {
            input["conversation"] = conversation.into();
            world.call(&format!("browser:{tool}"), input)
        };
        let visit = |world: &World, conversation| {
            text(browse(world, conversation, "navigate", json!({ "url": site })));
            text(browse(world, conversation, "snapshot", json!({})))
        };
        for user in ["alice", "bob"] {
            let page = visit(&world, user);
            assert_has(&page, "I am nobody");
            let field =
                page.split_once("textbox \"User\" [ref=").unwrap().1.split_once(']').unwrap().0;
            text(browse(
                &world,
                user,
                "type",
                json!({ "target": field, "text": user, "submit": true }),
            ));
            assert_has(visit(&world, user), &format!("I am {user}"));
        }
        let picture = browse(&world, "bob", "screenshot", json!({}));
        assert!(
            picture["content"].as_array().unwrap().iter().any(|block| block["type"] == "image")
        );

        let file = format!("file://{}", world.agent.write("private.txt", "kept"));
        for (tool, input, code) in [
            ("navigate", json!({ "url": file }), "invalid"),
            ("navigate", json!({ "url": "javascript:alert(1)" }), "invalid"),
            ("tabs", json!({ "action": "new", "url": file }), "invalid"),
            ("snapshot", json!({ "filename": "x" }), "invalid"),
            ("browser_evaluate", json!({ "function": "() => 1" }), "unknown_verb"),
            ("browser_file_upload", json!({}), "unknown_verb"),
        ] {
            assert_eq!(browse(&world, "alice", tool, input)["code"], code, "{tool}");
        }

        text(browse(&world, "bob", "click", json!({ "target": "input[type=file]" })));
        text(browse(&world, "bob", "cancel_upload", json!({})));
        let transfer = json!({ "url": format!("{site}/transfer") });
        text(browse(&world, "bob", "navigate", transfer.clone()));
        text(browse(&world, "bob", "close", json!({})));
        assert_has(visit(&world, "bob"), "I am bob");
        text(browse(&world, "alice", "navigate", transfer));

        world.agent.kill();
        world.agent.await_no_job_processes();
        world.agent.start();
        for user in ["alice", "bob"] {
            assert_has(visit(&world, user), &format!("I am {user}"));
        }
        assert_eq!(TRANSFERS.load(Relaxed), 2, "a page was loaded again");
        world.agent.run(&["extension", "remove", "browser"]).ok();
        assert_eq!(files(&world.agent.state().join("desks")), Vec::<std::path::PathBuf>::new());
        world.agent.await_no_job_processes();
    });
}

#[test]
fn the_example_works_as_it_is_shipped() {
    offline(|| {
        let world = World::new();
        let folder = world.agent.path(".config/ac-agent/extensions");
        std::fs::create_dir(&folder).unwrap();
        copy_tree(format!("{ROOT}/docs/extensions/example").as_ref(), &folder.join("notes"));
        let extension =
            |args: &[&str]| world.agent.run(&[&["extension"], args].concat()).ok().out();
        extension(&["enable", "notes"]);
        extension(&["call", "notes:add", r#"{"note": "买牛奶 today"}"#]);
        assert_eq!(extension(&["call", "notes:search", r#"{"word": "TODAY"}"#]), "买牛奶 today\n");
        assert_has(world.agent.run(&["schedule", "list"]).ok().out(), "standup");
    });
}
