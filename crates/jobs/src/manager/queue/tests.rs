use std::num::NonZeroUsize;

use ac_journal::{Plan, Principal, Workspace};
use ac_protocol::job::{Permission, ScheduleRef};

use super::*;
use crate::manager::fixtures::{coding, command, id, of_agent, record};

const ONE: NonZeroUsize = NonZeroUsize::MIN;
const MANY: NonZeroUsize = NonZeroUsize::MAX;
const SECOND: Duration = Duration::from_secs(1);

/// A queue under a simulated clock, whose jobs go by name.
struct Machine {
    queue: Queue,
    limits: JobSettings,
    now: Instant,
    names: HashMap<JobTag, String>,
}

impl Machine {
    /// Has no limits but those that `set_limits` sets.
    fn new(set_limits: impl FnOnce(&mut JobSettings)) -> Self {
        let mut limits = JobSettings {
            max_running: MANY,
            max_per_plugin: None,
            max_scheduled: MANY,
            max_starting: MANY,
            start_gap: Duration::ZERO,
            ..JobSettings::default()
        };
        set_limits(&mut limits);
        let now = Instant::now();
        Self { queue: Queue::new(now), limits, now, names: HashMap::new() }
    }

    fn add(&mut self, name: &str, plan: Plan) -> JobTag {
        self.add_with(name, plan, |_| {})
    }

    fn add_with(&mut self, name: &str, plan: Plan, change: impl FnOnce(&mut JobRecord)) -> JobTag {
        let tree = plan.written_tree().map(Into::into);
        let mut record = record(name, plan);
        change(&mut record);
        self.queue.push(&record, tree);
        self.names.insert(record.tag, name.into());
        record.tag
    }

    /// Starts all that may start, and names those jobs. `a#1` is the first retry of `a`.
    fn advance(&mut self) -> String {
        let mut started = Vec::new();
        while let Some((tag, start)) = self.queue.start_next(&self.limits, self.now, |_| Ok(())) {
            started.push(match start {
                Start::SpawnMonitor => self.names[&tag].clone(),
                Start::GrantRetry(retry) => format!("{}#{retry}", self.names[&tag]),
            });
        }
        started.join(" ")
    }

    fn decisions(&self) -> Vec<QueueDecision> {
        self.queue.decisions(&self.limits, self.now).map(|(_, decision)| decision).collect()
    }

    fn running_and_queued(&self) -> (usize, usize) {
        let Load { running, queued } = self.queue.load();
        (running, queued)
    }
}

fn writing_in(checkout: &str, plan: Plan) -> Plan {
    let workspace = Workspace::Checkout(checkout.into());
    Plan { workspace, permission: Permission::WorkspaceWrite, ..plan }
}

#[test]
fn jobs_start_in_their_order_as_slots_become_free() {
    let mut machine = Machine::new(|limits| limits.max_running = NonZeroUsize::new(2).unwrap());
    let [a, b, ..] = ["a", "b", "c", "d"].map(|name| machine.add(name, command()));
    assert_eq!(machine.advance(), "a b");
    assert_eq!(machine.running_and_queued(), (2, 2));
    machine.queue.end(b);
    assert_eq!(machine.advance(), "c");
    machine.queue.end(a);
    assert_eq!(machine.advance(), "d");
}

#[test]
fn a_plugin_at_its_limit_holds_up_no_other() {
    let mut machine = Machine::new(|limits| limits.max_per_plugin = Some(ONE));
    let first = machine.add("first", command());
    machine.add("second", command());
    machine.add_with("other", command(), |record| record.job.plugin = id("other"));
    machine.add_with("local", command(), |record| record.pairing = Principal::local());
    assert_eq!(machine.advance(), "first other local");
    assert_eq!(machine.decisions(), [QueueDecision::Later]);
    machine.queue.end(first);
    assert_eq!(machine.advance(), "second");
}

#[test]
fn scheduled_jobs_have_a_limit_of_their_own() {
    let mut machine = Machine::new(|limits| limits.max_scheduled = ONE);
    let scheduled = |record: &mut JobRecord| {
        record.job.schedule = Some(ScheduleRef::new(id("nightly"), String::new()).into());
    };
    let [a, _] = ["a", "b"].map(|name| machine.add_with(name, command(), scheduled));
    machine.add("manual", command());
    assert_eq!(machine.advance(), "a manual");
    machine.queue.end(a);
    assert_eq!(machine.advance(), "b");
}

#[test]
fn one_job_at_a_time_writes_in_a_checkout() {
    let mut machine = Machine::new(|_| {});
    let [first, _] = ["first", "second"].map(|name| machine.add(name, writing_in("/r", command())));
    machine.add("reader", Plan { permission: Permission::ReadOnly, ..writing_in("/r", command()) });
    machine.add("elsewhere", writing_in("/s", command()));
    assert_eq!(machine.advance(), "first reader elsewhere");
    assert_eq!(machine.decisions(), [QueueDecision::Behind(id("first"))]);
    machine.queue.end(first);
    assert_eq!(machine.advance(), "second");
}

