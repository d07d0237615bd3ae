//! A stretch of a log as bytes, wherever those are kept.

use ac_protocol::{job::Event, limits::MAX_EVENTS_PER_FRAME};
use bytes::Bytes;

use crate::{Batch, Loss, encoded_len, record};

/// Read beyond the budget, so that record headers do not push a last full record out of a batch.
const HEADER_ALLOWANCE: usize = 256;
/// How much is searched at a time for the first valid record after some damage.
const SEARCH_BYTES: usize = 1 << 20;

/// The records of events that are to stand at an offset.
pub fn encode(offset: u64, events: &[Event]) -> Vec<u8> {
    let mut buffer = Vec::with_capacity(events.iter().map(encoded_len).sum::<u64>() as usize);
    for event in events {
        let at = offset + buffer.len() as u64;
        record::encode(&mut buffer, at, event.kind.as_str(), &event.data);
    }
    buffer
}

/// Reads from `offset` towards `limit`, until the events hold about `budget` bytes. `source` gives up
/// to some number of bytes at an offset, which is never before `base`.
///
/// Where no record can be read, it returns the loss and the offset of the next valid record, or `limit`
/// if there is none.
pub fn read<E>(
    base: u64,
    offset: u64,
    limit: u64,
    budget: usize,
    mut source: impl FnMut(u64, u64) -> Result<Bytes, E>,
) -> Result<Batch, E> {
    let mut bytes_at = |offset: u64, wanted: usize| {
        source(offset, limit.saturating_sub(offset).min(wanted as u64))
    };
    let batch = parse(
        &bytes_at(offset, (budget + HEADER_ALLOWANCE).max(record::MAX_BYTES))?,
        offset,
        budget,
    );
    if !batch.events.is_empty() {
        return Ok(batch);
    }
    let mut start = offset.saturating_sub(record::MAX_BYTES as u64).max(base);
    loop {
        let bytes = bytes_at(start, SEARCH_BYTES + record::MAX_BYTES)?;
        if bytes.is_empty() {
            return Ok(Batch::lost(Loss::Damaged, limit));
        } else if let Some(loss) = next_record(&bytes, start, offset) {
            return Ok(loss);
        }
        start += SEARCH_BYTES as u64;
    }
}

/// Searches the bytes from `start` on for the first record boundary after `offset`.
fn next_record(bytes: &Bytes, start: u64, offset: u64) -> Option<Batch> {
    (0..bytes.len().min(SEARCH_BYTES)).find_map(|index| {
        let at = start + index as u64;
        let end = at + encoded_len(&record::decode(bytes, index, at)?);
        if at > offset {
            Some(Batch::lost(Loss::Damaged, at))
        } else {
            (end > offset).then(|| Batch::lost(Loss::BadOffset, end))
        }
    })
}

fn parse(bytes: &Bytes, offset: u64, budget: usize) -> Batch {
    let mut batch = Batch { events: Vec::new(), loss: None, end: offset };
    let mut spent = 0;
    while batch.events.len() < MAX_EVENTS_PER_FRAME
        && let Some(event) = record::decode(bytes, (batch.end - offset) as usize, batch.end)
    {
        spent += event.data.len();
        if spent > budget && !batch.events.is_empty() {
            break;
        }
        batch.end += encoded_len(&event);
        batch.events.push(event);
    }
    batch
}
