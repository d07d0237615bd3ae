//! What each model costs, and how much its context window holds.

use std::collections::BTreeMap;

use ac_config::{LongPrompt, ModelSettings, PROMPT_BAND};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// When `LISTED` was last checked against Anthropic's prices. `docs/scans.md` repeats both.
pub const AS_OF: &str = "2026-12-25";

const SMALL: u64 = 200_000;
const LARGE: u64 = 1_000_000;
/// Cache prices as multiples of the input price. Some listed models read for less.
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE_5M: f64 = 1.25;
const CACHE_WRITE_1H: f64 = 2.0;

#[rustfmt::skip]
const LISTED: [Listed; 23] = [
    //     name                 input output  cache read, window
    listed("claude-fable-5-2",   8.0, 40.0, 0.20, LARGE),
    listed("claude-fable-5-1",  10.0, 50.0, 0.25, LARGE),
    listed("claude-fable-5",    10.0, 50.0, 1.00, LARGE),
    listed("claude-mythos-5-1", 10.0, 50.0, 0.25, LARGE),
    listed("claude-mythos-5",   10.0, 50.0, 1.00, LARGE),
    listed("claude-opus-5-6",    4.0, 20.0, 0.20, LARGE),
    listed("claude-opus-5-5",    4.0, 20.0, 0.20, LARGE),
    listed("claude-opus-5",      5.0, 25.0, 0.50, LARGE),
    listed("claude-opus-4-8",    5.0, 25.0, 0.50, LARGE),
    listed("claude-opus-4-7",    5.0, 25.0, 0.50, LARGE),
    listed("claude-opus-4-6",    5.0, 25.0, 0.50, SMALL).extensible(),
    listed("claude-opus-4-5",    5.0, 25.0, 0.50, SMALL),
    listed("claude-opus-4-1",   15.0, 75.0, 1.50, SMALL),
    listed("claude-opus-4",     15.0, 75.0, 1.50, SMALL),
    listed("claude-sonnet-5-6",  2.0, 10.0, 0.10, LARGE),
    listed("claude-sonnet-5-5",  2.0, 10.0, 0.10, LARGE),
    listed("claude-sonnet-5",    2.0, 10.0, 0.20, LARGE),
    listed("claude-sonnet-4-6",  3.0, 15.0, 0.30, SMALL).extensible(),
    listed("claude-sonnet-4-5",  3.0, 15.0, 0.30, SMALL).extensible(),
    listed("claude-sonnet-4",    3.0, 15.0, 0.30, SMALL).extensible(),
    listed("claude-haiku-5-5",   0.1,  0.5, 0.01, LARGE).dearer_above(100_000, 5.0),
    listed("claude-haiku-4-5",   1.0,  5.0, 0.10, SMALL),
    listed("claude-3-5-haiku",   0.8,  4.0, 0.08, SMALL),
];

/// The listed models, under the owner's settings.
pub struct Models<'a>(BTreeMap<String, &'a ModelSettings>);

#[derive(Default, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write_5m: u64,
    pub cache_write_1h: u64,
}

/// Prices are in US dollars for a million tokens.
struct Listed {
    name: &'static str,
    input: f64,
    output: f64,
    cache_read: f64,
    window: u64,
    /// Whether a session can opt into [`LARGE`], which its transcript does not record.
    extensible: bool,
    long_prompt: Option<(u64, f64)>,
}

impl<'a> Models<'a> {
    pub fn new(own: &'a BTreeMap<String, ModelSettings>) -> Self {
        Self(own.iter().map(|(name, settings)| (plain_name(name), settings)).collect())
    }

