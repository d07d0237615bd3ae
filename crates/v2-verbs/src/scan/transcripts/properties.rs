//! Property tests of reading transcripts with arbitrary lines.

use std::io::{self, Read};

use ac_fuzz::Fuzzer;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    Conversation, records,
    records::{MAX_WHOLE_LINE, TranscriptLine},
};

/// Makes a line that is valid, of another shape, or damaged. It has no line feed.
fn any_line(fuzzer: &mut Fuzzer) -> Vec<u8> {
    let mut record = json!({
        "type": fuzzer.pick(&["assistant", "assistant", "user", "system"]),
        "subtype": "compact_boundary",
        "cwd": "/home/user/app",
        "timestamp": format!("2026-01-0{}T00:00:00.000Z", 1 + fuzzer.below(9)),
        "message": {
            "id": fuzzer.pick(&["a", "b", "c"]),
            "model": fuzzer.pick(&["small", "large"]),
            "content": [{ "type": "text", "text": "\"}]\\\n é\\" }],
            "usage": {
                "input_tokens": fuzzer.below(100),
                "output_tokens": fuzzer.below(100),
                "cache_creation_input_tokens": fuzzer.below(100),
                "cache_creation": { "ephemeral_1h_input_tokens": fuzzer.below(100) },
            },
        },
    });
    let change = fuzzer.below(3);
    if change == 0 {
        fuzzer.mutate_json(&mut record);
    }
    let mut line = record.to_string().into_bytes();
    if change == 1 {
        fuzzer.mutate(&mut line);
        line.retain(|&byte| byte != b'\n');
    }
    line
}

/// Each record's type and time, and the number of lines skipped.
fn records(content: impl Read) -> (Vec<[Option<String>; 2]>, u64) {
    let mut all = Vec::new();
    let note = |record: TranscriptLine| {
        all.push([record.kind, record.timestamp]);
        Ok(())
    };
    let skipped = records::for_each(content, note).unwrap();
    (all, skipped)
}

fn summary(content: &[u8]) -> Value {
    let read = Conversation::read(content, &CancellationToken::new()).unwrap();
    let messages = read.messages.iter();
    let messages = messages.map(|it| (it.model, it.tokens.total(), it.compactions_before));
    json!([read.outline, read.models, read.compactions, Vec::from_iter(messages)])
}

/// Gives a chunk for each read.
struct Chunks<'a>(std::vec::IntoIter<&'a [u8]>);

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let chunk = self.0.next().unwrap_or_default();
        buffer[..chunk.len()].copy_from_slice(chunk);
        Ok(chunk.len())
    }
}

#[test]
fn a_damaged_line_costs_only_itself_wherever_the_reads_end() {
    ac_fuzz::run(300, |fuzzer| {
        let mut content = Vec::new();
        let mut expected = (Vec::new(), 0);
        for _ in 0..6 {
            // The line feed comes first, so that no damage looks like the mark of UTF-16.
            let line = [b"\n", &*any_line(fuzzer)].concat();
            let (found, skipped) = records(&*line);
            expected.0.extend(found);
            expected.1 += skipped;
            content.extend(line);
        }
        assert_eq!(records(Chunks(fuzzer.split(&content).into_iter())), expected);
    });
}

#[test]
fn a_line_means_the_same_when_it_is_too_long_to_hold() {
    ac_fuzz::run(300, |fuzzer| {
        let [before, line, after] = [(); 3].map(|()| any_line(fuzzer));
        let padded = |len| {
            let padding = format!("\n{{\"padding\":\"{}\"}}", "x".repeat(len));
            summary(&[b"\n", &*before, padding.as_bytes(), &line, b"\n", &after].concat())
        };
        // So that the change from holding to streaming falls anywhere in the line.
        let len = MAX_WHOLE_LINE - fuzzer.below(line.len() + 20);
        assert_eq!(padded(len), padded(0), "{}", String::from_utf8_lossy(&line));
    });
}
