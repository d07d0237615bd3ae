//! Upgrades of a service under a real `systemd --user`, with a job running throughout.

use serde_json::Value;

use crate::{
    support::{
        Process, Source, World, assert_has, binary_with_version, counted, files, is_alive, kill,
        pid_in, read, stub_binary, wait_for, wait_until,
    },
    systemd::{daemon_pid, inside, install, machine, successor, systemctl},
};

/// A service that a console may upgrade, and a job that counts until it is told to exit with 7.
struct UpgradeHarness {
    world: World,
    source: Source,
    job: Process,
    job_pid: u32,
}

impl UpgradeHarness {
    fn new() -> Self {
        let source = Source::new();
        let policy =
            "policy.allow = ['agent.exec.command', 'agent.update']\nupdate.patience = '4s'";
        let world = install(machine(&format!("{policy}\n{}", source.settings())));
        let count = "echo $$ >> $HOME/pid; n=0; while [ ! -e $HOME/go ]; do n=$((n+1)); echo $n; sleep 0.02; done; echo $n > $HOME/last; exit 7";
        let job = world.attach(&[], count);
        Self { job_pid: pid_in(world.agent.path("pid")), world, source, job }
    }

    /// Waits until the console shows this version, with its upgrade in this phase.
    #[track_caller]
    fn await_console(&self, version: &str, phase: &str) -> Value {
        wait_for(&format!("{version} and {phase}"), || {
            let mut machine = self.world.console.machines().remove(0);
            let is_it = machine["online"] == true && machine["version"] == version;
            Some(machine["offer"]["upgrade"].take())
                .filter(|upgrade| is_it && upgrade["phase"] == phase)
        })
    }

    fn await_phase(&self, phase: &str) {
        let record = self.world.agent.state().join("upgrade/record.json");
        wait_until(phase, || read(&record).contains(&format!("\"{phase}\"")));
    }

    fn upgrader(&self) -> Option<u32> {
        let mut processes = self.world.agent.processes().into_iter();
        processes.find(|pid| read(format!("/proc/{pid}/cmdline")).contains("run-upgrade"))
    }

    /// The job is the same process still, and its log and its exit code arrive whole.
    fn finish(self) -> World {
        assert!(is_alive(self.job_pid));
        self.world.agent.release("go");
        let log = self.job.finish().code(7).out();
        assert!(
            log == counted(pid_in(self.world.agent.path("last")) as usize),
            "the log has a gap"
        );
        assert_eq!(read(self.world.agent.path("pid")), format!("{}\n", self.job_pid));
        self.world
    }
}

#[test]
fn a_job_goes_on_through_a_kill_a_restart_an_upgrade_and_a_rollback_and_uninstall_leaves_nothing() {
    inside(|| {
        let harness = UpgradeHarness::new();
        let (agent, console) = (&harness.world.agent, &harness.world.console);
        let killed = daemon_pid(agent);
        kill(killed);
        successor(agent, killed);
        agent.run(&["restart"]).ok();

        harness.source.publish("4.0.1", "stable", &binary_with_version("4.0.1", &[]));
        assert_has(
            console.cli(&["upgrade", "box", "4.0.1"]).ok().out(),
            "box was upgraded from 4.0.0 to 4.0.1",
        );
        assert_eq!(console.machines()[0]["version"], "4.0.1");
        wait_until("the upgrader to leave", || harness.upgrader().is_none());

        harness.source.publish("4.0.2", "stable", &stub_binary("4.0.2"));
        console.cli(&["upgrade", "box", "4.0.2"]).fails(1, "rolled back to 4.0.1");
        assert_eq!(harness.await_console("4.0.1", "rolled_back")["error"]["code"], "start_failed");
        assert_has(console.cli(&["machines"]).out(), "upgrade to 4.0.2: rolled_back");

        let world = harness.finish();
        world.detach("left", "setsid sleep 600 & echo $! > $HOME/left; wait");
        pid_in(world.agent.path("left"));
        assert_has(world.agent.run(&["uninstall", "--purge"]).ok().out(), "Job left was cancelled");
        world.agent.await_no_job_processes();
        assert!(!world.agent.state().exists(), "{:?}", files(&world.agent.state()));
        assert_eq!(files(&world.agent.path(".config")), [] as [std::path::PathBuf; 0]);
        assert!(!systemctl(&world.agent, &["list-units", "--all"]).out().contains("ac-agent"));
        assert_eq!(world.console.machines()[0]["revoked"], true);
    });
}

