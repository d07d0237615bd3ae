//! One command's time in a sandbox: the folder that describes it, and what is done at its end.
//!
//! All that the end needs is in the folder, so any process can finish a session after a crash.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use ac_egress::NetworkPolicy;
use ac_git_folder::{Findings, GitFolders, Import, Inspection, Scope};
use ac_os::{
    confine::{Access, ChildNetworkBlock, Rules, TreeLock},
    files, metadata,
};
use ac_protocol::job::{HostAccess, Permission};
use serde::{Deserialize, Serialize};

use crate::{
    Sandbox,
    denials::{self, Denial},
    helper, homes, real,
    reports::{self, Report},
    variables::VariableChanges,
    view::{self, Environment, Places},
};

const SPEC: &str = "sandbox.json";
/// The overlay on the checkout's git folder.
pub(crate) const GIT_LAYER: &str = "git";
/// The settings that only the job's own git reads.
pub(crate) const GIT_SETTINGS: &str = "git-settings";
/// See [`TreeLock`].
const TREE_LOCK: &str = "workspaces.lock";
/// The folders, in the state folder, of jobs' sessions and of all others.
const SUPERVISED: &str = "tmp";
const UNSUPERVISED: &str = "sessions";
const MAX_DENIALS: usize = 5;
const MAX_NOTICES: usize = 20;

/// What the helper is told. It holds no secret.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spec {
    pub rules: Rules,
    pub network: NetworkPolicy,
    pub logins: Option<ac_logins::Plan>,
    pub directory: PathBuf,
    #[serde(default)]
    pub variables: VariableChanges,
    pub trusts_git: bool,
    permission: Permission,
    roots: Vec<PathBuf>,
    git: Option<GitFolders>,
    temporary: PathBuf,
}

/// A session whose helper has its command, and does not have its rules yet.
pub struct PendingSession {
    sandbox: Sandbox,
    folder: PathBuf,
    directory: PathBuf,
    environment: Environment,
    /// A supervised helper waits for this lock. If the supervisor dies, the helper finds no spec.
    in_use: File,
}

pub struct Session {
    folder: PathBuf,
    spec: Spec,
    hidden: Vec<PathBuf>,
    _home: Option<homes::Lease>,
    _in_use: File,
}

/// What a command has done that its caller should know.
#[derive(Debug, Default)]
pub struct Summary {
    /// Why the command did not run, if it did not.
    pub start_error: Option<io::Error>,
    pub hosts: Vec<HostAccess>,
    pub auto_run_files: Vec<String>,
    pub notices: Vec<String>,
    /// Why the command's commits are not in its repository, if they are not.
    pub git_error: Option<String>,
}

