//! Turns what a runtime says it took into usage events that can simply be added up.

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
    /// What has been told of since the last settlement, by model.
    unsettled: BTreeMap<String, Usage>,
}

impl Meter {
    pub fn new(prices: BTreeMap<String, ModelSettings>) -> Self {
        Self { prices, unsettled: BTreeMap::new() }
    }

    /// The runtime's own price stands, then ours, and else the requests count as unpriced.
    pub fn spend(&mut self, Charge { model, mut usage, cost }: Charge) -> (String, Usage) {
        match (cost, self.estimate(&model, &usage)) {
            (Some(cost), _) => usage.micro_usd = micro(cost),
            (None, Some(cost)) => (usage.micro_usd, usage.estimated_micro_usd) = (cost, cost),
            (None, None) => usage.unpriced_requests = usage.requests.cast_signed(),
        }
        *self.unsettled.entry(model.clone()).or_default() += usage;
        (model, usage)
    }

    /// Gives what a turn's totals have beyond what was told of, such as a subagent's tokens.
    pub fn settle(&mut self, totals: Vec<Charge>) -> Vec<(String, Usage)> {
        let mut told = std::mem::take(&mut self.unsettled);
        // A gateway can answer under another name than was asked for, and nothing may count twice.
        let mut renamed = Usage::default();
        told.extract_if(.., |name, _| totals.iter().all(|it| it.model != *name))
            .for_each(|(_, it)| renamed += it);
        let settle = |Charge { model, usage, cost }: Charge| {
            let told = told.remove(&model).unwrap_or_else(|| std::mem::take(&mut renamed));
            let mut rest = usage.above(told);
            rest.requests = (rest.tokens() > 0).into();
            let is_priced = told.unpriced_requests == 0 && self.estimate(&model, &rest).is_some();
            let cost = cost.filter(|&cost| cost > 0.0 && !is_priced);
            let (model, mut rest) = self.spend(Charge { model, usage: rest, cost });
            if cost.is_some() {
                rest.micro_usd = rest.micro_usd.saturating_sub(told.micro_usd);
                rest.unpriced_requests = -told.unpriced_requests;
            }
            (model, rest)
        };
        let rests =
            totals.into_iter().map(settle).filter(|(_, rest)| *rest != Usage::default()).collect();
        self.unsettled.clear();
        rests
    }

    fn estimate(&self, model: &str, usage: &Usage) -> Option<u64> {
        let tokens = Tokens {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: usage.cache_read_tokens,
            cache_write_5m: usage.cache_write_tokens,
            cache_write_1h: 0,
        };
        Models::new(&self.prices).cost(model, tokens.prompt() / PROMPT_BAND, &tokens).map(micro)
    }
}

fn micro(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}
