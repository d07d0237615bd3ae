//! The records of the API's binary stream of events.
//!
//! ```text
//! kind length u8   data length u32 (big-endian)   kind   data
//! ```

use bytes::{Buf, Bytes, BytesMut};

/// The stream's media type. With the parameter [`WITH_CURSORS`], it has [`CURSOR`] records too.
pub const MEDIA_TYPE: &str = "application/vnd.ac.records";
pub const WITH_CURSORS: &str = "cursors=true";
/// On a request that starts a job, this header asks for the job's records in place of the usual answer.
/// If the console sends them, its own header of this name has the job's id.
pub const FOLLOW_HEADER: &str = "x-follow-job";
/// The values of [`FOLLOW_HEADER`] in a request.
pub const EVENTS: &str = "events";
pub const EVENTS_WITH_TIMES: &str = "timestamps";
/// The kind of a record that holds the job as JSON. No event can have it.
pub const JOB: &str = "@job";
/// The kind of a record that holds, in decimal, the cursor after the events so far.
pub const CURSOR: &str = "@cursor";
const HEADER_BYTES: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub kind: Bytes,
    pub data: Bytes,
}

impl Record {
    /// Takes a record off the front, if a whole one is there.
    pub fn take(bytes: &mut BytesMut) -> Option<Self> {
        let (kind, _, len) = Self::peek(bytes)?;
        let kind_len = kind.len();
        let mut record = bytes.split_to(len).freeze();
        record.advance(HEADER_BYTES);
        Some(Self { kind: record.split_to(kind_len), data: record })
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind
    }

    /// The kind, the data and the whole length of the record at the front, once all of it is there.
    pub fn peek(bytes: &[u8]) -> Option<(&[u8], &[u8], usize)> {
        let (&[kind_len, a, b, c, d], rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let (kind, rest) = rest.split_at_checked(kind_len.into())?;
        let data = rest.get(..u32::from_be_bytes([a, b, c, d]) as usize)?;
        Some((kind, data, HEADER_BYTES + kind.len() + data.len()))
    }

    pub fn put(buffer: &mut Vec<u8>, kind: &str, data: &[u8]) {
        buffer.push(kind.len() as u8);
        buffer.extend((data.len() as u32).to_be_bytes());
        buffer.extend(kind.as_bytes());
        buffer.extend(data);
    }
}
