use std::{net::SocketAddr, ops::Deref, path::PathBuf};

use serde_json::Value;

use super::{Home, Process, Ran, Relay, http::Operator, wait_for, wait_until};

/// A console, and an agent called `box` that is connected to it through a relay.
pub struct World {
    pub agent: Agent,
    pub console: Console,
}

/// The reference console. Agents reach it through its relay, whose port survives restarts.
///
/// On [shared storage](super::shared_storage) it is two replicas. The relay leads to one, and commands go to
/// the other.
pub struct Console {
    pub process: Option<Process>,
    pub relay: Relay,
    pub home: Home,
    pub flags: Vec<String>,
    pub address: Value,
    storage: Vec<String>,
    relays_replica: Option<Process>,
}

pub struct Agent {
    pub process: Option<Process>,
    pub home: Home,
}

impl World {
    pub fn new() -> Self {
        Self::with("")
    }

    /// `settings` are dotted keys for `agent.toml`.
    pub fn with(settings: &str) -> Self {
        let (console, agent) = (Console::new(&[]), Agent::new(settings));
        agent.enrol(&console, &console.url(), &[]).ok();
        let mut world = Self { agent, console };
        world.agent.start();
        world.agent.await_link("connected");
        world
    }

    /// Runs a shell script as a job, to its end.
    pub fn sh(&self, script: &str) -> Ran {
        self.attach(&[], script).finish()
    }

    /// The same, with flags that are split at spaces.
    pub fn sh_with(&self, flags: &str, script: &str) -> Ran {
        self.attach(&Vec::from_iter(flags.split_whitespace()), script).finish()
    }

    /// `console run`, still running.
    pub fn attach(&self, flags: &[&str], script: &str) -> Process {
        let command = Home::shell(script);
        self.console.spawn(
            &[&["console", "run", "box"], flags, &["--"], &command.each_ref().map(String::as_str)]
                .concat(),
        )
    }

    pub fn detach(&self, id: &str, script: &str) {
        assert_eq!(
            self.attach(&["--detach", "--id", id], script).finish().ok().out(),
            format!("{id}\n")
        );
    }

    pub fn follow(&self, id: &str) -> Ran {
        self.console.cli(&["logs", id, "--follow"])
    }

    pub fn job(&self, id: &str) -> Value {
        self.console.cli(&["job", id, "--json"]).ok().json()
    }

    #[track_caller]
    pub fn await_status(&self, id: &str, status: &str) -> Value {
        wait_for(&format!("job {id} to be {status}"), || {
            Some(self.job(id)).filter(|job| job["status"] == status)
        })
    }

    pub fn call(&self, verb: &str, input: Value) -> Value {
        self.console.cli(&["call", "box", verb, &input.to_string()]).json()
    }

    /// Calls a verb that is given by its shorter name in MCP.
    pub fn call_tool(&self, tool: &str, input: Value) -> Value {
        self.call(super::verb_of(tool), input)
    }
}

impl Console {
    pub fn new(flags: &[&str]) -> Self {
        Self::behind(Relay::new(), flags)
    }

    pub fn behind(relay: Relay, flags: &[&str]) -> Self {
        let mut home = Home::new();
        home.set("AC_CONSOLE_DIR", home.path("data"));
        let flags = flags.iter().map(ToString::to_string).collect();
        let mut console = Self {
            flags,
            storage: super::shared_storage::from_environment(),
            ..Self::stopped(relay, home)
        };
        console.start();
        console
    }

    pub fn stopped(relay: Relay, home: Home) -> Self {
        Self {
            process: None,
            relay,
            home,
            flags: Vec::new(),
            address: Value::Null,
            storage: Vec::new(),
            relays_replica: None,
        }
    }

    pub fn start(&mut self) {
        let serve = ["console", "serve", "--listen", "127.0.0.1:0", "--json"];
        let mut command = self.home.command(&serve);
        let process = self.home.start(command.args(&self.flags).args(&self.storage));
        self.address = process.first_json_line();
        // It starts second, so that the first leads and gives its own address in notifications.
        if !self.storage.is_empty() {
            self.relays_replica =
                Some(self.home.start(command.env("AC_CONSOLE_DIR", self.path("other-replica"))));
        }
        self.relay.point_at(Some(address_in(
            &self.relays_replica.as_ref().unwrap_or(&process).first_json_line(),
        )));
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.relay.point_at(None);
        (self.process, self.relays_replica) = (None, None);
    }

