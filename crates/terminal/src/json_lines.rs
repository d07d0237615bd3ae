//! A job's events and result under `--json`: one object on each line.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use ac_protocol::{
    Timestamp,
    coding::Report,
    job::{Event, Job},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{Decoder, UTF_8};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::WriteError;

pub struct JsonLines {
    machine: Option<String>,
    /// The time to give each line, under `--timestamps`.
    pub time: Option<Timestamp>,
    /// One for each of a command's outputs, since a character can span two events.
    decoders: HashMap<&'static str, Decoder>,
}

#[derive(Serialize)]
struct Line<'a> {
    kind: &'a str,
    data: Value,
    /// The event's exact bytes, where `data` is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
}

impl JsonLines {
    pub fn new(machine: Option<&str>) -> Self {
        let decoder = |kind| (kind, UTF_8.new_decoder_without_bom_handling());
        Self {
            machine: machine.map(Into::into),
            time: None,
            decoders: [Event::STDOUT, Event::STDERR].map(decoder).into(),
        }
    }

    pub fn event(&mut self, kind: &str, data: &[u8]) -> Result<(), WriteError> {
        if let Some(decoder) = self.decoders.get_mut(kind) {
            let mut text = String::with_capacity(
                decoder.max_utf8_buffer_length(data.len()).unwrap_or_default(),
            );
            let _ = decoder.decode_to_string(data, &mut text, false);
            let base64 = (text.as_bytes() != data).then(|| BASE64_STANDARD.encode(data));
            return self.write(kind, text.into(), base64);
        }
        let is_text =
            [Event::GAP, Event::NOTICE].contains(&kind) || Report::TEXT_KINDS.contains(&kind);
        let parsed = if is_text { None } else { serde_json::from_slice(data).ok() };
        self.write(kind, parsed.unwrap_or_else(|| String::from_utf8_lossy(data).into()), None)
    }

    /// The last line of a job. `exit` is the code that the command gives for it.
    pub fn result(&self, job: &Job, gaps: u32, exit: u8) -> Result<(), WriteError> {
        self.write("result", json!({ "exit": exit, "gaps": gaps, "job": job }), None)
    }

    /// Stands in for the result of a job that was not started, or could not be followed.
    pub fn no_result(&self, reason: &str) -> Result<(), WriteError> {
        self.write(
            "result",
            json!({ "exit": super::job_summary::NO_RESULT, "error": reason }),
            None,
        )
    }

    fn write(&self, kind: &str, data: Value, base64: Option<String>) -> Result<(), WriteError> {
        let line = Line { kind, data, base64, machine: self.machine.as_deref(), time: self.time };
        Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&line).map_err(io::Error::from)?)?)
    }
}
