//! One agent and one console, from their pairing to the last check.

use std::{
    fs,
    ops::Range,
    thread::{self, sleep},
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use rustix::process::Signal;

use super::{
    Fault,
    disk::SmallDisk,
    fault::FaultQueue,
    job::{Job, TRACES},
    releases::Releases,
    schedule::Schedule,
    tally::Tally,
};
use crate::support::{ACP_AGENT, Agent, Console, World, assert_has, read, signal, wait_until};

/// Tight limits, so that pausing, trimming and queueing all happen, and so that the agent cannot
/// make up for a console that acknowledged what it did not keep.
const SETTINGS: &str = "
    link.heartbeat = '150ms'
    jobs.max_running = 5
    jobs.max_unacknowledged = '256 KiB'
    jobs.keep_output = 0
    jobs.cancel_grace = '100ms'
    jobs.start_gap = '0s'
    jobs.login_environment = false
    retention.max_cache = '8 MiB'
    policy.writable = ['~/traces']";
const MAX_IN_FLIGHT: usize = 10;
/// Often enough that the schedule's short history seldom drops a firing unseen.
const JOBS_PER_REVIEW: u64 = 10;
const AGENT_DISK_MIB: u32 = 96;
const CONSOLE_DISK_MIB: u32 = 256;

pub struct Round<'a> {
    // Fields are dropped in this order, and a home cannot be removed from under a mount.
    jobs: Vec<Job>,
    agent_disk: Option<SmallDisk>,
    console_disk: Option<SmallDisk>,
    world: World,
    releases: Option<&'a Releases>,
    fault_queue: FaultQueue,
    random: Rng,
    /// The ended jobs that are to have run.
    ran: Vec<String>,
    tally: Tally,
    /// Each fault with its time, to be read beside the logs.
    trail: String,
}

/// An agent for such jobs, with a sandbox of this backend or `none`, and further settings.
pub fn new_agent(sandbox: &str, settings: &str) -> Agent {
    let mut agent = Agent::new("");
    agent.home.set("AC_AGENT_SANDBOX", sandbox);
    let runtime = agent.write(&format!("{TRACES}/runtime.sh"), ACP_AGENT);
    agent
        .configure(&format!("{SETTINGS}\nruntimes.fake.command = ['sh', '{runtime}']\n{settings}"));
    agent
}

/// The ids of the jobs that have started on it, sorted.
pub fn runs(agent: &Agent) -> Vec<String> {
    let mut runs = Vec::from_iter(read(agent.path(TRACES).join("runs")).lines().map(String::from));
    runs.sort();
    runs
}

impl<'a> Round<'a> {
    pub fn new(seed: u64, sandbox: &str, kinds: &[Fault], releases: Option<&'a Releases>) -> Self {
        let source = releases.map(Releases::settings).unwrap_or_default();
        let (mut console, mut agent) = (Console::new(&[]), new_agent(sandbox, &source));
        if releases.is_some() {
            agent.home.own_binary();
        }
        let agent_disk = kinds
            .contains(&Fault::FillAgentDisk)
            .then(|| SmallDisk::mount(&agent.state(), AGENT_DISK_MIB));
        let console_disk = kinds.contains(&Fault::FillConsoleDisk).then(|| {
            console.kill();
            let disk = SmallDisk::mount(&console.path("data"), CONSOLE_DISK_MIB);
            console.start();
            disk
        });
        agent.enrol(&console, &console.url(), &[]).ok();
        agent.start();
        agent.await_link("connected");
        Self {
            jobs: Vec::new(),
            agent_disk,
            console_disk,
            world: World { agent, console },
            releases,
            fault_queue: FaultQueue::of(kinds),
            random: Rng::with_seed(seed),
            ran: Vec::new(),
            tally: Tally::default(),
            trail: String::new(),
        }
    }

    /// `dealt` gives how many faults come before the job with some number.
    pub fn play(mut self, numbers: Range<u64>, dealt: impl Fn(u64) -> u64) -> Tally {
        let mut schedule = Schedule::add(&self.world.agent);
        for number in numbers {
            self.poll_until("room for a job", |round| round.jobs.len() < MAX_IN_FLIGHT);
            let mut job = Job::new(number, &self.world.agent, &mut self.random);
            job.met_full_disk = self.agent_disk.as_ref().is_some_and(SmallDisk::is_full);
            self.jobs.push(job);
            for _ in dealt(number)..dealt(number + 1) {
                let fault = self.fault_queue.draw(&mut self.random);
                self.inject(fault);
            }
            if number % JOBS_PER_REVIEW == 0 {
                schedule.review(&self.world.agent);
            }
        }
        self.disks().for_each(SmallDisk::free);
        self.poll_until("the last jobs", |round| round.jobs.is_empty());
        self.tally
            .count("scheduled runs, each alone and delivered once", schedule.verify(&self.world));

        self.world.agent.await_no_job_processes();
        self.ran.sort();
        assert_eq!(runs(&self.world.agent), self.ran, "some job did not run exactly once");
        std::mem::take(&mut self.tally)
    }