    pub fn socket_address(&self) -> SocketAddr {
        address_in(&self.address)
    }

    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.address["fingerprint"].is_null() { "http" } else { "https" },
            self.relay.address
        )
    }

    pub fn token(&self) -> String {
        super::read(self.path("data/operator-token")).trim().into()
    }

    pub fn operator(&self) -> Operator {
        Operator::of(self)
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().err()
            + &self.relays_replica.as_ref().map(Process::err).unwrap_or_default()
    }

    /// The one value that a query gives, as text.
    pub fn query(&self, sql: &str) -> String {
        let sql = format!("SELECT coalesce(CAST(({sql}) AS text), '')");
        if let Some(database) = self.storage.get(1) {
            return super::shared_storage::psql(database, &sql);
        }
        let database = rusqlite::Connection::open(self.path("data/console.db")).unwrap();
        database.query_row(&sql, [], |row| row.get(0)).unwrap()
    }

    /// How many jobs have a log in its storage.
    pub fn count_logs(&self) -> usize {
        if !self.storage.is_empty() {
            return self
                .query("SELECT count(DISTINCT owner) FROM parts WHERE owner LIKE 'logs/%'")
                .parse()
                .unwrap();
        }
        super::files(&self.path("data/logs")).len()
    }

    /// The bytes that jobs' logs take in its storage.
    pub fn stored_logs(&self) -> u64 {
        if !self.storage.is_empty() {
            return self
                .query("SELECT coalesce(sum(length), 0) FROM parts WHERE owner LIKE 'logs/%'")
                .parse()
                .unwrap();
        }
        let logs = super::files(&self.path("data/logs"));
        logs.iter().flat_map(|log| log.metadata()).map(|log| log.len()).sum()
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.run(&[&["console"], args].concat())
    }

    pub fn set_secret(&self, name: &str, value: &str, flags: &[&str]) -> Ran {
        self.run_with_input(
            &[&["console", "secret", "set", name], flags].concat(),
            value.as_bytes(),
        )
    }

    pub fn machines(&self) -> Vec<Value> {
        serde_json::from_value(self.cli(&["machines", "--json"]).ok().json()).unwrap()
    }

    #[track_caller]
    pub fn await_online(&self, online: bool) {
        wait_until("the machine to come or go", || self.machines()[0]["online"] == online);
    }
}

fn address_in(announcement: &Value) -> SocketAddr {
    announcement["url"].as_str().unwrap().split_once("://").unwrap().1.parse().unwrap()
}

impl Agent {
    pub const CONFIG: &str = ".config/ac-agent/agent.toml";

    /// An agent that allows commands and redials quickly. It is neither paired nor running.
    pub fn new(settings: &str) -> Self {
        let agent = Self { process: None, home: Home::new() };
        agent.configure(settings);
        agent
    }

    pub fn configure(&self, settings: &str) {
        let usual = [
            "machine = 'box'",
            "policy.allow = ['agent.exec.command']",
            "policy.max_permission = 'full_access'",
            "policy.unconfined = 'allow'",
            "link.max_backoff = '200ms'",
            "jobs.keep_awake = false",
            // The PATH may lead to the user's own.
            "jobs.probe_runtimes = false",
        ];
        let unset =
            usual.into_iter().filter(|line| !settings.contains(line.split_once('=').unwrap().0));
        // Renamed into place, so that a running agent never reads half of it.
        let draft = self.write(
            ".config/ac-agent/draft",
            unset.chain([settings]).collect::<Vec<_>>().join("\n"),
        );
        std::fs::rename(draft, self.path(Self::CONFIG)).unwrap();
    }

    pub fn state(&self) -> PathBuf {
        self.path(".local/state/ac-agent")
    }

    pub fn enrol(&self, console: &Console, url: &str, flags: &[&str]) -> Ran {
        let token = console.cli(&["enrol"]).ok().0.stdout;
        self.run_with_input(&[&["pair", "--console", url, "--token-stdin"], flags].concat(), &token)
    }

    /// Starts `pair`, and gives it with its user code.
    pub fn ask_to_pair(&self, url: &str, flags: &[&str]) -> (Process, String) {
        let pairing = self.spawn(&[&["pair", "--console", url, "--json"], flags].concat());
        let code = pairing.first_json_line()["userCode"].as_str().unwrap().into();
        (pairing, code)
    }

    pub fn start(&mut self) {
        let process = self.spawn(&["serve"]);
        process.await_err(" serves ");
        self.process = Some(process);
    }

    /// Starts it again by a line of shell, in which `"$@"` is its command.
    pub fn start_by(&mut self, line: &str) {
        self.kill();
        let mut shell = self.program("sh");
        shell.args(["-c", line, "sh"]).arg(&self.binary).arg("serve");
        let process = self.home.start(&mut shell);
        process.await_err(" serves ");
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().err()
    }

    pub fn link(&self) -> Value {
        self.run(&["status"]).ok().json()["link"].take()
    }

    #[track_caller]
    pub fn await_link(&self, state: &str) -> Value {
        wait_for(state, || Some(self.link()).filter(|link| link["state"] == state))
    }

    #[track_caller]
    pub fn await_link_error(&self, saying: &str) -> Value {
        wait_for(saying, || {
            Some(self.link())
                .filter(|link| link["lastError"].as_str().is_some_and(|it| it.contains(saying)))
        })
    }

    /// Supervisors and their jobs' processes.
    #[cfg(target_os = "linux")]
    pub fn job_processes(&self) -> Vec<u32> {
        self.processes()
            .into_iter()
            .filter(|&pid| Some(pid) != self.process.as_ref().map(Process::pid))
            .collect()
    }

    #[track_caller]
    #[cfg(target_os = "linux")]
    pub fn await_no_job_processes(&self) {
        let deadline = std::time::Instant::now() + super::WAIT_TIMEOUT / 3;
        wait_until("every job's processes to end", || {
            let left: Vec<_> = self
                .job_processes()
                .iter()
                .map(|pid| super::read(format!("/proc/{pid}/cmdline")))
                .collect();
            assert!(std::time::Instant::now() < deadline, "these are left: {left:?}");
            left.is_empty()
        });
    }

    pub fn segment_files(&self) -> Vec<PathBuf> {
        let files = super::files(&self.state().join("jobs")).into_iter();
        files.filter(|path| path.extension().is_some_and(|end| end == "events")).collect()
    }

    pub fn stored_output(&self) -> u64 {
        self.segment_files().iter().flat_map(|path| path.metadata()).map(|file| file.len()).sum()
    }
}

impl Deref for Agent {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Deref for Console {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}