#[test]
fn a_release_that_cannot_connect_where_the_old_one_can_is_rolled_back() {
    inside(|| {
        let harness = UpgradeHarness::new();
        harness.source.publish(
            "4.0.1",
            "stable",
            &binary_with_version("4.0.1", &[("ac.v1.", "ac.v9.")]),
        );
        harness.world.agent.run(&["upgrade"]).fails(
            1,
            "4.0.1 cannot connect to the console, and 4.0.0 can; its log says: not connected",
        );
        assert_eq!(
            harness.await_console("4.0.0", "rolled_back")["error"]["code"],
            "connect_failed"
        );
        assert_eq!(harness.world.agent.run(&["--version"]).out(), "ac-agent 4.0.0\n");
        harness.finish();
    });
}

#[test]
fn with_the_console_down_nothing_is_rolled_back_and_the_upgrade_completes_when_it_returns() {
    inside(|| {
        let mut harness = UpgradeHarness::new();
        harness.source.publish("4.0.1", "stable", &binary_with_version("4.0.1", &[]));
        harness.world.console.kill();
        let agent = &harness.world.agent;
        assert_has(agent.run(&["upgrade"]).ok().out(), "completes when it reaches the console");
        assert_eq!(agent.run(&["--version"]).out(), "ac-agent 4.0.1\n");
        assert_eq!(agent.run(&["status"]).json()["upgrade"]["phase"], "connecting");
        harness.world.console.start();
        harness.await_console("4.0.1", "completed");
        wait_until("the upgrader to leave", || harness.upgrader().is_none());

        // The owner may go back, and the older release opens the journal.
        harness.source.publish("4.0.0", "stable", &binary_with_version("4.0.0", &[]));
        assert_has(
            harness.world.agent.run(&["upgrade", "4.0.0"]).ok().out(),
            "Upgraded from 4.0.1 to 4.0.0",
        );
        harness.finish();
    });
}

#[test]
fn an_upgrade_whose_upgrader_died_is_watched_again_at_the_next_start() {
    inside(|| {
        let mut harness = UpgradeHarness::new();
        harness.source.publish(
            "4.0.1",
            "stable",
            &binary_with_version("4.0.1", &[("ac.v1.", "ac.v9.")]),
        );
        harness.world.console.kill();
        let command = harness.world.agent.spawn(&["upgrade"]);
        harness.await_phase("connecting");
        drop(command);
        kill(harness.upgrader().unwrap());
        harness.world.agent.run(&["restart"]).ok();
        harness.world.console.start();
        harness.await_console("4.0.0", "rolled_back");
        harness.finish();
    });
}

#[test]
fn a_release_that_cannot_start_is_rolled_back_after_a_power_cut_at_the_switch() {
    inside(|| {
        let harness = UpgradeHarness::new();
        let agent = &harness.world.agent;
        let old = harness.world.console.machines()[0]["version"].take();
        // Its first start hangs, which leaves time for the cut, and each later one fails.
        let broken = "#!/bin/sh\n[ $1 = --version ] && exec echo ac-agent 4.0.1\n\
                      [ -e $HOME/started ] && exit 1\necho $$ > $HOME/started; exec sleep 600";
        harness.source.publish("4.0.1", "stable", broken.as_bytes());
        harness.world.console.cli(&["upgrade", "box", "4.0.1", "--detach"]).ok();
        let started = pid_in(agent.path("started"));
        kill(harness.upgrader().unwrap());
        kill(started);
        let upgrade = harness.await_console(old.as_str().unwrap(), "rolled_back");
        assert_eq!(upgrade["error"]["code"], "start_failed");
        harness.finish();
    });
}

#[test]
fn a_sound_release_goes_on_after_a_power_cut_and_is_current_only_once_it_has_connected() {
    inside(|| {
        let mut harness = UpgradeHarness::new();
        harness.source.publish("4.0.1", "stable", &binary_with_version("4.0.1", &[]));
        harness.world.console.kill();
        let agent = &harness.world.agent;
        let releases = agent.state().join("releases");
        let current =
            || std::fs::read_link(releases.join("current")).unwrap().display().to_string();
        let command = agent.spawn(&["upgrade"]);
        harness.await_phase("connecting");
        drop(command);
        let first = daemon_pid(agent);
        kill(harness.upgrader().unwrap());
        kill(first);
        assert_eq!(successor(agent, first)["version"], "4.0.1");
        assert_has(current(), "4.0.0_");
        let upgrader = harness.upgrader().unwrap();

        harness.world.console.start();
        harness.await_console("4.0.1", "completed");
        wait_until("the upgrader to be reaped", || {
            read(format!("/proc/{upgrader}/stat")).is_empty()
        });
        assert_has(current(), "4.0.1_");
        assert!(!releases.join("trial").exists());
        harness.finish();
    });
}

