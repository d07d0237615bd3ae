//! `scan.subagent-cost`: each subagent's tokens, and what the API would have charged for them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use ac_config::{Format, PROMPT_BAND};
use ac_runtimes::prices::{AS_OF, Models, Tokens};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    ScanContext, ScanError, transcripts,
    transcripts::{Conversation, Coverage, Digest, Layout, Origin, Outline, Transcript},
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
    /// Those with a message of their own from a model, dearest first.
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
    models: Vec<String>,
    messages: Vec<Message>,
}

/// Its id, the index of its model, and its tokens. A cache holds many, so the fields have no names.
#[derive(Serialize, Deserialize)]
struct Message(Option<u64>, usize, [u64; 5]);

pub fn scan(run: &ScanContext) -> Result<Payload, ScanError> {
    let (coverage, mut found) = transcripts::digest::<SubagentUsage>(run)?;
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
    remove_copies(&mut found);
    for transcript in found.into_iter().filter(|it| !it.digest.messages.is_empty()) {
        payload.add(transcript, &models);
    }
    payload.subagents.sort_by(|a, b| b.spend.cost_usd.total_cmp(&a.spend.cost_usd));
    Ok(payload)
}

/// A forked or resumed subagent repeats another's messages. A copy can lack the final usage, so the
/// earliest of those with the most tokens stays.
fn remove_copies(transcripts: &mut [Transcript<SubagentUsage>]) {
    transcripts.sort_by_cached_key(|it| {
        let Outline { started_at, ended_at, .. } = &it.origin.outline;
        (started_at.clone(), ended_at.clone())
    });
    let count = transcripts.iter().map(|it| it.digest.messages.len()).sum();
    let mut kept = HashMap::with_capacity(count);
    for (index, transcript) in transcripts.iter().enumerate() {
        for message in &transcript.digest.messages {
            let this = (message.tokens().total(), Reverse(index));
            let best = kept.entry(message.0).or_insert(this);
            *best = this.max(*best);
        }
    }
    for (index, transcript) in transcripts.iter_mut().enumerate() {
        transcript.digest.messages.retain(|it| it.0.is_none() || kept[&it.0].1.0 == index);
    }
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
            agent_type: digest.agent_type.clone(),
            workflow: workflow.map(String::from),
            models: BTreeSet::new(),
            spend: Spend::default(),
        };
        for (model, band, tokens) in digest.sums() {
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

impl SubagentUsage {
    /// By model and band of prompt size, which is all that a price depends on.
    fn sums(&self) -> impl Iterator<Item = (String, u64, Tokens)> {
        let mut sums = BTreeMap::<_, Tokens>::new();
        for message in &self.messages {
            let tokens = message.tokens();
            let band = tokens.prompt().saturating_sub(1) / PROMPT_BAND;
            sums.entry((message.1, band)).or_default().add(&tokens);
        }
        let named = |((model, band), sum)| Some((self.models.get(model).cloned()?, band, sum));
        sums.into_iter().filter_map(named)
    }
}

impl Digest for SubagentUsage {
    const LAYOUT: Layout = Layout::Subagents;
    const FORMAT: Format = Format { version: 2, oldest_reader: 2 };

    fn of(conversation: &Conversation) -> Self {
        let messages = conversation.messages.iter().map(|it| {
            let Tokens { input, output, cache_read, cache_write_5m, cache_write_1h } = it.tokens;
            Message(it.id, it.model, [input, output, cache_read, cache_write_5m, cache_write_1h])
        });
        Self {
            agent_type: conversation.agent_type.clone(),
            models: conversation.models.clone(),
            messages: messages.collect(),
        }
    }
}

impl Message {
    fn tokens(&self) -> Tokens {
        let [input, output, cache_read, cache_write_5m, cache_write_1h] = self.2;
        Tokens { input, output, cache_read, cache_write_5m, cache_write_1h }
    }
}

fn round_to_millionths<S: Serializer>(dollars: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((dollars * 1e6).round() / 1e6)
}
