//! What needs no cgroup. `tests/external/resource_limits.rs` has limits enforced and refused.

use serde_json::json;

use crate::support::{World, assert_has};

#[test]
fn a_jobs_peak_memory_and_cpu_time_are_recorded_and_shown() {
    let world = World::new();
    // The subshell ends once the kernel has counted a tenth of a second for it.
    let busy = "(while read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/self/stat; \
                [ $((user + system)) -lt 10 ]; do :; done)";
    let script = format!("dd if=/dev/zero of=/dev/null bs=64M count=1; {busy}");
    world.attach(&["--id", "big"], &script).finish().ok();
    world.attach(&["--id", "small"], "true").finish().ok();
    let used = |id, what: &str| world.job(id)["usage"][what].as_u64().unwrap();
    assert!((64 << 20..128 << 20).contains(&used("big", "peakMemoryBytes")));
    assert!(used("small", "peakMemoryBytes") < 64 << 20);
    assert!(used("big", "cpuMs") >= 100);
    assert_has(world.console.cli(&["job", "big"]).ok().out(), "MiB of memory at most");
}

#[test]
fn a_limit_that_makes_no_sense_is_refused_wherever_it_is_given() {
    let world = World::with("policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
    for (flags, saying) in [
        (["--memory", "lots"], "such as 512MiB"),
        (["--memory", "512"], "from 1 MiB"),
        (["--cpus", "0"], "from 0.01"),
    ] {
        let ran = world.attach(&flags, "touch $HOME/ran").finish();
        assert!(!ran.0.status.success());
        assert_has(ran.err(), saying);
    }
    for limits in [json!({ "millicpus": 1 }), json!({ "memory": 1 << 30 })] {
        let job = json!({ "command": ["touch", world.agent.path("ran")], "limits": limits });
        let schedule = json!({ "when": { "daily": "09:00" }, "body": job });
        assert_eq!(world.call("jobs.start", job)["code"], "invalid");
        assert_eq!(world.call("schedules.add", schedule)["code"], "invalid");
    }
    assert!(!world.agent.path("ran").exists());

    let set = |key, value| world.agent.run(&["policy", "set", key, value, "--json"]);
    set("max_processes", "0").fails(1, "from 1 to");
    set("max_memory", "1kB").fails(1, "from 1 MiB");
    assert_eq!(set("max_cpus", "1.5").ok().json()["max_cpus"], 1.5);
    assert_eq!(set("max_cpus", "2").ok().json()["max_cpus"], 2.0);
    assert_eq!(set("max_memory", "2GiB").ok().json()["max_memory"], 2_u64 << 30);
}
