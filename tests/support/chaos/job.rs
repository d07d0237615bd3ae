//! One job whose output is known, from its request to the check of its result.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use ac_protocol::{
    ErrorCode,
    job::{self, Event, Status},
};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{approvals::Approvals, files::Files, tally::Tally};
use crate::support::{
    Agent, Console, Process, Ran, StoredLog, World, is_alive, kill, read, wait_until,
};

/// What `console logs` exits with when it has no exit code of the job's to give.
const NO_EXIT_CODE: i32 = 125;
/// The folder of the agent's home in which jobs leave their traces. Confined ones may write it too.
pub const TRACES: &str = "traces";
const MAX_PAUSE_MS: u32 = 500;
const QUEUE_WAIT_MS: u64 = 3_600_000;

pub struct Job {
    pub id: String,
    /// Holds its script and its traces.
    folder: PathBuf,
    spec: Value,
    work: Work,
    files: Option<Files>,
    /// It waits in the console's queue, and names no machine.
    is_by_label: bool,
    /// Its client sends it the file `input`, over a channel.
    pub has_input: bool,
    is_confined: bool,
    /// Attached from when the console has the job, through every fault.
    follower: Option<Process>,
    supervisor: Supervisor,
    /// The agent's disk was full at some time in its life.
    pub met_full_disk: bool,
}

enum Work {
    Command { stdout: Vec<u8>, exit_code: i32 },
    Coding(Approvals),
}

#[derive(Debug, PartialEq)]
enum Supervisor {
    Spared,
    KilledMidway,
    /// It may have recorded the result first.
    KilledAtTheEnd,
}

impl Job {
    /// Most jobs have the default permission, if the agent has a sandbox.
    pub fn new(number: u64, agent: &Agent, random: &mut Rng) -> Self {
        let id = format!("job{number}");
        let folder = agent.path(TRACES).join(&id);
        fs::create_dir_all(&folder).unwrap();
        let mut script = format!("cd {}; echo {id} >> ../runs\n", folder.display());
        if random.bool() {
            script += "setsid sleep 600 < /dev/null > /dev/null &\n";
        }
        let has_files = random.u8(..3) == 0;
        if has_files {
            script += Files::SCRIPT;
        }
        let mut has_input = false;
        let pause = |random: &mut Rng| format!("sleep 0.{:03}\n", random.u32(..MAX_PAUSE_MS));
        let (work, mut spec) = if !has_files && random.u8(..10) < 3 {
            let count = random.usize(1..4);
            for _ in 0..count {
                script += r#"ask it; echo "${reply%%\"*}" >> applied; "#;
                script += &pause(random);
            }
            script += ": > ended";
            let prompt = format!("do: . {}/script", folder.display());
            let spec = json!({ "runtime": "fake", "prompt": prompt, "approvals": "ask" });
            (Work::Coding(Approvals::new(count)), spec)
        } else {
            let (mut stdout, exit_code) = (Vec::new(), random.i32(0..4) * 30);
            has_input = !has_files && random.u8(..3) == 0;
            for part in 0..random.usize(1..8) {
                let longest = [10, 5000, 600_000][random.usize(..3)];
                let mut bytes = vec![0; random.usize(1..longest)];
                random.fill(&mut bytes);
                if has_input && part == 0 {
                    fs::write(folder.join("input"), &bytes).unwrap();
                    script += &format!("{}cat\n", pause(random));
                } else {
                    fs::write(folder.join(part.to_string()), &bytes).unwrap();
                    script += &format!("cat {part}; {}", pause(random));
                }
                stdout.extend(bytes);
            }
            script += &format!("echo {id} >&2; : > ended; exit {exit_code}");
            let spec = json!({ "command": ["sh", folder.join("script")] });
            (Work::Command { stdout, exit_code }, spec)
        };
        fs::write(folder.join("script"), script).unwrap();
        let has_sandbox =
            agent.env.iter().any(|(name, it)| name == "AC_AGENT_SANDBOX" && it != "none");
        let is_confined = has_sandbox && random.u8(..4) > 0;
        spec["permission"] = if is_confined { "workspace_write" } else { "full_access" }.into();
        Self {
            files: has_files.then(|| Files::new(&folder, &mut spec, random)),
            is_by_label: !has_input && random.bool(),
            has_input,
            is_confined,
            id,
            folder,
            spec,
            work,
            follower: None,
            supervisor: Supervisor::Spared,
            met_full_disk: false,
        }
    }

