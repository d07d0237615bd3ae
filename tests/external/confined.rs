//! What surrounds a job in the sandbox: its caches, its folders and its warnings.

use std::{fs::File, path::PathBuf};

use serde_json::{Value, json};

use crate::support::{McpClient, World, assert_has, read, wait_for, wait_until};

const CONFINED: [&str; 2] = ["--permission", "workspace_write"];

fn machine(settings: &str) -> World {
    let mut world = World::with(settings);
    world.agent.home.set("AC_AGENT_LANDLOCK_ABI", "99");
    world.agent.restart();
    world.agent.await_link("connected");
    world
}

#[test]
fn full_caches_are_replaced_on_a_busy_machine_and_stay_for_the_jobs_that_use_them() {
    let mut world = machine("retention.max_cache = '1 MiB'");
    let cache_of_a_new_job = |world: &World| {
        let ran = world.attach(&CONFINED, "echo $XDG_CACHE_HOME").finish().ok();
        PathBuf::from(ran.out().trim())
    };
    let stray = PathBuf::from(world.agent.write(".local/state/ac-agent/job-caches/npm/old", ""));
    // A confined job of 3.0.0 could write in that folder, so nothing in it is to be trusted.
    std::os::unix::fs::symlink(world.agent.path(""), stray.ancestors().nth(2).unwrap().join("99"))
        .unwrap();
    let full = cache_of_a_new_job(&world);
    assert!(full.starts_with(world.agent.state()));
    let fill = "mkdir $XDG_CACHE_HOME && cd $XDG_CACHE_HOME && head -c 2000000 /dev/urandom > big";
    let filler = world.attach(&CONFINED, &format!("{fill}; echo filled; hold go; wc -c < big"));
    filler.await_out("filled");
    let fresh =
        wait_for("new caches", || Some(cache_of_a_new_job(&world)).filter(|it| *it != full));
    let keep = "mkdir $XDG_CACHE_HOME; echo kept > $XDG_CACHE_HOME/small; echo up; hold never";
    let other = world.attach(&CONFINED, keep);
    other.await_out("up");

    // The next agent has cleaned up once this has gone.
    world.agent.kill();
    world.agent.write(stray.to_str().unwrap(), "");
    world.agent.start();
    wait_until("what no job uses to go", || !stray.exists());
    world.agent.release("go");
    assert_has(filler.finish().ok().out(), "2000000");
    wait_until("the full caches to go", || !full.exists());
    assert_eq!(read(fresh.join("small")), "kept\n");
}

const SHELL: &str =
    "policy.allow = ['agent.tools.shell']\npolicy.max_permission = 'workspace_write'";