    /// The models that the owner has settings for.
    pub fn overridden(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub fn is_overridden(&self, model: &str) -> bool {
        self.find(model).0.input.is_some()
    }

    /// The window of a session that reached `peak` tokens.
    pub fn window(&self, model: &str, peak: u64) -> Option<u64> {
        let (own, listed) = self.find(model);
        let usual = |it: &Listed| if it.extensible && peak > it.window { LARGE } else { it.window };
        own.window.map(u64::from).or(listed.map(usual))
    }

    /// Dollars for messages whose prompts were in this band of [`PROMPT_BAND`] tokens.
    pub fn cost(&self, model: &str, band: u64, tokens: &Tokens) -> Option<f64> {
        let (own, listed) = self.find(model);
        let input = own.input.map(f64::from).or(listed.map(|it| it.input))?;
        let output = own.output.map(f64::from).or(listed.map(|it| it.output))?;
        let cache_read = listed.map_or(CACHE_READ, |it| it.cache_read / it.input);
        let parts = [
            (tokens.input, input),
            (tokens.output, output),
            (tokens.cache_read, own.cache_read.map_or(input * cache_read, f64::from)),
            (tokens.cache_write_5m, own.cache_write_5m.map_or(input * CACHE_WRITE_5M, f64::from)),
            (tokens.cache_write_1h, own.cache_write_1h.map_or(input * CACHE_WRITE_1H, f64::from)),
        ];
        let own_tier = |LongPrompt { above, factor }| (above, f64::from(factor));
        let tier = own.long_prompt.map(own_tier).or(listed.and_then(|it| it.long_prompt));
        let factor = tier.filter(|(above, _)| band >= above / PROMPT_BAND).map_or(1.0, |it| it.1);
        Some(parts.iter().map(|&(count, price)| count as f64 * price).sum::<f64>() * factor / 1e6)
    }

    fn find(&self, model: &str) -> (ModelSettings, Option<&'static Listed>) {
        let name = plain_name(model);
        let own = self.0.get(&name).map(|own| **own).unwrap_or_default();
        (own, LISTED.iter().find(|it| it.name == name))
    }
}

impl Tokens {
    /// What the context window held when the model began to answer.
    pub fn prompt(&self) -> u64 {
        let cached = [self.cache_read, self.cache_write_5m, self.cache_write_1h];
        cached.into_iter().fold(self.input, u64::saturating_add)
    }

    pub fn total(&self) -> u64 {
        self.prompt().saturating_add(self.output)
    }

    pub fn add(&mut self, more: &Self) {
        for (sum, count) in [
            (&mut self.input, more.input),
            (&mut self.output, more.output),
            (&mut self.cache_read, more.cache_read),
            (&mut self.cache_write_5m, more.cache_write_5m),
            (&mut self.cache_write_1h, more.cache_write_1h),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

/// A model's name without a snapshot's date or a cloud's additions. Names must then match exactly,
/// since the next model of a family may have another price.
fn plain_name(model: &str) -> String {
    let model = model.trim().to_ascii_lowercase();
    let Some(start) = model.find("claude-") else { return model };
    let mut name = model[start..].split(['@', '[', ':']).next().unwrap_or_default();
    while let Some((rest, end)) = name.rsplit_once('-')
        && (matches!(end, "latest" | "v1" | "v2") || end.len() == 8 && end.parse::<u32>().is_ok())
    {
        name = rest;
    }
    name.to_owned()
}

const fn listed(
    name: &'static str,
    input: f64,
    output: f64,
    cache_read: f64,
    window: u64,
) -> Listed {
    Listed { name, input, output, cache_read, window, extensible: false, long_prompt: None }
}

impl Listed {
    const fn extensible(self) -> Self {
        Self { extensible: true, ..self }
    }

    const fn dearer_above(self, prompt: u64, factor: f64) -> Self {
        Self { long_prompt: Some((prompt, factor)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_known_under_each_of_its_names_and_no_other() {
        let none = BTreeMap::new();
        let window = |name| Models::new(&none).window(name, 1);
        for name in [
            "claude-haiku-4-5-20251001",
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "claude-haiku-4-5@20251001",
            "Claude-Opus-4-6[1m]",
            "claude-3-5-haiku-latest",
        ] {
            assert_eq!(window(name), Some(SMALL), "{name}");
        }
        for name in ["claude-opus-4-9", "claude-opus", "claude-", "gpt-5", ""] {
            assert_eq!(window(name), None, "{name}");
        }
    }

    #[test]
    fn the_manual_has_the_same_table() {
        let manual = include_str!("../../../docs/scans.md");
        assert!(manual.contains(AS_OF));
        for Listed { name, input, output, cache_read, window, extensible, .. } in LISTED {
            let or_more = if extensible { " or 1M" } else { "" };
            let window = if window == LARGE { "1M" } else { "200k" };
            let row =
                format!("| `{name}` | {input} | {output} | {cache_read} | {window}{or_more} |");
            assert!(manual.contains(&row), "docs/scans.md lacks {row}");
        }
    }
}
