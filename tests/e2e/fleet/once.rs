//! `serve --once`.

use rustix::process::Signal;
use serde_json::json;

use super::{
    cli, column, pair,
    queue::{job, submit},
};
use crate::support::{Agent, Console, Process, read, signal, wait_until};

fn paired(console: &Console, token: &str) -> Agent {
    let agent = Agent::new("");
    pair(console, &agent, token).ok();
    agent
}

fn serve_once(agent: &Agent) -> Process {
    agent.spawn(&["serve", "--once"])
}

#[test]
fn machines_that_share_a_token_each_take_one_job_deliver_it_and_leave() {
    let console = Console::new(&[]);
    console.set_secret("TOKEN", "open sesame", &[]).ok();
    let token = cli(&console, "enrol --uses 100 --expires 1h --label ci").ok().out();
    for id in ["a", "b", "c"] {
        let flags = format!("--id {id} --wait 1h --secret TOKEN --artifact out");
        submit(&console, &flags, &format!("echo {id} | tee out >> ~/runs; seq 100000"));
    }
    let agents = [(); 2].map(|()| paired(&console, &token));
    agents.each_ref().map(serve_once).into_iter().for_each(|it| drop(it.finish().ok()));

    let mut runs = agents.each_ref().map(|it| read(it.path("runs")));
    runs.sort();
    assert_eq!(runs, ["a\n", "b\n"]);
    assert_eq!(
        column(&cli(&console, "jobs --json").ok().json(), "status"),
        ["pending", "done", "done"]
    );
    assert_eq!(json!(console.machines()), json!([]));
    assert!(cli(&console, "logs b").ok().out().ends_with("\n100000\n"));
    cli(&console, "artifacts b --download .").ok();
    assert_eq!(read(console.path("out")), "b\n");
    serve_once(&agents[0]).finish().fails(1, "needs a console");
}

#[test]
fn it_takes_no_second_job_after_a_crash_and_stays_until_the_console_has_the_first() {
    let mut console = Console::new(&[]);
    let agent = paired(&console, &cli(&console, "enrol --label ci").ok().out());
    submit(&console, "--id first --wait 1h", "hold go; echo first | tee -a ~/runs");
    submit(&console, "--id second --wait 1h", "echo second >> ~/runs");
    let serving = serve_once(&agent);
    wait_until("the first job", || job(&console, "first")["status"] == "running");
    drop(serving);
    console.kill();
    agent.release("go");
    let mut serving = serve_once(&agent);
    wait_until("the job to end", || agent.run(&["jobs"]).out().contains("done"));
    assert!(!serving.has_exited());
    console.start();
    serving.finish().ok();
    assert_eq!(cli(&console, "logs first --follow").ok().out(), "first\n");
    assert_eq!(
        (read(agent.path("runs")), job(&console, "second")["status"].take()),
        ("first\n".into(), json!("pending"))
    );
}

#[test]
fn a_failed_job_is_retried_on_the_next_machine_and_a_spare_one_leaves_when_it_is_stopped() {
    let console = Console::new(&[]);
    let token = cli(&console, "enrol --uses 3 --label ci").ok().out();
    submit(&console, "--id j --wait 1h --retries 1", "test -e ~/good");
    let [bad, good, spare] = [(); 3].map(|()| paired(&console, &token));
    good.write("good", "");
    [bad, good].iter().for_each(|agent| drop(serve_once(agent).finish().ok()));
    cli(&console, "wait j").ok();

    let serving = serve_once(&spare);
    console.await_online(true);
    signal(serving.pid(), Signal::TERM);
    serving.finish().ok();
    assert_eq!(json!(console.machines()), json!([]));
}
