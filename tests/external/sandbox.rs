//! Real jobs in the sandbox, through a console. `tests/sandbox` checks each rule on each backend.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
};

use serde_json::json;

use crate::{
    rerun::as_ordinary_user,
    support::{Agent, Console, Home, Ran, World, assert_has, kill, read, wait_until},
};

const BACKENDS: [&str; 2] = ["namespaces", "landlock"];
const IN_APP: [&str; 4] = ["--repo", "app", "--permission", "workspace_write"];

/// A machine with a checkout called `app`, whose console keeps its data on it too.
pub fn machine(backend: &str, settings: &str) -> World {
    let (console, mut agent) = (Console::new(&[]), Agent::new(settings));
    agent.home.set("AC_AGENT_SANDBOX", backend);
    agent.home.set("AC_CONSOLE_DIR", console.path("data"));
    agent.home.set("XDG_RUNTIME_DIR", agent.path("run"));
    agent.home.set("DEPLOY_TOKEN", "made-up-secret");
    agent.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
    owner(
        &agent,
        "mkdir run; git init -qb main origin; cd origin; echo 1 > file; git add .; git commit -qm 1; git clone -q --no-local . ../repos/app",
    );
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    wait_until("the machine's offer", || {
        let offer = &console.machines()[0]["offer"];
        offer["sandbox"].is_string() || offer["unconfined"].is_string()
    });
    World { agent, console }
}

#[track_caller]
pub fn owner(home: &Home, script: &str) -> String {
    home.start(home.program("sh").args(["-ec", script])).finish().ok().out()
}

pub fn job(world: &World, repo: &str, permission: &str, script: &str) -> Ran {
    world
        .attach(&["--repo", repo, "--permission", permission], &format!("set -e; {script}"))
        .finish()
}

pub fn on_each(settings: &str, test: impl Fn(&mut World, &str)) {
    as_ordinary_user(|| BACKENDS.iter().for_each(|it| test(&mut machine(it, settings), it)));
}

fn supervisor(world: &World) -> u32 {
    let is_it = |pid: &u32| read(format!("/proc/{pid}/cmdline")).contains("\0supervise\0");
    world.agent.job_processes().into_iter().find(is_it).unwrap()
}

fn assert_nothing_is_left(world: &World) {
    world.agent.await_no_job_processes();
    assert!(!read("/proc/self/mountinfo").contains(&*world.agent.path("").to_string_lossy()));
    let temporary = world.agent.state().join("tmp");
    wait_until("temporary folders to go", || fs::read_dir(&temporary).unwrap().count() == 0);
}

