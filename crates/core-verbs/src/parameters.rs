//! A job's variables, secrets, folder, files, artifacts and retries, from what its caller asks for.

use ac_blobs::Pattern;
use ac_journal::{Parameters, Plan, Source};
use ac_protocol::{
    ErrorCode, Fault,
    job::{JobSpec, Permission},
};
use ac_verb::invalid;

use crate::Context;

pub fn of(spec: &JobSpec, source: Option<Source>) -> Result<Parameters, Fault> {
    spec.artifacts.iter().try_for_each(|pattern| Pattern::parse(pattern).map(drop))?;
    let is_command = !spec.command.is_empty();
    Ok(Parameters {
        variables: spec.env.clone(),
        secrets: spec.secrets.clone(),
        directory: spec.directory()?,
        source,
        files: spec.files,
        artifacts: spec.artifacts.clone(),
        retries: if is_command { spec.retries } else { 0 },
        retry_unknown: spec.retry_unknown,
        stdin: spec.stdin,
        terminal: spec.terminal,
        is_set_up: false,
    })
}

/// Gives a turn the variables, secrets, folder and patterns of the turn before it.
pub fn inherit(spec: &mut JobSpec, earlier: &Parameters) -> Result<(), Fault> {
    // A runtime finds its session by the folder.
    if spec.revision.is_some() || spec.cwd.is_some() && spec.directory()? != earlier.directory {
        return Err(invalid("a continuation keeps the `ref` and the `cwd` of its job"));
    }
    spec.cwd.clone_from(&earlier.directory);
    for (name, value) in earlier.variables.iter().filter(|(it, _)| !spec.secrets.contains(*it)) {
        spec.env.entry(name.clone()).or_insert_with(|| value.clone());
    }
    spec.secrets.extend(earlier.secrets.iter().filter(|it| !spec.env.contains_key(*it)).cloned());
    if spec.artifacts.is_empty() {
        spec.artifacts.clone_from(&earlier.artifacts);
    }
    spec.check_inputs()
}

/// Refuses what this caller, or this job's permission, does not allow.
pub fn check(context: &Context, plan: &Plan) -> Result<(), Fault> {
    let parameters = &plan.parameters;
    parameters.check(&context.config.policy, plan.coding().is_some())?;
    let is_consoles = context.identity.as_ref().is_some_and(|it| it.key.pairing.is_link());
    if !parameters.secrets.is_empty() && !is_consoles {
        let message = "a console gives its secrets only to its own jobs; the machine's owner can set variables under [env] in agent.toml";
        return Err(Fault::new(ErrorCode::NotGranted, message));
    }
    if (parameters.stdin || parameters.terminal.is_some()) && !is_consoles {
        return Err(invalid(
            "`stdin` and `terminal` need a channel, which only a console can open",
        ));
    } else if parameters.terminal.is_some() && !ac_os::pty::IS_SUPPORTED {
        return Err(Fault::new(ErrorCode::Unsupported, "a job on Windows cannot have a terminal"));
    }
    let is_owners = plan.workspace.writable_root().is_some();
    if parameters.files.is_some() && is_owners && plan.permission == Permission::ReadOnly {
        let message = "a read_only job cannot be sent files in the owner's checkout; add `--ref HEAD` for a checkout of its own";
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    Ok(())
}
