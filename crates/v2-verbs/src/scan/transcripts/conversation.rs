//! One transcript as a list of the model's messages, each counted once.

use std::{
    collections::HashMap,
    io::{self, Read},
};

use ac_runtimes::prices::Tokens;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{
    records,
    records::{TranscriptLine, Usage},
    truncate_json::MAX_STRING_BYTES,
};

/// About 20 MiB of memory, and several gigabytes of transcript.
const MAX_MESSAGES: usize = 200_000;
const MAX_MODELS: usize = 64;

#[derive(Default)]
pub struct Conversation {
    pub outline: Outline,
    pub agent_type: Option<String>,
    pub models: Vec<String>,
    /// In the order of their first lines.
    pub messages: Vec<Message>,
    pub compactions: usize,
    /// Where each message is, by its id.
    positions: HashMap<u64, usize>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    /// The folder that it started in.
    cwd: Option<String>,
    /// The earliest time on its lines.
    pub started_at: Option<String>,
    /// The latest.
    pub ended_at: Option<String>,
    /// The model's messages.
    messages: usize,
    /// Lines that are neither blank nor a record, such as one that is half written.
    pub skipped_lines: u64,
}

pub struct Message {
    /// A hash of its id, which can be of any length.
    pub id: Option<u64>,
    /// An index into the conversation's models.
    pub model: usize,
    pub tokens: Tokens,
    pub compactions_before: usize,
}

impl Conversation {
    pub fn read(content: impl Read, stop: &CancellationToken) -> io::Result<Self> {
        let mut conversation = Self::default();
        let skipped = records::for_each(Stoppable(content, stop), |it| conversation.add(it))?;
        conversation.outline.skipped_lines = skipped;
        conversation.outline.messages = conversation.messages.len();
        Ok(conversation)
    }

    fn add(&mut self, record: TranscriptLine) -> io::Result<()> {
        let outline = &mut self.outline;
        outline.cwd = outline.cwd.take().or(if_short(record.cwd));
        self.agent_type = self.agent_type.take().or(if_short(record.attribution_agent));
        // Claude Code writes every time in UTC and in one form, so they sort as text.
        if let time @ Some(_) = if_short(record.timestamp) {
            if outline.started_at.is_none() || time < outline.started_at {
                outline.started_at.clone_from(&time);
            }
            outline.ended_at = time.max(outline.ended_at.take());
        }
        match (record.kind.as_deref(), record.subtype.as_deref(), record.message) {
            (Some("system"), Some("compact_boundary"), _) => self.compactions += 1,
            (Some("assistant"), _, Some(message)) => self.add_message(message)?,
            _ => {}
        }
        Ok(())
    }

    fn add_message(&mut self, line: records::Message) -> io::Result<()> {
        // Claude Code writes its own notices, such as an API error, as messages with no tokens.
        let Some(tokens) = line.usage.map(Tokens::from).filter(|it| it.total() > 0) else {
            return Ok(());
        };
        let name = if_short(line.model).unwrap_or_else(|| "unknown".into());
        let model = self.models.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.models.push(name);
            self.models.len() - 1
        });
        let next = self.messages.len();
        let id = if_short(line.id).map(|id| hash(&id));
        let position = id.map_or(next, |id| *self.positions.entry(id).or_insert(next));
        match self.messages.get_mut(position) {
            // A message has a line for each block of content, and the last has its final usage.
            Some(message) => {
                message.model = model;
                message.tokens = tokens;
            }
            None => self.messages.push(Message {
                id,
                model,
                tokens,
                compactions_before: self.compactions,
            }),
        }
        if self.messages.len() > MAX_MESSAGES || self.models.len() > MAX_MODELS {
            let excess = format!("it has over {MAX_MESSAGES} messages or {MAX_MODELS} models");
            return Err(io::Error::other(excess));
        }
        Ok(())
    }
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        let written = usage.cache_creation_input_tokens.unwrap_or(0);
        let for_an_hour = usage.cache_creation.and_then(|it| it.ephemeral_1h_input_tokens);
        let cache_write_1h = for_an_hour.unwrap_or(0).min(written);
        Self {
            input: usage.input_tokens.unwrap_or(0),
            output: usage.output_tokens.unwrap_or(0),
            cache_read: usage.cache_read_input_tokens.unwrap_or(0),
            cache_write_5m: written - cache_write_1h,
            cache_write_1h,
        }
    }
}

/// The same in every run, since the cache keeps it.
fn hash(id: &str) -> u64 {
    Sha256::digest(id)[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// Drops an empty or overlong string. A streamed line loses those too, so a line's length never
/// changes its meaning.
fn if_short(text: Option<String>) -> Option<String> {
    text.filter(|text| (1..=MAX_STRING_BYTES).contains(&text.len()))
}

/// A reader that fails once the scan is stopped, even in the middle of a line.
struct Stoppable<'a, R>(R, &'a CancellationToken);

impl<R: Read> Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() {
            Err(io::ErrorKind::TimedOut.into())
        } else {
            self.0.read(buffer)
        }
    }
}
