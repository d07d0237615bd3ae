//! The `git` tool: the everyday subcommands, limited to the caller's paths and running no other
//! program.
//!
//! The arguments, the checkout's layout and its settings are each checked here, and then
//! [`ac_git::Git`] runs the command. The sandbox, where there is one, is a second line of defence.

mod checkout;
pub(crate) mod command_line;
mod keys;
mod settings;
mod table;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ac_git::{Git, Isolation, LOCAL_TIMEOUT, NETWORK_TIMEOUT, old_checkouts};
use ac_os::{KeyedLocks, blocking, confine, run::Limits};
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_sandbox::{Request, Sandbox};
use ac_verb::{
    Context, Idempotency, Verb, invalid,
    paths::{PathScope, failure, open_folder},
    repos::git_fault,
    tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{
    checkout::{Checkout, TreeContents, is_in_git_folder},
    command_line::CommandLine,
    settings::Settings,
    table::Operands,
};

/// For the git commands that the checks run.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// For each of stdout and stderr. It is about as much as a model can use at once.
const MAX_OUTPUT_BYTES: usize = 60_000;
/// These never follow a symlink to a tracked file, and they are how a caller repairs one.
const SYMLINK_SAFE: [&str; 4] = ["add", "log", "reset", "status"];
/// These can resume an operation that has stopped.
const RESUMING: [&str; 3] = ["cherry-pick", "rebase", "revert"];

pub fn verbs() -> Vec<Verb> {
    let locks = Arc::new(KeyedLocks::default());
    let about = format!(
        "Runs git in a checkout, with no shell, and gives its exit code and the first 60 KB of its \
         output. It has 60 s, or 300 s with a remote. Options must be spelled in full, and a \
         refusal lists those allowed. No hook, filter, editor or signing runs, so give messages \
         with -m. Remotes must be configured already. The subcommands are: {}.",
        command_line::subcommands()
    );
    let run = move |context, input| git(context, input, locks.clone());
    vec![tool("git", "git", Idempotency::Recorded, run).destructive().about(&about)]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// A checkout or a folder in one. For `init`, the folder that is to become one.
    repo_path: String,
    /// What follows `git`, such as `["commit", "-m", "Fix the parser"]`.
    args: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Output {
    /// Standard output, then standard error.
    text: String,
    /// Null if a signal ended git.
    exit_code: Option<i32>,
    /// The output's end is left out.
    truncated: bool,
}

/// Where git is to run, after the checks that need no git.
struct GitTarget {
    folder: PathBuf,
    checkout: Checkout,
    contents: TreeContents,
    path_scope: PathScope,
    /// A sandboxed job may write here while git runs, or may have written git's settings.
    is_untrusted: bool,
}

async fn git(
    context: Context,
    input: Input,
    locks: Arc<KeyedLocks<PathBuf>>,
) -> Result<Output, Fault> {
    let line =
        Arc::new(CommandLine::parse(&input.args).map_err(|error| invalid(error.to_string()))?);
    let policy = &context.config.policy;
    let name = line.subcommand.name;
    if line.writes && policy.max_permission() == Permission::ReadOnly {
        return Err(refusal(format!("this machine is read-only, and this `git {name}` writes")));
    }
    if line.is_networked() && !policy.network() {
        return Err(refusal(format!("`git {name}` needs the network, and policy.network is off")));
    }
    let (folder, root) = PathScope::with(&context, move |path_scope| {
        let folder = path_scope.resolve(&input.repo_path)?;
        Ok((folder.clone(), path_scope.root_of(&folder).map_or(folder.clone(), PathBuf::from)))
    })
    .await?;
    // Another call could check out a symlink between this call's checks and its command.
    let _lock = locks.lock(root).await;
    let target = {
        let line = line.clone();
        let state = context.folders.state.clone();
        PathScope::with(&context, move |path_scope| {
            GitTarget::check(path_scope, folder, &line, &state)
        })
        .await?
    };
    let settings =
        Settings::read(&target.checkout, &target.contents.nested, target.path_scope.clone())
            .await?;
    if line.is_networked() {
        settings.check_remote(line.operands.first().map(String::as_str))?;
    }
    // The sandbox hides the owner's keys, so remote commands run outside it unless the checkout is
    // untrusted.
    let uses_credentials = line.is_networked() && !target.is_untrusted;
    let is_confined = target.is_untrusted || (!uses_credentials && confine::available().is_ok());
    let (target, sandbox) = {
        let context = context.clone();
        let line = line.clone();
        blocking(move || {
            let sandbox = is_confined.then(|| target.sandbox(&context, &line));
            (target, sandbox)
        })
        .await
    };
    let sandbox = sandbox.transpose()?;
    let overrides = settings.overrides(uses_credentials, line.writes);
    let isolation = Isolation {
        git_dir: &target.checkout.git_dir,
        work_tree: &target.checkout.top,
        allows_remotes: line.is_networked(),
    };
    let git_in = |dir| Git::isolated(dir, isolation, sandbox.as_ref()).with_settings(&overrides);
    if target.contents.has_links && !SYMLINK_SAFE.contains(&name) {
        target.checkout.check_tracked_folders(git_in(&target.checkout.top)).await?;
    }
    let args: Vec<_> = line.args.iter().map(String::as_str).collect();
    let time =
        policy.lower_timeout(if line.is_networked() { NETWORK_TIMEOUT } else { LOCAL_TIMEOUT });
    let limits = Limits { time, output_bytes: MAX_OUTPUT_BYTES };
    let ran = git_in(&target.folder).run(&args, limits).await.map_err(git_fault)?;
    let mut text = ran.stdout.text() + &ran.stderr.text();
    if line.is_networked() && !uses_credentials && !ran.status.success() {
        text += "\nA confined job may have changed this checkout, so git ran without the owner's credentials. \
                 repos.pull and jobs.publish have them.\n";
    }
    let truncated = ran.stdout.truncated || ran.stderr.truncated;
    Ok(Output { text, exit_code: ran.status.code(), truncated })
}

impl GitTarget {
    fn check(
        path_scope: &PathScope,
        folder: PathBuf,
        line: &CommandLine,
        state: &Path,
    ) -> Result<Self, Fault> {
        open_folder(&folder).map_err(failure("work in", &folder))?;
        if is_in_git_folder(&folder) {
            return Err(refusal("repo_path is inside a .git folder; name the checkout"));
        }
        let (checkout, contents) = if line.subcommand.name == "init" {
            (Checkout::planned(path_scope, &folder)?, TreeContents::default())
        } else {
            let checkout = Checkout::containing(path_scope, &folder)?;
            let contents = checkout.scan_tree(path_scope)?;
            (checkout, contents)
        };
        if let kind @ (Operands::Paths | Operands::Patches) = line.subcommand.operands {
            for operand in &line.operands {
                checkout.check_path(&folder, operand, kind == Operands::Patches)?;
            }
        }
        if RESUMING.contains(&line.subcommand.name) {
            checkout.check_pending_steps()?;
        }
        let is_untrusted = ac_sandbox::is_in_use(state, &checkout.top)
            || old_checkouts::blocking_report(state, &checkout.top).is_some();
        Ok(Self { folder, checkout, contents, path_scope: path_scope.clone(), is_untrusted })
    }

    fn sandbox(&self, context: &Context, line: &CommandLine) -> Result<Sandbox, Fault> {
        let hidden: Vec<_> = self.path_scope.forbidden().cloned().collect();
        let Checkout { top, common_dir, .. } = &self.checkout;
        let request =
            Request { permission: Permission::ReadOnly, workspace: Some(top), hidden: &hidden };
        let sandbox = Sandbox::new(&context.config, &context.folders, &request)?;
        Ok(sandbox.for_checked_git(common_dir, line.writes, line.is_networked()))
    }
}

/// Runs a git command for a check, and returns its stdout. Truncated output is an error, since the
/// check would miss a part.
async fn query(git: Git<'_>, args: &[&str], output_bytes: usize) -> Result<String, Fault> {
    let limits = Limits { time: QUERY_TIMEOUT, output_bytes };
    let ran = git.run(args, limits).await.map_err(git_fault)?;
    let why = if !ran.status.success() {
        format!("{:.500}", ran.stderr.text().trim_end())
    } else if ran.stdout.truncated {
        "its settings or its index are too large".into()
    } else {
        return Ok(ran.stdout.text());
    };
    Err(Fault::new(ErrorCode::Failed, format!("cannot check the repository: {why}")))
}

fn refusal(message: impl Into<String>) -> Fault {
    Fault::new(ErrorCode::Policy, message)
}
