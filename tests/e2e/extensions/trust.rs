use serde_json::json;

use super::{FOLDER, SERVER, await_calls, echo, machine, starts, text, write};
use crate::support::{World, assert_has, files, read};

#[test]
fn changed_files_need_trust_and_a_failed_reload_keeps_the_old_definitions() {
    let mut world = machine("", "");
    let second = SERVER.replace("VERSION=one", "VERSION=two");
    write(&world, &second, "");
    world.agent.run(&["extension", "reload"]).fails(1, "need --trust: server.sh");
    assert_eq!(
        world.agent.run(&["extension", "list", "--json"]).json()[0]["changed"],
        json!(["server.sh"])
    );
    for (server, manifest, saying) in [
        (&*second, "timout = '1s'", "line 2"),
        (&second, "tools.gone.read_only = true", "no tool gone"),
        (&second, "tools.echo.urls = ['link']", "no argument link"),
        (&second, "[[schedules]]\nid = 's'\ncron = 'often'\ntool = 'echo'", "schedule s"),
        ("echo broken >&2", "", "broken"),
    ] {
        write(&world, server, manifest);
        world.agent.run(&["extension", "reload", "--trust"]).fails(1, saying);
    }
    world.agent.restart();
    assert_eq!(echo(&world), "one hi");

    let running = world.console.spawn(&["console", "call", "box", "demo:wait"]);
    await_calls(&world, "wait", 1);
    write(&world, &second, "");
    let manifest = "\u{feff}# Saved on Windows\r\n\r\ncommand = ['sh', 'server.sh']\r\n";
    world.agent.write(&format!("{FOLDER}/extension.toml"), manifest);
    world.agent.run(&["extension", "reload", "demo", "--trust"]).ok();
    assert_eq!(echo(&world), "two hi");
    let before = starts(&world).len();
    world.agent.run(&["extension", "reload"]).ok();
    assert_eq!(echo(&world), "two hi");
    assert_eq!(
        starts(&world).len(),
        before + 2,
        "one server lists the tools, and a new one serves"
    );
    let copies = || {
        let all = files(&world.agent.state().join("trusted-extensions"));
        all.into_iter().filter(|path| path.ends_with("server.sh")).collect::<Vec<_>>()
    };
    assert!(copies().iter().any(|path| read(path) == SERVER), "a call still has the first");
    world.agent.write("go", "");
    assert_eq!(text(running.finish().ok().json()), "one");

    copies().iter().for_each(|path| std::fs::write(path, SERVER).unwrap());
    world.call("demo:crash", json!({}));
    assert_has(world.call("demo:echo", json!({}))["error"].to_string(), "server.sh has changed");
    world.agent.run(&["extension", "enable", "demo"]).ok();
    assert_eq!(echo(&world), "two hi");
}

#[test]
fn a_collision_of_names_is_refused_with_both_sources() {
    let world = machine("", "");
    let server = world.agent.write("server.sh", SERVER);
    let add = |name| world.agent.run(&["extension", "add", name, "--", "sh", &server]);
    assert_has(add("DEMO").fails(1, FOLDER).err(), &server);
    add("a-b").ok();
    assert_has(add("a_b").fails(1, "a-b:echo of").err(), "a_b:echo of");

    write(&world, SERVER, "variables.TOOLS = 'x.y x_y'");
    assert_has(
        world.agent.run(&["extension", "reload", "--trust"]).fails(1, "demo:x.y").err(),
        "demo:x_y",
    );
    world.agent.write(".config/ac-agent/extensions/Demo/extension.toml", "");
    assert_has(
        world.agent.run(&["extension", "enable", "demo"]).fails(1, "extensions/Demo").err(),
        FOLDER,
    );
    assert_eq!(echo(&world), "one hi");
}

#[test]
fn a_proposal_is_inert_until_the_owner_accepts_its_hash_and_enables_it() {
    let world = World::with("policy.allow = ['agent.extensions.propose']");
    let propose = |name: &str, path: &str, server: &str| {
        let files = json!({ "extension.toml": "command = ['./server.sh']", path: server });
        world.call(
            "extensions.propose",
            json!({ "name": name, "description": "A demo", "files": files }),
        )
    };
    for path in ["../x", "/x", ".hidden", "a\\b", "Extension.toml", "extension.toml/x"] {
        assert_eq!(propose("demo", path, "")["code"], "invalid", "{path}");
    }
    assert_eq!(propose("../demo", "x", "")["code"], "invalid");
    let extension = |args: &[&str]| world.agent.run(&[&["extension"], args].concat());

    let stale = propose("demo", "server.sh", "echo \u{202e}\u{3164}\u{1b}[2K")["hash"].take();
    assert_has(extension(&["preview", "demo"]).ok().out(), "| echo ‹U+202E›‹U+3164›‹U+001B›[2K");
    propose("demo", "server.sh", SERVER);
    for decision in ["accept", "reject"] {
        extension(&[decision, "demo", stale.as_str().unwrap()]).fails(1, "not the hash");
    }
    assert_has(extension(&["proposals"]).ok().out(), "A demo");
    extension(&["enable", "demo"]).fails(1, "no extension demo");

    let hash = extension(&["preview", "demo", "--json"]).ok().json()["hash"].take();
    let accept = ["accept", "demo", hash.as_str().unwrap()];
    extension(&accept).ok();
    extension(&accept).fails(1, "no proposal");
    extension(&["reload", "--trust"]).ok();
    assert_eq!(extension(&["list", "--json"]).json()[0]["enabled"], false);
    assert_eq!(world.call("demo:echo", json!({}))["code"], "unknown_verb");
    assert_eq!(propose("demo", "server.sh", "")["code"], "conflict");
    assert!(!world.agent.path("starts").exists());

    extension(&["enable", "demo"]).ok();
    world.console.cli(&["grant", "box", "agent.extension.demo"]).ok();
    assert_eq!(echo(&world), "one hi");
}
