//! Jobs with known output, under random faults, on the real binaries.
//!
//! `AC_CHAOS_SEED` chooses the jobs and the faults, and `AC_CHAOS_JOBS` how many jobs there are.
//! The seed cannot fix how processes interleave, so a failure may need a few runs to come back.

use std::{collections::VecDeque, thread::sleep, time::Duration};

use fastrand::Rng;

use crate::support::{Process, World, read};

/// Tight limits, so that pausing, trimming and queueing all happen, and so that the agent cannot
/// make up for a console that acknowledged what it did not keep.
const SETTINGS: &str = "
    link.heartbeat = '150ms'
    jobs.max_running = 4
    jobs.max_unacknowledged = '256 KiB'
    jobs.keep_output = 0
    jobs.cancel_grace = '100ms'";
/// Jobs that are in flight before the oldest is waited for.
const IN_FLIGHT: usize = 10;
const FAULTS_PER_JOB: usize = 2;

struct Job {
    id: String,
    script: String,
    stdout: Vec<u8>,
    exit_code: i32,
    /// Attached all along, through every fault.
    follower: Option<Process>,
}

#[test]
fn no_job_runs_twice_no_byte_is_lost_every_result_is_right_and_no_process_is_left() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, count) = (setting("AC_CHAOS_SEED", 1), setting("AC_CHAOS_JOBS", 40));
    println!("seed {seed}, {count} jobs, {} faults", count * FAULTS_PER_JOB as u64);
    let (mut random, mut world, mut jobs) =
        (Rng::with_seed(seed), World::with(SETTINGS), VecDeque::new());

    for number in 0..count {
        let mut job = Job::new(number, &world, &mut random);
        // The machine then gets a request whose answer is lost, so the console must resend it.
        let loses_answer = random.u8(..4) == 0;
        if loses_answer {
            world.console.relay.stall_uploads();
        }
        job.submit(&world);
        job.follower = Some(world.console.spawn(&["console", "logs", &job.id, "--follow"]));
        jobs.push_back(job);
        for _ in 0..FAULTS_PER_JOB {
            sleep(Duration::from_millis(random.u64(..120)));
            inject(&mut world, &jobs, &mut random);
        }
        if jobs.len() > IN_FLIGHT {
            jobs.pop_front().unwrap().verify(&world);
        }
    }
    jobs.into_iter().for_each(|job| job.verify(&world));

    world.agent.await_no_job_processes();
    let mut runs: Vec<u64> =
        read(world.agent.path("runs")).lines().map(|line| line.parse().unwrap()).collect();
    runs.sort_unstable();
    assert_eq!(runs, (0..count).collect::<Vec<_>>(), "some job did not run exactly once");
}

fn inject(world: &mut World, jobs: &VecDeque<Job>, random: &mut Rng) {
    let downtime = Duration::from_millis(random.u64(..150));
    match random.u8(..8) {
        0 => world.console.relay.cut(),
        1 => world.console.relay.stall(),
        2 => jobs[random.usize(..jobs.len())].submit(world),
        3 | 4 => {
            world.agent.kill();
            sleep(downtime);
            world.agent.start();
        }
        5 | 6 => {
            world.console.kill();
            sleep(downtime);
            world.console.start();
        }
        _ => {
            world.agent.kill();
            world.console.kill();
            sleep(downtime);
            world.agent.start();
            world.console.start();
        }
    }
}

impl Job {
    fn new(number: u64, world: &World, random: &mut Rng) -> Self {
        let (id, exit_code) = (format!("job{number}"), random.i32(0..4) * 30);
        let mut script = format!("echo {number} >> $HOME/runs; ");
        if random.bool() {
            script += "setsid sleep 600 & ";
        }
        let mut stdout = Vec::new();
        for part in 0..random.usize(1..8) {
            let longest = [10, 5000, 600_000][random.usize(..3)];
            let mut bytes = vec![0; random.usize(1..longest)];
            random.fill(&mut bytes);
            let file = world.agent.write(&format!("{id}/{part}"), &bytes);
            script += &format!("cat '{file}'; sleep 0.{:03}; ", random.u32(..200));
            stdout.extend(bytes);
        }
        script += &format!("echo {id} >&2; exit {exit_code}");
        Self { id, script, stdout, exit_code, follower: None }
    }

    /// Hands the job to the console, for the first time or again.
    fn submit(&self, world: &World) {
        let request = serde_json::json!({ "id": self.id, "verb": "jobs.start", "body": { "command": ["sh", "-c", self.script] } });
        assert_eq!(
            crate::http::api(
                &world.console,
                "POST",
                "machines/box/requests",
                &[],
                &request.to_string()
            )
            .status,
            200
        );
    }

    fn verify(mut self, world: &World) {
        let (id, followed) = (&self.id, self.follower.take().unwrap().finish());
        // A command that finds no console at its very start gives up at once, as it should.
        let never_attached = followed.0.stdout.is_empty()
            && followed.0.status.code() == Some(125)
            && !followed.err().contains(id);
        let stored = world.follow(id);
        assert_eq!(stored.err(), format!("{id}\n"));
        for ran in [Some(stored), (!never_attached).then_some(followed)].into_iter().flatten() {
            assert_eq!(
                ran.0.status.code(),
                Some(self.exit_code),
                "{id} has the wrong result: {}",
                ran.err()
            );
            assert!(
                ran.0.stdout == self.stdout,
                "{id} gave {} bytes for its {}, or others",
                ran.0.stdout.len(),
                self.stdout.len()
            );
        }
        std::fs::remove_dir_all(world.agent.path(id)).unwrap();
    }
}
