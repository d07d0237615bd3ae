use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a model's work took. The four counts of tokens do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Requests to the model. A runtime that reports only whole turns counts one for each.
    pub requests: u64,
    /// Tokens read afresh.
    pub input_tokens: u64,
    /// Tokens written, reasoning included.
    pub output_tokens: u64,
    /// Tokens read from the provider's cache.
    pub cache_read_tokens: u64,
    /// Tokens written to it.
    pub cache_write_tokens: u64,
    /// The cost, in millionths of a US dollar.
    pub micro_usd: u64,
    /// The part of the cost that the machine worked out from its own price list.
    pub estimated_micro_usd: u64,
    /// Requests whose cost is unknown. It is negative in an event that prices earlier ones.
    pub unpriced_requests: i64,
}

/// Limits on one job. Once it passes one, it ends with `over_budget` and can be continued.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Budget {
    /// Tokens of all four kinds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Millionths of a US dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_usd: Option<u64>,
    /// Calls of tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<u64>,
}

impl Usage {
    /// Tokens of all four kinds.
    pub fn tokens(&self) -> u64 {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    /// How far each count is above another's, or 0 where it is not.
    #[must_use]
    pub fn above(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub, 0)
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64, unpriced_requests: i64) -> Self {
        Self {
            requests: by(self.requests, other.requests),
            input_tokens: by(self.input_tokens, other.input_tokens),
            output_tokens: by(self.output_tokens, other.output_tokens),
            cache_read_tokens: by(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: by(self.cache_write_tokens, other.cache_write_tokens),
            micro_usd: by(self.micro_usd, other.micro_usd),
            estimated_micro_usd: by(self.estimated_micro_usd, other.estimated_micro_usd),
            unpriced_requests,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let unpriced = self.unpriced_requests.saturating_add(other.unpriced_requests);
        *self = self.combine(other, u64::saturating_add, unpriced);
    }
}
