use super::*;

const MILLI: Duration = Duration::from_millis(1);

/// An [`IngestState`] with a simulated clock and disk. A commit ends only when the test says so.
struct Sim {
    state: IngestState,
    space: LogSpace,
    now: Instant,
    is_disk_broken: bool,
    logs: HashMap<Id, Vec<Event>>,
    commits: VecDeque<Commit>,
}

fn id(text: &str) -> Id {
    text.parse().unwrap()
}

fn job(name: &str, status: Status) -> Box<Job> {
    Box::new(Job::new(id(name), Id::console_plugin(), status, 0))
}

impl Sim {
    fn new(retention: Retention) -> Self {
        Self {
            state: IngestState::new(retention, 4 * MIN_COMMIT_BYTES),
            space: LogSpace::new(retention.max_total_bytes, 0, HashMap::new()),
            now: Instant::now(),
            is_disk_broken: false,
            logs: HashMap::new(),
            commits: VecDeque::new(),
        }
    }

    /// With the running job `a`.
    fn with_job() -> Self {
        let mut sim = Self::new(Retention::default());
        sim.load("a", Status::Running, false);
        sim
    }

    fn load(&mut self, name: &str, status: Status, is_agent_initiated: bool) -> Vec<String> {
        let seq = self.state.streams.len() as i64;
        let stored = StoredJob {
            seq,
            is_agent_initiated,
            job: *job(name, status),
            position: LogPosition::default(),
        };
        self.state.handle_loaded(id(name), Some(stored));
        self.run()
    }

    fn output(&mut self, name: &str, offset: u64, len: usize) -> Vec<String> {
        let events = vec![Event::stdout("x".repeat(len))];
        let frame = Events::new(0, id(name), offset, offset + len as u64, events);
        self.state.handle_events(frame, &self.space);
        self.run()
    }

    fn result(&mut self, name: &str, status: Status, end: u64) -> Vec<String> {
        self.state.handle_result(id(name), job(name, status), end, &self.space);
        self.run()
    }

    fn wait(&mut self, time: Duration) -> Vec<String> {
        self.now += time;
        if self.state.next_timeout().is_some_and(|at| at <= self.now) {
            self.state.handle_timeout(self.now);
        }
        self.run()
    }

    fn end_commit(&mut self) -> Vec<String> {
        self.state.handle_committed(self.commits.pop_front().unwrap(), self.now);
        self.run()
    }

    /// Performs the appends, and describes the other actions.
    fn run(&mut self) -> Vec<String> {
        let suffix = |has_result| if has_result { " with result" } else { "" };
        let mut seen = Vec::new();
        while let Some(action) = self.state.poll_action() {
            match action {
                Action::Append { id, cursor, events, .. } => {
                    let log = self.logs.entry(id.clone()).or_default();
                    assert_eq!(cursor, log.iter().map(ac_log::encoded_len).sum::<u64>());
                    if !self.is_disk_broken {
                        log.extend(events);
                    }
                    self.state.handle_appended(&id, !self.is_disk_broken, self.now);
                }
                Action::Commit(commit) => {
                    let Commit { id, position, result, .. } = &commit;
                    seen.push(format!(
                        "commit {id} {}{}",
                        position.stream_offset,
                        suffix(result.is_some())
                    ));
                    self.commits.push_back(commit);
                }
                Action::Send(frame) => seen.push(match *frame {
                    Frame::Ack(ack) => {
                        format!("ack {} {}{}", ack.job, ack.offset, suffix(ack.result))
                    }
                    Frame::Reject(reject) => format!("reject {}", reject.job),
                    other => panic!("{other:?}"),
                }),
                Action::UpdateJob { id, job, .. } => {
                    seen.push(format!("update {id} {}", job.status))
                }
                Action::Reconnect => seen.push("reconnect".into()),
            }
        }
        seen
    }

    fn kinds(&self, name: &str) -> Vec<&str> {
        self.logs[&id(name)].iter().map(|event| event.kind.as_str()).collect()
    }
}

#[test]
fn output_is_committed_after_a_delay_and_acknowledged_only_then() {
    let mut sim = Sim::with_job();
    assert!(sim.output("a", 0, 5).is_empty());
    assert!(sim.wait(COMMIT_DELAY - MILLI).is_empty());
    assert!(sim.output("a", 5, 5).is_empty());
    assert_eq!(sim.wait(MILLI), ["commit a 10"]);
    assert_eq!(sim.end_commit(), ["ack a 10"]);
    assert_eq!(sim.state.next_timeout(), None);
}

#[test]
fn much_output_is_committed_at_once_but_one_commit_at_a_time() {
    let mut sim = Sim::with_job();
    assert_eq!(sim.output("a", 0, 20_000), ["commit a 20000"]);
    assert!(sim.output("a", 20_000, 20_000).is_empty());
    assert!(sim.result("a", Status::Done, 40_000).is_empty());
    assert_eq!(sim.end_commit(), ["ack a 20000", "commit a 40000 with result"]);
    assert_eq!(sim.end_commit(), ["ack a 40000 with result"]);
    assert_eq!(sim.state.written(&id("a")), None);
}

