//! `run_command`: a line of shell as a job, answered with its output once it has ended.

use std::{path::PathBuf, time::Duration};

use ac_config::{Config, Confinement};
use ac_journal::{JobOptions, Plan, Workspace};
use ac_protocol::{Fault, job::Permission};
use ac_sandbox::PathPolicy;
use ac_verb::{
    Context, Idempotency, NewJob, Verb, invalid, new_job,
    paths::{PathScope, failure, open_folder},
    tool,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::writable_root;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("shell", "run_command", Idempotency::Job, run)
            .summarizing()
            .destructive()
            .about(
                "Runs a line of shell as a job, and gives its exit code and up to 60 KB of output: \
                 the start and the end. `jobs_read` has all of it. Below `full_access` it is \
                 confined, and can write only in the allowed path that holds `cwd`. If that path is \
                 the home folder or holds something denied, it can write in the project that holds `cwd`.",
            ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// For bash, or for `sh` on a machine without it. On Windows it is for PowerShell.
    command: String,
    /// An allowed folder. By default it is the first allowed path, or with none a scratch folder.
    cwd: Option<String>,
    /// 120000 by default, and capped at 600000.
    timeout_ms: Option<u64>,
}

/// Where a command runs, and whether it can write there.
struct WorkingDir {
    workspace: Workspace,
    why_read_only: Option<String>,
}

async fn run(context: Context, input: Input) -> Result<NewJob, Fault> {
    if input.command.trim().is_empty() || input.command.contains('\0') {
        return Err(invalid("a command cannot be empty or hold a NUL character"));
    }
    let mut job_policy = context
        .job_policy(&JobOptions::new(ac_config::TOOLS_SHELL), Permission::FullAccess)
        .await?;
    let mut warnings = Vec::from_iter(explain_permission(&context, job_policy.permission));
    let writes_confined = job_policy.confinement == Confinement::Sandbox
        && job_policy.permission == Permission::WorkspaceWrite;
    let Context { config, folders, .. } = context.clone();
    let hidden = job_policy.hidden.clone();
    let line = input.command.clone();
    let (working_dir, command) = PathScope::with(&context, move |path_scope| {
        let path_policy =
            writes_confined.then(|| PathPolicy::new(&config, &folders).hiding(&hidden));
        let working_dir =
            WorkingDir::choose(&config, path_scope, input.cwd.as_deref(), path_policy.as_ref())?;
        Ok((working_dir, ac_os::programs::shell_line(&line)))
    })
    .await?;
    if let Some(why) = working_dir.why_read_only {
        job_policy.permission = Permission::ReadOnly;
        warnings.push(format!(
            "the command is read_only and has no network, since {why}; to write, give a project's folder as `cwd`"
        ));
    }
    let (timeout, lowered) = timeout(&context, input.timeout_ms)?;
    warnings.extend(lowered);
    let plan = Plan {
        options: JobOptions::new(ac_config::TOOLS_SHELL),
        command,
        input: None,
        workspace: working_dir.workspace,
        timeout,
        permission: job_policy.permission,
        confinement: job_policy.confinement,
        hidden: job_policy.hidden,
        merges_output: true,
        part_of: None,
        parameters: Default::default(),
        limits: Default::default(),
    };
    Ok(NewJob { plan, label: new_job::script_label(input.command), repo: None, warnings })
}

/// Says why a command gets less than the policy's ceiling, or cannot write at all.
fn explain_permission(context: &Context, given: Permission) -> Option<String> {
    let max_permission = context.config.policy.max_permission();
    if given < max_permission {
        Some(format!(
            "the command has {given} and not {max_permission}, which a token gets only if its paths are / with nothing denied"
        ))
    } else if given == Permission::ReadOnly {
        Some("the command is read_only and has no network, since this machine's policy allows no more".into())
    } else {
        None
    }
}

/// Returns the timeout, with a warning if it is less than the caller asked for.
fn timeout(context: &Context, asked_ms: Option<u64>) -> Result<(Duration, Option<String>), Fault> {
    let asked = asked_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    if asked.is_zero() {
        return Err(invalid("`timeout_ms` must be at least 1"));
    }
    let given = context.config.policy.lower_timeout(asked.min(MAX_TIMEOUT));
    let why = if given == MAX_TIMEOUT {
        "run_command allows no more; `jobs_start` runs longer work"
    } else {
        "this machine's policy.max_timeout allows no more"
    };
    let warning = (given < asked).then(|| {
        let [given, asked] = [given, asked].map(humantime::format_duration);
        format!("the command's timeout is {given} and not {asked}, since {why}")
    });
    Ok((given, warning))
}

impl WorkingDir {
    /// Chooses the folder. `path_policy` is given for a command that may write from inside the
    /// sandbox.
    fn choose(
        config: &Config,
        path_scope: &PathScope,
        cwd: Option<&str>,
        path_policy: Option<&PathPolicy>,
    ) -> Result<Self, Fault> {
        let first = || {
            path_scope.allowed.iter().find(|root| path_scope.allows(root) && root.is_dir()).cloned()
        };
        let chosen: Option<PathBuf> = cwd.map(|cwd| path_scope.resolve(cwd)).transpose()?;
        let Some(directory) = chosen.or_else(first) else {
            return Ok(Self { workspace: Workspace::Scratch, why_read_only: None });
        };
        open_folder(&directory).map_err(failure("work in", &directory))?;
        let mut root = path_scope.root_of(&directory).unwrap_or(&directory).to_owned();
        let mut why_read_only = None;
        // The sandbox cannot make a folder writable and hide a part of it, but it can make it
        // readable.
        if let Some(path_policy) = path_policy.filter(|it| it.why_unwritable(&root).is_some()) {
            match writable_root::choose(config, path_scope, path_policy, &root, &directory) {
                Ok(project) => root = project,
                Err(why) => why_read_only = Some(why),
            }
        }
        Ok(Self { workspace: Workspace::Path { root, directory }, why_read_only })
    }
}
