//! Reading lines of a bounded length.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Adds to a line, and says whether it has ended within `limit` bytes. The input's end is an error.
pub async fn read_within(
    input: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
    limit: usize,
) -> io::Result<bool> {
    let room = (limit + 1).saturating_sub(line.len());
    let read = input.take(room as u64).read_until(b'\n', line).await?;
    match line.ends_with(b"\n") {
        false if read < room => Err(io::ErrorKind::UnexpectedEof.into()),
        has_ended => Ok(has_ended),
    }
}

/// Discards what is left of a line.
pub async fn skip_rest(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<()> {
    const STRETCH: usize = 64 << 10;
    while !read_within(input, &mut Vec::new(), STRETCH).await? {}
    Ok(())
}
