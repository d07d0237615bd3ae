//! The service under a real `systemd --user`.

use std::fs;

use serde_json::json;

use crate::{
    support::{Agent, assert_has, files, is_alive, kill, pid_in, read, signal, wait_until},
    systemd::{daemon_pid, inside, install, machine, successor, systemctl},
};

const UNIT: &str = ".config/systemd/user/ac-agent.service";

#[test]
fn stop_names_the_jobs_that_go_on_and_can_end_them_instead() {
    inside(|| {
        let world = install(machine("jobs.max_running = 1"));
        let agent = &world.agent;
        world.detach("first", "echo $$ > $HOME/pid; hold go; echo done");
        world.detach("second", "echo $$ > $HOME/pid2; hold never");
        world.detach("third", "touch $HOME/third");
        let job = pid_in(agent.path("pid"));
        let stopped = agent.run(&["stop"]).ok().out();
        assert_has(&stopped, "Job first (running) goes on");
        assert_has(&stopped, "Job second (queued) goes on");
        assert!(is_alive(job) && agent.run(&["status"]).json()["service"] == "inactive");
        agent.release("go");
        agent.run(&["start"]).ok();
        assert_eq!(world.follow("first").ok().out(), "done\n");

        let job = pid_in(agent.path("pid2"));
        agent.run(&["stop"]).ok();
        assert_has(
            agent.run(&["stop", "--cancel-jobs"]).ok().out(),
            "Job second (running) was cancelled",
        );
        assert!(!is_alive(job));
        agent.run(&["start"]).ok();
        ["second", "third"].into_iter().for_each(|id| drop(world.await_status(id, "cancelled")));
        assert!(!agent.path("third").exists());
    });
}

#[test]
fn a_job_restarts_its_own_agent_and_its_result_arrives() {
    inside(|| {
        let world = install(machine(""));
        let before = daemon_pid(&world.agent);
        let follower = world.agent.spawn(&["logs", "-f"]);
        follower.await_out("connected to");
        assert_has(world.sh("$HOME/ac-agent restart; exit 7").code(7).out(), "Serving 4.0.0");
        assert_ne!(daemon_pid(&world.agent), before);
        follower.await_out("stopped; 1 running jobs go on");
        world.sh("$HOME/ac-agent uninstall").fails(1, "a job cannot do this");
    });
}

#[test]
fn the_watchdog_replaces_a_hung_daemon_and_spares_a_sound_one() {
    inside(|| {
        let agent = machine("");
        agent.write(
            &format!("{UNIT}.d/quick.conf"),
            "[Service]\nWatchdogSec=3\nWatchdogSignal=SIGKILL",
        );
        let world = install(agent);
        let daemon = daemon_pid(&world.agent);
        world.sh("sleep 5").ok();
        assert_eq!(daemon_pid(&world.agent), daemon);
        let job = world.attach(&[], "echo before; hold go; echo after");
        job.await_out("before");
        signal(daemon, rustix::process::Signal::STOP);
        wait_until("the watchdog", || !is_alive(daemon));
        world.agent.release("go");
        assert_eq!(job.finish().ok().out(), "before\nafter\n");
    });
}

#[test]
fn install_keeps_the_legacy_rules_and_is_safe_to_repeat() {
    inside(|| {
        let agent = machine("");
        fs::remove_file(agent.path(Agent::CONFIG)).unwrap();
        let first =
            agent.run(&["install", "--name", "one", "--port", "4000", "--repos-root", "/a"]).ok();
        assert_has(first.out(), "started: now serving 4.0.0");
        assert_has(first.err(), "enable-linger tester");
        assert_eq!(systemctl(&agent, &["is-enabled", "ac-agent"]).out(), "enabled\n");
        let again =
            agent.run(&["install", "--name", "two", "--port", "4001", "--repos-root", "/b"]).ok();
        assert_has(again.out(), "restarted: now serving 4.0.0");
        assert_has(again.err(), "--name is ignored: agent.toml keeps machine = one");
        assert_has(again.err(), "--port is ignored: agent.toml keeps port = 4000");
        assert_eq!(
            read(agent.path(Agent::CONFIG)),
            "repos_root = \"/b\"\nmachine = \"one\"\nport = 4000\n"
        );

        // The service runs its own copy.
        fs::remove_file(&agent.binary).unwrap();
        systemctl(&agent, &["restart", "ac-agent"]).ok();
    });
}

#[test]
fn install_fails_when_the_agent_does_not_come_up_and_shows_why() {
    inside(|| {
        let agent = machine("");
        agent.write(".local/state/ac-agent/journal.db", "not a database".repeat(500));
        assert_has(
            agent.run(&["install"]).fails(1, "the agent did not start").err(),
            "not a database",
        );
    });
}

