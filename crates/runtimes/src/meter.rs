//! Turns a runtime's usage reports into events that can simply be added up.

use std::collections::BTreeMap;

use ac_config::{ModelSettings, PROMPT_BAND};
use ac_protocol::coding::Usage;

use crate::{
    adapter::Charge,
    prices::{Models, Tokens},
};

#[derive(Default)]
pub struct Meter {
    prices: BTreeMap<String, ModelSettings>,
    /// The usage that was reported since the last turn's totals, by model.
    unreconciled: BTreeMap<String, Usage>,
}

impl Meter {
    pub fn new(prices: BTreeMap<String, ModelSettings>) -> Self {
        Self { prices, unreconciled: BTreeMap::new() }
    }

    /// Prices and records a charge. It uses the runtime's own price, or else our estimate, or else
    /// counts the requests as unpriced.
    pub fn spend(&mut self, charge: Charge) -> (String, Usage) {
        let Charge { model, mut usage, cost, long_cache_tokens } = charge;
        // A request with no tokens is one whose tokens the runtime has not reported.
        let estimate =
            self.estimate(&model, &usage, long_cache_tokens).filter(|_| usage.tokens() > 0);
        match (cost, estimate) {
            (Some(cost), _) => usage.micro_usd = micro(cost),
            (None, Some(cost)) => {
                usage.micro_usd = cost;
                usage.estimated_micro_usd = cost;
            }
            (None, None) => usage.unpriced_requests = usage.requests.cast_signed(),
        }
        *self.unreconciled.entry(model.clone()).or_default() += usage;
        (model, usage)
    }

    /// Returns the part of a turn's totals that was not reported yet, such as a subagent's tokens.
    /// The cost is made up to the runtime's own, unless the owner has set the model's prices. For
    /// a model that is not in our price list it is an estimate, since the runtime guesses one.
    pub fn reconcile(&mut self, totals: Vec<Charge>) -> Vec<(String, Usage)> {
        let mut reported = std::mem::take(&mut self.unreconciled);
        // A gateway can answer under another name than was asked for, and nothing may count twice.
        let mut renamed = Usage::default();
        reported
            .extract_if(.., |name, _| totals.iter().all(|it| it.model != *name))
            .for_each(|(_, it)| renamed += it);
        let reconcile = |Charge { model, usage, cost, .. }: Charge| {
            let reported = reported.remove(&model).unwrap_or_else(|| std::mem::take(&mut renamed));
            let mut rest = usage.above(reported);
            rest.requests = (rest.tokens() > 0).into();
            let has_own_price = Models::new(&self.prices).is_overridden(&model);
            let is_guess = self.estimate(&model, &usage, 0).is_none();
            let cost = cost.filter(|&cost| cost > 0.0 && !has_own_price);
            let (model, mut rest) =
                self.spend(Charge { model, usage: rest, cost, long_cache_tokens: 0 });
            if cost.is_some() {
                rest.micro_usd = rest.micro_usd.saturating_sub(reported.micro_usd);
                rest.unpriced_requests = -reported.unpriced_requests;
                rest.estimated_micro_usd = if is_guess { rest.micro_usd } else { 0 };
            }
            (model, rest)
        };
        let rests = totals
            .into_iter()
            .map(reconcile)
            .filter(|(_, rest)| *rest != Usage::default())
            .collect();
        self.unreconciled.clear();
        rests
    }

    fn estimate(&self, model: &str, usage: &Usage, long_cache_tokens: u64) -> Option<u64> {
        let tokens = Tokens {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: usage.cache_read_tokens,
            cache_write_5m: usage.cache_write_tokens.saturating_sub(long_cache_tokens),
            cache_write_1h: long_cache_tokens,
        };
        Models::new(&self.prices).cost(model, tokens.prompt() / PROMPT_BAND, &tokens).map(micro)
    }
}

fn micro(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_total_for_a_made_up_model_is_an_estimate() {
        let mut usage = Usage::default();
        usage.input_tokens = 100;
        let total = |model: &str| Charge {
            model: model.into(),
            usage,
            cost: Some(0.5),
            long_cache_tokens: 0,
        };
        let rests = Meter::default().reconcile(vec![total("made-up"), total("claude-opus-5-6")]);
        let costs = rests.iter().map(|(_, it)| (it.micro_usd, it.estimated_micro_usd));
        assert_eq!(Vec::from_iter(costs), [(500_000, 500_000), (500_000, 0)]);
    }
}
