//! The process that a confined command runs under. It stays outside the sandbox, and makes the
//! decisions that the kernel cannot.

use std::{
    collections::HashSet,
    env,
    ffi::OsString,
    io,
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::{Mutex, PoisonError},
};

use ac_egress::{Egress, Keys, PROXY_ADDRESS};
use ac_git_folder::{JobSettings, Watch};
use ac_os::{
    confine::{self, Backend, Change, Confined, Guard, Helper, Route, StartError, Verdict},
    tree::JobTag,
};

use crate::{
    placeholders,
    reports::{Report, Reporter},
    session::{self, Spec},
    view::Environment,
};

/// The hidden command that calls [`main`].
pub const COMMAND: &str = "confine";
/// The command's variables get here with this before their names. One such as `LD_PRELOAD` could
/// otherwise load a job's code into this process.
pub(crate) const VARIABLE_PREFIX: &str = "AC_JOB_";
/// The prefix of the variables that a job's caller has set. Only the command gets those, since a
/// variable such as `CARGO_HOME` or `HTTPS_PROXY` decides what a job can reach.
pub const CALLERS_PREFIX: &str = "AC_CALLER_";
const PROXY_VARIABLES: [&str; 3] = ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"];
const OWN_HOSTS: &str = "localhost,127.0.0.1,::1";
/// Past this many paths, the whole of each writable folder is inspected.
const MAX_NOTED: usize = 2000;
const NOT_STARTED: u8 = 127;

struct JobGuard {
    egress: &'static Egress,
    /// `None` for a git that is trusted.
    watch: Option<Watch>,
    roots: Vec<PathBuf>,
    reporter: &'static Reporter,
    noted: Mutex<HashSet<(PathBuf, bool)>>,
}

/// Takes a session's folder, a backend, a program and its arguments. This must run before any thread
/// starts.
pub fn main(args: &[OsString]) -> ExitCode {
    let [session, backend, program, args @ ..] = args else { return ExitCode::FAILURE };
    let Some(backend) = Backend::named(backend) else { return ExitCode::FAILURE };
    let session = Path::new(session);
    let Ok(reporter) = Reporter::open(session) else { return NOT_STARTED.into() };
    let reporter = &*Box::leak(Box::new(reporter));
    let start_failed = &|error| {
        let _ = reporter.add(&match error {
            StartError::Program(error) => {
                Report::NoProgram(error.raw_os_error().unwrap_or_default())
            }
            StartError::Sandbox(error) if ac_os::files::is_disk_full(&error) => Report::NoSpace,
            StartError::Sandbox(error) => Report::NoSandbox(error.to_string()),
        });
    };
    let helper = Helper { backend, is_supervised: session::is_supervised(session), start_failed };
    let ended = confine::run(&helper, || {
        reporter.lock()?;
        let mut command = Command::new(program);
        command.args(args);
        load(session, command, reporter)
    });
    ac_logins::finish_refreshes();
    match ended {
        Ok(status) => confine::exit_like(status),
        Err(error) => start_failed(StartError::Sandbox(error)),
    }
    NOT_STARTED.into()
}

/// Whether a process's command line is that of a helper. One that is exiting has only its name.
pub fn is_helper(line: &str) -> bool {
    let program = line.split_once(&format!(" {COMMAND} /")).map(|(program, _)| program);
    line == "ac-agent" || program.is_some_and(|it| it.ends_with("ac-agent"))
}

