//! The promises, on every operating system. With no shell to rely on, jobs run this binary.

use std::net::TcpStream;

use crate::support::{Agent, Console, Home, Process, World, assert_has};

const SERVE: [&str; 5] = ["console", "serve", "--listen", "127.0.0.1:0", "--json"];

fn attach(world: &World, id: &str, args: &[&str]) -> Process {
    // Built on Linux for Windows, the path has no drive, and a job would look on its own.
    let program = std::path::absolute(env!("CARGO_BIN_EXE_ac-agent")).unwrap();
    let program = program.to_str().unwrap();
    world.console.spawn(&[&["console", "run", "box", "--id", id, "--", program], args].concat())
}

/// Starts a job that listens until it is ended, and gives a test of whether it still does.
fn start_server(world: &World) -> (Process, impl Fn() -> bool + use<>) {
    let run = attach(world, "server", &SERVE);
    let address = run.first_json_line()["url"].as_str().unwrap().replace("http://", "");
    (run, move || TcpStream::connect(&address).is_ok())
}

#[test]
fn a_job_gives_its_output_and_its_exit_code() {
    let world = World::new();
    let expected = world.agent.run(&["verbs"]).ok().out();
    assert_eq!(attach(&world, "good", &["verbs"]).finish().ok().out(), expected);
    attach(&world, "bad", &["--no-such-flag"]).finish().fails(2, "--no-such-flag");
}

#[test]
fn a_job_outlives_a_killed_daemon_and_the_next_one_cancels_it() {
    let mut world = World::new();
    let (run, is_listening) = start_server(&world);
    world.agent.restart();
    world.agent.await_link("connected");
    assert!(is_listening());
    world.console.cli(&["cancel", "server"]).ok();
    run.finish().code(130);
    assert!(!is_listening());
}

#[test]
fn a_job_whose_supervisor_dies_is_interrupted() {
    let mut world = World::new();
    world.agent.home.set("AC_AGENT_CRASH_AT", "spawned");
    world.agent.restart();
    attach(&world, "server", &SERVE).finish().code(125);
    assert_eq!(world.job("server")["status"], "interrupted");
}

#[test]
fn an_enrolment_token_is_not_spent_where_the_credential_cannot_be_stored() {
    let console = Console::new(&[]);
    let agent = Agent::new("");
    let token = console.cli(&["enrol"]).ok().0.stdout;
    let pair = |state: &str| {
        let args = ["pair", "--console", &console.url(), "--token-stdin", "--state-dir", state];
        agent.run_with_input(&args, &token)
    };
    agent.write("file", "");
    let refused = pair("file/state").code(1);
    assert!(console.machines().is_empty());
    assert_has(refused.err(), "the console was not asked");
    pair("folder/state").ok();
}

#[test]
fn a_logon_task_names_its_user_as_the_system_does_and_not_by_variables() {
    let mut home = Home::new();
    home.set("AC_AGENT_MANAGER", "schtasks");
    home.set("PATH", home.path("bin"));
    home.set("USERDOMAIN", "WORKGROUP");
    home.set("USERNAME", "someone");
    let printed = home.run(&["install", "--dry-run"]).ok().out();
    assert!(!printed.contains("WORKGROUP"), "{printed}");
    assert_has(printed, if cfg!(windows) { "<UserId>S-1-" } else { "<UserId>" });
}
