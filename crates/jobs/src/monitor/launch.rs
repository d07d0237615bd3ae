//! Builds a job's [`Launch`] from the current settings, and starts its supervisor.

use std::sync::Arc;

use ac_config::{Config, Confinement, masking};
use ac_journal::{JobFolder, Plan};
use ac_named_agents::LaunchExtras;
use ac_os::{blocking, describe};
use ac_protocol::{
    ErrorCode, Fault,
    job::{Job, Permission},
};
use ac_runtimes::{Restrictions, RuntimeAccess, SessionConfig, SessionLimits};
use ac_sandbox::Sandbox;
use ac_supervisor::{Launch, left_secrets};

use super::{HeadStart, JobMonitor, inputs::Inputs, sandbox, turn::Turn};
use crate::worktrees;

impl JobMonitor {
    pub(super) async fn launch(
        &self,
        config: &Arc<Config>,
        plan: &Plan,
        inputs: Inputs,
        head_start: Option<HeadStart>,
    ) -> Result<(), Fault> {
        ac_os::environment::wait_until_loaded().await;
        let Turn { plan, config, is_set_up, notices } = &self.turn(config, plan).await?;
        let extras = match self.named_agent_job(config.clone()) {
            Some(job) => self.named_agents.prepare(job).await?,
            None => LaunchExtras::default(),
        };
        let directory = plan.workspace.directory(&self.folder);
        if plan.coding().is_some() && plan.workspace.working_tree().is_none() {
            // A runtime stores its sessions under the folder's real path, so the folder must exist.
            let _ = ac_os::files::create_private_dir(&directory);
        }
        let (runtime_access, restrictions) = runtime_access(config, &self.folder, plan).await?;
        let runtime_access =
            runtime_access.map(|it| it.with(&extras.readable, &extras.extra_dirs.writable));
        let HeadStart { supervisor, sandbox } =
            head_start.unwrap_or_else(|| HeadStart::begin(&self.folders));
        // Created before `desired` is read, so that a cancel is either in it or marks the folder.
        let folder = self.folder.clone();
        let create = blocking(move || folder.create());
        let build = async {
            match sandbox.filter(|(built_from, _)| Arc::ptr_eq(built_from, config)) {
                Some((_, sandbox)) => sandbox.finish().await.map(Some),
                None if plan.confinement == Confinement::Sandbox => {
                    let Self { folders, folder, pairing, .. } = self;
                    blocking(sandbox::builder(config, folders, folder, pairing, plan))
                        .await
                        .map(Some)
                }
                None => Ok(None),
            }
        };
        let (created, sandbox, supervisor) = tokio::join!(create, build, supervisor.finish());
        let (sandbox, (), supervisor) = (sandbox?, created?, supervisor?);
        ac_os::crash_point("folder-created");
        let Job { id, repo, warnings, .. } = self.snapshot.borrow().job.clone();
        let session = session_settings(
            config,
            &self.folder,
            plan,
            repo.as_deref(),
            sandbox.as_ref(),
            &extras,
            restrictions.as_ref(),
        );
        let mut environment = config.job_environment();
        let sandbox = sandbox.map(|it| it.without_new_secrets(config));
        environment.extend(extras.variables);
        let mut secrets =
            masking::for_job(config, &[&directory, plan.checkout().unwrap_or(&directory)]);
        secrets.extend(
            plan.parameters.secrets.iter().flat_map(|it| inputs.variables.get(it)).cloned(),
        );
        let launch = Launch {
            tag: self.folder.tag(),
            job_id: Some(id),
            plan: plan.clone(),
            environment,
            variables: inputs.variables,
            secrets,
            hidden: inputs.hidden,
            auto_run_files: inputs.auto_run_files,
            has_timestamps: self.console.wants_timestamps(&self.pairing),
            commit: inputs.commit,
            session,
            notices: [
                warnings,
                inputs.notices,
                notices.clone(),
                extras.notices,
                restrictions.unwrap_or_default().notices,
                worktrees::notes(&self.folders.state, plan),
            ]
            .concat(),
            sandbox,
            runtime_access,
            setup: setup_command(config, plan).filter(|_| !is_set_up).unwrap_or_default(),
            desired: *self.desired.borrow(),
            max_idle: Some(config.policy.max_idle()),
            cancel_grace: config.jobs.cancel_grace,
            max_unacknowledged: config.jobs.max_unacknowledged.as_u64(),
            keep_output: config.jobs.keep_output.as_u64(),
        };
        if left_secrets::may_leave_secrets(plan) {
            let (folder, plan) = (self.folder.clone(), plan.clone());
            let variables = launch.variables.clone();
            blocking(move || left_secrets::hold(&folder, &plan, &variables)).await.map_err(
                |error| {
                    let message = format!("cannot store the job's secrets: {}", describe(&error));
                    Fault::new(ErrorCode::SetupFailed, message)
                },
            )?;
            crate::recall_left_secrets(self.folders.state.clone()).await;
        }
        supervisor.start(&launch).await?;
        ac_os::crash_point("launched");
        tracing::debug!(tag = %launch.tag, "launched");
        Ok(())
    }
}