impl PendingSession {
    pub(crate) fn new(
        sandbox: Sandbox,
        command: &Command,
        mut environment: Environment,
    ) -> io::Result<(Command, Self)> {
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => environment.insert(name.into(), value.into()),
                None => environment.remove(name),
            };
        }
        environment.retain(|name, _| !sandbox.removed_variables.iter().any(|it| name == &**it));
        let folder = sandbox.job_folder.clone().unwrap_or_else(|| {
            sandbox.state.join(UNSUPERVISED).join(hex::encode(ac_os::random::<8>()))
        });
        files::create_private_dir(&folder)?;
        // The job's set-up command has left these. Removing them then would delay every job's result.
        reports::clear(&folder);
        files::remove_tree(&folder.join(GIT_LAYER))?;
        let in_use = reports::open(&folder)?;
        // A helper that a full disk stops must be able to say so.
        files::reserve(&in_use, 0, reports::RESERVED_BYTES)?;
        match sandbox.job_folder {
            Some(_) => in_use.lock()?,
            None => in_use.lock_shared()?,
        }
        let mut helper =
            ac_os::environment::apply(ac_os::process::this_program(), &Default::default());
        helper
            .arg(helper::COMMAND)
            .arg(&folder)
            .arg(sandbox.backend.name())
            .arg(command.get_program())
            .args(command.get_args());
        for (name, value) in &environment {
            let mut prefixed = OsString::from(helper::VARIABLE_PREFIX);
            prefixed.push(name);
            helper.env(prefixed, value);
        }
        helper.current_dir("/");
        let directory = command.get_current_dir().unwrap_or("/".as_ref()).into();
        Ok((helper, Self { sandbox, folder, directory, environment, in_use }))
    }

    /// Works the rules out, and lets the helper run the command unless `may_run` then says no.
    pub fn open(self, may_run: impl FnOnce() -> bool) -> io::Result<Option<Session>> {
        let Self { sandbox, folder, directory, environment: inherited, in_use } = self;
        let mut environment = inherited.clone();
        if sandbox.job_folder.is_none() {
            finish_unsupervised(&sandbox.state);
        }
        let home =
            sandbox.home_key.as_ref().map(|it| homes::lease(&sandbox.state, it)).transpose()?;
        // A socket's whole path may be only about 100 bytes long.
        let temporary = match sandbox.backend.has_mounts() {
            true => folder.join("tmp"),
            false => {
                real("/tmp".as_ref()).join(format!("ac-{}", hex::encode(ac_os::random::<6>())))
            }
        };
        let lasting = home.as_ref().map_or(&folder, |home| &home.folder);
        let mut spec = Spec {
            rules: Rules::new(sandbox.backend, PathBuf::new()),
            network: sandbox.network.clone(),
            logins: sandbox.runtime.as_ref().and_then(|needs| needs.logins.clone()),
            directory: real(&directory),
            variables: VariableChanges::default(),
            trusts_git: sandbox.trusts_git,
            permission: sandbox.permission,
            roots: sandbox.writable.clone(),
            git: sandbox.git.clone().filter(|_| !sandbox.writable.is_empty()),
            temporary,
        };
        let places = Places { session: &folder, lasting, temporary: &spec.temporary };
        let built = files::create_private_dir(&spec.temporary)
            .and_then(|()| view::build(&sandbox, &places, &mut environment));
        spec.rules = built.inspect_err(|_| drop(files::remove_tree(&spec.temporary)))?;
        spec.variables = VariableChanges::between(&inherited, &environment);
        let writes = spec.rules.paths.values().any(|it| *it == Access::Write);
        spec.rules.lock_file = writes.then(|| tree_lock_file(&sandbox));
        if sandbox.network_is_for_model {
            let block = folder.join(format!("block-{}", hex::encode(ac_os::random::<4>())));
            spec.rules.network_block = Some(ChildNetworkBlock(block));
        }
        let is_server = sandbox.runtime.as_ref().is_some_and(|needs| needs.is_server);
        let has_inbound = (is_server || sandbox.has_inbound) && sandbox.backend.has_mounts();
        spec.rules.inbound = has_inbound.then(|| folder.clone());
        spec.rules.terminal = sandbox.terminal;
        let text = serde_json::to_vec(&spec)?;
        if !may_run() {
            return files::remove_tree(&spec.temporary).map(|()| None);
        }
        fs::write(folder.join(SPEC), text)?;
        // This turns an exclusive lock into one that the helper can share.
        in_use.lock_shared().inspect_err(|_| drop(fs::remove_file(folder.join(SPEC))))?;
        Ok(Some(Session { folder, spec, hidden: sandbox.hidden, _home: home, _in_use: in_use }))
    }
}

impl Session {
    /// Begin this once a coding runtime has started its own helper processes.
    pub fn network_block(&self) -> Option<&ChildNetworkBlock> {
        self.spec.rules.network_block.as_ref()
    }

    /// The way to the command's own servers, if they are not on the machine's loopback.
    pub fn inbound(&self) -> Option<&Path> {
        self.spec.rules.inbound.as_deref()
    }

