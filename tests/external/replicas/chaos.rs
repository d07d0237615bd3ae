//! Jobs with known output, on three replicas behind nginx, while replicas and services fail.

use std::{collections::BTreeMap, net::TcpStream, thread::sleep, time::Duration};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use super::{await_ready, services::Services};
use crate::{
    rerun,
    support::{
        Console, Home, Process, Relay, World,
        chaos::{self, Job, Tally, new_agent, runs},
        read, shared_storage, signal, wait_until,
    },
};

/// Free, since the test has a network of its own.
const NGINX: &str = "127.0.0.1:8080";
const PORTS: [u16; 3] = [8791, 8792, 8793];
const JOBS_PER_FAULT: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillAll,
    Drain,
    Pause,
    /// For long enough that the others take it for dead.
    PauseUntilRemoved,
    RestartPostgres,
    RestartS3,
    KillAgent,
}

const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        Kill,
        Kill,
        Kill,
        KillAll,
        Drain,
        Pause,
        Pause,
        PauseUntilRemoved,
        RestartPostgres,
        RestartPostgres,
        RestartS3,
        KillAgent,
    ]
};

struct Cluster {
    world: World,
    replicas: [Console; 3],
    services: Services,
    storage: Vec<String>,
    _nginx: Process,
}

impl Cluster {
    fn start() -> Self {
        let services = Services::start();
        let storage = services.new_storage();
        let mut replicas = PORTS.map(|_| Console::stopped(Relay::new(), Home::new()));
        (0..PORTS.len()).for_each(|number| start_replica(&mut replicas, number, &storage));
        let token = read(replicas[0].path(".local/share/ac-agent/console/operator-token"));

        let mut home = Home::new();
        home.set("AC_CONSOLE_URL", format!("http://{NGINX}"));
        home.set("AC_CONSOLE_TOKEN", token.trim());
        home.write("data/operator-token", token);
        let _nginx = start_nginx(&home);
        let mut console = Console::stopped(Relay::new(), home);
        console.address = json!({ "url": format!("http://{NGINX}") });
        console.relay.point_at(Some(console.socket_address()));

        let mut agent = new_agent("namespaces", "");
        agent.enrol(&console, &console.url(), &[]).ok();
        agent.start();
        agent.await_link("connected");
        Self { world: World { agent, console }, replicas, services, storage, _nginx }
    }

    /// The replica that has the machine, three times in four.
    fn victim(&self, random: &mut Rng) -> usize {
        let holder = super::sql(&self.storage, "SELECT replica FROM leases");
        let has_it =
            |it: &Console| read(it.path(".local/share/ac-agent/console/replica")) == holder;
        self.replicas
            .iter()
            .position(has_it)
            .filter(|_| random.u8(..4) > 0)
            .unwrap_or(random.usize(..PORTS.len()))
    }

    /// Causes a fault, and ends it after a while.
    fn inject(&mut self, fault: Fault, random: &mut Rng) {
        let victim = self.victim(random);
        let pid = self.replicas[victim].process.as_ref().unwrap().pid();
        let outage = Duration::from_millis(random.u64(200..2500));
        match fault {
            Fault::Kill => self.replicas[victim].kill(),
            Fault::KillAll => self.replicas.iter_mut().for_each(Console::kill),
            Fault::Drain => {
                signal(pid, Signal::TERM);
                self.replicas[victim].process.take().unwrap().finish().ok();
            }
            Fault::Pause | Fault::PauseUntilRemoved => signal(pid, Signal::STOP),
            Fault::RestartPostgres => self.services.stop_postgres(),
            Fault::RestartS3 => self.services.stop_s3(),
            Fault::KillAgent => self.world.agent.kill(),
        }
        sleep(outage);
        match fault {
            Fault::Pause => signal(pid, Signal::CONT),
            Fault::PauseUntilRemoved => {
                wait_until("its removal", || {
                    super::sql(&self.storage, "SELECT count(*) FROM replicas") == "2"
                });
                signal(pid, Signal::CONT);
                wait_until("its return", || {
                    super::sql(&self.storage, "SELECT count(*) FROM replicas") == "3"
                });
            }
            Fault::RestartPostgres => self.services.start_postgres(),
            Fault::RestartS3 => self.services.start_s3(),
            Fault::KillAgent => self.world.agent.start(),
            Fault::Kill | Fault::KillAll | Fault::Drain => {}
        }
        for number in 0..PORTS.len() {
            if self.replicas[number].process.is_none() {
                start_replica(&mut self.replicas, number, &self.storage);
            }
            await_ready(&self.replicas[number]);
        }
    }
}

