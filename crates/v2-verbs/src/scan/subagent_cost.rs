//! `scan.subagent-cost`: each subagent's tokens, and what the API would have charged for them.

use std::collections::{BTreeMap, BTreeSet};

use ac_config::PROMPT_BAND;
use ac_runtimes::prices::{AS_OF, Models, Tokens};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    ScanContext, ScanError, transcripts,
    transcripts::{Conversation, Coverage, Digest, Layout, Origin, Transcript},
};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    #[serde(flatten)]
    coverage: Coverage,
    /// The date of the built-in prices.
    table_as_of: &'static str,
    /// The models that `agent.toml` has settings for.
    overridden_models: Vec<String>,
    /// The models with no price. Their tokens are counted, and add nothing to any cost.
    unpriced_models: BTreeSet<String>,
    totals: Spend,
    /// The fields of `totals`, for each model.
    by_model: BTreeMap<String, Spend>,
    /// Those with a message from a model, dearest first.
    subagents: Vec<Subagent>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Subagent {
    #[serde(flatten)]
    origin: Origin,
    agent_id: String,
    /// Such as `general-purpose`.
    agent_type: Option<String>,
    /// The folders between `subagents` and a nested transcript, such as `workflows/wf_1`.
    workflow: Option<String>,
    models: BTreeSet<String>,
    #[serde(flatten)]
    spend: Spend,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Spend {
    tokens: Tokens,
    /// At the API's list prices, which a subscription does not pay.
    #[serde(serialize_with = "round_to_millionths")]
    cost_usd: f64,
    /// The tokens that `costUsd` leaves out.
    unpriced_tokens: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubagentUsage {
    agent_type: Option<String>,
    /// By model and band of prompt size, which is all that a price depends on.
    tokens: Vec<(String, u64, Tokens)>,
}

pub fn scan(run: &ScanContext) -> Result<Payload, ScanError> {
    let (coverage, found) = transcripts::digest::<SubagentUsage>(run)?;
    let models = Models::new(&run.config.scans.models);
    let mut payload = Payload {
        coverage,
        table_as_of: AS_OF,
        overridden_models: models.overridden(),
        unpriced_models: BTreeSet::new(),
        totals: Spend::default(),
        by_model: BTreeMap::new(),
        subagents: Vec::new(),
    };
    for transcript in found.into_iter().filter(|it| !it.digest.tokens.is_empty()) {
        payload.add(transcript, &models);
    }
    payload.subagents.sort_by(|a, b| b.spend.cost_usd.total_cmp(&a.spend.cost_usd));
    Ok(payload)
}

impl Payload {
    fn add(
        &mut self,
        Transcript { key, origin, digest }: Transcript<SubagentUsage>,
        models: &Models,
    ) {
        let (workflow, agent_id) = transcripts::subagent_of(&key);
        let mut subagent = Subagent {
            origin,
            agent_id: agent_id.to_owned(),
            agent_type: digest.agent_type,
            workflow: workflow.map(String::from),
            models: BTreeSet::new(),
            spend: Spend::default(),
        };
        for (model, band, tokens) in digest.tokens {
            let cost = models.cost(&model, band, &tokens);
            let of_model = self.by_model.entry(model.clone()).or_default();
            for spend in [&mut subagent.spend, &mut self.totals, of_model] {
                spend.add(&tokens, cost);
            }
            if cost.is_none() {
                self.unpriced_models.insert(model.clone());
            }
            subagent.models.insert(model);
        }
        self.subagents.push(subagent);
    }
}

impl Spend {
    fn add(&mut self, tokens: &Tokens, cost: Option<f64>) {
        self.tokens.add(tokens);
        match cost {
            Some(cost) => self.cost_usd += cost,
            None => self.unpriced_tokens = self.unpriced_tokens.saturating_add(tokens.total()),
        }
    }
}

impl Digest for SubagentUsage {
    const LAYOUT: Layout = Layout::Subagents;

    fn of(conversation: &Conversation) -> Self {
        let mut sums = BTreeMap::<_, Tokens>::new();
        for message in &conversation.messages {
            let band = message.tokens.prompt().saturating_sub(1) / PROMPT_BAND;
            sums.entry((message.model, band)).or_default().add(&message.tokens);
        }
        let named = |((model, band), sum)| (String::clone(&conversation.models[model]), band, sum);
        Self {
            agent_type: conversation.agent_type.clone(),
            tokens: sums.into_iter().map(named).collect(),
        }
    }
}

fn round_to_millionths<S: Serializer>(dollars: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((dollars * 1e6).round() / 1e6)
}
