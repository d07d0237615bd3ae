//! An owner's machine with one checkout, and the means to compare a job with its control.

use std::{ops::Deref, process::Command};

use crate::support::{Home, Ran};

/// `old-landlock` is Linux 6.2 in a container.
const USUAL: &str =
    if cfg!(target_os = "macos") { "seatbelt" } else { "namespaces landlock old-landlock" };

pub struct Machine {
    pub home: Home,
    pub backend: String,
    /// Where commands run, below the home folder.
    pub folder: &'static str,
}

/// Where a rule's script succeeds in a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Works {
    Always,
    Never,
    /// What `doctor` says that the other backends lack.
    WithNamespaces,
    OnLinux,
    /// It is not run on the other backend.
    NeverOnLinux,
}

/// Runs a test on each backend, with a new machine that the owner has set up with a script.
#[expect(clippy::print_stdout, reason = "a failed test shows this, and so names its backend")]
pub fn on_each(set_up: &str, test: impl Fn(&mut Machine)) {
    let chosen = std::env::var("AC_TEST_SANDBOXES").ok().filter(|it| !it.is_empty());
    for backend in chosen.as_deref().unwrap_or(USUAL).split(' ') {
        println!("backend: {backend}");
        test(&mut Machine::new(backend, set_up));
    }
}

impl Machine {
    fn new(backend: &str, set_up: &str) -> Self {
        let mut home = Home::new();
        home.set("AC_AGENT_SANDBOX", backend.trim_start_matches("old-"));
        if backend == "old-landlock" {
            home.set("AC_AGENT_LANDLOCK_ABI", "3");
            home.set("AC_AGENT_NO_PIDFD_GETFD", "1");
        }
        home.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        home.write("app/file", "1\n");
        let machine = Self { home, backend: backend.into(), folder: "app" };
        machine.owner(&format!("git init -qb main; git add .; git commit -qm one; {set_up}"));
        machine
    }

    pub fn has_namespaces(&self) -> bool {
        self.backend == "namespaces"
    }

    pub fn policy(&self, lines: &str) {
        self.write(".config/ac-agent/agent.toml", format!("[policy]\n{lines}"));
    }

    /// Runs a script with no sandbox. It must succeed.
    #[track_caller]
    pub fn owner(&self, script: &str) -> String {
        self.run_in_folder(self.program("sh").args(["-ec", script])).ok().out()
    }

    pub fn job(&self, script: &str) -> Ran {
        self.run_in_folder(&mut self.job_command("workspace_write", script))
    }

    pub fn job_command(&self, permission: &str, script: &str) -> Command {
        let mut command =
            self.command(&["sandbox", "--permission", permission, "--", "sh", "-ec", script]);
        self.place(&mut command);
        command
    }

    /// Runs each rule in one job, and then each with no sandbox.
    #[track_caller]
    pub fn check(&self, permission: &str, rules: &[(Works, &str)]) -> Ran {
        let job = self.check_job(permission, rules);
        let controls: Vec<_> = rules
            .iter()
            .filter(|it| self.expects(it.0).is_some())
            .map(|it| (Works::Always, it.1))
            .collect();
        self.judge(
            &controls,
            &self.run_in_folder(self.program("sh").args(["-c", &self.script(&controls)])),
            "the control",
        );
        job
    }

    #[track_caller]
    pub fn check_job(&self, permission: &str, rules: &[(Works, &str)]) -> Ran {
        let job = self.run_in_folder(&mut self.job_command(permission, &self.script(rules)));
        self.judge(rules, &job, "the job");
        job
    }

    fn expects(&self, works: Works) -> Option<bool> {
        let is_linux = self.backend != "seatbelt";
        match works {
            Works::Always => Some(true),
            Works::Never => Some(false),
            Works::WithNamespaces => self.has_namespaces().then_some(true),
            Works::OnLinux => is_linux.then_some(true),
            Works::NeverOnLinux => is_linux.then_some(false),
        }
    }

    fn script(&self, rules: &[(Works, &str)]) -> String {
        let rules = rules.iter().enumerate().filter(|(_, rule)| self.expects(rule.0).is_some());
        let line = |(index, (_, rule)): (usize, &(Works, &str))| {
            format!("sh -ec '{}' >&2 && echo {index}\n", rule.replace('\'', r"'\''"))
        };
        rules.map(line).collect::<String>() + "echo end"
    }

    #[track_caller]
    fn judge(&self, rules: &[(Works, &str)], ran: &Ran, what: &str) {
        let passed = ran.out();
        let is_wrong = |(index, (works, _)): &(usize, &(Works, &str))| {
            self.expects(*works)
                .is_some_and(|it| it != passed.lines().any(|line| line == index.to_string()))
        };
        let wrong: Vec<_> =
            rules.iter().enumerate().filter(is_wrong).map(|(_, rule)| rule.1).collect();
        assert!(
            wrong.is_empty() && passed.ends_with("end\n"),
            "wrong in {what}: {wrong:#?}\n{}",
            ran.err()
        );
    }

    /// `$OWNER` is the owner's home, since a job's `~` may be elsewhere.
    fn place(&self, command: &mut Command) {
        command
            .current_dir(self.path(self.folder))
            .env("OWNER", self.path("").canonicalize().unwrap());
    }

    fn run_in_folder(&self, command: &mut Command) -> Ran {
        self.place(command);
        self.start(command).finish()
    }
}

impl Deref for Machine {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

/// A rule in Python.
pub fn python(code: &str) -> String {
    format!("python3 -c '{code}'")
}
