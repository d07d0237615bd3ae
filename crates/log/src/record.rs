//! One event as bytes.

use ac_protocol::{
    job::Event,
    limits::{MAX_EVENT_BYTES, MAX_ID_BYTES},
};
use bytes::Bytes;

const CRC_BYTES: usize = 4;
const HEADER_BYTES: usize = 9;
pub const MAX_BYTES: usize = HEADER_BYTES + MAX_ID_BYTES + MAX_EVENT_BYTES;

/// How far an event moves a log's offset.
pub fn encoded_len(event: &Event) -> u64 {
    (HEADER_BYTES + event.kind.as_str().len() + event.data.len()) as u64
}

/// Appends the record that is to stand at `offset`.
pub fn encode(buffer: &mut Vec<u8>, offset: u64, kind: &str, data: &[u8]) {
    assert!(data.len() <= MAX_EVENT_BYTES, "callers cut longer data into several events");
    let start = buffer.len();
    buffer.extend([0; CRC_BYTES]);
    buffer.extend((data.len() as u32).to_le_bytes());
    buffer.push(kind.len() as u8);
    buffer.extend(kind.as_bytes());
    buffer.extend(data);
    let crc = checksum(offset, &buffer[start + CRC_BYTES..]);
    buffer[start..start + CRC_BYTES].copy_from_slice(&crc);
}

/// Decodes the record at index `at` of the bytes, if it is valid for position `offset` in its log.
pub fn decode(bytes: &Bytes, at: usize, offset: u64) -> Option<Event> {
    let record = bytes.get(at..)?;
    let &[c0, c1, c2, c3, l0, l1, l2, l3, kind_len] = record.first_chunk::<HEADER_BYTES>()?;
    let data_len = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
    // The cheap tests come first, since a search tries this at every byte.
    if kind_len == 0 || data_len > MAX_EVENT_BYTES {
        return None;
    }
    let data_start = HEADER_BYTES + usize::from(kind_len);
    let kind = str::from_utf8(record.get(HEADER_BYTES..data_start)?).ok()?.parse().ok()?;
    let len = data_start + data_len;
    let is_valid = checksum(offset, record.get(CRC_BYTES..len)?) == [c0, c1, c2, c3];
    is_valid.then(|| Event::new(kind, bytes.slice(at + data_start..at + len).into()))
}

fn checksum(offset: u64, record_after_crc: &[u8]) -> [u8; CRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(record_after_crc);
    hasher.finalize().to_le_bytes()
}