#[test]
fn only_the_first_result_counts_and_no_output_follows_it() {
    let mut sim = Sim::with_job();
    assert_eq!(sim.result("a", Status::Done, 0), ["commit a 0 with result"]);
    assert!(sim.result("a", Status::Failed, 0).is_empty());
    assert!(sim.output("a", 0, 5).is_empty());
    assert_eq!(sim.commits[0].result.as_ref().unwrap().status, Status::Done);
    assert!(sim.logs.is_empty());
}

#[test]
fn events_out_of_place_reject_the_stream_and_its_result_leaves_a_gap() {
    let mut sim = Sim::with_job();
    sim.output("a", 0, 5);
    assert_eq!(sim.output("a", 0, 5), ["reject a"]);
    assert!(sim.output("a", 5, 5).is_empty());
    assert_eq!(sim.result("a", Status::Done, 10), ["commit a 5 with result"]);
    assert_eq!(sim.kinds("a"), ["stdout", "gap"]);
}

#[test]
fn a_failed_write_is_never_acknowledged_and_ends_the_connection_later() {
    let mut sim = Sim::with_job();
    sim.load("b", Status::Running, false);
    sim.is_disk_broken = true;
    sim.output("a", 0, 5);
    sim.is_disk_broken = false;
    assert!(sim.result("a", Status::Done, 5).is_empty());
    sim.output("b", 0, 7);
    assert_eq!(sim.wait(RECONNECT_DELAY - MILLI), ["commit b 7"]);
    assert_eq!(sim.wait(MILLI), ["reconnect"]);
}

#[test]
fn a_capped_log_gets_one_gap_and_its_output_is_still_acknowledged() {
    let mut sim = Sim::new(Retention { max_log_bytes: 100, ..Retention::default() });
    sim.load("a", Status::Running, false);
    sim.output("a", 0, 500);
    sim.output("a", 500, 500);
    assert_eq!(sim.kinds("a"), ["stdout", "gap"]);
    assert_eq!(sim.logs[&id("a")][0].data.len(), 100);
    assert_eq!(sim.wait(COMMIT_DELAY), ["commit a 1000"]);
}

#[test]
fn agent_initiated_jobs_share_a_quarter_of_the_total() {
    let mut sim = Sim::new(Retention { max_total_bytes: 40_000, ..Retention::default() });
    sim.load("a", Status::Running, true);
    sim.load("b", Status::Running, true);
    sim.load("c", Status::Running, false);
    for name in ["a", "b", "c"] {
        sim.output(name, 0, 6000);
    }
    assert_eq!(["a", "b", "c"].map(|name| sim.kinds(name).contains(&"gap")), [false, true, false]);
}

#[test]
fn a_job_that_has_ended_is_acknowledged_again_and_a_foreign_one_is_rejected() {
    let mut sim = Sim::new(Retention::default());
    assert_eq!(sim.load("a", Status::Done, false), ["ack a 0 with result"]);
    sim.state.handle_loaded(id("b"), None);
    assert_eq!(sim.run(), ["reject b"]);
    assert!(sim.state.streams.is_empty());
}

#[test]
fn a_missing_job_ends_once_as_interrupted_with_a_gap() {
    let mut sim = Sim::with_job();
    sim.state.handle_missing(id("a"), 7, &sim.space);
    sim.state.handle_missing(id("a"), 8, &sim.space);
    assert_eq!(sim.run(), ["commit a 0 with result"]);
    assert_eq!(sim.kinds("a"), ["gap"]);
    let job = sim.commits[0].result.as_ref().unwrap();
    assert_eq!((job.status, job.ended_at), (Status::Interrupted, Some(7)));
}

#[test]
fn an_update_is_stored_only_if_it_changes_something() {
    let mut sim = Sim::new(Retention::default());
    sim.load("a", Status::Queued, false);
    for status in [Status::Queued, Status::Running, Status::Running] {
        sim.state.handle_update(job("a", status));
    }
    assert_eq!(sim.run(), ["update a running"]);

    sim.load("b", Status::Pending, false);
    sim.state.handle_update(job("b", Status::Queued));
    assert!(sim.run().is_empty());
    sim.load("c", Status::Pending, false);
    let mut blocked = job("c", Status::Queued);
    blocked.blocked_by = Some(id("b"));
    sim.state.handle_update(blocked);
    assert_eq!(sim.run(), ["update c queued"]);
}

#[test]
fn closing_commits_everything_that_was_written() {
    let mut sim = Sim::with_job();
    sim.output("a", 0, 20_000);
    sim.output("a", 20_000, 5);
    sim.state.handle_close();
    assert_eq!(sim.end_commit(), ["ack a 20000", "commit a 20005"]);
    assert_eq!(sim.end_commit(), ["ack a 20005"]);
}
