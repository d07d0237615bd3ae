//! `--retries`, which a named machine carries out by itself, and the console for a job by label.

use serde_json::Value;

use super::{cli, column, join, queue::job};
use crate::support::{Agent, Console, Home, Process, kill, pid_in, read, wait_until};

const TARGETS: [&str; 2] = ["box", "--label ci"];
const COUNT: &str = "echo >> ~/runs; runs=$(wc -l < ~/runs)";

fn on_each_target(test: impl Fn(&Console, &Agent, &dyn Fn(&str, &str) -> Process)) {
    for target in TARGETS {
        let console = Console::new(&[]);
        let agent = join(&console, "box", "--label ci", "");
        test(&console, &agent, &|flags, script| {
            let words = format!("console run {target} {flags} --");
            let command = Home::shell(&format!("{COUNT}; {script}"));
            console.spawn(&Vec::from_iter(
                words.split_whitespace().chain(command.iter().map(String::as_str)),
            ))
        });
    }
}

fn runs(agent: &Agent) -> usize {
    read(agent.path("runs")).lines().count()
}

#[test]
fn each_attempt_is_a_linked_job_with_the_same_inputs_and_a_folder_of_its_own() {
    on_each_target(|console, agent, run| {
        console.set_secret("TOKEN", "open sesame", &[]).ok();
        console.write("sent", "sent");
        let flags =
            "--id j --retries 5 --env A=a --secret TOKEN --file sent --artifact out --download .";
        let script = "echo $runs $A $TOKEN $(ls); echo $runs > out; [ $runs = 3 ]";
        assert_eq!(
            run(flags, script).finish().ok().out(),
            "1 a *** sent\n2 a *** sent\n3 a *** sent\n"
        );
        assert_eq!((runs(agent), read(console.path("out"))), (3, "3\n".into()));

        let jobs = cli(console, "jobs --json").ok().json();
        assert_eq!(column(&jobs, "status"), ["done", "failed", "failed"]);
        for (later, earlier) in [(&jobs[0], &jobs[1]), (&jobs[1], &jobs[2])] {
            assert_eq!([&later["retryOf"], &earlier["retriedBy"]], [&earlier["id"], &later["id"]]);
        }
        cli(console, "wait j").ok();
        cli(console, "artifacts j --this-attempt --download first").ok();
        assert_eq!(read(console.path("first/out")), "1\n");
    });
}

#[test]
fn the_last_failure_stands_and_a_refusal_or_a_cancel_is_not_retried() {
    on_each_target(|console, agent, run| {
        run("--id first --retries 1", "exit 9").finish().code(9);
        cli(console, "rerun first --id again").ok();
        cli(console, "wait again").code(9);
        assert_eq!(runs(agent), 4);
        agent.write("runs", "\n\n");
        run("--retries 11", "true").finish().fails(125, "at most 10");
        run("--retries 3 --id refused --env PATH=x", "true").finish().fails(125, "PATH");
        assert_eq!(job(console, "refused")["retriedBy"], Value::Null);

        // The first job's id reaches the attempt that runs.
        let running =
            run("--id j --retries 3", "[ $runs = 3 ] && exit 1; trap 'exit 1' TERM; hold never");
        wait_until("the second attempt", || runs(agent) == 4);
        cli(console, "cancel j").ok();
        running.finish().code(130);
        assert_eq!(runs(agent), 4);
    });
}

#[test]
fn an_unknown_outcome_is_retried_only_when_that_is_asked_for() {
    on_each_target(|_, agent, run| {
        let interrupt = |flags: &str| {
            let running =
                run(flags, "[ $runs = 3 ] && exit; echo $PPID > ~/supervisor; hold never");
            kill(pid_in(agent.path("supervisor")));
            std::fs::remove_file(agent.path("supervisor")).unwrap();
            running.finish()
        };
        interrupt("--retries 2").fails(125, "interrupted");
        assert_eq!(runs(agent), 1);
        interrupt("--retries 2 --retry-unknown").ok();
        assert_eq!(runs(agent), 3);
    });
}
