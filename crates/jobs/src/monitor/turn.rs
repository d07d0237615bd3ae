//! What a job gets from its conversation and its named agent, which is known only at its launch.

use std::sync::Arc;

use ac_config::Config;
use ac_journal::{JobRecord, Plan, Scope};
use ac_protocol::{ErrorCode, Fault};

use super::JobMonitor;

/// A job's plan and settings as they are at its launch.
pub struct Turn {
    pub plan: Plan,
    pub config: Arc<Config>,
    /// An earlier job has run the worktree's set-up command.
    pub is_set_up: bool,
    pub notices: Vec<String>,
}

impl JobMonitor {
    /// Checks a named agent's variables and budget, and the grant of a turn that nobody asked for.
    pub(super) async fn check_turn_still_allowed(
        &self,
        config: &Config,
        plan: &Plan,
    ) -> Result<(), Fault> {
        let Some(coding) = plan.coding() else { return Ok(()) };
        config.policy.check_variables(&coding.agent_settings.variables)?;
        if let (Some(name), Some(0)) = (coding.agent_name(), self.daily_budget_left) {
            let message = format!("{name} has used up its daily budget on this machine");
            let hint = "the budget starts anew at midnight UTC";
            return Err(Fault::new(ErrorCode::OverBudget, message).with("hint", hint));
        }
        // Such a turn can start days after the request that allowed it.
        if coding.after_limit.is_some_and(|it| it.used > 0) && self.pairing.has_grants() {
            let pairing = self.pairing.clone();
            let held = self.journal.read(move |db| db.grants(&pairing)).await?;
            let plugin = self.snapshot.borrow().job.plugin.clone();
            let capability = &plan.options.capability;
            if !held.is_some_and(|held| held.grants.allows(&plugin, capability)) {
                let message = format!("the console no longer grants {capability} to {plugin}");
                return Err(Fault::new(ErrorCode::NotGranted, message));
            }
        }
        Ok(())
    }

    pub(super) async fn turn(&self, config: &Arc<Config>, plan: &Plan) -> Result<Turn, Fault> {
        let mut earlier = Vec::new();
        if let Some(first) = plan.part_of.clone() {
            let scope = Scope::of(&self.pairing);
            earlier = self.journal.read(move |db| db.jobs_of_conversation(&scope, &first)).await?;
            earlier.retain(|it| it.job.status.is_final());
        }
        let mut turn = Turn {
            plan: plan.clone(),
            config: self.with_agent_variables(config, plan),
            is_set_up: match plan.part_of {
                Some(_) => earlier.iter().any(has_run_setup),
                None => {
                    plan.parameters.is_set_up
                        || plan.coding().is_some_and(|it| it.session.is_some())
                }
            },
            notices: Vec::new(),
        };
        let Some(coding) = &mut turn.plan.options.coding else { return Ok(turn) };
        // The turn before may have had no session yet when this one was accepted.
        let opened = |it: &JobRecord| it.job.conversation.as_ref()?.session.clone();
        if coding.session_key.is_some() {
            coding.session = earlier.iter().find_map(opened).or(coding.session.take());
        }
        if let Some(left) = self.daily_budget_left
            && coding.budget.micro_usd.is_none_or(|own| left < own)
        {
            coding.budget.micro_usd = Some(left);
            let dollars = left as f64 / 1e6;
            turn.notices.push(format!("${dollars} is left of the agent's daily budget"));
        }
        Ok(turn)
    }

    /// Adds a named agent's variables to `[env]`, so that masking, the sandbox and the placeholders
    /// for keys treat them alike. The owner's settings come before the caller's.
    fn with_agent_variables(&self, config: &Arc<Config>, plan: &Plan) -> Arc<Config> {
        let Some((coding, name)) = plan.coding().and_then(|it| Some((it, it.agent_name()?))) else {
            return config.clone();
        };
        // An MCP token can give its agent any name, and must not get the secrets of the console's.
        let owners = config.agents.iter().filter(|(other, _)| {
            self.pairing.is_link() && other.eq_ignore_ascii_case(name.as_str())
        });
        let mut changed = Config::clone(config);
        changed.env = coding.agent_settings.variables.clone();
        changed.env.extend(config.env.clone());
        changed.env.extend(owners.flat_map(|(_, agent)| agent.env.clone()));
        changed.into()
    }
}

/// Whether an ended job got past the set-up command, which a job that cannot write skips.
fn has_run_setup(JobRecord { job, plan, .. }: &JobRecord) -> bool {
    let has_begun = match &job.conversation {
        Some(conversation) => conversation.session.is_some(),
        None => job.exit_code.is_some() && job.error.is_none(),
    };
    has_begun && plan.as_ref().is_some_and(|plan| plan.written_tree().is_some())
}
