//! The checks and the set-up between a job's leaving the queue and its launch.

use std::sync::Arc;

use ac_config::{Config, Confinement, Folders, Tokens};
use ac_git::Catalog;
use ac_journal::{Db, JobFolder, Plan, Principal, Scope};
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault};
use ac_runtimes::Runtime;

use super::{JobMonitor, inputs::Inputs, step::Unstarted};
use crate::worktrees;

/// How many turns in a row may have been read-only, or may not have started.
const MAX_TURNS_SEARCHED: usize = 100;

impl JobMonitor {
    /// Checks that the job may still run, and prepares its workspace.
    ///
    /// Returns the settings that it was checked against, which its launch must use too.
    pub(super) async fn preflight(
        &self,
        plan: &Plan,
        is_new: bool,
    ) -> Result<(Arc<Config>, Inputs), Unstarted> {
        let before = self.config.settled().await;
        let prepare = async {
            self.check_still_allowed(&before, plan).await?;
            // A new job's checkout has been found just now.
            if !is_new {
                self.check_checkout(&before, plan).await?;
            }
            self.prepare_workspace(&before, plan).await
        };
        let mut desired = self.desired.clone();
        let cancelled = async move { desired.wait_for(|desired| desired.cancel).await.is_ok() };
        let inputs = tokio::select! {
            prepared = prepare => prepared.map_err(Unstarted::Failed)?,
            true = cancelled => return Err(Unstarted::Cancelled),
        };
        // Preparing can take long enough for the settings to change.
        let config = self.config.settled().await;
        if !Arc::ptr_eq(&config, &before) {
            self.check_still_allowed(&config, plan).await.map_err(Unstarted::Failed)?;
            self.check_checkout(&config, plan).await.map_err(Unstarted::Failed)?;
        }
        if self.desired.borrow().cancel {
            return Err(Unstarted::Cancelled);
        }
        Ok((config, inputs))
    }

    /// Checks again what the owner may have changed while the job waited: policy and token.
    async fn check_still_allowed(&self, config: &Arc<Config>, plan: &Plan) -> Result<(), Fault> {
        ac_journal::check_policy_still_allows(config, plan)?;
        check_token(&self.folders, &self.pairing, plan)?;
        self.check_turn_still_allowed(config, plan).await
    }

    async fn check_checkout(&self, config: &Arc<Config>, plan: &Plan) -> Result<(), Fault> {
        let repo = self.snapshot.borrow().job.repo.clone();
        let Some(name) = repo.filter(|_| plan.checkout().is_some()) else { return Ok(()) };
        let config = config.clone();
        let found = blocking(move || Catalog::scan_for(&config, &name).find(&name)).await;
        if found.as_ref().map(|repo| &*repo.path) != plan.checkout() {
            let message = "the job's repository was removed while it waited";
            return Err(Fault::new(ErrorCode::NotFound, message));
        }
        Ok(())
    }

    async fn prepare_workspace(&self, config: &Arc<Config>, plan: &Plan) -> Result<Inputs, Fault> {
        let is_new = match plan.workspace.worktree() {
            Some(spec) => worktrees::prepare(config, &self.folders, spec, &self.job_id()).await?,
            None => false,
        };
        let inputs = self.prepare_inputs(config, plan).await?;
        if let Some(coding) = plan.coding() {
            let runtime = Runtime { name: coding.runtime.clone(), command: plan.command.clone() };
            ac_os::environment::wait_until_loaded().await;
            check_session(config, &runtime, plan).await?;
            if plan.confinement == Confinement::Sandbox {
                ac_runtimes::initialize(&runtime, config).await;
            }
        }
        let earlier = self.last_turn_with_diff(plan).await;
        self.changes(config, plan).record_baseline(is_new, earlier).await;
        Ok(inputs)
    }

    /// Finds the conversation's last job that could write in a checkout. A worktree needs none.
    async fn last_turn_with_diff(&self, plan: &Plan) -> Option<JobFolder> {
        let mut id = plan.coding()?.continues.clone()?;
        plan.written_tree().filter(|_| plan.workspace.worktree().is_none())?;
        let scope = Scope::of(&self.pairing);
        let find = move |db: Db| {
            for _ in 0..MAX_TURNS_SEARCHED {
                let Some(record) = db.job(&scope, &id)? else { break };
                if record.job.diff.is_some() {
                    return Ok(Some(record.tag));
                }
                let Some(earlier) = record.job.conversation.and_then(|it| it.continues) else {
                    break;
                };
                id = earlier;
            }
            Ok(None)
        };
        Some(JobFolder::new(&self.folders.state, self.journal.read(find).await.ok()??))
    }
}

/// Refuses a job whose MCP token has been revoked or narrowed.
fn check_token(folders: &Folders, pairing: &Principal, plan: &Plan) -> Result<(), Fault> {
    let Some(id) = pairing.token_id() else { return Ok(()) };
    let scope = Tokens::of(&folders.state).require(id)?.scope;
    let folder = plan.checkout().or(plan.workspace.writable_root()).map(ac_sandbox::real);
    let is_in_allowed_path =
        folder.is_none_or(|it| scope.allowed_paths.iter().any(|root| it.starts_with(root)));
    let hides_denied_paths =
        scope.denied_paths.iter().all(|path| plan.hidden.contains(&ac_sandbox::real(path)));
    if scope.shell && !scope.read_only && is_in_allowed_path && hides_denied_paths {
        return Ok(());
    }
    Err(Fault::new(ErrorCode::NotGranted, "the job's token has changed, and no longer allows it"))
}

/// Refuses a session that a caller named and that is not this repository's, since it could leak
/// others.
async fn check_session(config: &Config, runtime: &Runtime, plan: &Plan) -> Result<(), Fault> {
    let named = plan.coding().filter(|it| it.is_unchecked).and_then(|it| it.session.as_ref());
    let Some((session, checkout)) = named.zip(plan.workspace.checkout()) else { return Ok(()) };
    if ac_runtimes::sessions(runtime, config, checkout).await?.iter().any(|it| it.id == *session) {
        return Ok(());
    }
    let message = format!(
        "{} has no session {session} in this repository; `ac-agent console sessions` lists them",
        runtime.name
    );
    Err(Fault::new(ErrorCode::NotFound, message))
}