    /// Whether [`finish`](Self::finish) has no commits to bring back, and no folder to check or remove.
    pub fn is_quick_to_finish(&self) -> bool {
        let mut written =
            self.folder.join(GIT_LAYER).join("upper").read_dir().into_iter().flatten();
        self.spec.rules.backend.has_mounts()
            && written.next().is_none()
            && !reports::read(&self.folder).iter().any(|it| matches!(it, Report::Inspect(_)))
    }

    /// Brings the command's commits back and checks what it has left. Its processes must have ended.
    ///
    /// `output` is the end of what it has printed, in which it may blame the sandbox. This blocks.
    pub fn finish(self, output: &str) -> Summary {
        let seen = denials::find(&self.spec.rules, &self.hidden, &self.spec.directory, output);
        let summary = finish(&self.folder, &self.spec, seen);
        if !is_supervised(&self.folder) {
            let _ = files::remove_tree(&self.folder);
        }
        summary
    }
}

impl Spec {
    pub(crate) fn load(folder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(SPEC))?)?)
    }

    /// It fails once the session has been finished.
    pub(crate) fn scope(&self, folder: &Path) -> io::Result<Scope> {
        let since = metadata::changed_at(&folder.join(SPEC).metadata()?);
        let unwatched = vec![state_of(folder).into(), self.temporary.clone()];
        Ok(Scope { roots: self.roots.clone(), checkout: self.git.clone(), unwatched, since })
    }
}

/// The state folder that a session's folder is in.
fn state_of(folder: &Path) -> &Path {
    folder.ancestors().nth(2).unwrap_or(folder)
}

/// Whether a session's folder is a job's.
pub(crate) fn is_supervised(folder: &Path) -> bool {
    !folder.parent().is_some_and(|it| it.ends_with(UNSUPERVISED))
}

/// All of a user's agents use one file, since their jobs may share a checkout. An agent whose home
/// is another user's or cannot be written, as in a container, has its own.
fn tree_lock_file(sandbox: &Sandbox) -> PathBuf {
    let shared = sandbox.shared.join(TREE_LOCK);
    let open = || files::open_lock(&shared);
    let create = |_| files::create_private_dir(&sandbox.shared).and_then(|()| open());
    let has_own_home = ac_config::home().metadata().is_ok_and(|it| metadata::is_own(&it));
    if has_own_home && open().or_else(create).is_ok() {
        shared
    } else {
        sandbox.state.join(TREE_LOCK)
    }
}

/// Finishes the session in a job's folder, if its supervisor has died in the middle of one.
pub fn finish_abandoned(folder: &Path) -> Summary {
    let folder = real(folder);
    Spec::load(&folder).map(|spec| finish(&folder, &spec, Vec::new())).unwrap_or_default()
}

/// Whether a confined command can write in a folder now, or has yet to be checked after doing so.
pub fn is_in_use(state: &Path, folder: &Path) -> bool {
    let folder = real(folder);
    let sessions = [SUPERVISED, UNSUPERVISED].map(|name| fs::read_dir(state.join(name)));
    let sessions = sessions.into_iter().flatten().flatten().flatten();
    let mut specs = sessions.filter_map(|entry| Spec::load(&entry.path()).ok());
    let overlaps = |root: &PathBuf| root.starts_with(&folder) || folder.starts_with(root);
    specs.any(|spec| !spec.trusts_git && spec.roots.iter().any(overlaps))
}

/// Finishes the sessions whose callers were killed.
fn finish_unsupervised(state: &Path) {
    for folder in
        fs::read_dir(state.join(UNSUPERVISED)).into_iter().flatten().flatten().map(|it| it.path())
    {
        // One with no spec is just starting.
        if folder.join(SPEC).exists()
            && let Ok(lock) = reports::open(&folder)
            && lock.try_lock().is_ok()
        {
            finish_abandoned(&folder);
            let _ = files::remove_tree(&folder);
        }
    }
}

