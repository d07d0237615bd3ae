//! What surrounds a job in the sandbox: its home, its folders and its warnings.

use serde_json::{Value, json};

use crate::support::{McpClient, World, assert_has, wait_until};

const CONFINED: [&str; 2] = ["--permission", "workspace_write"];

fn machine(settings: &str) -> World {
    let mut world = World::with(settings);
    world.agent.home.set("AC_AGENT_SANDBOX", "");
    world.agent.restart();
    world.agent.await_link("connected");
    world
}

#[test]
fn a_full_home_goes_when_its_job_has_ended_and_another_repositorys_stays() {
    let mut world = machine("retention.max_cache = '1 MiB'");
    for name in ["big", "small"] {
        world.agent.write(&format!("repos/{name}/.git/HEAD"), "");
    }
    let start = |world: &World, repo, script| {
        world.attach(&[&CONFINED[..], &["--repo", repo]].concat(), script)
    };
    start(&world, "small", "echo kept > ~/file").finish().ok();
    let fill = "head -c 2000000 /dev/urandom > ~/file; echo filled; until [ -e go ]; do sleep 0.02; done; wc -c < ~/file";
    let filler = start(&world, "big", fill);
    filler.await_out("filled");

    // The next agent has measured the homes once this has gone.
    world.agent.kill();
    let discarded = world.agent.write(".local/state/ac-agent/homes/a.discarded/file", "");
    let old = world.agent.write(".local/state/ac-agent/job-caches/npm/old", "");
    world.agent.start();
    wait_until("what no job uses to go", || !std::fs::exists(&discarded).unwrap());
    world.agent.release("repos/big/go");
    assert_has(filler.finish().ok().out(), "2000000");
    wait_until("the old caches to go", || !std::fs::exists(&old).unwrap());
    wait_until("the full home to go", || {
        start(&world, "big", "test ! -e ~/file").finish().0.status.success()
    });
    assert_eq!(start(&world, "small", "cat ~/file").finish().ok().out(), "kept\n");
}

#[test]
fn a_secret_that_a_refresh_brings_while_a_job_is_being_recorded_is_kept_from_it() {
    let mut world = World::with("");
    world.agent.write("profile", "export PLAIN=old");
    world.agent.fake("login", r#". "$HOME/profile"; eval "$4""#);
    let shell = world.agent.path("bin/login");
    world.agent.home.set("SHELL", shell);
    world.agent.home.set("AC_AGENT_SANDBOX", "");
    world.agent.restart();
    world.agent.await_link("connected");
    let script = r#"echo "$PLAIN ${NEW_TOKEN+set}""#;
    assert_eq!(world.attach(&CONFINED, script).finish().ok().out(), "old \n");
    let count_processes = || world.agent.home.processes().len();
    wait_until("only the agent to be left", || count_processes() == 1);

    let journal = rusqlite::Connection::open(world.agent.state().join("journal.db")).unwrap();
    journal.execute_batch("BEGIN IMMEDIATE").unwrap();
    let job = world.attach(&CONFINED, script);
    wait_until("the job's supervisor", || count_processes() == 2);
    world.agent.write("profile", "export PLAIN=new NEW_TOKEN=abcdefghijkl");
    world.agent.run(&["env", "--refresh"]).ok();
    drop(journal);
    assert_eq!(job.finish().ok().out(), "new \n");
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
fn an_extension_is_confined_unless_its_manifest_says_otherwise() {
    let world = machine("");
    let agent = &world.agent;
    let notes = agent.write("notes/a", "private");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/extensions/example");
    let source = agent.path(".config/ac-agent/extensions/notes");
    std::fs::create_dir_all(source.parent().unwrap()).unwrap();
    crate::support::copy_tree(example.as_ref(), &source);
    let manifest = crate::support::read(source.join("extension.toml"));
    let command = manifest.lines().find(|line| line.starts_with("command")).unwrap();
    let reads_first =
        command.replacen('[', &format!("['sh', '-c', 'cat {notes} >&2 && exec \"$@\"', 'sh', "), 1);
    let trust = |keys: &str| {
        let text = manifest.replace(command, &format!("{reads_first}\n{keys}"));
        std::fs::write(source.join("extension.toml"), text).unwrap();
        agent.run(&["extension", "enable", "notes"])
    };
    trust("").fails(1, &format!("the sandbox denied reading {notes}"));
    trust("readable = ['~/notes']").ok();
    trust("full_access = true").ok();
}
