//! Prepares a runtime's reports to leave the machine: masks them first, and then truncates them.

use ac_journal::CodingSpec;
use ac_protocol::{
    coding::{Conversation, Report},
    job::Event,
    limits::MAX_EVENT_BYTES,
};
use serde_json::{Value, json};

use crate::output::Output;

const MAX_ANSWER_BYTES: usize = 16 << 10;
const MAX_TITLE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// The lengths that an event's strings and lists are cut to, one after another, until it fits.
const CUTS: [usize; 5] = [usize::MAX, 48 << 10, 16 << 10, 1 << 10, 64];

pub fn is_wanted(spec: &CodingSpec, kind: &str) -> bool {
    match &spec.report {
        Some(kinds) => kinds.iter().any(|it| it == kind) || !Report::OPTIONAL_KINDS.contains(&kind),
        None => kind != Event::STDERR,
    }
}

pub fn record(report: Report, spec: &CodingSpec, output: &mut Output) {
    let kind = report.kind();
    // The model's text has ended, so no secret can continue in a later chunk.
    if matches!(report, Report::ToolCall(_) | Report::Approval(_) | Report::Final(_)) {
        output.end_streams(|kind| Report::TEXT_KINDS.contains(&kind));
    }
    let data = match report {
        _ if !is_wanted(spec, kind) => return,
        Report::Text(more) | Report::Reasoning(more) => return output.push(kind, more.as_bytes()),
        Report::Prompt(whole) | Report::Final(whole) => output.mask(&whole),
        report => {
            let mut data = json!(report)["data"].take();
            output.mask_json(&mut data);
            fit(data)
        }
    };
    output.write(kind, data.as_bytes());
}

/// Masks and truncates a conversation's texts.
pub fn sanitize(mut conversation: Conversation, output: &mut Output) -> Box<Conversation> {
    let Conversation { model, session, waiting, answer, answer_truncated, .. } = &mut conversation;
    let names = model.iter_mut().chain(session).map(|name| (name, MAX_NAME_BYTES));
    for (text, limit) in names.chain(waiting.iter_mut().map(|it| (&mut it.title, MAX_TITLE_BYTES)))
    {
        *text = output.mask(text);
        cut(text, limit);
    }
    if let Some(answer) = answer {
        *answer = output.mask(answer);
        *answer_truncated = answer.len() > MAX_ANSWER_BYTES;
        answer.truncate(answer.floor_char_boundary(MAX_ANSWER_BYTES));
    }
    conversation.into()
}

/// Serializes an event's data, truncated to fit in one event.
fn fit(data: Value) -> String {
    let within = |limit| {
        let mut data = data.clone();
        shorten(&mut data, limit, false);
        Some(data.to_string()).filter(|json| json.len() <= MAX_EVENT_BYTES)
    };
    CUTS.into_iter().find_map(within).unwrap_or_else(|| {
        // Only a part in the runtime's own form can have this many fields.
        let mut data = data;
        let note = json!("(too long, and left out)");
        match data.get_mut("input").filter(|input| input.is_object() || input.is_array()) {
            Some(input) => {
                *input = note;
                fit(data)
            }
            None => note.to_string(),
        }
    })
}

/// Only a list in a tool's input gets a mark where it is cut, since the others have a fixed form.
fn shorten(value: &mut Value, limit: usize, is_input: bool) {
    match value {
        Value::String(text) => cut(text, limit),
        Value::Array(items) => {
            let extra = items.len().saturating_sub(limit);
            items.truncate(limit);
            items.iter_mut().for_each(|item| shorten(item, limit, is_input));
            if is_input && extra > 0 {
                items.push(format!("… ({extra} more items)").into());
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                shorten(field, limit, is_input || key == "input");
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn cut(text: &mut String, limit: usize) {
    let kept = text.floor_char_boundary(limit);
    if kept < text.len() {
        *text = format!("{}… ({} more bytes)", &text[..kept], text.len() - kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_in_an_input_says_where_it_is_cut() {
        let json = fit(json!({ "input": { "paths": vec!["a"; 21_024] } }));
        assert!(json.ends_with(r#""a","… (20000 more items)"]}}"#));
    }

    #[test]
    fn an_event_of_any_shape_fits_and_stays_readable() {
        let fields: Value = (0..50_000).map(|number| (number.to_string(), 1)).collect();
        for input in
            [json!({ "content": "é\u{1}".repeat(1 << 20) }), json!(vec![0; 1 << 20]), fields]
        {
            let json = fit(json!({ "id": "1", "name": "Write", "title": "x", "input": input }));
            assert!(json.len() <= MAX_EVENT_BYTES);
            assert!(matches!(
                Report::from_event("tool_call", json.as_bytes()),
                Some(Report::ToolCall(_))
            ));
        }
    }
}
