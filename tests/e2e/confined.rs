//! Jobs in the sandbox. On a kernel that has none, these tests do nothing.

use std::path::PathBuf;

use serde_json::json;

use crate::support::{McpClient, World, assert_has, read, wait_for, wait_until};

const CONFINED: [&str; 2] = ["--permission", "workspace_write"];

fn machine(settings: &str) -> Option<World> {
    ac_os::confine::available().ok()?;
    let mut world = World::with(settings);
    world.agent.home.set("AC_AGENT_LANDLOCK_ABI", "99");
    world.agent.restart();
    world.agent.await_link("connected");
    Some(world)
}

#[test]
fn full_caches_are_replaced_on_a_busy_machine_and_stay_for_the_jobs_that_use_them() {
    let Some(mut world) = machine("retention.max_cache = '1 MiB'") else { return };
    let cache_of_a_new_job = |world: &World| {
        let ran = world.attach(&CONFINED, "echo $XDG_CACHE_HOME").finish().ok();
        PathBuf::from(ran.out().trim())
    };
    let stray = PathBuf::from(world.agent.write(".local/state/ac-agent/job-caches/npm/old", ""));
    let full = cache_of_a_new_job(&world);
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
