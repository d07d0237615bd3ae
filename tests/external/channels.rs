//! Real programs in terminals and through forwarded ports, on each backend of the sandbox.

use std::fs;

use crate::{
    rerun,
    support::{Home, Origin, Terminal, World, assert_has, read, wait_for, wait_until},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A machine whose jobs are confined by this backend, with a repository called `app`.
pub fn machine(backend: &str, settings: &str) -> World {
    let mut world = World::with(&format!("policy.max_permission = 'workspace_write'\n{settings}"));
    world.agent.home.set("AC_AGENT_SANDBOX", backend);
    world.agent.home.set("PATH", "/usr/bin:/bin");
    Origin::new(&world.agent).clone_as("app");
    world.agent.restart();
    world.agent.await_link("connected");
    world
}

/// Uses vim, less and Python in a shell in `app`. `step` types keys, and waits for a text to show.
pub fn use_full_screen_programs(world: &mut World, mut step: impl FnMut(&str, &str)) {
    step("PS1=$((6*7))'> '\r", "42> ");
    step("vim -u NONE -N notes\r", "[New]");
    step("ibefore the cut\r", "-- INSERT --");
    world.console.relay.cut();
    step("after the cut\r", "after the cut");
    world.agent.restart();
    step("after the kill", "after the kill");
    step("\x1b:wq\r", "42> ");
    assert_eq!(
        read(world.agent.path("repos/app/notes")),
        "before the cut\nafter the cut\nafter the kill\n"
    );

    step("seq 1000 5000 | less\r", "1010");
    world.console.relay.cut();
    step("G", "(END)");
    world.agent.restart();
    step("?^3333\r", "3340");
    step("q", "42> ");

    step("python3 -q; echo left$?\r", ">>> ");
    step("n = [111]\r", "n = [111]");
    world.console.relay.cut();
    step("n.append(222); n\r", "[111, 222]");
    world.agent.restart();
    step("n.append(333); n\r", "[111, 222, 333]");
    step("import time; print(sum(n)); time.sleep(999)\r", "666");
    step("\x03", "KeyboardInterrupt");
    step("exit()\r", "left0");
}

#[test]
fn vim_less_and_python_go_on_across_a_cut_link_and_a_killed_agent() {
    for backend in ["namespaces", "landlock"] {
        let mut world = machine(backend, "");
        let diary = world.agent.write("diary", "dear diary");
        let mut terminal =
            Terminal::console(&world.console, &["shell", "box", "--repo", "app", "--id", "t"]);
        terminal.await_raw();
        use_full_screen_programs(&mut world, |keys, text| _ = terminal.press(keys).see(text));
        terminal
            .press("sh -c 'echo sleeps$((1+1)); exec sleep 999'\r")
            .see("sleeps2")
            .press("\x1a")
            .see("Stopped");
        terminal
            .press(&format!(
                "bg %1; clear; kill -9 %1; wait; cat {diary}; echo refused$? >/dev/tty\r"
            ))
            .see("refused1");
        terminal.press("exit 3\r");
        terminal.finish(3);
        assert_eq!(world.job("t")["sandbox"], backend);
        let ran =
            world.console.run_with_input(&["console", "run", "box", "-i", "--", "cat"], b"text");
        assert_eq!(ran.ok().out(), "text");
    }
}

#[test]
fn a_server_in_a_job_is_reached_by_naming_the_job() {
    rerun::offline(|| {
        for backend in ["namespaces", "landlock"] {
            let world = machine(
                backend,
                "policy.allow = ['agent.exec.command', 'agent.net.forward']\npolicy.forward_ports = [8000]",
            );
            world.detach("web", "echo hello >page; exec python3 -um http.server -b 127.0.0.1 8000");
            wait_until("the server", || {
                world.console.cli(&["logs", "web"]).out().contains("Serving")
            });
            let get = |flags: &[&str]| {
                let args = [&["console", "forward", "box", "--stdio", "8000"], flags].concat();
                world.console.run_with_input(&args, b"GET /page HTTP/1.0\r\n\r\n")
            };
            assert_has(get(&["--job", "web"]).ok().out(), "\r\n\r\nhello\n");
            if backend == "namespaces" {
                get(&[]).fails(1, "nothing listens there");
            }
            world.console.cli(&["cancel", "web"]).ok();
            world.await_status("web", "cancelled");
            get(&["--job", "web"]).fails(1, "has ended");
        }
    });
}

/// Starts sshd on port 2222, with accounts of its own, and gives the client its settings.
const START_SSHD: &str = r#"
    printf 'root:*:0:0::%s:/bin/sh\nsshd:*:990:65534::/run/sshd:/bin/false\n' "$HOME" >passwd
    mount --bind passwd /etc/passwd; mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd
    for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done
    LD_LIBRARY_PATH=$(echo "$0"/usr/lib/*-linux-gnu*) exec "$0/usr/sbin/sshd" -De -f /dev/null -h "$HOME/host" \
        -o ListenAddress=127.0.0.1:2222 -o AuthorizedKeysFile="$HOME/user.pub" -o StrictModes=no -o PidFile=none"#;

#[test]
fn ssh_rsync_and_git_work_through_stdio_across_a_cut_link() {
    rerun::offline(|| {
        let (world, server) = (
            World::with("policy.allow = ['agent.net.forward']\npolicy.forward_ports = [2222]"),
            Home::new(),
        );
        let sshd = server.start(
            server
                .program("unshare")
                .args(["--mount", "sh", "-ec", START_SSHD])
                .arg(format!("{ROOT}/target/tools/sshd")),
        );
        sshd.await_err("Server listening");
        let console = &world.console;
        let config = console.write("ssh_config", format!(
            "ProxyCommand {} console forward %h --stdio 2222\nUser root\nIdentityFile {}\nUserKnownHostsFile {}\nStrictHostKeyChecking accept-new\n",
            console.binary.display(), server.path("user").display(), console.path("known_hosts").display(),
        ));
        let ssh = format!("ssh -F {config}");
        let start = |script: &str| {
            console.home.start(
                console
                    .program("sh")
                    .env("RSYNC_RSH", &ssh)
                    .env("GIT_SSH_COMMAND", &ssh)
                    .args(["-ec", script]),
            )
        };

        assert_eq!(
            start(&format!("echo there | {ssh} box 'cat; exit 5'")).finish().code(5).out(),
            "there\n"
        );

        let mut content = vec![0; 24 << 20];
        fastrand::fill(&mut content);
        console.write("site/big", &content);
        console.relay.throttle_downloads(Some(8 << 20));
        let rsync = start("rsync -a site box:");
        wait_for("a part", || (console.relay.downloaded() > 8 << 20).then_some(()));
        console.relay.cut();
        rsync.finish().ok();
        assert!(fs::read(server.path("site/big")).unwrap() == content);

        start(&format!("{ssh} box git init -q --bare -b main app.git; git init -qb main app; cd app; echo one >file; git add .; \
            git -c user.name=Test -c user.email=test@example.invalid commit -qm one; git push -q box:app.git main; git clone -q box:app.git ../clone")).finish().ok();
        assert_eq!(read(console.path("clone/file")), "one\n");
    });
}