    /// Hands the job to the console, for the first time or again. Only a full disk may refuse it.
    pub fn submit(&mut self, console: &Console) -> bool {
        if self.has_input {
            return !self.is_submitted() && self.run_with_input(console);
        }
        let operator = console.operator();
        let is_taken = self.files.as_ref().is_none_or(|files| files.upload(console))
            && if self.is_by_label {
                let dispatch = json!({ "id": self.id, "waitMs": QUEUE_WAIT_MS, "job": self.spec });
                operator
                    .send("POST", "dispatches", &dispatch.to_string())
                    .is_ok_and(|it| it.status == 200)
            } else {
                operator.submit(&self.id, job::START, &self.spec)
            };
        if is_taken && self.follower.is_none() {
            self.follow(console);
        }
        is_taken
    }

    /// Its one client both sends the input and follows the output.
    fn run_with_input(&mut self, console: &Console) -> bool {
        let permission = self.spec["permission"].as_str().unwrap();
        let mut command = console.command(&["console", "run", "box", "-i", "--id", &self.id]);
        command.args(["--permission", permission, "--", "sh"]).arg(self.folder.join("script"));
        let mut client =
            console.home.start(command.stdin(File::open(self.folder.join("input")).unwrap()));
        let is_taken = || {
            console
                .operator()
                .send("GET", &format!("jobs/{}", self.id), "")
                .is_ok_and(|it| it.status == 200)
        };
        wait_until("the console to take a job or refuse it", || client.has_exited() || is_taken());
        self.follower = is_taken().then_some(client);
        self.is_submitted()
    }

    pub fn is_submitted(&self) -> bool {
        self.follower.is_some()
    }

    /// Does what its user would do just now, and says whether the job has ended.
    pub fn poll(&mut self, World { console, .. }: &World, random: &mut Rng) -> bool {
        let Some(follower) = &mut self.follower else { return false };
        if !follower.has_exited() {
            if let Work::Coding(approvals) = &mut self.work {
                let applied = read(self.folder.join("applied")).lines().count();
                approvals.answer(console, &self.id, &follower.err(), applied, random);
            }
            return false;
        }
        // A command that finds no console at its very start gives up at once, as it should.
        let said = follower.err();
        let never_attached = said.lines().count() == 1
            && (said.contains("no console is serving")
                || said.contains("cannot reach the console"));
        if never_attached {
            self.follow(console);
        }
        !never_attached
    }

    /// The pid of its supervisor, while its own process runs.
    pub fn running_under(&self) -> Option<u32> {
        let arguments = |pid: &u32| read(format!("/proc/{pid}/cmdline"));
        let parent = |pid: &u32| {
            let status = read(format!("/proc/{pid}/status"));
            status.lines().find_map(|line| line.strip_prefix("PPid:\t")?.parse().ok())
        };
        let shell = self.processes().find(|pid| arguments(pid).starts_with("sh\0"))?;
        std::iter::successors(Some(shell), parent)
            .find(|pid| arguments(pid).contains("\0supervise\0"))
    }

    pub fn kill_supervisor(&mut self) -> bool {
        let Some(pid) = self.running_under() else { return false };
        kill(pid);
        let has_ended = self.folder.join("ended").exists();
        self.supervisor =
            if has_ended { Supervisor::KilledAtTheEnd } else { Supervisor::KilledMidway };
        true
    }

