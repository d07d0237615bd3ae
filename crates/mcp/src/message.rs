//! The limits on one JSON-RPC message, whichever transport brings it.

use ac_protocol::{ErrorCode, Fault};
use ac_verb::{count_values, too_large};
use serde::Deserialize;
use serde_json::value::RawValue;

/// Room for the largest input that a tool takes, with its escapes.
pub const MAX_MESSAGE_BYTES: usize = 12 << 20;
/// The envelope is everything but a tool's arguments. It stays in memory for a whole call or session.
const MAX_ENVELOPE_BYTES: usize = 64 << 10;
const MAX_ENVELOPE_VALUES: usize = 2048;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: &'a RawValue,
}

pub fn check(message: &[u8]) -> Result<(), Fault> {
    if message.len() > MAX_MESSAGE_BYTES {
        return Err(too_large());
    }
    let values = count_values(message)?;
    let arguments =
        serde_json::from_slice(message).map_or("", |Envelope { params }| params.arguments.get());
    if message.len() - arguments.len() <= MAX_ENVELOPE_BYTES
        && values - count_values(arguments.as_bytes())? <= MAX_ENVELOPE_VALUES
    {
        return Ok(());
    }
    let limit = format!("{} KiB and {MAX_ENVELOPE_VALUES} values", MAX_ENVELOPE_BYTES >> 10);
    Err(Fault::new(
        ErrorCode::TooLarge,
        format!("besides its arguments, a message may have {limit}"),
    ))
}