#[test]
fn jobs_that_share_a_checkout_do_so_only_with_each_other() {
    let mut machine = Machine::new(|_| {});
    let mut sharing = writing_in("/r", command());
    sharing.options.shares_checkout = true;
    let [a, b] = ["a", "b"].map(|name| machine.add(name, sharing.clone()));
    machine.add("exclusive", writing_in("/r", command()));
    assert_eq!(machine.advance(), "a b");
    machine.queue.end(a);
    assert_eq!(machine.advance(), "");
    machine.queue.end(b);
    machine.add("c", sharing);
    assert_eq!(machine.advance(), "exclusive");
    assert_eq!(machine.decisions(), [QueueDecision::Behind(id("exclusive"))]);
}

#[test]
fn runtimes_start_spaced_and_few_at_a_time_while_commands_pass() {
    let mut machine = Machine::new(|limits| {
        limits.max_starting = ONE;
        limits.start_gap = SECOND;
    });
    let [a, b, _] = ["a", "b", "c"].map(|name| machine.add(name, coding("fake", None)));
    machine.add("command", command());
    assert_eq!(machine.advance(), "a command");
    assert_eq!(machine.decisions()[0], QueueDecision::Later);

    machine.queue.report(a, Stage::Working);
    let due = machine.now + SECOND;
    machine.now = due - Duration::from_millis(1);
    assert_eq!(machine.advance(), "");
    assert_eq!(machine.decisions()[0], QueueDecision::At(due));
    machine.now = due;
    assert_eq!(machine.advance(), "b");

    machine.now += 60 * SECOND;
    assert_eq!(machine.advance(), "");
    machine.queue.end(b);
    assert_eq!(machine.advance(), "c");
}

#[test]
fn a_retry_goes_to_the_back_and_is_granted_once() {
    let mut machine = Machine::new(|limits| limits.max_running = ONE);
    let a = machine.add("a", coding("fake", None));
    let b = machine.add("b", command());
    assert_eq!(machine.advance(), "a");
    machine.queue.report(a, Stage::AwaitingRetry(1));
    machine.add("c", command());
    machine.queue.report(a, Stage::AwaitingRetry(1));
    assert_eq!(machine.running_and_queued(), (0, 3));
    assert_eq!(machine.advance(), "b");
    machine.queue.end(b);
    assert_eq!(machine.advance(), "a#1");

    machine.queue.report(a, Stage::AwaitingRetry(1));
    assert_eq!(machine.running_and_queued(), (1, 1));
    machine.queue.report(a, Stage::AwaitingRetry(2));
    assert_eq!(machine.advance(), "c");
    machine.queue.end(a);
    assert_eq!(machine.running_and_queued(), (1, 0));
}

#[test]
fn a_job_that_awaits_a_retry_gives_up_its_slot_but_not_its_checkout() {
    let mut machine = Machine::new(|limits| limits.max_per_plugin = Some(ONE));
    let a = machine.add("a", writing_in("/r", coding("fake", None)));
    machine.add_with("rival", writing_in("/r", command()), |record| record.job.plugin = id("q"));
    let other = machine.add("other", command());
    assert_eq!(machine.advance(), "a");
    machine.queue.report(a, Stage::AwaitingRetry(1));
    assert_eq!(machine.advance(), "other");
    assert_eq!(machine.decisions(), [QueueDecision::Behind(id("a")), QueueDecision::Later]);
    machine.queue.end(other);
    assert_eq!(machine.advance(), "a#1");
}

#[test]
fn a_job_that_awaits_approval_is_passed_over_and_keeps_its_place() {
    let mut machine = Machine::new(|limits| limits.max_running = ONE);
    let asks = machine.add_with("asks", command(), |record| record.job.awaiting_approval = true);
    let [b, _] = ["b", "c"].map(|name| machine.add(name, command()));
    assert_eq!(machine.advance(), "b");
    assert_eq!(Vec::from_iter(machine.queue.awaiting_approval()), [asks]);
    machine.queue.approve(asks);
    assert_eq!(machine.advance(), "");
    machine.queue.end(b);
    assert_eq!(machine.advance(), "asks");
}

#[test]
fn approvals_time_out_an_hour_after_admission_oldest_first() {
    const MINUTE: Timestamp = 60_000;
    let mut machine = Machine::new(|_| {});
    let [a, b] = [("a", 10 * MINUTE), ("b", 20 * MINUTE)].map(|(name, created_at)| {
        machine.add_with(name, command(), |record| {
            record.job.awaiting_approval = true;
            record.job.created_at = created_at;
        })
    });
    let queue = &mut machine.queue;
    assert_eq!(queue.next_approval_timeout(0), Some((a, APPROVAL_TIMEOUT)));
    assert_eq!(queue.next_approval_timeout(69 * MINUTE), Some((a, 60 * SECOND)));
    assert_eq!(queue.next_approval_timeout(75 * MINUTE), Some((a, Duration::ZERO)));
    assert_eq!(queue.skip(a), Some(Start::SpawnMonitor));
    assert_eq!(queue.next_approval_timeout(75 * MINUTE), Some((b, 300 * SECOND)));
    queue.approve(b);
    assert_eq!(queue.next_approval_timeout(75 * MINUTE), None);
}

