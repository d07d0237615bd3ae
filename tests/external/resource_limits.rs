//! Limits on a job's memory, CPU time and processes: enforced by a real kernel, or refused.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    rerun,
    support::{World, assert_has, is_alive, kill, pid_in, read, wait_until},
};

/// Where `in-delegated-cgroup.sh` lets the test's user create cgroups.
const DELEGATED: &str = "/sys/fs/cgroup/user";
const TAKE_200_MIB: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";
const SHOW_LIMITS: &str = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup) && \
                           cat memory.max memory.swap.max cpu.max pids.max";

#[test]
fn a_limit_that_cannot_be_enforced_is_refused_and_nothing_runs() {
    rerun::as_ordinary_user(|| {
        let world = World::new();
        let touch = "touch $HOME/ran";
        let ran = world.attach(&["--memory", "1GiB"], touch).finish();
        let ran = ran.fails(125, "cannot limit a job's memory");
        assert_has(ran.err(), "run the job without that limit");
        world.attach(&["--cpus", "1"], touch).finish().fails(125, "cannot limit a job's CPU time");
        assert_eq!(doctor(&world)["status"], "warn");
        world.sh("true").ok();

        let set = world.agent.run(&["policy", "set", "max_processes", "100"]).ok();
        assert_has(set.err(), "max_processes refuses every job");
        world.sh(touch).fails(125, "ac-agent policy unset max_processes");
        assert_eq!(doctor(&world)["status"], "fail");
        assert!(!world.agent.path("ran").exists());
    });
}

/// One test, since the emulated machine is slow to start.
#[test]
fn limits_are_enforced_on_debians_kernel() {
    rerun::on_debian_kernel(|| {
        let world = World::new();
        assert_eq!(doctor(&world)["status"], "ok");
        a_job_that_runs_out_of_memory_says_so(&world);
        a_job_is_slowed_to_its_cpus(&world);
        a_killed_supervisor_leaves_no_cgroup(&world);
        the_policy_gives_ceilings_and_defaults(&world);
        a_queued_job_does_not_pass_a_new_ceiling(&world);
        the_agents_own_limit_holds_for_its_jobs(&world);
        assert_eq!(job_cgroups(), [] as [PathBuf; 0]);
    });
}

fn a_job_that_runs_out_of_memory_says_so(world: &World) {
    world.attach(&["--id", "fits", "--memory", "256MiB"], TAKE_200_MIB).finish().ok();
    let peak = world.job("fits")["usage"]["peakMemoryBytes"].as_u64().unwrap();
    assert!((200 << 20..=256 << 20).contains(&peak), "{peak}");

    for permission in ["full_access", "workspace_write"] {
        let flags = ["--id", permission, "--memory", "64MiB", "--permission", permission];
        let ran = world.attach(&flags, TAKE_200_MIB).finish();
        assert_has(ran.fails(137, "ran out of memory").err(), "--memory");
        let job = world.job(permission);
        assert_eq!(job["error"]["code"], "out_of_memory");
        assert_eq!(job["limits"], json!({ "memoryBytes": 64 << 20 }));
    }
    let survived = world.attach(&["--memory", "64MiB"], &format!("{TAKE_200_MIB}; true")).finish();
    assert_has(survived.ok().err(), "ran out of memory");
}

fn a_job_is_slowed_to_its_cpus(world: &World) {
    let until_throttled = "until grep -q '^nr_throttled [1-9]' cpu.stat; do :; done";
    let ran = world.attach(&["--cpus", "0.25"], &format!("{SHOW_LIMITS} && {until_throttled}"));
    assert_eq!(ran.finish().ok().out(), "max\nmax\n25000 100000\nmax\n");
}

fn a_killed_supervisor_leaves_no_cgroup(world: &World) {
    let script = "echo $PPID >$HOME/supervisor; echo $$ >$HOME/job; sleep 1000";
    let run = world.attach(&["--memory", "64MiB"], script);
    let job = pid_in(world.agent.path("job"));
    assert_eq!(job_cgroups().len(), 1);
    kill(pid_in(world.agent.path("supervisor")));
    run.finish().fails(125, "interrupted");
    assert!(job_cgroups().is_empty() && !is_alive(job));
}

fn the_policy_gives_ceilings_and_defaults(world: &World) {
    world.agent.configure(
        "policy.max_memory = '128 MiB'\npolicy.max_cpus = 1.5\npolicy.max_processes = 8",
    );
    world.agent.run(&["status"]).ok();
    let ran = world.attach(&["--memory", "1GiB", "--cpus", "1"], SHOW_LIMITS).finish().ok();
    assert_eq!(ran.out(), "134217728\n0\n100000 100000\n8\n");
    assert_has(ran.err(), "asked for 1.0 GiB of memory, which is more than this machine allows");
    let ran = world.sh("for _ in $(seq 20); do sleep 1000 & done");
    assert_has(ran.err(), "reached its limit of 8 processes");
}

fn a_queued_job_does_not_pass_a_new_ceiling(world: &World) {
    world.agent.configure("jobs.max_running = 1");
    world.agent.run(&["status"]).ok();
    world.detach("first", "echo $$ >$HOME/first; exec sleep 1000");
    let first = pid_in(world.agent.path("first"));
    world.detach("queued", "touch $HOME/ran");
    world.await_status("queued", "queued");
    world.agent.configure("policy.max_memory = '128 MiB'\njobs.max_running = 1");
    kill(first);
    world.follow("queued").fails(125, "policy has changed");
    assert!(!world.agent.path("ran").exists());
    world.agent.configure("");
    world.agent.run(&["status"]).ok();
}

fn the_agents_own_limit_holds_for_its_jobs(world: &World) {
    let own = format!("{DELEGATED}/small");
    fs::create_dir(&own).unwrap();
    fs::write(format!("{own}/memory.max"), "150M").unwrap();
    let daemon = world.agent.process.as_ref().unwrap().pid();
    fs::write(format!("{own}/cgroup.procs"), daemon.to_string()).unwrap();
    wait_until("the move", || read(format!("/proc/{daemon}/cgroup")).contains("small"));
    let ran = world.attach(&["--memory", "1GiB"], TAKE_200_MIB).finish();
    ran.fails(137, "at its limit, 150.0 MiB");
    world.sh(TAKE_200_MIB).fails(137, "probably ran out of memory");
}

fn job_cgroups() -> Vec<PathBuf> {
    let paths = fs::read_dir(DELEGATED).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().contains("ac-agent-job-")).collect()
}

fn doctor(world: &World) -> Value {
    let report = world.agent.run(&["doctor", "--json"]).json();
    report["checks"].as_array().unwrap().iter().find(|it| it["name"] == "limits").unwrap().clone()
}
