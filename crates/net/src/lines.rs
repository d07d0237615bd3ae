//! Reads lines of a bounded length.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Appends to `line` up to a line feed. Returns `false` if the line is longer than `limit` bytes,
/// and an error if the input ends first.
pub async fn read_within(
    input: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
    limit: usize,
) -> io::Result<bool> {
    let room = (limit + 1).saturating_sub(line.len());
    let read = input.take(room as u64).read_until(b'\n', line).await?;
    let has_ended = line.ends_with(b"\n");
    if !has_ended && read < room {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(has_ended)
}

/// Discards what is left of a line.
pub async fn skip_rest(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<()> {
    const CHUNK_BYTES: usize = 64 << 10;
    while !read_within(input, &mut Vec::new(), CHUNK_BYTES).await? {}
    Ok(())
}
