use std::collections::BTreeMap;

use ac_protocol::Fault;

use super::*;

const SHORT_WAIT: Duration = Duration::from_secs(5);

/// A [`SenderState`] with a simulated clock and database. A request's id is its sequence number.
struct Sim {
    state: SenderState,
    now: Instant,
    wall_clock: Timestamp,
    offer: Offer,
    revision: &'static str,
    accepted_jobs: usize,
    rows: BTreeMap<i64, Row>,
}

struct Row {
    verb: &'static str,
    wait: Option<Duration>,
    is_sent: bool,
}

fn id(seq: i64) -> Id {
    seq.to_string().parse().unwrap()
}

fn busy() -> Option<Fault> {
    Some(Fault::new(ErrorCode::Busy, "full").with(Fault::RETRY, true))
}

impl Sim {
    /// A machine with room for two jobs, which has the current grants.
    fn new() -> Self {
        let mut offer = Offer::default();
        offer.limits = JobLimits::new(1, 1, 0);
        offer.features.push(DEADLINES.into());
        Self {
            state: SenderState::new(&offer.limits, Some("r1".into())),
            now: Instant::now(),
            wall_clock: 0,
            offer,
            revision: "r1",
            accepted_jobs: 0,
            rows: BTreeMap::new(),
        }
    }

    fn store(&mut self, seq: i64, verb: &'static str, wait: Duration) -> &mut Self {
        self.rows.insert(seq, Row { verb, wait: Some(wait), is_sent: false });
        self.state.handle_wake();
        self
    }

    fn start_job(&mut self, seq: i64) -> &mut Self {
        self.store(seq, job::START, DEFAULT_WAIT)
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        self.state.handle_timeout(self.now);
        self
    }

    fn pong(&mut self) -> &mut Self {
        self.state.handle_pong();
        self
    }

    fn answer(&mut self, seq: i64, fault: Option<Fault>) -> AnswerAction {
        let answer = match fault {
            Some(fault) => Answer::refusal(id(seq), Id::console_plugin(), &fault),
            None => Answer::new(id(seq), Id::console_plugin(), b"{}".to_vec().into()),
        };
        let action = self.state.handle_answer(&answer, self.now, self.wall_clock);
        match action {
            AnswerAction::Ignore | AnswerAction::Resend => {}
            AnswerAction::Requeue { seq } => {
                self.rows.insert(seq, Row { verb: job::START, wait: None, is_sent: false });
            }
            AnswerAction::StoreAcceptance { seq, .. } | AnswerAction::Store { seq } => {
                self.rows.remove(&seq);
            }
        }
        action
    }

    /// Runs the rounds that are due, and names the frames that they send.
    fn frames(&mut self) -> Vec<String> {
        while self.state.take_due() {
            let selection = self.state.select(self.snapshot());
            for (seq, cost) in selection.requests {
                let row = self.rows.get_mut(&seq).unwrap();
                row.is_sent = true;
                let plugin = Id::console_plugin();
                let mut request = Request::new(
                    id(seq),
                    plugin,
                    row.verb.to_owned(),
                    Default::default(),
                    0,
                    id(0),
                    self.revision.to_owned(),
                );
                request.deadline = row.wait.map(|wait| wait.as_millis() as Timestamp);
                self.state.handle_claimed(seq, cost, request);
            }
        }
        let name = |frame| match frame {
            Frame::Request(request) => request.id.to_string(),
            Frame::Grants(_) => "grants".into(),
            Frame::Ping => "ping".into(),
            Frame::Clock(_) => "clock".into(),
            other => panic!("{other:?}"),
        };
        std::iter::from_fn(|| self.state.poll_frame()).map(name).collect()
    }