#[test]
fn a_token_with_the_home_folder_writes_in_the_project_of_its_cwd() {
    let world = machine(SHELL);
    let agent = &world.agent;
    for file in [
        "code/app/.git/HEAD",
        "code/app/src/a",
        "notes/2026/a",
        ".local/bin/a",
        "dotfiles/.git/HEAD",
        "dotfiles/bashrc",
        "editor/init",
        "go/bin/tool",
    ] {
        agent.write(file, "");
    }
    for (target, link) in [("dotfiles/bashrc", ".bashrc"), ("editor", ".config/editor")] {
        std::os::unix::fs::symlink(agent.path(target), agent.path(link)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", agent.path("go/bin").display());
    agent.configure(&format!("{SHELL}\nenv.PATH = {path:?}"));
    let client = McpClient::at(&agent.add_token("t", &["--paths", "~", "--shell"])["local"]);
    for (cwd, file, is_written) in [
        ("~/code/app/src", "code/app/new", true),
        ("~/code/app/src", "code/new", false),
        ("~/notes/2026", "notes/2026/new", true),
        ("~/notes/2026", "notes/new", false),
        ("~/dotfiles", "dotfiles/new", false),
        ("~/editor", "editor/new", false),
        ("~/go", "go/bin/new", false),
        ("~/.local/bin", ".local/bin/new", false),
        ("~", "new", false),
    ] {
        let ran =
            client.call("run_command", json!({ "command": format!("touch ~/{file}"), "cwd": cwd }));
        assert_eq!(agent.path(file).exists(), is_written, "{file}: {}", ran.text);
    }

    agent.run(&["token", "set", "t", "--paths", "~,~/.local/bin"]).ok();
    client.call("run_command", json!({ "command": "touch new", "cwd": "~/.local/bin" })).ok();

    let saying = "is read-only and has no network, because it";
    agent.run(&["token", "add", "home", "--paths", "~", "--shell"]).fails(0, saying);
    assert!(!agent.run(&["token", "set", "home", "--paths", "~/code"]).ok().err().contains(saying));
    agent.run(&["token", "set", "home", "--deny", "~/code/app"]).fails(0, saying);
}

#[test]
fn a_project_that_becomes_a_link_while_its_command_waits_is_not_made_writable() {
    let world = machine(&format!("{SHELL}\npolicy.paths = ['~']\njobs.max_running = 1"));
    let agent = &world.agent;
    agent.write("code/app/.git/HEAD", "");
    agent.write("bin/a", "");
    let call = |id, input: Value| {
        world.console.spawn(&[
            "console",
            "call",
            "box",
            "shell.run_command",
            &input.to_string(),
            "--id",
            id,
        ])
    };
    let swap = "touch started; until [ -e go ]; do sleep 0.02; done; mv app old; ln -s ../bin app";
    let _first = call("first", json!({ "command": swap, "cwd": "~/code" }));
    wait_until("the first command to start", || agent.path("code/started").exists());
    let second = call("second", json!({ "command": "touch new", "cwd": "~/code/app" }));
    wait_until("the second to be queued", || agent.run(&["jobs"]).ok().out().contains("second"));
    agent.release("code/go");
    assert_has(second.finish().out(), "became a link");
    assert!(!agent.path("bin/new").exists());
}

#[test]
fn run_command_says_why_its_permission_or_timeout_was_lowered() {
    let world = machine(&format!("{SHELL}\npolicy.paths = ['~']"));
    world.agent.write("app/a", "");
    let run = |cwd: &str, timeout_ms: u64| {
        let input = json!({ "command": "true", "cwd": cwd, "timeout_ms": timeout_ms });
        world.call_tool("run_command", input).to_string()
    };
    assert!(!run("~/app", 60_000).contains("since"));
    assert_has(run("~", 60_000), "cannot be made writable: it holds the whole home folder");
    assert_has(run("~/app", 3_600_000), "timeout is 10m and not 1h, since run_command allows");
    world.agent.configure(
        "policy.allow = ['agent.tools.shell']\npolicy.paths = ['~']\n\
         policy.max_permission = 'read_only'\npolicy.max_timeout = '30s'",
    );
    let answer = run("~/app", 60_000);
    assert_has(&answer, "read_only and has no network, since this machine's policy");
    assert_has(&answer, "timeout is 30s and not 1m, since this machine's policy.max_timeout");
}

#[test]
fn a_job_that_waits_for_another_programs_lock_holds_up_nothing_else() {
    let world = machine("");
    world.agent.write("repos/app/.git/HEAD", "");
    // As `repos trust` holds it while its git runs.
    let lock =
        File::create(world.agent.write(".local/state/ac-agent/exposed/exposed.lock", "")).unwrap();
    lock.lock().unwrap();
    let waiting = world.attach(&[&CONFINED[..], &["--repo", "app"]].concat(), "true");
    let agent = world.agent.process.as_ref().unwrap().pid().to_string();
    let is_waiter = |line: &str| line.contains("->") && line.split(' ').any(|word| word == agent);
    wait_until("the agent to wait for the lock", || read("/proc/locks").lines().any(is_waiter));
    assert_eq!(world.sh("echo fine").ok().out(), "fine\n");
    lock.unlock().unwrap();
    waiting.finish().ok();
}