    /// Checks a job that has ended, and says whether it is to have run.
    pub fn verify(mut self, World { console, .. }: &World, tally: &mut Tally) -> bool {
        let followed = self.follower.take().unwrap().finish();
        let (id, log) = (&self.id, StoredLog::of(console, &self.id));
        let (job, folder) = (&log.job, &self.folder);
        let error = job.error.as_ref().map(|fault| &fault.code);
        let lacks_files = self.files.is_some() && error == Some(&ErrorCode::SetupFailed);
        let is_refused = lacks_files || error == Some(&ErrorCode::DiskFull);
        let is_interrupted = job.status == Status::Interrupted;
        if is_refused {
            assert!(self.met_full_disk && job.status == Status::Failed, "{job:?}");
            followed.code(NO_EXIT_CODE);
            tally.outcome("jobs refused for a full disk, which never ran");
        } else {
            if is_interrupted {
                assert_ne!(self.supervisor, Supervisor::Spared, "{job:?}");
                assert_eq!(error, Some(&ErrorCode::Interrupted), "{job:?}");
                assert!(
                    log.gaps() == 1 && log.ends_with_a_gap(),
                    "{id} has no gap at its end alone"
                );
                tally.outcome("jobs interrupted with their supervisors, with a prefix and a gap");
            } else {
                assert_ne!(self.supervisor, Supervisor::KilledMidway, "{job:?}");
                assert_eq!((error, log.gaps()), (None, 0), "{job:?}");
                tally.outcome("jobs ended with their whole output and their own exit code");
            }
            self.verify_output(console, &log, followed, tally);
            if let Some(files) = self.files.as_ref().filter(|_| !is_interrupted) {
                files.verify(job, folder, console, self.met_full_disk, tally);
            }
            tally.count("jobs that went through the console's queue", self.is_by_label.into());
            tally.count("jobs with input over a channel", self.has_input.into());
            assert!(is_interrupted || job.sandbox.is_some() == self.is_confined, "{job:?}");
            tally.count("jobs in the sandbox", self.is_confined.into());
        }
        assert_eq!(self.processes().next(), None, "{id} has left a process running");
        fs::remove_dir_all(folder).unwrap();
        !is_refused
    }

    fn verify_output(&self, console: &Console, log: &StoredLog, followed: Ran, tally: &mut Tally) {
        let (id, is_whole) = (&self.id, log.job.status != Status::Interrupted);
        let matches =
            |got: &[u8], all: &[u8]| if is_whole { got == all } else { all.starts_with(got) };
        let exit_code = match &self.work {
            Work::Command { stdout, exit_code } => {
                let stored = log.joined(Event::STDOUT);
                assert!(
                    matches(&stored, stdout),
                    "{id} has {} bytes for {}, or others",
                    stored.len(),
                    stdout.len()
                );
                assert!(matches(&log.joined(Event::STDERR), format!("{id}\n").as_bytes()), "{id}");
                assert!(
                    followed.0.stdout == stored,
                    "{id}'s follower saw other bytes than are stored"
                );
                tally.count("bytes of output compared", stored.len());
                *exit_code
            }
            Work::Coding(approvals) => {
                let decided = approvals.verify(console, log, self.met_full_disk);
                let applied = read(self.folder.join("applied"));
                assert!(!is_whole || applied.replace('\n', "") == decided, "{id} got {applied:?}");
                assert!(matches(&log.joined("text"), decided.as_bytes()), "{id}: not {decided}");
                assert_eq!(followed.out().replace('\n', "").as_bytes(), log.joined("text"), "{id}");
                tally.count(
                    "approvals answered both ways, and applied once",
                    log.each("decision").count(),
                );
                0
            }
        };
        if is_whole {
            let status = if exit_code == 0 { Status::Done } else { Status::Failed };
            assert_eq!((log.job.status, log.job.exit_code), (status, Some(exit_code)), "{id}");
        }
        followed.code(if is_whole { exit_code } else { NO_EXIT_CODE });
    }

    fn follow(&mut self, console: &Console) {
        self.follower = Some(console.spawn(&["console", "logs", &self.id, "--follow"]));
    }

    /// Those that live in its folder. In a sandbox, a process does not know its own pid.
    fn processes(&self) -> impl Iterator<Item = u32> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.flat_map(|name| name.to_string_lossy().parse()).filter(|&pid| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it == self.folder)
                && is_alive(pid)
        })
    }
}
