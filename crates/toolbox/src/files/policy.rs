//! The group `policy`: a caller can list its allowed paths, deny itself some, and undo its own
//! denials.

use std::path::PathBuf;

use ac_config::TOOLS_SHELL;
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_sandbox::real;
use ac_verb::{
    Context, Idempotency, NoArguments, PathScope, Verb, invalid, paths::Renounced, tool,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{PathInput, caller_file::CallerFile, on_disk};

/// Every call compares its paths with each.
const MAX_RENOUNCED: usize = 100;

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("policy", "list_allowed_paths", Idempotency::Safe, on_disk(list)).about(
            "Lists the paths that you can reach, and those denied inside them. The agent's own \
             folders and the owner's credentials are always out of reach.",
        ),
        tool("policy", "allow_path", Idempotency::Recorded, on_disk(allow)).about(
            "Takes back your own `deny_path` at or below a path. It never adds to what the \
             machine's owner gave you.",
        ),
        tool("policy", "deny_path", Idempotency::Recorded, on_disk(deny)).about(
            "Gives up your access to a path and all below it, until `allow_path`. You can give up \
             100 paths.",
        ),
        tool("policy", "shell_enabled", Idempotency::Safe, shell_enabled).about(
            "Says whether the machine, and your token if you have one, allow a shell. Only the \
             owner can change that.",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Paths {
    allowed: Vec<String>,
    /// By the machine's owner.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    denied: Vec<String>,
    /// By you, with `deny_path`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    renounced: Vec<String>,
    /// No tool will change a file.
    read_only: bool,
}

#[derive(Serialize, JsonSchema)]
struct Shell {
    enabled: bool,
}

fn list(context: &Context, path_scope: &PathScope, _: NoArguments) -> Result<Paths, Fault> {
    Ok(Paths::of(context, path_scope))
}

fn deny(context: &Context, path_scope: &PathScope, input: PathInput) -> Result<Paths, Fault> {
    let path = real(&PathScope::absolute(&input.path)?);
    // Only an allowed path may be resolved in the answer, or this would reveal where any symlink
    // leads.
    let is_renounced = path_scope.renounced.contains(&path);
    if !is_renounced && !path_scope.allowed.iter().any(|root| root.starts_with(&path)) {
        without_renounced(path_scope).resolve(&input.path)?;
    }
    update_renounced(context, path_scope, |renounced| {
        renounced.retain(|other| *other != path);
        if renounced.len() >= MAX_RENOUNCED {
            return Err(invalid(format!(
                "you have given up {MAX_RENOUNCED} paths; take some back with `allow_path`"
            )));
        }
        renounced.push(path);
        Ok(())
    })
}

fn allow(context: &Context, path_scope: &PathScope, input: PathInput) -> Result<Paths, Fault> {
    let spelled = PathScope::absolute(&input.path)?;
    let path = if path_scope.renounced.contains(&spelled) { spelled } else { real(&spelled) };
    if !path_scope.renounced.contains(&path) && !without_renounced(path_scope).allows(&path) {
        let message = "the machine's owner has not given you that path, and `allow_path` only takes \
                       back your own `deny_path`";
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    update_renounced(context, path_scope, |renounced| {
        renounced.retain(|other| !other.starts_with(&path));
        if let Some(wider) = renounced.iter().find(|wider| path.starts_with(wider)) {
            let message = format!("you gave up all of {}; allow that instead", wider.display());
            return Err(Fault::new(ErrorCode::Conflict, message));
        }
        Ok(())
    })
}

async fn shell_enabled(context: Context, _: NoArguments) -> Result<Shell, Fault> {
    let by_token = context.token.as_ref().is_none_or(|it| it.scope.shell && !it.scope.read_only);
    Ok(Shell { enabled: by_token && context.config.policy.check(TOOLS_SHELL).is_ok() })
}

/// Returns the scope without the caller's own denials.
fn without_renounced(path_scope: &PathScope) -> PathScope {
    let mut given = path_scope.clone();
    given.renounced.clear();
    given
}

fn update_renounced(
    context: &Context,
    path_scope: &PathScope,
    change: impl FnOnce(&mut Vec<PathBuf>) -> Result<(), Fault>,
) -> Result<Paths, Fault> {
    let mut file = CallerFile::<Renounced>::open(context, Renounced::FILE, Renounced::FORMAT)?;
    change(&mut file.content.paths)?;
    file.save()?;
    Ok(Paths { renounced: texts(&file.content.paths), ..Paths::of(context, path_scope) })
}

impl Paths {
    fn of(context: &Context, path_scope: &PathScope) -> Self {
        Self {
            allowed: texts(&path_scope.allowed),
            denied: texts(&path_scope.denied),
            renounced: texts(&path_scope.renounced),
            read_only: context.config.policy.max_permission() == Permission::ReadOnly
                || context.token.as_ref().is_some_and(|token| token.scope.read_only),
        }
    }
}

fn texts(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.display().to_string()).collect()
}