fn start_replica(replicas: &mut [Console; 3], number: usize, storage: &[String]) {
    let replica = &mut replicas[number];
    let mut serve = replica.command(&[
        "console",
        "serve",
        "--json",
        "--listen",
        &format!("127.0.0.1:{}", PORTS[number]),
    ]);
    let process = replica.home.start(serve.args(storage));
    replica.address = process.first_json_line();
    replica.process = Some(process);
}

/// As the manual sets it up.
fn start_nginx(home: &Home) -> Process {
    let manual = include_str!("../../../docs/replicas.md");
    let mut settings =
        manual.split_once("```nginx").unwrap().1.split_once("```").unwrap().0.to_owned();
    for (number, port) in (1..).zip(PORTS) {
        settings = settings.replace(&format!("10.0.0.{number}:8790"), &format!("127.0.0.1:{port}"));
    }
    let lines = settings.lines().filter(|it| !it.contains("ssl_"));
    let settings =
        Vec::from_iter(lines).join("\n").replace("443 ssl", NGINX).replace("https://", "http://");
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {it};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} {settings} }}"
    );
    let mut nginx = home.program("/usr/sbin/nginx");
    nginx
        .args(["-e", "stderr", "-c", &home.write("nginx/nginx.conf", config), "-p"])
        .arg(home.path("nginx"));
    let nginx = home.start(&mut nginx);
    wait_until("nginx to listen", || TcpStream::connect(NGINX).is_ok());
    nginx
}

/// `AC_CHAOS_FAULTS` and `AC_CHAOS_SEED` make it a longer or another run.
#[test]
fn nothing_runs_twice_and_nothing_is_lost() {
    rerun::offline(|| {
        let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
        let (mut random, count) = (
            Rng::with_seed(setting("AC_CHAOS_SEED", 1)),
            setting("AC_CHAOS_FAULTS", FAULTS.len() as u64),
        );
        let (mut cluster, mut tally, mut faults) =
            (Cluster::start(), Tally::default(), BTreeMap::<_, u32>::new());
        let (mut jobs, mut ran, mut deck) = (Vec::<Job>::new(), Vec::new(), Vec::new());
        let mut settle = |jobs: &mut Vec<Job>, world: &World, random: &mut Rng, most: usize| {
            wait_until("jobs to end", || {
                jobs.iter_mut()
                    .filter(|job| !job.is_submitted())
                    .for_each(|job| _ = job.submit(&world.console));
                for job in Vec::from_iter(jobs.extract_if(.., |job| job.poll(world, random))) {
                    let id = job.id.clone();
                    ran.extend(job.verify(world, &mut tally).then_some(id));
                }
                jobs.len() <= most
            });
        };
        for round in 0..count {
            settle(&mut jobs, &cluster.world, &mut random, JOBS_PER_FAULT as usize);
            for number in 0..JOBS_PER_FAULT {
                jobs.push(Job::new(
                    round * JOBS_PER_FAULT + number,
                    &cluster.world.agent,
                    &mut random,
                ));
                jobs.last_mut().unwrap().submit(&cluster.world.console);
            }
            if deck.is_empty() {
                deck = FAULTS.into();
            }
            let fault = deck.swap_remove(random.usize(..deck.len()));
            println!(
                "{} {fault:?}",
                humantime::format_rfc3339_millis(std::time::SystemTime::now())
            );
            sleep(Duration::from_millis(random.u64(..600)));
            cluster.inject(fault, &mut random);
            *faults.entry(fault).or_default() += 1;
        }
        settle(&mut jobs, &cluster.world, &mut random, 0);
        let runs = runs(&cluster.world.agent);
        ran.sort();
        assert_eq!(
            (runs.len() as u64, &runs),
            (count * JOBS_PER_FAULT, &ran),
            "some job did not run exactly once"
        );
        println!("{faults:?}\n{tally}");
    });
}

/// The embedded console's chaos test, on two replicas. Its faults are far quicker than those above.
#[test]
fn nor_under_the_faults_of_links_and_machines() {
    rerun::offline(|| {
        let services = Services::unsynced();
        shared_storage::choose(&services.server, &services.credentials);
        chaos::run("namespaces", &chaos::Fault::LIGHT, 32);
    });
}
