//! Finding the checkouts that a caller may use.

use std::path::{Path, PathBuf};

use ac_config::tools_capability;
use ac_git::{Catalog, Git, GitError, GitSandbox, Repo, load_sandbox};
use ac_os::{blocking, describe};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;

use crate::{Context, PathScope};

/// The capability for reading a repository's state.
pub const READ: &str = "agent.git.read";

/// The checkout of that name. Anything that `repos.list` would not give is refused before git runs.
pub async fn resolve(context: &Context, name: &str) -> Result<Repo, Fault> {
    let (config, wanted) = (context.config.clone(), name.to_owned());
    within_token(context, blocking(move || Catalog::scan_for(&config, &wanted)).await)
        .await?
        .find(name)
        .ok_or_else(|| Fault::new(ErrorCode::NotFound, "no such repo"))
}

pub async fn catalog(context: &Context) -> Result<Catalog, Fault> {
    let config = context.config.clone();
    within_token(context, blocking(move || Catalog::scan(&config)).await).await
}

/// A token has only the checkouts that its paths reach whole, since history and diffs show all.
async fn within_token(context: &Context, mut catalog: Catalog) -> Result<Catalog, Fault> {
    if context.token.is_none() {
        return Ok(catalog);
    }
    PathScope::with(context, move |path_scope| {
        let is_whole =
            |path: PathBuf| path_scope.allows(&path) && path_scope.forbidden_below(&path).is_none();
        catalog.repos.retain(|repo| is_whole(real(&repo.path)));
        Ok(catalog)
    })
    .await
}

/// What git needs around it in a checkout that a caller may have been able to write.
pub async fn git_sandbox(
    context: &Context,
    checkout: &Path,
    writes: bool,
) -> Result<Option<GitSandbox>, Fault> {
    let git_sandbox = load_sandbox(&context.config, &context.folders, checkout, writes).await?;
    let is_on = |group| context.config.policy.check(&tools_capability(group)).is_ok();
    if git_sandbox.is_none()
        && ["filesystem", "git"].into_iter().any(is_on)
        && let Some(key) = Git::new(checkout, None).unsafe_setting().await
    {
        let message = format!(
            "this repository's setting {key} could have git run a file that the toolbox can write; \
             use the `git` tool, or move the setting to the global config"
        );
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    Ok(git_sandbox)
}

pub fn git_fault(error: GitError) -> Fault {
    Fault::new(ErrorCode::Failed, describe(&error))
}