#[test]
fn a_cancelled_job_leaves_a_full_queue_at_once_and_gets_only_one_monitor() {
    let mut machine = Machine::new(|limits| limits.max_running = ONE);
    let [a, b] = ["a", "b"].map(|name| machine.add(name, coding("fake", None)));
    assert_eq!(machine.advance(), "a");
    let queue = &mut machine.queue;
    assert_eq!(queue.skip(a), None);
    assert_eq!([queue.skip(b), queue.skip(b)], [Some(Start::SpawnMonitor), None]);
    queue.report(a, Stage::AwaitingRetry(1));
    assert_eq!(queue.skip(a), Some(Start::GrantRetry(1)));
    queue.end(b);
    assert_eq!(queue.skip(b), None);
}

#[test]
fn the_jobs_of_a_conversation_run_one_at_a_time_in_their_order() {
    let mut machine = Machine::new(|limits| limits.start_gap = SECOND);
    let joining = |plan| Plan { part_of: Some(id("first")), ..plan };
    let first = machine.add("first", coding("fake", None));
    let second = machine.add("second", joining(coding("fake", None)));
    machine.add("tests", joining(command()));
    machine.add("other", command());
    assert_eq!(machine.advance(), "first other");
    assert_eq!(machine.decisions(), vec![QueueDecision::Behind(id("first")); 2]);
    machine.queue.report(first, Stage::AwaitingRetry(1));
    machine.now += SECOND;
    assert_eq!(machine.advance(), "first#1");
    machine.queue.end(first);
    assert_eq!(machine.advance(), "", "the command must not overtake a turn that awaits the gap");
    machine.now += SECOND;
    assert_eq!(machine.advance(), "second");
    machine.queue.end(second);
    assert_eq!(machine.advance(), "tests");
}

#[test]
fn a_deferred_turn_holds_nothing_until_its_time() {
    let mut machine = Machine::new(|_| {});
    let joining = |plan| Plan { part_of: Some(id("first")), ..plan };
    let turn =
        machine.add_with("turn", joining(coding("fake", None)), |it| it.job.starts_at = Some(5000));
    assert_eq!((machine.running_and_queued(), machine.queue.next_due()), ((0, 0), Some(5000)));
    let tests = machine.add("tests", joining(command()));
    assert_eq!((machine.queue.release_due(4999), &*machine.advance()), (vec![], "tests"));
    assert_eq!((machine.queue.release_due(5000), &*machine.advance()), (vec![turn], ""));
    machine.queue.end(tests);
    assert_eq!((&*machine.advance(), machine.queue.next_due()), ("turn", None));
}

#[test]
fn a_named_agents_limits_hold_back_only_its_own_jobs() {
    let mut machine = Machine::new(|_| {});
    let limited = |name| {
        of_agent(name, |it| {
            it.agent_settings.max_running = 2.try_into().ok();
            it.agent_settings.max_scheduled = 1.try_into().ok();
        })
    };
    let schedule = ScheduleRef::new(id("s"), "s".into());
    let [timed, _] = ["timed", "timed-2"].map(|name| {
        machine.add_with(name, limited("ada"), |it| it.job.schedule = Some(schedule.clone().into()))
    });
    for (name, agent) in [("a", "ada"), ("a-2", "ada"), ("b", "bob")] {
        machine.add(name, limited(agent));
    }
    assert_eq!(machine.advance(), "timed a b");
    machine.queue.end(timed);
    assert_eq!(machine.advance(), "timed-2");
}

#[test]
fn running_jobs_hold_their_part_of_a_daily_budget() {
    let mut machine = Machine::new(|_| {});
    let plan = of_agent("ada", |it| {
        it.agent_settings.daily_micro_usd = Some(10);
        it.budget.micro_usd = Some(4);
    });
    let [a, b, c] = ["a", "b", "c"].map(|name| machine.add(name, plan.clone()));
    assert_eq!(machine.advance(), "a b");
    machine.queue.spending.totals.insert(record("a", plan).agent().unwrap(), 3);
    machine.queue.end(a);
    assert_eq!(machine.advance(), "");
    machine.queue.end(b);
    assert_eq!((&*machine.advance(), machine.queue.budget_left(c)), ("c", Some(7)));
}

#[test]
fn a_closed_gate_holds_back_runtimes_and_no_command() {
    let mut machine = Machine::new(|_| {});
    machine.add("runtime", coding("fake", None));
    let other = machine.add("command", command());
    let started = machine.queue.start_next(&machine.limits, machine.now, |_| Err(SECOND));
    assert_eq!(started, Some((other, Start::SpawnMonitor)));
    assert_eq!(machine.decisions(), [QueueDecision::At(machine.now + SECOND)]);
}
