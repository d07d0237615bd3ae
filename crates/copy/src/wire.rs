//! The lines of JSON around a copy's content.

use std::io::{self, BufRead, BufWriter, Read, Write};

use ac_channel::Ends;
use ac_protocol::{ErrorCode, Fault, channel::MAX_DATA_BYTES};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Listing;

/// Room for a listing of the most entries, with paths of a usual length.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// From the sender, first.
#[derive(Serialize, Deserialize)]
pub struct Offer<L = Listing> {
    pub listing: L,
    /// What an earlier attempt's [`Accepted`] has said.
    pub inside: Option<bool>,
}

/// The receiver's answer.
#[derive(Serialize, Deserialize)]
pub struct Accepted {
    /// How much of the content it has.
    pub offset: u64,
    /// The target is a folder, and the copy goes inside it.
    pub inside: bool,
}

/// From the sender after the content, and from the receiver once the copy is in place.
#[derive(Serialize, Deserialize, PartialEq)]
pub struct Checksum {
    /// Of the content from the offset on, followed by the content before it.
    pub sha256: String,
}

pub fn write_line(ends: &mut Ends, value: &impl Serialize) -> Result<(), Fault> {
    let mut writer = BufWriter::with_capacity(MAX_DATA_BYTES, &mut ends.outgoing);
    let mut write = || {
        serde_json::to_writer(&mut writer, value)?;
        writer.write_all(b"\n")?;
        writer.flush()
    };
    write().map_err(broken)
}

pub fn read_line<T: DeserializeOwned>(ends: &mut Ends) -> Result<T, Fault> {
    let mut line = Vec::new();
    (&mut ends.incoming).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(broken)?;
    if line.len() as u64 == MAX_LINE_BYTES {
        let message =
            format!("the list of files is over {} MiB; copy it in parts", MAX_LINE_BYTES >> 20);
        return Err(Fault::new(ErrorCode::TooLarge, message));
    }
    serde_json::from_slice(&line).map_err(|error| broken(error.into()))
}

fn broken(error: io::Error) -> Fault {
    let unreadable =
        |error| Fault::new(ErrorCode::Protocol, format!("the copy broke off: {error}"));
    error.downcast().unwrap_or_else(unreadable)
}