    fn inject(&mut self, fault: Fault) {
        // Faults on a link that is down would mostly be lost on it, but some should overlap.
        if self.random.u8(..4) > 0 {
            self.await_traffic();
        }
        if fault == Fault::KillSupervisor {
            self.poll_until("a job to run", |round| {
                round.has_one_running() || round.jobs.is_empty()
            });
        } else if fault != Fault::LoseAnswer {
            self.poll();
            self.pause(120);
        }
        let found_one_running = self.has_one_running();
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        self.trail += &format!("{now} {fault:?}\n");
        if !self.jobs.is_empty() && self.try_inject(fault) {
            self.tally.fault(fault, found_one_running);
        }
    }

    /// Says whether the fault found something to act on.
    fn try_inject(&mut self, fault: Fault) -> bool {
        let World { agent, console } = &mut self.world;
        let duration = Duration::from_millis(self.random.u64(100..600));
        self.random.shuffle(&mut self.jobs);
        match fault {
            Fault::CutLink => console.relay.cut(),
            Fault::StallLink => console.relay.stall(),
            Fault::LoseAnswer => {
                console.relay.stall_uploads();
                self.poll();
            }
            Fault::RepeatRequest => {
                return self.jobs.iter_mut().any(|job| !job.has_input && job.submit(console));
            }
            Fault::KillAgent | Fault::KillConsole | Fault::KillBoth => {
                if fault != Fault::KillConsole {
                    agent.kill();
                }
                if fault != Fault::KillAgent {
                    console.kill();
                }
                self.start_again();
            }
            Fault::KillSupervisor => {
                return self.jobs.iter_mut().any(|job| job.kill_supervisor());
            }
            Fault::Upgrade => {
                let start = self.releases.unwrap().install_another(agent);
                let old = agent.process.take().unwrap();
                signal(old.pid(), Signal::TERM);
                old.finish().ok();
                self.start_again();
                assert_has(self.world.agent.log(), &start);
            }
            Fault::FillAgentDisk => {
                self.agent_disk.as_mut().unwrap().fill(duration);
                self.jobs.iter_mut().for_each(|job| job.met_full_disk = true);
            }
            Fault::FillConsoleDisk => self.console_disk.as_mut().unwrap().fill(duration),
        }
        true
    }

    /// Starts what was stopped, after a while. Neither promises to start on a full disk.
    fn start_again(&mut self) {
        self.pause(150);
        if self.world.agent.process.is_none() {
            self.agent_disk.iter_mut().for_each(SmallDisk::free);
            self.world.agent.start();
        }
        if self.world.console.process.is_none() {
            self.console_disk.iter_mut().for_each(SmallDisk::free);
            self.world.console.start();
        }
    }

    /// Submits the new jobs, answers approvals, and checks the jobs that have ended.
    fn poll(&mut self) {
        self.disks().for_each(SmallDisk::free_if_due);
        let Self { jobs, world, random, .. } = self;
        let is_full = self.console_disk.as_ref().is_some_and(SmallDisk::is_full);
        // A client with input waits for as long as the disk is full.
        for job in jobs.iter_mut().filter(|job| !(job.is_submitted() || is_full && job.has_input)) {
            assert!(job.submit(&world.console) || is_full, "the console did not take {}", job.id);
        }
        // A check can wait for the console to store an answer.
        if is_full {
            return;
        }
        let ended: Vec<_> = jobs.extract_if(.., |job| job.poll(world, random)).collect();
        for job in ended {
            let id = job.id.clone();
            self.ran.extend(job.verify(world, &mut self.tally).then_some(id));
        }
    }

    #[track_caller]
    fn poll_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            holds(self) || {
                self.poll();
                false
            }
        });
    }

    fn await_traffic(&mut self) {
        let before = self.world.console.relay.uploaded();
        wait_until("the link to carry something", || {
            self.disks().for_each(SmallDisk::free_if_due);
            self.world.console.relay.uploaded() > before
        });
    }

    fn has_one_running(&self) -> bool {
        self.jobs.iter().any(|job| job.running_under().is_some())
    }

    fn pause(&mut self, longest_ms: u64) {
        sleep(Duration::from_millis(self.random.u64(..longest_ms)));
    }

    fn disks(&mut self) -> impl Iterator<Item = &mut SmallDisk> {
        self.agent_disk.iter_mut().chain(&mut self.console_disk)
    }
}

impl Drop for Round<'_> {
    /// Keeps both homes of a round that failed, with every log that its processes wrote.
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let Ok(kept) = tempfile::TempDir::with_prefix("ac-chaos-").map(|dir| dir.keep()) else {
            return;
        };
        let World { agent, console } = &self.world;
        for (name, home) in [("agent", &agent.home), ("console", &console.home)] {
            // Files come and go meanwhile, so this may not get them all.
            let _ = home.program("cp").arg("-aT").arg(home.path("")).arg(kept.join(name)).status();
        }
        let _ = fs::write(kept.join("faults"), &self.trail);
        let in_flight: Vec<_> = self.jobs.iter().map(|job| &job.id).collect();
        println!("the evidence is in {}; in flight were {in_flight:?}", kept.display());
    }
}
