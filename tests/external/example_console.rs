use std::process::Stdio;

use crate::support::{Agent, Home, counted};

#[test]
fn the_node_example_pairs_the_real_agent_and_runs_a_job_through_a_restart() {
    let (home, mut agent) = (Home::new(), Agent::new(""));
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/protocol/examples/console.mjs");
    let job = Home::shell(r"seq 1 200000; hold go; printf 'a\0\377'; echo last words >&2; exit 7");
    let mut console = home.start(
        home.program("node").args([example, "--port", "0", "--"]).args(job).stdin(Stdio::piped()),
    );
    console.await_err("\n");
    let url =
        console.err().lines().next().unwrap().strip_prefix("listening on ").unwrap().to_owned();

    let (pairing, code) = agent.ask_to_pair(&url, &[]);
    console.await_err(&code);
    console.type_in(b"y\n");
    pairing.finish().ok();
    agent.start();
    console.await_out("\n200000\n");
    agent.kill();
    agent.release("go");
    agent.start();
    let ran = console.finish().fails(7, "last words\n");
    assert!(ran.0.stdout == [counted(200_000).as_bytes(), b"a\0\xff"].concat());
}
