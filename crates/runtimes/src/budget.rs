//! Whether a job can be held to its budget, and whether it has passed it.

use std::collections::BTreeMap;

use ac_config::ModelSettings;
use ac_protocol::{
    ErrorCode, Fault,
    coding::{Budget, Usage},
};

use crate::{
    Runtime,
    prices::{Models, Tokens},
};

/// An ACP runtime reports its tokens only at the end of a turn, when they have all been spent.
pub fn check_runtime(runtime: &Runtime, budget: Budget) -> Result<(), Fault> {
    if !runtime.preset().protocol.is_acp() || budget.tokens.or(budget.micro_usd).is_none() {
        return Ok(());
    }
    let name = &runtime.name;
    let message = format!(
        "{name} does not report its tokens while it works, so it cannot be held to a budget of tokens or dollars"
    );
    Err(Fault::new(ErrorCode::Unenforceable, message)
        .with("hint", "use --max-tool-calls or --timeout"))
}

pub fn check_model(
    budget: Budget,
    model: &str,
    prices: &BTreeMap<String, ModelSettings>,
) -> Result<(), Fault> {
    if budget.micro_usd.is_none()
        || Models::new(prices).cost(model, 0, &Tokens::default()).is_some()
    {
        return Ok(());
    }
    let model = if model.is_empty() { "the runtime's default model" } else { model };
    let message =
        format!("the job has a budget in dollars, and the machine has no price for {model}");
    let hint = "give the model's prices under [scans.models] in the machine's agent.toml, or use --max-tokens";
    Err(Fault::new(ErrorCode::Unenforceable, message).with("hint", hint))
}

pub fn check_use(budget: Budget, usage: Usage, tool_calls: u64) -> Result<(), Fault> {
    let passed = |limit: Option<u64>, used| limit.filter(|&limit| used > limit);
    let cause = if let Some(limit) = passed(budget.tool_calls, tool_calls) {
        format!("the job passed its budget of {limit} tool calls")
    } else if let Some(limit) = passed(budget.tokens, usage.tokens()) {
        format!("the job passed its budget of {limit} tokens")
    } else if let Some(limit) = passed(budget.micro_usd, usage.micro_usd) {
        format!("the job passed its budget of ${}", limit as f64 / 1e6)
    } else if budget.micro_usd.is_some() && usage.unpriced_requests > 0 {
        "the job has a budget in dollars, and has used a model that has no price under [scans.models] on the machine".into()
    } else {
        return Ok(());
    };
    Err(Fault::new(ErrorCode::OverBudget, cause))
}