fn finish(folder: &Path, spec: &Spec, mut denied: Vec<Denial>) -> Summary {
    let mut summary = Summary::default();
    let Ok(scope) = spec.scope(folder) else { return summary };
    let mut inspected = BTreeSet::new();
    if !spec.rules.backend.has_broker() && !spec.trusts_git {
        inspected.extend(spec.roots.iter().chain(spec.git.iter().map(|it| &it.common)).cloned());
    }
    for report in reports::read(folder) {
        match report {
            Report::Host(attempt) => {
                let is_allowed = attempt.refusal.is_none();
                summary.hosts.push(HostAccess::new(attempt.host.clone(), attempt.port, is_allowed));
                denied.extend((!is_allowed).then_some(Denial::Host(attempt)));
            }
            Report::Inspect(path) => drop(inspected.insert(path.into())),
            Report::Denied(path) => denied.push(Denial::Git(path)),
            Report::NoProgram(number) => {
                summary.start_error = Some(io::Error::from_raw_os_error(number))
            }
            Report::NoSpace => summary.start_error = Some(io::ErrorKind::StorageFull.into()),
            Report::NoSandbox(cause) => {
                let message = format!("its sandbox cannot be set up: {cause}");
                summary.start_error = Some(io::Error::other(message));
            }
        }
    }
    let mut findings = Findings::default();
    let layer = folder.join(GIT_LAYER);
    let imported = check_work(&scope, &spec.rules, folder, &inspected, &mut findings);
    summary.git_error = imported.err().map(|error| {
        // The folder of a job goes with the job, and these may be the only copy of its commits.
        let name = format!("unimported-git-{}", hex::encode(ac_os::random::<4>()));
        let kept = state_of(folder).join(name);
        let place = fs::rename(layer.join("upper"), &kept).map_or(String::new(), |()| {
            format!("; what it wrote in .git is in {}", kept.display())
        });
        format!("the job's commits could not be brought into the repository: {error}{place}")
    });
    let mut explained: Vec<_> = denied.iter().map(|it| it.explain(spec.permission)).collect();
    explained.dedup();
    summary.notices = explained.into_iter().take(MAX_DENIALS).collect();
    let more = findings.notices.len().checked_sub(MAX_NOTICES).filter(|&more| more > 0);
    summary.notices.extend(findings.notices.into_iter().take(MAX_NOTICES));
    summary.notices.extend(more.map(|more| format!("there are {more} more notes like these")));
    summary.auto_run_files = findings.auto_run.into_iter().collect();
    let _ = fs::remove_file(folder.join(SPEC));
    if !spec.temporary.starts_with(folder) {
        let _ = files::remove_tree(&spec.temporary);
    }
    summary
}

/// The working tree is made safe before the index that could lead git into it is brought back.
fn check_work(
    scope: &Scope,
    rules: &Rules,
    folder: &Path,
    inspected: &BTreeSet<PathBuf>,
    findings: &mut Findings,
) -> io::Result<()> {
    let layer = folder.join(GIT_LAYER);
    let import = Import::open(scope, &layer);
    let import = import.and_then(|it| it.iter().try_for_each(Import::new_folders).map(|()| it));
    if !inspected.is_empty() {
        // Another job could put a link in the place of a folder that is being looked at. A lock
        // that fails is no reason to leave the folders as they are.
        let folders = scope.roots.iter().chain(scope.checkout.iter().map(|it| &it.common));
        let lock = TreeLock::open(&rules.lock_file.clone().unwrap_or_default(), folders);
        let _locked = lock.as_ref().map(TreeLock::lock);
        Inspection { scope, was_watched: rules.backend.has_broker(), findings }.run(inspected);
    }
    let Some(import) = import? else { return Ok(()) };
    let imported = import.data();
    findings.notices.splice(..0, import.into_notices());
    imported
}