    fn snapshot(&self) -> Snapshot {
        let in_flight = self.state.in_flight();
        let pending = |(&seq, row): (&i64, &Row)| Pending {
            request: OpenRequest { seq, is_sent: row.is_sent, bytes: 2, wait: row.wait },
            cost: Cost {
                verb: row.verb.into(),
                bytes: 2,
                waits: false,
                starts_job: row.verb == job::START,
            },
            has_side_effects: row.verb != "repos.list",
        };
        Snapshot {
            grants: Grants::new(self.revision.to_owned(), BTreeMap::new()),
            offer: self.offer.clone(),
            pending: self
                .rows
                .iter()
                .filter(|(seq, _)| !in_flight.contains(seq))
                .map(pending)
                .collect(),
            is_truncated: false,
            accepted_jobs: self.accepted_jobs,
        }
    }
}

#[test]
fn new_grants_go_first_then_cancels_and_nothing_goes_twice() {
    let mut sim = Sim::new();
    sim.revision = "r2";
    sim.start_job(1).store(2, "repos.list", DEFAULT_WAIT).store(3, job::CANCEL, DEFAULT_WAIT);
    assert_eq!(sim.frames(), ["grants", "3", "1", "2"]);
    sim.state.handle_wake();
    assert!(sim.frames().is_empty());
    assert_eq!(sim.answer(1, None), AnswerAction::StoreAcceptance { seq: 1, resume: false });
    assert_eq!(sim.answer(1, None), AnswerAction::Ignore);
    assert_eq!(sim.answer(2, None), AnswerAction::Store { seq: 2 });
}

#[test]
fn a_short_wait_with_side_effects_needs_a_pong_and_keeps_later_requests_behind_it() {
    let mut sim = Sim::new();
    sim.store(1, "repos.list", SHORT_WAIT).store(2, "repos.pull", SHORT_WAIT).start_job(3);
    assert_eq!(sim.frames(), ["ping", "1"]);
    // The outstanding ping is older than this request, so its pong proves nothing for it.
    assert!(sim.store(4, "repos.pull", SHORT_WAIT).frames().is_empty());
    assert_eq!(sim.pong().frames(), ["ping", "2", "3"]);
    assert_eq!(sim.pong().frames(), ["4"]);
}

#[test]
fn a_machine_that_ignores_deadlines_is_pinged_whatever_the_wait() {
    let mut sim = Sim::new();
    sim.offer.features.clear();
    assert_eq!(sim.start_job(1).frames(), ["ping"]);
    assert_eq!(sim.pong().frames(), ["1"]);
}

#[test]
fn jobs_wait_for_room_on_the_machine_and_other_verbs_pass_them() {
    let mut sim = Sim::new();
    sim.accepted_jobs = 1;
    sim.start_job(1).start_job(2).store(3, "repos.list", DEFAULT_WAIT);
    assert_eq!(sim.frames(), ["1", "3"]);
    assert!(sim.state.has_backlog());
    sim.accepted_jobs = 0;
    sim.state.handle_room();
    assert_eq!(sim.frames(), ["2"]);
}

#[test]
fn a_job_from_an_earlier_connection_is_sent_again_even_to_a_full_machine() {
    let mut sim = Sim::new();
    sim.accepted_jobs = 2;
    sim.rows.insert(1, Row { verb: job::START, wait: Some(SHORT_WAIT), is_sent: true });
    assert_eq!(sim.frames(), ["1"]);
    let mut answer = Answer::new(id(1), Id::console_plugin(), b"{}".to_vec().into());
    answer.replayed = true;
    let action = sim.state.handle_answer(&answer, sim.now, 0);
    assert_eq!(action, AnswerAction::StoreAcceptance { seq: 1, resume: true });
}

#[test]
fn blocked_jobs_lose_their_deadlines_only_once_the_machine_has_answered_a_ping() {
    let mut sim = Sim::new();
    assert!(!sim.state.may_clear_deadlines(1, 2));
    assert_eq!(sim.frames(), ["ping"]);
    assert!(sim.pong().state.may_clear_deadlines(1, 3));
    assert_eq!(sim.state.confirmed(), 2);
    assert_eq!(sim.frames(), ["ping"]);
}

