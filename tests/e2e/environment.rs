//! What a job finds around it.

use serde_json::json;

use crate::support::{World, assert_has, is_alive, pid_in, read, wait_until};

/// A world whose agent has a login shell that reads `~/profile`, and secrets of its own.
fn with_profile(settings: &str, profile: &str) -> World {
    let mut world = World::with(settings);
    world.agent.write("profile", profile);
    world.agent.fake("login", r#"echo read >> "$HOME/reads"; . "$HOME/profile"; eval "$4""#);
    let shell = world.agent.path("bin/login");
    world.agent.home.set("SHELL", shell);
    world.agent.home.set("AC_CONSOLE_TOKEN", "the-operators-token");
    world.agent.home.set("NOTIFY_SOCKET", "/nowhere");
    world.agent.restart();
    world
}

#[test]
fn a_job_gets_the_login_environment_then_the_configured_one_and_not_the_agents_own() {
    let profile =
        "echo Welcome; export A=login B=login C='two\nlines' AC_CONSOLE_TOKEN=again PATH=$HOME/bin";
    let world = with_profile("env = { B = 'configured', D = 4 }", profile);
    world
        .agent
        .fake("mine", r#"echo "$A $B $C $D ${AC_CONSOLE_TOKEN-}${NOTIFY_SOCKET-}"; git --version"#);
    for _ in 0..2 {
        let ran = world.console.cli(&["run", "box", "--", "mine"]).ok();
        assert_has(ran.out(), "login configured two\nlines 4 \ngit version");
    }
    assert_eq!(read(world.agent.path("reads")), "read\n");
    let shown = world.agent.run(&["env", "--json"]).ok().json();
    assert_eq!((&shown["B"], shown.get("AC_CONSOLE_TOKEN")), (&json!("configured"), None));
}

#[test]
fn a_refresh_reaches_later_jobs_and_not_a_running_one() {
    let world = with_profile("", "export A=1");
    let running = world.attach(&[], "echo $A; hold go; echo $A");
    running.await_out("1");
    world.agent.write("profile", "export A=2");
    assert_eq!(world.sh("echo $A").out(), "1\n");
    assert_has(world.agent.run(&["env", "--refresh"]).ok().out(), "A=2\n");
    assert_eq!(world.sh("echo $A").out(), "2\n");
    world.agent.write("profile", "export A=3");
    assert_eq!(world.call("environment.refresh", json!({}))["ok"], true);
    world.agent.write("profile", "exit");
    world.agent.run(&["env", "--refresh"]).fails(1, "did not print its environment");
    assert_eq!(world.sh("echo $A").out(), "3\n");
    world.agent.release("go");
    assert_eq!(running.finish().out(), "1\n1\n");
}

#[test]
fn a_login_shell_that_hangs_is_ended_and_jobs_run_without_it() {
    let world = with_profile("", "hold never");
    assert_eq!(world.sh("echo ran").ok().out(), "ran\n");
    assert_has(world.agent.log(), "did not finish within 5s");
    world.agent.await_no_job_processes();
}

#[test]
fn idle_sleep_is_held_off_only_while_a_job_runs() {
    let mut world = World::with("jobs.keep_awake = true");
    world
        .agent
        .fake("systemd-inhibit", r#"echo "$1" > "$HOME/what"; echo $$ > "$HOME/pid"; exec cat"#);
    let path = format!("{}:{}", world.agent.path("bin").display(), std::env::var("PATH").unwrap());
    world.agent.home.set("PATH", path);
    world.agent.restart();
    world.detach("long", "hold go");
    let inhibitor = pid_in(world.agent.path("pid"));
    assert_eq!(read(world.agent.path("what")), "--what=idle\n");
    assert!(is_alive(inhibitor));
    world.agent.release("go");
    wait_until("the hold to end", || !is_alive(inhibitor));
}
