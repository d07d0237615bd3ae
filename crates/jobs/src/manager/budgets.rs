//! Named agents' daily budgets. This module is given the time and does no I/O.
//!
//! A supervisor enforces only its own job's budget, and does so while the daemon is down. So a
//! running job holds all that it may spend, and another starts only if the rest covers its own.

use std::collections::HashMap;

use ac_journal::{AgentKey, CodingSpec, JobRecord};

/// What each named agent's ended jobs have cost on one day, in millionths of a US dollar.
#[derive(Debug, Default)]
pub struct Spending {
    pub day: i64,
    pub totals: HashMap<AgentKey, u64>,
}

/// One job's claim on its agent's budget.
#[derive(Debug, Clone, Copy)]
pub struct BudgetClaim {
    pub daily: u64,
    /// The most that the job may spend.
    pub amount: u64,
}

impl Spending {
    pub fn set_day(&mut self, day: i64) {
        if day > self.day {
            *self = Self { day, totals: HashMap::new() };
        }
    }

    pub fn of(&self, agent: &AgentKey) -> u64 {
        self.totals.get(agent).copied().unwrap_or(0)
    }

    /// Counts an ended job. Use with no price at all counts as the whole of the job's claim.
    pub fn charge(&mut self, ended: &JobRecord) {
        let Some((agent, conversation)) = ended.agent().zip(ended.job.conversation.as_ref()) else {
            return;
        };
        let usage = conversation.usage;
        let is_unpriced = usage.micro_usd == 0 && usage.unpriced_requests > 0 && usage.tokens() > 0;
        let claim = ended.plan.as_ref().and_then(|plan| BudgetClaim::of(plan.coding()?));
        let cost = claim.filter(|_| is_unpriced).map_or(usage.micro_usd, |claim| claim.amount);
        let total = self.totals.entry(agent).or_default();
        *total = total.saturating_add(cost);
    }
}

impl BudgetClaim {
    pub fn of(coding: &CodingSpec) -> Option<Self> {
        let daily = coding.agent_settings.daily_micro_usd?;
        Some(Self { daily, amount: coding.budget.micro_usd.map_or(daily, |own| own.min(daily)) })
    }

    /// Whether the job must wait for others of its agent, which hold `held`, to end.
    pub fn must_wait(self, spent: u64, held: u64) -> bool {
        held > 0 && held.saturating_add(self.amount) > self.daily.saturating_sub(spent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manager::fixtures::{of_agent, record};

    #[test]
    fn jobs_run_together_only_while_all_that_they_may_spend_is_left() {
        let claim = BudgetClaim { daily: 10, amount: 4 };
        assert!(!claim.must_wait(2, 4) && claim.must_wait(3, 4));
        // Alone, it starts with what is left, or fails if nothing is.
        assert!(!claim.must_wait(9, 0) && !claim.must_wait(11, 0));
    }

    #[test]
    fn unpriced_use_is_never_free_and_a_new_day_starts_at_nothing() {
        let plan = of_agent("ada", |it| {
            it.agent_settings.daily_micro_usd = Some(100);
            it.budget.micro_usd = Some(30);
        });
        let mut spending = Spending::default();
        let mut job = record("j", plan.clone());
        let ada = job.agent().unwrap();
        // The last is a job that was stopped before its runtime reported anything.
        for (micro_usd, tokens, unpriced, total) in [(7, 5, 0, 7), (0, 5, 1, 37), (0, 0, 1, 37)] {
            let mut conversation = plan.coding().unwrap().initial_conversation();
            conversation.usage.micro_usd = micro_usd;
            conversation.usage.input_tokens = tokens;
            conversation.usage.unpriced_requests = unpriced;
            job.job.conversation = Some(conversation.into());
            spending.charge(&job);
            assert_eq!(spending.of(&ada), total);
        }
        spending.set_day(-1);
        assert_eq!(spending.of(&ada), 37);
        spending.set_day(1);
        assert_eq!(spending.of(&ada), 0);
    }
}
