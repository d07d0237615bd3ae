//! Finds out which backend works here, by trying each on a real child.
//!
//! A kernel's version says too little: containers, security modules and file systems each withhold
//! parts of it.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    sync::{Mutex, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use super::{Access, Backend, Change, Confined, Guard, Helper, Route, Rules, StartError, Verdict};
use crate::files;

/// The hidden command that calls [`probe_main`].
pub const PROBE_COMMAND: &str = "probe-sandbox";
/// A failure may have a passing cause, such as a full disk, so it is remembered only this long.
const RETRY_AFTER: Duration = Duration::from_secs(30);

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// Lets this process probe. The folder must be on the disk where sandboxes keep their files.
pub fn probe_in(folder: &Path) {
    FOLDER.get_or_init(|| folder.to_owned());
}

/// Returns the best backend that works on this machine, or the reason why none does.
///
/// In a debug build, `AC_AGENT_SANDBOX` can name the only one to try, or `none`.
pub fn available() -> Result<Backend, String> {
    static KNOWN: Mutex<Option<(Result<Backend, String>, Instant)>> = Mutex::new(None);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.take_if(|(found, since)| found.is_err() && since.elapsed() > RETRY_AFTER);
    known.get_or_insert_with(|| (choose(), Instant::now())).0.clone()
}

fn choose() -> Result<Backend, String> {
    let mut reasons = Vec::new();
    for &backend in Backend::ALL {
        match probe(backend) {
            Ok(()) => return Ok(backend),
            Err(reason) => reasons.push(format!("{backend}: {reason}")),
        }
    }
    Err(if reasons.is_empty() {
        "there is no sandbox for Windows".into()
    } else {
        reasons.join("; ")
    })
}

/// Runs a small program in one backend, and says why that failed, if it did.
pub fn probe(backend: Backend) -> Result<(), String> {
    let only = env::var("AC_AGENT_SANDBOX").ok().filter(|_| cfg!(debug_assertions));
    if only.is_some_and(|only| !only.is_empty() && only != backend.name()) {
        return Err("AC_AGENT_SANDBOX turns it off".into());
    }
    let attempt = || {
        // The state folder does not exist before the first start.
        let parent = FOLDER.get().and_then(|folder| folder.ancestors().find(|it| it.is_dir()));
        let parent = parent.ok_or(io::ErrorKind::Unsupported)?;
        let folder = tempfile::Builder::new().prefix(".probe-").tempdir_in(parent)?.keep();
        let mut command = crate::process::this_program();
        command.args([PROBE_COMMAND, backend.name()]).arg(crate::paths::real_path(&folder));
        let output = command.stdin(Stdio::null()).output();
        let _ = files::remove_tree(&folder);
        output
    };
    let output = attempt().map_err(|error: io::Error| format!("it cannot be tried: {error}"))?;
    match String::from_utf8_lossy(&output.stderr).lines().next() {
        _ if output.status.success() => Ok(()),
        Some(reason) => Err(reason.into()),
        None => Err(format!("a trial ended with {}", output.status)),
    }
}

/// The one step that lets this machine use [`Backend::Namespaces`], as far as it can be told.
pub fn how_to_enable_namespaces() -> String {
    let is = |setting: &str, value: &str| {
        let path = format!("/proc/sys/{}", setting.replace('.', "/"));
        fs::read_to_string(path).is_ok_and(|it| it.trim() == value)
    };
    let persist = |line: &str| {
        format!(
            "run `echo {line} | sudo tee /etc/sysctl.d/60-ac-agent.conf && sudo sysctl --system`, and restart the agent"
        )
    };
    if ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists()) {
        "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`, with the state folder on a volume"
            .into()
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        persist("kernel.apparmor_restrict_unprivileged_userns=0")
    } else if is("kernel.unprivileged_userns_clone", "0") {
        persist("kernel.unprivileged_userns_clone=1")
    } else if is("user.max_user_namespaces", "0") {
        persist("user.max_user_namespaces=15000")
    } else {
        "use Linux 5.14 or later with user namespaces, and keep the state folder on a local disk"
            .into()
    }
}

/// The helper of a trial, given a backend and a folder. With no arguments, its command.
pub fn probe_main(args: &[OsString]) -> ExitCode {
    let result = match args {
        [name, folder] => {
            let backend = Backend::named(name).ok_or(io::ErrorKind::Unsupported.into());
            backend.and_then(|backend| confine_trial(backend, folder.as_ref()))
        }
        _ => trial(),
    };
    result.map_or_else(|error| complain(&error), |()| ExitCode::SUCCESS)
}

fn confine_trial(backend: Backend, folder: &Path) -> io::Result<()> {
    let mut rules = Rules::new(backend, folder.join("own"));
    rules.overlay_work = folder.join("overlays");
    for name in ["work/overlay/old", "own"] {
        fs::create_dir_all(folder.join(name))?;
    }
    for path in super::system_folders() {
        let access = fs::read_link(path).map_or(Access::Read, Access::Link);
        if backend.has_mounts() || access == Access::Read {
            rules.paths.insert(path.into(), access);
        }
    }
    rules.paths.extend(env::current_exe().map(|program| (program, Access::Read)));
    rules.paths.insert(folder.join("work"), Access::Write);
    if backend.has_mounts() {
        rules.paths.insert(folder.join("work/overlay"), Access::Overlay(folder.join("layer")));
    }
    let mut command: Command = crate::process::this_program();
    command.arg(PROBE_COMMAND).current_dir(folder.join("work")).envs(env::vars_os());
    let start_failed = &|(StartError::Sandbox(error) | StartError::Program(error))| {
        complain(&error);
    };
    let helper = Helper { backend, is_supervised: false, start_failed };
    super::exit_like(super::run(&helper, || Ok(Confined { rules, command, guard: &Trial }))?)
}

/// Uses each mechanism once.
fn trial() -> io::Result<()> {
    let step = |what: &str, result: io::Result<()>| {
        result.map_err(|error| io::Error::other(format!("a trial could not {what}: {error}")))
    };
    step("write a file", fs::write("file", "").and_then(|()| fs::rename("file", "renamed")))?;
    // An overlay needs extended attributes for this, and mounts without them.
    let replaced = fs::remove_dir("overlay/old").and_then(|()| fs::create_dir("overlay/old"));
    step("replace a folder", replaced)?;
    // A machine whose own loopback is down can still confine jobs.
    let Ok(server) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)) else { return Ok(()) };
    match TcpStream::connect(server.local_addr()?) {
        Err(error) if error.kind() == io::ErrorKind::NetworkUnreachable => Ok(()),
        connected => step("reach its own server", connected.map(drop)),
    }
}

fn complain(error: &io::Error) -> ExitCode {
    let _ = writeln!(io::stderr(), "{error}");
    ExitCode::FAILURE
}

struct Trial;

impl Guard for Trial {
    fn check(&self, _: &Path, _: Change<'_>) -> Verdict {
        Verdict::Allow
    }

    fn review(&self, _: &Path, _: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn route(&self, _: SocketAddr, _: bool) -> Route {
        Route::Loopback
    }

    fn relay(&self, _: SocketAddr, _: TcpStream) {}

    fn resolve(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn refused(&self, _: SocketAddr) {}
}