#[test]
fn a_busy_machine_is_retried_with_a_backoff_that_an_acceptance_resets() {
    let mut sim = Sim::new();
    sim.start_job(1).frames();
    let milli = Duration::from_millis(1);
    for seconds in [1, 2, 4, 8, 15, 15] {
        assert_eq!(sim.answer(1, busy()), AnswerAction::Requeue { seq: 1 });
        assert!(sim.wait(Duration::from_secs(seconds) - milli).frames().is_empty());
        assert_eq!(sim.wait(milli).frames(), ["1"]);
    }
    sim.answer(1, None);
    sim.start_job(2).frames();
    sim.answer(2, busy());
    assert_eq!(sim.state.next_timeout(), Some(sim.now + MIN_BACKOFF));
}

#[test]
fn a_drain_refuses_new_jobs_and_keeps_those_that_were_queued_here() {
    let mut sim = Sim::new();
    let draining = || Some(Fault::new(ErrorCode::Draining, "draining"));
    sim.rows.insert(1, Row { verb: job::START, wait: None, is_sent: false });
    assert_eq!(sim.frames(), ["1"]);
    sim.offer.draining = true;
    assert_eq!(sim.answer(1, draining()), AnswerAction::Requeue { seq: 1 });
    assert_eq!(sim.start_job(2).wait(MAX_BACKOFF).frames(), ["2"]);
    assert_eq!(sim.answer(2, draining()), AnswerAction::Store { seq: 2 });
    sim.offer.draining = false;
    sim.state.handle_room();
    assert_eq!(sim.frames(), ["1"]);
}

#[test]
fn stale_grants_are_sent_again_with_the_request_but_only_a_few_times() {
    let mut sim = Sim::new();
    let stale = || Some(Fault::new(ErrorCode::StaleGrants, "stale"));
    sim.start_job(1).frames();
    for _ in 0..MAX_RESENDS {
        assert_eq!(sim.answer(1, stale()), AnswerAction::Resend);
        assert_eq!(sim.frames(), ["grants", "1"]);
    }
    assert_eq!(sim.answer(1, stale()), AnswerAction::Store { seq: 1 });
}

#[test]
fn an_early_expiry_corrects_the_machines_clock_and_a_true_one_is_stored() {
    let mut sim = Sim::new();
    let expired = || Some(Fault::new(ErrorCode::Expired, "late"));
    sim.start_job(1).frames();
    assert_eq!(sim.answer(1, expired()), AnswerAction::Resend);
    assert_eq!(sim.frames(), ["clock", "1"]);
    sim.wall_clock = DEFAULT_WAIT.as_millis() as Timestamp;
    assert_eq!(sim.answer(1, expired()), AnswerAction::Store { seq: 1 });
}

#[test]
fn a_request_skips_the_round_only_if_that_would_send_it_and_nothing_else() {
    let lone = |wait, before: fn(&mut Sim)| {
        let mut sim = Sim::new();
        sim.frames();
        before(&mut sim);
        sim.rows.insert(9, Row { verb: job::START, wait: Some(wait), is_sent: false });
        let lone = sim.state.lone_request(sim.snapshot()).map(|it| it.0);
        assert!(sim.state.poll_frame().is_none());
        lone
    };
    assert_eq!(lone(DEFAULT_WAIT, |_| {}), Some(9));
    assert_eq!(lone(DEFAULT_WAIT, |sim| assert_eq!(sim.start_job(1).frames(), ["1"])), Some(9));
    assert_eq!(lone(SHORT_WAIT, |_| {}), None);
    assert_eq!(lone(DEFAULT_WAIT, |sim| sim.revision = "r2"), None);
    assert_eq!(lone(DEFAULT_WAIT, |sim| sim.accepted_jobs = 2), None);
    assert_eq!(lone(DEFAULT_WAIT, |sim| sim.state.handle_wake()), None);
    let earlier = |sim: &mut Sim| {
        sim.rows.insert(1, Row { verb: job::START, wait: None, is_sent: false });
    };
    assert_eq!(lone(DEFAULT_WAIT, earlier), None);
}
