//! The rule that every stored format follows: a reader refuses what is too new for it.

/// Stored data was written by a later release, in a format that this one cannot read.
#[derive(Debug, thiserror::Error)]
#[error(
    "it is in format {stored}, which is too new for this ac-agent (format {known}); \
     it was left untouched, so upgrade ac-agent"
)]
pub struct TooNew {
    stored: u16,
    known: u16,
}

/// Checks that a reader of version `known` may open what was stored as version `stored`, whose
/// writer named `oldest_reader` as the oldest version that can read it.
pub fn check(known: u16, stored: u16, oldest_reader: u16) -> Result<(), TooNew> {
    if oldest_reader > known { Err(TooNew { stored, known }) } else { Ok(()) }
}
