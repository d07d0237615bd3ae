//! A power cut at each step from a request to the acknowledgement of its result, and during each
//! sync on the way. Whatever was not synced is then gone: see [`disk_model`].

mod disk_model;
mod harness;
mod recorder;

use ac_protocol::{
    ErrorCode,
    job::{self, Status},
};
use serde_json::json;

use self::harness::{CutVariant, Harness, Moment, Request, Side};
pub use self::recorder::Recorder;
use crate::support::{StoredLog, World, counted, read, wait_for};

const LINES: usize = 50_000;
const EXIT_CODE: i32 = 3;
/// The console must acknowledge several times, and the agent then keeps nothing to make up for it.
const KEEP_NO_OUTPUT: &str = "jobs.keep_output = 0\njobs.max_unacknowledged = '64 KiB'";
const VARIANTS: [CutVariant; 3] =
    [CutVariant::None, CutVariant::NothingDelivered, CutVariant::NamesSurvive];

/// What is left of a job, from least to most.
#[derive(Debug, PartialEq, PartialOrd)]
enum Left {
    /// It is `interrupted`.
    Doubt,
    /// A gap marks the output that is gone.
    Result,
    Everything,
}

#[test]
#[cfg(debug_assertions)]
fn the_agent_loses_power_at_each_step_of_a_job() {
    let mut harness = Harness::new(Side::Agent, "");
    let steps: [(_, &[_]); 4] = [
        (
            Left::Everything,
            &["admitting", "accepted", "folder-created", "supervisor-spawned", "locked"],
        ),
        (Left::Doubt, &["supervisor-told", "launched", "marked", "spawned", "exited"]),
        (Left::Result, &["result-written", "end-seen", "end-recorded"]),
        (Left::Everything, &["ack-received", "ack-recorded"]),
    ];
    for (least, steps) in steps {
        for step in steps {
            let (_, left) = cut_job(&mut harness, Moment::Step(step), CutVariant::None);
            assert!(left >= least, "{step} leaves {left:?}");
        }
    }
}

#[test]
fn the_agent_loses_power_during_each_sync_of_a_job() {
    let mut harness = Harness::new(Side::Agent, "");
    for variant in VARIANTS {
        let left = at_each_sync(|moment| cut_job(&mut harness, moment, variant));
        assert_eq!(left[0], Left::Everything);
        assert!(left.last() >= Some(&Left::Result), "{variant:?}: {left:?}");
    }
}

#[test]
fn the_agent_loses_power_during_a_verb_with_an_effect() {
    let mut harness = Harness::new(
        Side::Agent,
        "policy.allow = ['agent.tools.filesystem']\npolicy.paths = ['~/work']",
    );
    for variant in VARIANTS {
        at_each_sync(|moment| cut_verb(&mut harness, moment, variant));
    }
    if cfg!(debug_assertions) {
        for (step, effects) in [("verb-begun", 0), ("verb-done", 1)] {
            assert_eq!(
                cut_verb(&mut harness, Moment::Step(step), CutVariant::None),
                (true, effects)
            );
        }
    }
}

#[test]
#[cfg(debug_assertions)]
fn the_console_loses_power_at_each_step_of_a_job() {
    let mut harness = Harness::new(Side::Console, KEEP_NO_OUTPUT);
    for step in [
        "request-stored",
        "answer-received",
        "answer-stored",
        "output-written",
        "output-synced",
        "output-stored",
        "result-received",
        "result-stored",
    ] {
        assert_eq!(
            cut_job(&mut harness, Moment::Step(step), CutVariant::None),
            (true, Left::Everything)
        );
    }
}

#[test]
fn the_console_loses_power_during_each_sync_of_a_job() {
    let mut harness = Harness::new(Side::Console, KEEP_NO_OUTPUT);
    for variant in [CutVariant::None, CutVariant::NothingDelivered] {
        let left = at_each_sync(|moment| cut_job(&mut harness, moment, variant));
        assert!(left.iter().all(|it| *it == Left::Everything), "{variant:?}: {left:?}");
    }
}

/// Cuts during the first sync, the second and so on, and last after them all.
fn at_each_sync<T>(mut cut: impl FnMut(Moment) -> (bool, T)) -> Vec<T> {
    let mut findings = Vec::new();
    loop {
        let (has_come, finding) = cut(Moment::Sync(findings.len()));
        findings.push(finding);
        if !has_come {
            assert!(findings.len() > 1, "nothing was synced");
            return findings;
        }
    }
}

/// Checks what must hold after any cut. Says whether the moment came, and what is left.
fn cut_job(harness: &mut Harness, moment: Moment, variant: CutVariant) -> (bool, Left) {
    let id = new_id();
    let script = format!("echo ran >> $HOME/{id}; seq {LINES}; exit {EXIT_CODE}");
    let request = Request {
        id: id.clone(),
        verb: job::START,
        body: json!({ "command": ["sh", "-c", script] }),
        end: format!("jobs/{id}/events"),
    };
    let has_ended = |world: &World| world.agent.log().contains(&format!("failed job={id}"));
    let has_come = harness.cut(moment, variant, &request, has_ended);

    let World { agent, console } = &harness.world;
    console.operator().get(&request.end);
    let log = StoredLog::of(console, &id);
    // The console may have had the result before the cut. The machine must still say the same.
    let own = wait_for("the machine's own result", || {
        let job = agent.run(&["jobs", "show", &id, "--json"]).ok().json();
        serde_json::from_value::<job::Job>(job).ok().filter(|it| it.status.is_final())
    });
    assert_eq!((own.status, own.exit_code), (log.job.status, log.job.exit_code));
    agent.await_no_job_processes();
    assert!(log.is_stdout_but_for_gaps(counted(LINES).as_bytes()), "output is lost with no mark");

    let runs = read(agent.path(&id)).lines().count();
    assert!(runs <= 1, "the job ran {runs} times");
    if log.job.status == Status::Interrupted {
        assert_eq!(log.job.error.unwrap().code, ErrorCode::Interrupted);
        return (has_come, Left::Doubt);
    }
    assert_eq!((log.job.status, log.job.exit_code, runs), (Status::Failed, Some(EXIT_CODE), 1));
    (has_come, if log.gaps() == 0 { Left::Everything } else { Left::Result })
}

/// As [`cut_job`], and gives how often the verb took effect.
fn cut_verb(harness: &mut Harness, moment: Moment, variant: CutVariant) -> (bool, usize) {
    let id = new_id();
    let path = harness.world.agent.write(&format!("work/{id}"), ".");
    let effects = || read(&path).matches('x').count();
    let request = Request {
        id: id.clone(),
        verb: "filesystem.edit_file",
        body: json!({ "path": path, "old_text": ".", "new_text": "x." }),
        end: format!("machines/box/requests/{id}?holdMs=25000"),
    };
    let has_come = harness.cut(moment, variant, &request, |_| effects() > 0);

    let operator = harness.world.console.operator();
    let answer = wait_for("the answer", || Some(operator.answer(&id)).filter(|it| !it.is_null()));
    let possible = if answer["code"] == "outcome_unknown" { 0..=1 } else { 1..=1 };
    assert!(possible.contains(&effects()), "{} effects, and the answer is {answer}", effects());
    (has_come, effects())
}

fn new_id() -> String {
    format!("cut{}", fastrand::u64(..))
}
