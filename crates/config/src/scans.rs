//! `[scans]` in `agent.toml`. `docs/scans.md` explains each key.

use std::{collections::BTreeMap, num::NonZeroU64, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::values::positive_duration;

/// Scans remember prompt sizes in steps of this many tokens, so a price can change only at one.
pub const PROMPT_BAND: u64 = 100_000;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ScanSettings {
    /// Overrides each scan's default time limit.
    #[serde(deserialize_with = "time_limit")]
    pub time_limit: Option<Duration>,
    pub models: BTreeMap<String, ModelSettings>,
}

/// The owner's overrides of a model's prices and window. The rest comes from the built-in table.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ModelSettings {
    pub input: Option<Rate>,
    pub output: Option<Rate>,
    pub cache_read: Option<Rate>,
    pub cache_write_5m: Option<Rate>,
    pub cache_write_1h: Option<Rate>,
    pub long_prompt: Option<LongPrompt>,
    pub window: Option<NonZeroU64>,
}

/// A message whose prompt is above a size costs a multiple of the usual.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LongPrompt {
    #[serde(deserialize_with = "whole_bands")]
    pub above: u64,
    pub factor: Rate,
}

/// A finite number that is not negative.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        if (0.0..=1e6).contains(&rate) {
            Ok(Self(rate))
        } else {
            Err("expected a number from 0 to 1000000")
        }
    }
}

impl From<Rate> for f64 {
    fn from(rate: Rate) -> Self {
        rate.0
    }
}

fn time_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    positive_duration(deserializer).map(Some)
}

fn whole_bands<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let tokens = u64::deserialize(deserializer)?;
    if !tokens.is_multiple_of(PROMPT_BAND) {
        return Err(D::Error::custom(format!("expected a multiple of {PROMPT_BAND}")));
    }
    Ok(tokens)
}