fn load(session: &Path, mut command: Command, reporter: &'static Reporter) -> io::Result<Confined> {
    let mut spec = Spec::load(session)?;
    let scope = spec.scope(session)?;
    let mut environment = variables_with(VARIABLE_PREFIX);
    spec.variables.apply(&mut environment);
    let keys = match &spec.logins {
        Some(plan) => placeholders::substitute(plan, &mut environment, &mut spec.network, session)?,
        None => Keys::default(),
    };
    let variable = |name: &str| Some(environment.get(&OsString::from(name))?.to_str()?.to_owned());
    let record = |attempt| drop(reporter.add(&Report::Host(attempt)));
    let egress: &Egress =
        Box::leak(Box::new(Egress::new(spec.network.clone(), keys, variable, record)));
    if spec.rules.backend == Backend::Seatbelt {
        let proxy = egress.listen()?;
        spec.rules.open_ports = spec.network.loopback_ports();
        spec.rules.open_ports.push(Some(proxy.port()));
        set_proxy(&mut environment, proxy, true);
    } else {
        set_proxy(&mut environment, PROXY_ADDRESS, false);
    }
    environment.extend(variables_with(CALLERS_PREFIX));
    command.env_clear().envs(environment).current_dir(&spec.directory);
    if let Some(tag) = JobTag::inherited() {
        tag.mark(&mut command);
    }
    let settings = JobSettings(session.join(session::GIT_SETTINGS));
    let guard = JobGuard {
        egress,
        roots: scope.roots.clone(),
        watch: (!spec.trusts_git).then(|| Watch::new(scope, settings, spec.rules.backend)),
        reporter,
        noted: Mutex::default(),
    };
    Ok(Confined { rules: spec.rules, command, guard: Box::leak(Box::new(guard)) })
}

/// This process's variables that have a prefix, without it.
fn variables_with(prefix: &str) -> Environment {
    let unprefixed = |(name, value): (OsString, OsString)| {
        Some((name.to_str()?.strip_prefix(prefix)?.into(), value))
    };
    env::vars_os().filter_map(unprefixed).collect()
}

/// Points the proxy variables at ours, since the machine's may be local or may have a password.
///
/// `is_only_way` says that the job can reach nothing else.
fn set_proxy(environment: &mut Environment, proxy: SocketAddr, is_only_way: bool) {
    let both_cases = |name: &str| [name.into(), name.to_lowercase().into()];
    let mut has_proxy = false;
    for name in PROXY_VARIABLES.into_iter().flat_map(both_cases) {
        if is_only_way || environment.get::<OsString>(&name).is_some_and(|it| !it.is_empty()) {
            environment.insert(name, format!("http://{proxy}").into());
            has_proxy = true;
        }
    }
    if has_proxy {
        // Ours heeds the machine's exceptions itself.
        environment.extend(both_cases("NO_PROXY").map(|name| (name, OWN_HOSTS.into())));
    }
}

impl JobGuard {
    /// Reports a path once, and says whether it is on record.
    fn note(&self, path: &Path, is_denied: bool) -> bool {
        let mut noted = self.noted.lock().unwrap_or_else(PoisonError::into_inner);
        let mut path = path;
        if noted.len() >= MAX_NOTED {
            let root = self.roots.iter().find(|root| path.starts_with(root));
            let Some(root) = root.filter(|_| !is_denied) else { return true };
            path = root;
        }
        let report = match is_denied {
            true => Report::Denied(path.into()),
            false => Report::Inspect(path.into()),
        };
        let key = (path.to_owned(), is_denied);
        noted.contains(&key) || self.reporter.add(&report).is_ok() && noted.insert(key)
    }
}

impl Guard for JobGuard {
    fn check(&self, path: &Path, change: Change<'_>) -> Verdict {
        let Some(watch) = &self.watch else { return Verdict::Allow };
        match watch.check(path, change) {
            (Verdict::Deny, _) => {
                self.note(path, true);
                Verdict::Deny
            }
            // What cannot be looked at later must not be changed.
            (_, Some(inspected)) if !self.note(inspected, false) => Verdict::Deny,
            (verdict, _) => verdict,
        }
    }

    fn review(&self, path: &Path, content: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let Some(watch) = &self.watch else { return Ok(Some(content.into())) };
        watch.review(path, content).inspect_err(|_| {
            self.note(path, true);
        })
    }

    fn route(&self, peer: SocketAddr, is_own: bool) -> Route {
        self.egress.route(peer, is_own)
    }

    fn relay(&self, peer: SocketAddr, stream: TcpStream) {
        self.egress.relay(peer, stream);
    }

    fn resolve(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.egress.resolve(query)
    }

    fn refused(&self, peer: SocketAddr) {
        self.egress.refused(peer);
    }
}