#[test]
fn folders_with_every_awkward_character_work() {
    inside(|| {
        let mut agent = machine("");
        let odd = agent.path(r#"a b %h $HOME ${X} & "q" 'r' \n = é {{command}}"#);
        crate::support::copy_tree(&agent.path(".config/ac-agent"), &odd);
        agent.home.set("AC_AGENT_CONFIG_DIR", &odd);
        agent.home.set("AC_AGENT_STATE_DIR", odd.join("state"));
        let world = install(agent);
        assert_eq!(world.sh("echo ran").ok().out(), "ran\n");
        assert_eq!(
            world.agent.run(&["status"]).json()["configPath"],
            json!(odd.join("agent.toml"))
        );
        let mut verify = world.agent.program("systemd-analyze");
        let verified = world
            .agent
            .home
            .start(verify.args(["--user", "verify"]).arg(world.agent.path(UNIT)))
            .finish();
        assert_eq!(verified.ok().err(), "");
    });
}

#[test]
fn the_service_gets_the_users_path_and_doctor_checks_the_services() {
    inside(|| {
        let mut agent = machine("");
        agent.fake("interpreter", "echo '9.9 (Claude Code)'");
        agent.fake("claude", r#"exec interpreter "$@""#);
        agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
        agent.home.set("HTTPS_PROXY", "http://user:hunter22@127.0.0.1:9");
        let mut world = install(agent);
        assert!(!read(world.agent.path(UNIT)).contains("hunter22"));
        assert_has(world.console.cli(&["run", "box", "--", "claude"]).ok().out(), "9.9");

        world.agent.home.set("PATH", "/usr/bin:/bin");
        assert_has(world.agent.run(&["doctor"]).ok().out(), "ok    claude    9.9");
        world.agent.run(&["stop"]).ok();
        assert_has(world.agent.run(&["doctor"]).code(1).out(), "ok    claude    9.9");
        world.agent.run(&["install", "--console", &world.console.url()]).ok();
        world
            .agent
            .home
            .set("PATH", format!("{}:/usr/bin:/bin", world.agent.path("bin").display()));
        assert_has(
            world.agent.run(&["doctor"]).ok().out(),
            "warn  claude    it is not on the agent's PATH",
        );
    });
}

#[test]
fn jobs_get_the_http_proxy_of_the_shell_that_installed_the_service_or_else_the_managers() {
    inside(|| {
        let mut agent = machine("");
        agent.home.set("HTTP_PROXY", "http://shell.invalid");
        let drop_in = "[Service]\nEnvironment=http_proxy=http://manager.invalid";
        agent.write(&format!("{UNIT}.d/proxy.conf"), drop_in);
        let printed = install(agent).sh("echo $HTTP_PROXY $http_proxy").ok().out();
        assert_eq!(printed, "http://shell.invalid http://manager.invalid\n");
    });
}

#[test]
fn a_legacy_install_is_replaced_only_when_asked_and_can_be_brought_back() {
    inside(|| {
        let agent = machine("bind = '0.0.0.0'");
        let legacy = "[Service]\nExecStart=/bin/sleep 600\n[Install]\nWantedBy=default.target\n";
        agent.write(UNIT, legacy);
        let bundle = agent.write(".local/state/ac-agent/ac-agent.mjs", "the bundle");
        systemctl(&agent, &["enable", "--now", "ac-agent"]).ok();
        let main_pid = || {
            systemctl(&agent, &["show", "--value", "-pMainPID", "ac-agent"])
                .out()
                .trim()
                .parse()
                .unwrap()
        };
        let (node, config) = (main_pid(), read(agent.path(Agent::CONFIG)));

        assert_has(agent.run(&["install"]).fails(1, "add --yes").err(), "loopback only");
        agent.run(&["install", "--profile", "trial"]).ok();
        assert!(is_alive(node) && read(agent.path(UNIT)) == legacy);
        agent.run(&["profile", "remove", "trial", "--yes"]).ok();

        agent.run(&["install", "--yes", "--repos-root", "/elsewhere"]).ok();
        assert!(!is_alive(node));
        kill(daemon_pid(&agent));
        successor(&agent, 0);
        agent.run(&["uninstall", "--restore"]).ok();
        assert_eq!(
            [read(agent.path(UNIT)), read(agent.path(Agent::CONFIG))],
            [legacy.into(), config]
        );
        assert_has(read(format!("/proc/{}/cmdline", main_pid())), "sleep");
        let mut left = files(&agent.state());
        left.sort();
        assert_eq!(
            left,
            [bundle.into(), agent.state().join("cert.pem"), agent.state().join("key.pem")]
        );
    });
}

#[test]
fn an_install_that_was_displaced_cannot_stop_or_remove_its_successor() {
    inside(|| {
        let agent = machine("");
        agent.run(&["install", "--state-dir", "old"]).ok();
        agent.run(&["install", "--yes"]).ok();
        let daemon = daemon_pid(&agent);
        agent.run(&["stop", "--state-dir", "old"]).fails(1, "now serves other folders");
        agent.run(&["uninstall", "--state-dir", "old"]).ok();
        assert!(is_alive(daemon) && agent.path(UNIT).exists() && !agent.path("old").exists());
    });
}
