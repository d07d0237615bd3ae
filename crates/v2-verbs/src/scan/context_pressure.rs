//! `scan.context-pressure`: how close each session came to filling its context window.

use std::collections::{BTreeMap, BTreeSet};

use ac_config::Format;
use ac_runtimes::prices::{AS_OF, Models};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ScanContext, ScanError, transcripts,
    transcripts::{Conversation, Coverage, Digest, Layout, Origin, Transcript},
};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    #[serde(flatten)]
    coverage: Coverage,
    /// The date of the built-in table of windows.
    table_as_of: &'static str,
    /// The models that `agent.toml` has settings for.
    overridden_models: Vec<String>,
    /// The models whose window is not known.
    unknown_models: BTreeSet<String>,
    /// Those with a message from a model, fullest first.
    sessions: Vec<Session>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Session {
    #[serde(flatten)]
    origin: Origin,
    /// The model at the peak.
    model: String,
    /// Input, cache read and cache write tokens of the message that filled the window most.
    peak_tokens: u64,
    window_tokens: Option<u64>,
    peak_percent: Option<f64>,
    /// What the last message's prompt held.
    final_tokens: u64,
    compactions: usize,
    /// Times that the prompt fell to under half, with no compaction recorded.
    unmarked_drops: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pressure {
    /// The peak for each model. Which is the fullest depends on window sizes, which the owner can
    /// change.
    peaks: BTreeMap<String, u64>,
    final_tokens: u64,
    compactions: usize,
    unmarked_drops: usize,
}

/// The largest prompt that a session sent to one model.
struct Peak {
    model: String,
    tokens: u64,
    window: Option<u64>,
}

pub fn scan(run: &ScanContext) -> Result<Payload, ScanError> {
    let (coverage, found) = transcripts::digest::<Pressure>(run)?;
    let models = Models::new(&run.config.scans.models);
    let used = found.iter().flat_map(|it| it.digest.peaks.keys());
    let unknown_models = used.filter(|model| models.window(model, 0).is_none()).cloned().collect();
    let mut sessions: Vec<_> = found.into_iter().filter_map(|it| session(it, &models)).collect();
    sessions.sort_by(|a, b| b.fullness().total_cmp(&a.fullness()));
    let overridden_models = models.overridden();
    Ok(Payload { coverage, table_as_of: AS_OF, overridden_models, unknown_models, sessions })
}

fn session(
    Transcript { origin, digest, .. }: Transcript<Pressure>,
    models: &Models,
) -> Option<Session> {
    let Pressure { peaks, final_tokens, compactions, unmarked_drops } = digest;
    let peaks: Vec<_> = peaks
        .into_iter()
        .map(|(model, tokens)| Peak { window: models.window(&model, tokens), tokens, model })
        .collect();
    // To choose between models, an unknown window counts as the smallest known one.

    let smallest = peaks.iter().filter_map(|peak| peak.window).min().unwrap_or(1);
    let share = |peak: &Peak| peak.tokens as f64 / peak.window.unwrap_or(smallest) as f64;
    let peak = peaks.into_iter().max_by(|a, b| share(a).total_cmp(&share(b)))?;
    let peak_percent = peak.window.map(|_| (share(&peak) * 1e3).round() / 10.0);
    Some(Session {
        origin,
        model: peak.model,
        peak_tokens: peak.tokens,
        window_tokens: peak.window,
        peak_percent,
        final_tokens,
        compactions,
        unmarked_drops,
    })
}

impl Session {
    fn fullness(&self) -> f64 {
        self.peak_percent.unwrap_or(-1.0)
    }
}

impl Digest for Pressure {
    const LAYOUT: Layout = Layout::Sessions;
    const FORMAT: Format = Format { version: 1, oldest_reader: 1 };

    fn of(conversation: &Conversation) -> Self {
        let Conversation { messages, models, compactions, .. } = conversation;
        let mut peaks = BTreeMap::<&str, u64>::new();
        for message in messages {
            let peak = peaks.entry(&models[message.model]).or_default();
            *peak = message.tokens.prompt().max(*peak);
        }
        let drops = messages.array_windows().filter(|[before, after]| {
            before.compactions_before == after.compactions_before
                && after.tokens.prompt() < before.tokens.prompt().div_ceil(2)
        });
        Self {
            peaks: peaks.into_iter().map(|(model, peak)| (model.to_owned(), peak)).collect(),
            final_tokens: messages.last().map_or(0, |message| message.tokens.prompt()),
            compactions: *compactions,
            unmarked_drops: drops.count(),
        }
    }
}
