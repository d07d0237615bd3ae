//! `git`: the everyday subcommands, held to the caller's paths and running no other program.
//!
//! The arguments, the checkout's layout and its settings are each checked before git starts. The
//! sandbox, where there is one, stands behind those checks.

mod checkout;
mod keys;
mod line;
mod run;
mod settings;
mod table;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ac_config::masking;
use ac_git::TaintedRepos;
use ac_os::{KeyedLocks, blocking, confine, confine::Rules, describe, run::Limits};
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_sandbox::PathPolicy;
use ac_verb::{
    Context, Idempotency, Verb, invalid,
    paths::{PathScope, failure, open_folder},
    tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{
    checkout::{Checkout, Survey, is_in_git_folder},
    line::Line,
    run::Runner,
    settings::Settings,
    table::Operands,
};

const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);
const NETWORK_TIMEOUT: Duration = Duration::from_secs(300);
/// Of each stream. About as much as a model can make use of at once.
const MAX_OUTPUT_BYTES: usize = 60_000;
/// These never go through a link to a tracked file, and are the way to settle one.
const WARY_OF_LINKS: [&str; 4] = ["add", "log", "reset", "status"];
/// These take up the steps of an operation that has stopped.
const RESUMING: [&str; 3] = ["cherry-pick", "rebase", "revert"];

pub fn verbs() -> Vec<Verb> {
    let turns = Arc::new(KeyedLocks::default());
    let about = format!(
        "Runs git in a checkout, with no shell, and gives its exit code and the first 60 KB of its \
         output. It has 60 s, or 300 s with a remote. Options must be spelled in full, and a \
         refusal lists those allowed. No hook, filter, editor or signing runs, so give messages \
         with -m. Remotes must be configured already. The subcommands are: {}.",
        line::subcommands()
    );
    let run = move |context, input| git(context, input, turns.clone());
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

/// Where git is to run, once all that needs no git has been checked.
struct Site {
    folder: PathBuf,
    checkout: Checkout,
    survey: Survey,
    path_scope: PathScope,
    /// A confined job has been able to write here, and may do so while git runs.
    is_exposed: bool,
}

async fn git(
    context: Context,
    input: Input,
    turns: Arc<KeyedLocks<PathBuf>>,
) -> Result<Output, Fault> {
    let line = Arc::new(Line::parse(&input.args).map_err(|error| invalid(error.to_string()))?);
    let (policy, name) = (&context.config.policy, line.row.name);
    if line.writes && policy.ceiling() == Permission::ReadOnly {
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
    // Another call could check a link out between this one's checks and its run.
    let _turn = turns.lock(root).await;
    let site = {
        let (line, state) = (line.clone(), context.folders.state.clone());
        PathScope::with(&context, move |path_scope| Site::check(path_scope, folder, &line, &state))
            .await?
    };
    let settings =
        Settings::read(&site.checkout, &site.survey.nested, site.path_scope.clone()).await?;
    if line.is_networked() {
        settings.check_remote(line.operands.first().map(String::as_str))?;
    }
    // The sandbox hides the owner's keys. It gives way only where no job can have been.
    let signs_in = line.is_networked() && !site.is_exposed;
    let is_confined = site.is_exposed || (!signs_in && confine::available().is_ok());
    let (site, rules) = {
        let (context, line) = (context.clone(), line.clone());
        blocking(move || {
            let rules = is_confined.then(|| site.rules(&context, &line));
            (site, rules)
        })
        .await
    };
    let runner = Runner {
        rules,
        settings: settings.overrides(signs_in),
        is_networked: line.is_networked(),
        checkout: site.checkout,
    };
    if site.survey.has_links && !WARY_OF_LINKS.contains(&name) {
        runner.check_tracked_folders().await?;
    }
    let args: Vec<_> = line.args.iter().map(String::as_str).collect();
    let time =
        policy.lower_timeout(if line.is_networked() { NETWORK_TIMEOUT } else { LOCAL_TIMEOUT });
    let command = runner.command(&site.folder, &args).await?;
    let ran = run::finish(command, Limits { time, output_bytes: MAX_OUTPUT_BYTES }).await?;
    let mut text = ran.stdout.text() + &ran.stderr.text();
    if line.is_networked() && !signs_in && !ran.status.success() {
        text += "\nA confined job has worked here, so git ran without the owner's credentials. \
                 repos.pull and jobs.publish have them.\n";
    }
    let truncated = ran.stdout.truncated || ran.stderr.truncated;
    Ok(Output { text, exit_code: ran.status.code(), truncated })
}

impl Site {
    fn check(
        path_scope: &PathScope,
        folder: PathBuf,
        line: &Line,
        state: &Path,
    ) -> Result<Self, Fault> {
        open_folder(&folder).map_err(failure("work in", &folder))?;
        if is_in_git_folder(&folder) {
            return Err(refusal("repo_path is inside a .git folder; name the checkout"));
        }
        let (checkout, survey) = if line.row.name == "init" {
            (Checkout::planned(path_scope, &folder)?, Survey::default())
        } else {
            let checkout = Checkout::holding(path_scope, &folder)?;
            let survey = checkout.survey(path_scope)?;
            (checkout, survey)
        };
        if let kind @ (Operands::Paths | Operands::Patches) = line.row.operands {
            for operand in &line.operands {
                checkout.check_path(&folder, operand, kind == Operands::Patches)?;
            }
        }
        if RESUMING.contains(&line.row.name) {
            checkout.check_pending_steps()?;
        }
        let exposure = TaintedRepos::load(state)
            .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
        let is_exposed = (survey.nested.iter().chain([&checkout]))
            .any(|it| exposure.covers(&it.git_dir) || exposure.overlaps(&it.top));
        Ok(Self { folder, checkout, survey, path_scope: path_scope.clone(), is_exposed })
    }

    fn rules(&self, context: &Context, line: &Line) -> Rules {
        let barred: Vec<_> = self.path_scope.barred().cloned().collect();
        let path_policy = PathPolicy::new(&context.config, &context.folders);
        let mut rules =
            path_policy.hiding(&barred).rules(masking::secret_variables(&context.config));
        // The settings' own variables have `KEY` in their names.
        rules.withheld.retain(|name| !name.starts_with("GIT_CONFIG_"));
        rules.network = line.is_networked();
        if line.writes {
            rules.writable = vec![self.checkout.top.clone(), self.checkout.common_dir.clone()];
        }
        rules
    }
}

fn refusal(message: impl Into<String>) -> Fault {
    Fault::new(ErrorCode::Policy, message)
}
