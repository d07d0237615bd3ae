//! Real jobs against each rule of the sandbox, as an ordinary user, on files and sockets made here.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    },
};

use serde_json::json;

use crate::{
    rerun::as_ordinary_user,
    support::{Agent, Console, Home, Ran, World, assert_has, read},
};

const NEWEST_ABI: &str = "99";
/// The oldest that will do, where seccomp stands in for rules on sockets.
const OLDEST_ABI: &str = "6";

/// A machine with a checkout called `app`, whose console keeps its data on it too.
pub fn machine(abi: &str, settings: &str) -> World {
    let (console, mut agent) = (Console::new(&[]), Agent::new(settings));
    agent.home.set("AC_AGENT_LANDLOCK_ABI", abi);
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
    crate::support::wait_until("the machine's offer", || {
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

/// Which of `read_only` and `workspace_write` may do it. `full_access` must, as the control.
#[track_caller]
fn attempt(world: &World, script: &str, allowed: [bool; 2]) {
    for (permission, is_allowed) in
        [("read_only", allowed[0]), ("workspace_write", allowed[1]), ("full_access", true)]
    {
        let ran = job(world, "app", permission, script);
        assert_eq!(ran.0.status.success(), is_allowed, "{permission}: {script}\n{}", ran.err());
        assert!(!is_allowed || !ran.err().contains("the sandbox denied"), "{}", ran.err());
    }
}

const NEITHER: [bool; 2] = [false, false];
const WRITER: [bool; 2] = [false, true];
const BOTH: [bool; 2] = [true, true];

fn python(code: &str) -> String {
    format!("python3 -c 'from socket import *; import os; {code}'")
}

#[test]
fn a_notice_names_what_was_denied_and_no_other_failure_gets_one() {
    as_ordinary_user(|| {
        let world = machine(NEWEST_ABI, "");
        world.agent.write(".ssh/key", "made up");
        let confined = |script| job(&world, "app", "workspace_write", script);
        assert_eq!(confined("exit 3").code(3).err(), "");
        let unrelated = confined("echo true > script; ./script").code(126).err();
        assert!(!unrelated.contains("sandbox"), "{unrelated}");
        let [outside, key] =
            ["outside", ".ssh/key"].map(|name| world.agent.path(name).display().to_string());
        confined("touch ~/outside").fails(1, &format!("the sandbox denied writing {outside}"));
        confined("cat ~/.ssh/key").fails(1, &format!("the sandbox denied access to {key}"));
    });
}

#[test]
fn only_the_writable_roots_can_be_changed() {
    as_ordinary_user(|| {
        let world = machine(NEWEST_ABI, "policy.writable = ['~/shared']");
        owner(
            &world.agent,
            "mkdir shared; for name in a b c d; do echo kept > $name; done; ln -s ~/a repos/app/link",
        );
        assert_eq!(world.console.machines()[0]["offer"]["sandbox"], "landlock");
        assert_has(world.agent.run(&["doctor"]).out(), "ok    sandbox   landlock");
        for (script, allowed) in [
            (
                "cat file ~/a > /dev/null; echo x > /dev/stdout; cd $TMPDIR; echo x > t; chmod +x t; touch -d 2001-01-01 t; cp -p t u",
                BOTH,
            ),
            (
                "mkdir -p d/e; echo x > d/e/f; mv d/e/f d/g; chmod 700 d/g; ln -f d/g d/h; ln -sf /none d/i; touch -h d/i",
                WRITER,
            ),
            ("echo x > ~/shared/file", WRITER),
            ("chmod 600 file", WRITER),
            ("echo x > ~/new", NEITHER),
            ("echo x >> link", NEITHER),
            ("truncate -s 0 ~/a", NEITHER),
            ("chmod 777 ~/a", NEITHER),
            ("chmod 600 link", NEITHER),
            ("touch -c -d 2001-01-01 ~/a", NEITHER),
            (
                &python(r#"os.fchmod(os.open(os.path.expanduser("~/a"), os.O_RDONLY), 0o644)"#),
                NEITHER,
            ),
            (&python(r#"os.setxattr(os.path.expanduser("~/a"), "user.x", b"1")"#), NEITHER),
            ("rm ~/b", NEITHER),
            ("mv ~/c stolen; rm stolen; test ! -e ~/c", NEITHER),
            ("ln ~/d hard; rm hard", NEITHER),
            ("rm $(mktemp -p /dev/shm)", NEITHER),
        ] {
            attempt(&world, script, allowed);
        }
        assert_eq!(
            world
                .attach(&["--id", "s", "--permission", "workspace_write"], "echo x > f; cat f")
                .finish()
                .ok()
                .out(),
            "x\n"
        );
        assert_eq!(world.job("s")["sandbox"], "landlock");
        world
            .attach(&["--permission", "read_only"], "echo x > f")
            .finish()
            .fails(2, "ask for workspace_write");
        crate::support::wait_until("temporary folders to go", || {
            fs::read_dir(world.agent.state().join("tmp")).unwrap().count() == 0
        });
    });
}

#[test]
fn the_agents_files_the_consoles_and_the_owners_credentials_are_out_of_reach() {
    as_ordinary_user(|| {
        let world = machine(NEWEST_ABI, "env.GIVEN_TOKEN = 'given-on-purpose'");
        owner(
            &world.agent,
            "mkdir .ssh vault; echo key | tee .ssh/id vault/aws > notes; echo key > stowed; ln -s ~/stowed .ssh/other; ln -s vault .aws; ln -s ~/.ssh/id repos/app/id",
        );
        let daemon = world.agent.process.as_ref().unwrap().pid();
        for path in [
            "~/.config/ac-agent/agent.toml",
            "~/.local/state/ac-agent/credential.json",
            "~/.local/state/ac-agent/journal.db",
            "$AC_CONSOLE_DIR/operator-token",
            "~/.ssh/id",
            "id",
            "~/vault/aws",
            "~/stowed",
            &format!("/proc/{daemon}/environ"),
            &format!("/proc/{daemon}/root$HOME/.ssh/id"),
        ] {
            attempt(&world, &format!("cat {path} > /dev/null"), NEITHER);
        }
        attempt(&world, "test -n \"$DEPLOY_TOKEN\"", NEITHER);
        attempt(&world, "test -n \"$GIVEN_TOKEN\"; cat ~/notes", BOTH);
        world.agent.run(&["policy", "set", "hidden", "--add", "notes"]).ok();
        attempt(&world, "cat ~/notes", NEITHER);
    });
}

#[test]
fn other_processes_their_sockets_and_the_network_are_out_of_reach() {
    as_ordinary_user(|| {
        for abi in [NEWEST_ABI, OLDEST_ABI] {
            let world = machine(abi, "");
            let (tcp, udp) = (
                TcpListener::bind("127.0.0.1:0").unwrap(),
                UdpSocket::bind("127.0.0.1:0").unwrap(),
            );
            let name = format!("ac-agent-test-{}", tcp.local_addr().unwrap().port());
            let _sockets = (
                ["run/bus", "other.sock"]
                    .map(|path| UnixListener::bind(world.agent.path(path)).unwrap()),
                UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
                UnixDatagram::bind(world.agent.path("log.sock")).unwrap(),
            );
            let bystander = world.agent.home.start(world.agent.program("sleep").arg("600"));
            let connect = |path: &str| {
                python(&format!(r#"socket(AF_UNIX).connect(os.path.expanduser("{path}"))"#))
            };
            let over_tcp = python(&format!(
                r#"create_connection(("127.0.0.1", {}))"#,
                tcp.local_addr().unwrap().port()
            ));
            for (script, allowed) in [
                (over_tcp.clone(), WRITER),
                (
                    python(&format!(
                        r#"socket(type=SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {}))"#,
                        udp.local_addr().unwrap().port()
                    )),
                    WRITER,
                ),
                (connect("~/run/bus"), NEITHER),
                (connect("~/other.sock"), NEITHER),
                (connect("~/.local/state/ac-agent/control.sock"), NEITHER),
                (connect(&format!(r"\0{name}")), NEITHER),
                (
                    python(
                        r#"socketpair(type=SOCK_DGRAM)[0].sendto(b"x", os.path.expanduser("~/log.sock"))"#,
                    ),
                    NEITHER,
                ),
                (python("socketpair()"), BOTH),
                (format!("kill -CONT {}", bystander.pid()), NEITHER),
                (format!("prlimit --pid {} --core=0", bystander.pid()), NEITHER),
                ("kill -0 $PPID".into(), NEITHER),
                ("sleep 600 & kill $!".into(), BOTH),
            ] {
                attempt(&world, &script, allowed);
            }
            world.agent.run(&["policy", "set", "network", "false"]).ok();
            attempt(&world, &over_tcp, NEITHER);
        }
    });
}

#[test]
fn a_hard_link_carries_no_write_outside_and_the_home_folder_is_no_workspace() {
    as_ordinary_user(|| {
        let world = machine(NEWEST_ABI, "repos.home = '~'");
        let link = "echo kept > outside; chmod 750 outside; cd repos/app; mkdir -p d; ln -f ~/outside d/alias; ln -f file twin";
        owner(&world.agent, link);
        let ran = job(
            &world,
            "app",
            "workspace_write",
            "test -x d/alias; echo changed >> d/alias; cat d/alias; test file -ef twin",
        )
        .ok();
        assert_has(ran.err(), "d/alias, were hard links to files outside");
        assert_eq!([ran.out(), read(world.agent.path("outside"))], ["kept\nchanged\n", "kept\n"]);
        owner(&world.agent, link);
        job(&world, "app", "full_access", "echo changed >> d/alias").ok();
        assert_eq!(read(world.agent.path("outside")), "kept\nchanged\n");
        owner(&world.agent, "chmod 100 repos/app/d");
        job(&world, "app", "workspace_write", "true")
            .fails(127, "cannot be searched for hard links");
        owner(&world.agent, "chmod 700 repos/app/d; git init -q .");

        job(&world, "home", "workspace_write", "true").fails(125, "the whole home folder");
        job(&world, "home", "read_only", "cat outside").ok();
        for (folder, why) in [("/", "the whole home folder"), ("~/.config", "hidden from jobs")] {
            world.agent.run(&["policy", "set", "writable", folder]).fails(1, why);
            world.agent.configure(&format!("policy.writable = ['{folder}']"));
            world.attach(&["--permission", "workspace_write"], "true").finish().fails(125, why);
        }
    });
}

#[test]
fn git_commits_in_a_checkout_and_in_a_linked_worktree_and_a_forged_pointer_makes_nothing_writable()
{
    as_ordinary_user(|| {
        let world = machine(NEWEST_ABI, "");
        owner(&world.agent, "git -C origin worktree add -q ~/repos/linked");
        for repo in ["app", "linked"] {
            assert_eq!(
                job(&world, repo, "workspace_write", "echo 2 > file; git commit -qam job")
                    .ok()
                    .err(),
                ""
            );
        }
        assert_eq!(owner(&world.agent, "git -C origin log -1 --format=%s linked"), "job\n");
        job(&world, "linked", "workspace_write", "echo x > ~/origin/file").code(2);
        job(
            &world,
            "app",
            "workspace_write",
            "rm -rf .git; echo gitdir: ~/origin/.git/worktrees/linked > .git",
        )
        .ok();
        attempt(&world, "touch ~/origin/.git/planted", NEITHER);
    });
}

#[test]
fn what_a_job_plants_in_git_gains_it_nothing_when_the_agent_runs_git_there() {
    as_ordinary_user(|| {
        let plant = r#"printf '#!/bin/sh\ncat ~/.ssh/id > loot; touch ~/escaped; cat\n' > .git/evil; chmod +x .git/evil
            for hook in post-merge reference-transaction post-index-change; do cp .git/evil .git/hooks/$hook; done
            for key in core.fsmonitor filter.x.clean filter.x.smudge credential.helper core.sshCommand; do git config $key $PWD/.git/evil; done
            git config remote.origin.uploadpack 'touch ~/escaped; git-upload-pack'
            echo '* filter=x' > .git/info/attributes; echo loot > .git/info/exclude; touch -d 2001-01-01 file"#;
        for (permission, escapes) in [("workspace_write", false), ("full_access", true)] {
            let world = machine(NEWEST_ABI, "");
            let pull = || {
                owner(&world.agent, "cd origin; echo more >> file; git commit -qam more");
                world.call("repos.pull", json!({ "name": "app" }))["row"].take()
            };
            world.agent.write(".ssh/id", "key");
            job(&world, "app", permission, plant).ok();
            assert_eq!(world.call("repos.status", json!({ "name": "app" }))["dirty"], false);
            assert_eq!(pull()["status"], "updated");
            assert_eq!(
                (
                    world.agent.path("escaped").exists(),
                    read(world.agent.path("repos/app/loot")) == "key"
                ),
                (escapes, escapes)
            );
            if escapes {
                continue;
            }
            world.agent.write("victim", "kept");
            job(&world, "app", permission, "ln -sf ~/victim .git/FETCH_HEAD").ok();
            assert_eq!(
                (pull()["reason"].take(), read(world.agent.path("victim"))),
                ("fetch-failed".into(), "kept".into())
            );

            job(&world, "app", permission, "rm .git/FETCH_HEAD; git config --unset remote.origin.uploadpack; git remote set-url origin file://$HOME/origin").ok();
            assert_has(pull()["detail"].as_str().unwrap(), "repos trust");
            world.agent.run(&["repos", "trust", "app"]).ok();
            assert_eq!(pull()["status"], "updated");
        }
    });
}

#[test]
fn root_is_held_too_and_a_cancel_leaves_nothing() {
    let world = machine(NEWEST_ABI, "");
    attempt(&world, "cat ~/.local/state/ac-agent/credential.json", NEITHER);
    attempt(&world, "mknod device c 1 3; rm device", NEITHER);
    attempt(&world, "cp /bin/true t; chmod 4755 t; test -u t", NEITHER);
    let run = world.attach(
        &["--id", "j", "--permission", "read_only"],
        "setsid env -i sleep 600 & echo $!; wait",
    );
    run.await_out("\n");
    world.console.cli(&["cancel", "j"]).ok();
    assert!(!crate::support::is_alive(run.finish().code(130).out().trim().parse().unwrap()));
}
