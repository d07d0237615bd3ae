//! A sync that does not return.

use std::{
    io::{self, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex},
    thread,
};

use ac_protocol::{Frame, job::Status};
use serde_json::json;

use crate::{
    power_cuts::Recorder,
    support::{Home, Script, World, is_alive, pid_in, wait_until},
};

/// Takes the syncs of a home's processes, and can keep some of them waiting.
#[derive(Clone, Default)]
struct SlowDisk(Arc<Mutex<Stall>>);

#[derive(Default)]
struct Stall {
    /// A part of the paths whose syncs wait.
    of: Option<&'static str>,
    waiting: Vec<UnixStream>,
}

impl SlowDisk {
    fn install(&self, home: &mut Home) {
        let (listener, disk) = (UnixListener::bind(home.path("disk")).unwrap(), self.clone());
        home.set("AC_TEST_RECORDER", home.path("disk"));
        home.set("LD_PRELOAD", Recorder::build_library(home));
        thread::spawn(move || {
            for mut caller in listener.incoming().flatten() {
                let path = io::read_to_string(&caller).unwrap_or_default();
                let mut stall = disk.0.lock().unwrap();
                if stall.of.is_some_and(|part| path.contains(part)) {
                    stall.waiting.push(caller);
                } else {
                    let _ = caller.write_all(b"!");
                }
            }
        });
    }

    fn stall(&self, part_of_path: &'static str) {
        self.0.lock().unwrap().of = Some(part_of_path);
    }

    fn await_stalled_sync(&self) {
        wait_until("a sync", || !self.0.lock().unwrap().waiting.is_empty());
    }

    fn resume(&self) {
        let stall = std::mem::take(&mut *self.0.lock().unwrap());
        stall.waiting.into_iter().for_each(|mut caller| caller.write_all(b"!").unwrap());
    }
}

#[test]
fn a_console_whose_database_is_syncing_still_answers_reads_and_heartbeats() {
    let (disk, mut world) = (SlowDisk::default(), World::with("link.heartbeat = '100ms'"));
    world.attach(&["--id", "j"], "echo stored").finish().ok();
    world.console.kill();
    disk.install(&mut world.console.home);
    world.console.start();
    world.console.await_online(true);
    world.detach("live", "hold go; while :; do echo more; sleep 0.02; done");
    world.await_status("live", "running");
    let connections = || world.agent.log().matches("connected to").count();
    let before = connections();

    disk.stall("console.db");
    let label = world.console.spawn(&["console", "label", "box", "new"]);
    disk.await_stalled_sync();
    world.agent.release("go");
    // Output comes with the time, so this is many heartbeats.
    wait_until("more output", || {
        world.agent.run(&["jobs", "logs", "live"]).out().lines().count() > 100
    });
    assert_eq!(world.follow("j").ok().out(), "stored\n");
    assert_eq!(
        (world.console.machines()[0]["online"].clone(), connections()),
        (json!(true), before)
    );
    disk.resume();
    label.finish().ok();
}

#[test]
fn an_agent_whose_journal_is_syncing_still_stops_a_cancelled_job_and_answers_a_ping() {
    let disk = SlowDisk::default();
    let (script, agent) = Script::start_with("", |agent| disk.install(&mut agent.home));
    let mut peer = script.accept();
    peer.call(&peer.job("running", "echo $$ > $HOME/pid; hold never"));
    let pid = pid_in(agent.path("pid"));

    disk.stall("journal.db");
    peer.send(Frame::Request(peer.job("next", "true")));
    disk.await_stalled_sync();
    peer.send(Frame::Request(peer.request("cancel", "jobs.cancel", json!({ "id": "running" }))));
    peer.send(Frame::Ping);
    peer.expect(|frame| (*frame == Frame::Pong).then_some(()));
    wait_until("the job's program to end", || !is_alive(pid));
    disk.resume();
    assert_eq!(
        [peer.finish("running").1.status, peer.finish("next").1.status],
        [Status::Cancelled, Status::Done]
    );
}

#[test]
fn a_job_that_is_cancelled_during_its_set_up_never_starts_its_program() {
    let disk = SlowDisk::default();
    let (script, agent) = Script::start_with("", |agent| disk.install(&mut agent.home));
    let mut peer = script.accept();
    disk.stall("/jobs/");

    peer.call(&peer.request("j", "jobs.start", json!({ "command": ["touch", agent.path("ran")] })));
    disk.await_stalled_sync();
    peer.call(&peer.request("cancel", "jobs.cancel", json!({ "id": "j" })));
    disk.resume();
    let job = peer.finish("j").1;
    // A program that was started and stopped at once would have left a signal.
    assert_eq!((job.status, job.exit_code, job.signal), (Status::Cancelled, None, None));
    assert!(!agent.path("ran").exists());
}
