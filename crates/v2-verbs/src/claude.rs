//! `exec.claude`: one prompt to Claude Code, as a job whose output is plain text.

use ac_config::{Confinement, EXEC_CLAUDE};
use ac_journal::{JobKind, JobOptions, Plan, Workspace};
use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{Job, JobSpec, Permission, Status},
};
use ac_verb::{
    Context, Idempotency, JobPolicy, NewJob, Requirement, Verb, invalid, new_job, programs::CLAUDE,
    repos, success,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::IntoDeserializer};

/// The `kind` of these jobs, and the name of their runtime.
const KIND: &str = "claude";
const MAX_OPEN_JOBS: usize = 4;
const MAX_PROMPT_BYTES: usize = 8 << 10;
const MAX_MODEL_BYTES: usize = 64;

pub fn verbs() -> Vec<Verb> {
    let verb = Verb::new(
        "exec.claude",
        Requirement::Capability(EXEC_CLAUDE.into()),
        Idempotency::Job,
        start,
    )
    .destructive()
    .about("Runs `claude -p` in a repository, as a job. At most four run at once.")
    .answering::<Started>(|job| success(&Started { job_id: job.id }))
    .post("/v1/exec/claude");
    vec![verb]
}

/// Gives a `claude` job one of the three statuses that legacy consoles know. Others are unchanged.
pub fn legacy_view(mut job: Job) -> Job {
    if job.kind.as_deref() != Some(KIND) {
        return job;
    }
    job.started_at.get_or_insert(job.created_at);
    let (status, cause) = match job.status {
        Status::Pending | Status::Queued | Status::Running => (Status::Running, None),
        Status::Done => (Status::Done, None),
        Status::Failed | Status::Interrupted => (Status::Failed, None),
        Status::Cancelled => (Status::Failed, Some((ErrorCode::Failed, "the job was cancelled"))),
        Status::TimedOut => (Status::Failed, Some((ErrorCode::TimedOut, "the job timed out"))),
    };
    job.status = status;
    job.error = job.error.or(cause.map(|(code, message)| Fault::new(code, message)));
    job
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Input {
    /// One of the names that `repos.list` gives.
    repo: String,
    /// At most 8 KiB, with no control character but line feeds and tabs. It goes on stdin.
    prompt: String,
    /// `plan` by default. The machine lowers it to its ceiling.
    #[serde(default, deserialize_with = "from_string")]
    permission_mode: Mode,
    /// 1 to 64 letters, digits, `.`, `_` or `-`.
    model: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Mode {
    #[default]
    Plan,
    AcceptEdits,
    BypassPermissions,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Started {
    job_id: Id,
}

async fn start(context: Context, input: Input) -> Result<NewJob, Fault> {
    input.check()?;
    context.config.policy.check_prompt(&input.prompt)?;
    let directory = repos::resolve(&context, &input.repo).await?.path;
    let mut options = JobOptions {
        // A legacy console cannot show that a job waits, and expects its jobs to run side by side.
        can_await_approval: false,
        shares_checkout: true,
        runtime: Some(KIND.into()),
        ..JobOptions::new(EXEC_CLAUDE)
    };
    let asked = match input.permission_mode {
        Mode::Plan => Permission::ReadOnly,
        Mode::AcceptEdits => Permission::WorkspaceWrite,
        Mode::BypassPermissions => Permission::FullAccess,
    };
    let job_policy = context.job_policy(&options, asked).await?;
    new_job::check_workspace(&context, &job_policy, Some(&directory))?;
    let JobPolicy { permission, confinement, hidden } = job_policy;

    let mode = permission_mode(permission);
    options.kind = Some(JobKind { name: KIND, permission_mode: mode, max_open: MAX_OPEN_JOBS });

    let program = CLAUDE.locate()?;
    let folder = directory.to_string_lossy();
    let mut command: Vec<_> =
        [&*program.to_string_lossy(), "-p", "--permission-mode", mode, "--add-dir", &folder]
            .map(String::from)
            .into();
    match input.model {
        // As a word of its own, this could be taken for a flag.
        Some(model) if model.starts_with('-') => command.push(format!("--model={model}")),
        Some(model) => command.extend(["--model".into(), model]),
        None => {}
    }
    if confinement != Confinement::Off {
        // The repository's own hooks and allow rules would take the job past its permission.
        command.extend(["--setting-sources", "user"].map(String::from));
    }

    let mut spec = JobSpec::default();
    spec.runtime = Some(KIND.into());
    spec.prompt = Some(input.prompt);
    let label = new_job::label(&spec);
    let plan = Plan {
        options,
        command,
        input: spec.prompt,
        workspace: Workspace::Checkout(directory),
        timeout: context.config.policy.lower_timeout(context.config.jobs.default_timeout),
        permission,
        confinement,
        hidden,
        merges_output: false,
        part_of: None,
        parameters: Default::default(),
        limits: Default::default(),
    };
    let warnings = new_job::lowered(&plan, Some(asked), None);
    Ok(NewJob { plan, label, repo: Some(input.repo), warnings })
}

/// Returns the mode in which Claude Code keeps to a permission.
fn permission_mode(permission: Permission) -> &'static str {
    match permission {
        Permission::ReadOnly => "plan",
        Permission::WorkspaceWrite => "acceptEdits",
        Permission::FullAccess => "bypassPermissions",
    }
}

/// Reads a mode from a string only. By itself, serde would also take `{"plan": null}`.
fn from_string<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Mode, D::Error> {
    Mode::deserialize(String::deserialize(deserializer)?.into_deserializer())
}

impl Input {
    fn check(&self) -> Result<(), Fault> {
        let is_model = |model: &String| {
            (1..=MAX_MODEL_BYTES).contains(&model.len())
                && model.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let refusal = if self.prompt.is_empty() {
            "prompt must not be empty"
        } else if self.prompt.len() > MAX_PROMPT_BYTES {
            "prompt must be at most 8 KiB"
        } else if self.prompt.contains(|c: char| c.is_ascii_control() && !"\n\t".contains(c)) {
            "prompt must have no control character but \\n and \\t"
        } else if !self.model.iter().all(is_model) {
            "model must match ^[A-Za-z0-9._-]{1,64}$"
        } else {
            return Ok(());
        };
        Err(invalid(refusal))
    }
}