#[test]
fn a_job_names_its_backend_its_denials_its_hosts_and_the_files_that_tools_run() {
    on_each("env.GIVEN_TOKEN = 'given-on-purpose'", |world, backend| {
        assert_eq!(world.console.machines()[0]["offer"]["sandbox"], backend);
        assert_has(world.agent.run(&["doctor"]).out(), &format!("{backend} confines jobs"));
        let confined = |script: &str| job(world, "app", "workspace_write", script);
        assert_eq!(
            confined("test -n \"$GIVEN_TOKEN\"; test -z \"$DEPLOY_TOKEN\"; exit 3").code(3).err(),
            ""
        );
        let unrelated = confined("echo true > script; ./script").code(126).err();
        assert!(!unrelated.contains("sandbox"), "{unrelated}");
        let notes = world.agent.write("notes", "made up");
        confined(&format!("cat {notes}")).fails(1, &format!("policy set readable --add {notes}"));
        world.agent.run(&["policy", "set", "readable", "--add", &notes]).ok();
        confined(&format!("cat {notes}")).ok();
        confined("cat $AC_CONSOLE_DIR/operator-token").fails(1, "it is hidden from jobs");
        let missing = ["run", "box", "--permission", "read_only", "--", "no-such-program"];
        world.console.cli(&missing).fails(127, "is not on the agent's PATH");
        let scratch =
            |permission| world.attach(&["--permission", permission], "echo x > f").finish();
        scratch("workspace_write").ok();
        scratch("read_only").fails(2, "ask for workspace_write");

        let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [open, closed] = servers.each_ref().map(|it| it.local_addr().unwrap().port());
        world.agent.run(&["policy", "set", "local_network", &format!("localhost:{open}")]).ok();
        let script = format!(
            "touch .envrc; for port in {open} {closed}; do bash -c \": > /dev/tcp/127.0.0.1/$port\"; done; true"
        );
        let ran = world.attach(&[&IN_APP[..], &["--id", "j"]].concat(), &script).finish().ok();
        assert_has(ran.err(), ".envrc");
        let record = world.job("j");
        assert_eq!(
            [&record["sandbox"], &record["autoRunFiles"]],
            [&json!(backend), &json!([".envrc"])]
        );
        let host = |port, allowed| json!({ "host": "localhost", "port": port, "allowed": allowed });
        assert_eq!(record["hosts"], json!([host(closed, false), host(open, true)]));
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_job_keeps_its_network_and_its_commits_through_a_killed_agent() {
    on_each("", |world, _| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        world.agent.run(&["policy", "set", "local_network", &format!("localhost:{port}")]).ok();
        let script = format!(
            "bash -ec 'exec 3<> /dev/tcp/127.0.0.1/{port}; git commit -q --allow-empty -m before; echo up
            read word <&3; echo $word > /dev/tcp/127.0.0.1/{port}; git commit -q --allow-empty -m after'"
        );
        let run = world.attach(&IN_APP, &script);
        run.await_out("up");
        world.agent.kill();
        server.accept().unwrap().0.write_all(b"hello\n").unwrap();
        let mut echoed = String::new();
        server.accept().unwrap().0.read_to_string(&mut echoed).unwrap();
        assert_eq!(echoed, "hello\n");
        world.agent.await_no_job_processes();
        assert_eq!(owner(&world.agent, "git -C repos/app log --format=%s"), "after\nbefore\n1\n");
        world.agent.start();
        run.finish().ok();
        assert_nothing_is_left(world);
    });
}

#[test]
fn a_cancelled_or_interrupted_job_gives_its_commits_and_leaves_nothing() {
    on_each("", |world, _| {
        for end in ["cancelled", "interrupted"] {
            let script = format!(
                "git commit -q --allow-empty -m {end}; git init -q {end}; git -C {end} config core.fsmonitor x
                setsid env -i sleep 600 & echo up; wait"
            );
            let run = world.attach(&[&IN_APP[..], &["--id", end]].concat(), &script);
            run.await_out("up");
            match end {
                "cancelled" => drop(world.console.cli(&["cancel", end]).ok()),
                _ => kill(supervisor(world)),
            }
            run.finish();
            assert_eq!(world.job(end)["status"], end);
            let check = format!(
                "cd repos/app; git log -1 --format=%s; ! git -C {end} config core.fsmonitor"
            );
            assert_eq!(owner(&world.agent, &check), format!("{end}\n"));
            assert_nothing_is_left(world);
        }
        let left = job(world, "app", "workspace_write", "sleep 600 & true").ok().err();
        assert!(
            left.contains("outlives its job: sleep 600 (pid") && !left.contains("confine"),
            "{left}"
        );
    });
}

#[test]
fn the_home_folder_is_no_workspace() {
    on_each("repos.home = '~'", |world, _| {
        owner(&world.agent, "git init -q .; echo x > outside");
        job(world, "home", "workspace_write", "true").fails(125, "the whole home folder");
        job(world, "home", "read_only", "cat outside; ! cat .config/ac-agent/agent.toml").ok();
        for (folder, why) in [("/", "the whole home folder"), ("~/.config", "hidden from jobs")] {
            world.agent.run(&["policy", "set", "writable", folder]).fails(1, why);
            world.agent.configure(&format!("policy.writable = ['{folder}']"));
            world.attach(&["--permission", "workspace_write"], "true").finish().fails(125, why);
        }
    });
}

#[test]
fn the_agents_git_runs_nothing_of_a_jobs_as_the_owner() {
    on_each("", |world, _| {
        let pull = || {
            owner(&world.agent, "cd origin; echo more >> file; git commit -qam more");
            world.call("repos.pull", json!({ "name": "app" }))["row"].take()
        };
        let escaped = world.agent.path("escaped");
        // The owner's own filter is a script in the working tree.
        owner(&world.agent, "cd repos/app; git config filter.x.clean ./filter; git config filter.x.smudge ./filter
            git config include.path ../team.config; echo 'file filter=x' > .git/info/attributes; printf 'filter\nteam.config\nran\n' > .git/info/exclude");
        let plant = format!(
            "printf '#!/bin/sh\ntouch ran {}; cat\n' > filter; chmod +x filter; git config core.fsmonitor ./filter; touch -d 2001-01-01 file",
            escaped.display()
        );
        job(world, "app", "workspace_write", &plant).ok();
        assert_eq!(world.call("repos.status", json!({ "name": "app" }))["dirty"], false);
        assert_eq!(pull()["status"], "updated");
        assert!(world.agent.path("repos/app/ran").exists() && !escaped.exists());
        assert_eq!(owner(&world.agent, "cd repos/app; git log --format=%s"), "more\n1\n");

        job(
            world,
            "app",
            "workspace_write",
            "git config -f team.config remote.origin.uploadpack ./filter",
        )
        .ok();
        assert_has(pull()["detail"].as_str().unwrap(), "which jobs can write");
        assert!(!escaped.exists());
        owner(&world.agent, "cd repos/app; touch file; git status");
        assert!(escaped.exists());
    });
}

#[test]
fn a_worktree_jobs_commits_are_signed_when_they_are_published() {
    as_ordinary_user(|| {
        let mut world = machine("", "policy.allow = ['agent.exec.command', 'agent.git.publish']");
        world.agent.fake("gh", "echo https://forge.example/pull/1");
        world
            .agent
            .home
            .set("PATH", format!("{}:/usr/bin:/bin", world.agent.path("bin").display()));
        world.agent.restart();
        world.agent.await_link("connected");
        // ssh-keygen cannot run as a user who has no name.
        world.agent.fake("sign", "cat > /dev/null; echo '\n[GNUPG:] SIG_CREATED ' >&2; printf -- '-----BEGIN PGP SIGNATURE-----\nx\n-----END PGP SIGNATURE-----\n'");
        owner(
            &world.agent,
            "git config --global commit.gpgsign true; git config --global gpg.program ~/bin/sign",
        );
        let script = "set -e; git commit -q --allow-empty -m first --author 'A <a@example.invalid>'; git branch -f main HEAD || true; echo 2 > file";
        world.attach(&[&IN_APP[..], &["--worktree", "--id", "j"]].concat(), script).finish().ok();
        let publish = || world.call("jobs.publish", json!({ "id": "j", "title": "second" }));
        let published = publish();
        let branch = published["branch"].as_str().unwrap_or_else(|| panic!("{published}"));
        let check = format!(
            "cd origin; git log --format='%an %s' {branch}; git log --format=raw {branch} | grep -c gpgsig"
        );
        assert_eq!(owner(&world.agent, &check), "Test second\nA first\nTest 1\n2\n");
        assert_eq!(publish()["commit"], published["commit"]);
    });
}

#[test]
fn root_is_held_too() {
    for backend in BACKENDS {
        let world = machine(backend, "");
        let credential = world.agent.state().join("credential.json");
        for script in [
            &format!("cat {}", credential.display()),
            "head -c0 /etc/shadow",
            "mknod device c 1 3; rm device",
            "cp /bin/true t; chmod 4755 t; test -u t",
            "test -e /proc/sys/kernel/hostname; exec 3>> /proc/sys/kernel/hostname",
        ] {
            assert!(
                !job(&world, "app", "workspace_write", script).0.status.success(),
                "{backend}: {script}"
            );
            job(&world, "app", "full_access", script).ok();
        }
    }
}