#[test]
fn a_tampered_release_or_a_download_that_is_cut_off_leaves_the_daemon_alone() {
    inside(|| {
        let harness = UpgradeHarness::new();
        let (agent, console) = (&harness.world.agent, &harness.world.console);
        let (daemon, releases) = (daemon_pid(agent), files(&agent.state().join("releases")));
        harness.source.publish("4.0.1", "stable", &stub_binary("4.0.1"));
        let archive = harness.source.path("v4.0.1/archive");
        std::fs::write(&archive, "something else").unwrap();
        console.cli(&["upgrade", "box", "4.0.1"]).fails(1, "cut short or altered");
        assert_eq!(harness.await_console("4.0.0", "failed")["error"]["code"], "bad_release");

        std::fs::remove_file(&archive).unwrap();
        agent.home.start(agent.program("mkfifo").arg(&archive)).finish().ok();
        console.cli(&["upgrade", "box", "4.0.1", "--detach"]).ok();
        harness.await_console("4.0.0", "downloading");
        console.cli(&["upgrade", "box", "4.0.1"]).fails(1, "an upgrade is in progress");
        kill(harness.upgrader().unwrap());
        assert_eq!(harness.await_console("4.0.0", "failed")["error"]["code"], "interrupted");
        assert_eq!((daemon_pid(agent), files(&agent.state().join("releases"))), (daemon, releases));
        harness.finish();
    });
}

#[test]
fn restarts_do_not_count_against_a_waiting_upgrade_and_an_install_takes_its_place() {
    inside(|| {
        let mut harness = UpgradeHarness::new();
        harness.source.publish("4.0.1", "stable", &binary_with_version("4.0.1", &[]));
        harness.world.console.kill();
        let agent = &harness.world.agent;
        let command = agent.spawn(&["upgrade"]);
        harness.await_phase("connecting");
        drop(command);
        (0..6).for_each(|_| drop(agent.run(&["restart"]).ok()));
        assert_has(agent.run(&["upgrade"]).ok().out(), "completes when it reaches the console");

        std::fs::write(&agent.binary, binary_with_version("4.0.2", &[])).unwrap();
        agent.run(&["install"]).ok();
        assert_eq!(harness.upgrader(), None);
        harness.world.console.start();
        harness.await_console("4.0.2", "failed");
        harness.finish();
    });
}

#[test]
fn stopping_the_service_calls_a_download_off() {
    inside(|| {
        let harness = UpgradeHarness::new();
        let agent = &harness.world.agent;
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let source = format!("update.source = 'http://{}'", silent.local_addr().unwrap());
        agent.configure(&format!(
            "policy.allow = ['agent.update']\n{source}\nupdate.key = '{}'",
            harness.source.key()
        ));
        harness.world.console.cli(&["upgrade", "box", "4.0.1", "--detach"]).ok();
        agent.run(&["stop"]).ok();
        wait_until("the upgrader to leave", || harness.upgrader().is_none());
        assert_eq!(agent.run(&["status"]).json()["service"], "inactive");
        agent.run(&["start"]).ok();
        assert_eq!(harness.await_console("4.0.0", "failed")["error"]["code"], "interrupted");
        harness.finish();
    });
}

#[test]
fn an_upgrade_by_label_waits_for_its_machine_and_spares_the_job() {
    inside(|| {
        let harness = UpgradeHarness::new();
        let console = &harness.world.console;
        console.cli(&["label", "box", "ci"]).ok();
        harness.source.publish("4.0.1", "stable", &binary_with_version("4.0.1", &[]));
        let steps = console.cli(&["upgrade", "--label", "ci", "--json", "4.0.1"]).ok().json();
        assert_eq!(steps[0]["outcome"], "upgraded");
        assert_eq!(console.machines()[0]["version"], "4.0.1");
        harness.finish();
    });
}