/// Returns what a job's runtime gets of the owner's and, below `full_access`, what it does not.
async fn runtime_access(
    config: &Arc<Config>,
    job: &JobFolder,
    plan: &Plan,
) -> Result<(Option<RuntimeAccess>, Option<Restrictions>), Fault> {
    let Some(name) = plan.options.runtime.clone() else { return Ok((None, None)) };
    let (config, job, plan) = (config.clone(), job.clone(), plan.clone());
    blocking(move || {
        let directory = ac_os::paths::real_path(&plan.directory(&job));
        let mut access =
            RuntimeAccess::new(&name, &plan.command, &config, &job.temporary(), &directory);
        let is_confined = plan.confinement == Confinement::Sandbox;
        let restrictions =
            (plan.permission < Permission::FullAccess).then(|| access.restrict(is_confined));
        Ok((Some(access), restrictions.transpose()?))
    })
    .await
}

/// Returns the settings and limits of a coding job's session.
fn session_settings(
    config: &Config,
    job: &JobFolder,
    plan: &Plan,
    repo: Option<&str>,
    sandbox: Option<&Sandbox>,
    extras: &LaunchExtras,
    restrictions: Option<&Restrictions>,
) -> Option<Box<(SessionConfig, SessionLimits)>> {
    let coding = plan.coding()?;
    // With no sandbox, a repository's hook could take the job past its permission.
    let can_trust = sandbox.is_some() || plan.permission == Permission::FullAccess;
    let mut instructions = vec![&*coding.system_prompt, &extras.instructions];
    instructions.retain(|part| !part.is_empty());
    let session = SessionConfig {
        directory: ac_os::paths::real_path(&plan.directory(job)),
        instructions: instructions.join("\n\n"),
        // The extra instructions can differ from one job to the next.
        has_instructions: coding.has_instructions && extras.instructions.is_empty(),
        extra_dirs: extras.extra_dirs.clone(),
        model: coding.model.clone(),
        effort: coding.effort.clone(),
        session: coding.session.clone(),
        permission: plan.permission,
        approvals: coding.approvals,
        is_confined: sandbox.is_some(),
        is_offline: sandbox.is_some_and(|sandbox| !sandbox.has_network()),
        is_trusted: can_trust && repo.is_some_and(|name| config.policy.trusts_repo(name)),
        mcp: restrictions.map(|it| it.mcp.clone()),
        needs_price: coding.budget.micro_usd.is_some(),
        probe: None,
    };
    let limits = SessionLimits {
        budget: coding.budget,
        startup_timeout: config.jobs.startup_timeout,
        first_output_timeout: config.jobs.first_output_timeout,
        approval_timeout: config.jobs.approval_timeout,
        prices: config.scans.models.clone(),
    };
    Some(Box::new((session, limits)))
}

/// Returns the owner's set-up command, for a job that may write in a worktree.
fn setup_command(config: &Config, plan: &Plan) -> Option<Vec<String>> {
    let worktree = plan.workspace.worktree()?;
    plan.written_tree()?;
    Some(config.worktrees.get(&worktree.repo)?.setup.clone())
}
