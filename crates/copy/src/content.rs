//! A tree's files as one run of bytes, in the order of their listing.

use std::{
    io::{self, Read},
    ops::Range,
};

use ac_protocol::{Fault, channel::MAX_DATA_BYTES};
use sha2::{Digest, Sha256};

use crate::{Entry, Listing, Tree, failure, wire::Checksum};

/// Each file that has a part in a range of the content, with that part.
pub fn parts(listing: &Listing, range: Range<u64>) -> impl Iterator<Item = (&Entry, Range<u64>)> {
    let mut start = 0u64;
    listing.entries.iter().filter_map(move |entry| {
        let inside = |offset: u64| offset.saturating_sub(start).min(entry.size());
        let part = inside(range.start)..inside(range.end);
        start = start.saturating_add(entry.size());
        (!part.is_empty()).then_some((entry, part))
    })
}

/// Passes exactly `len` bytes of a reader on, a piece at a time.
pub fn pass(
    mut reader: impl Read,
    mut len: u64,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; len.min(MAX_DATA_BYTES as u64) as usize];
    while len > 0 {
        let wanted = len.min(buffer.len() as u64) as usize;
        let read = reader.read(&mut buffer[..wanted])?;
        if read == 0 {
            return Err(io::Error::other("it has become shorter"));
        }
        each(&buffer[..read])?;
        len -= read as u64;
    }
    Ok(())
}

/// Finishes the digest of an attempt that began at `offset`, by reading what came before that.
///
/// That part comes last, so that an attempt which breaks off has spent no time on it.
pub fn checksum(
    mut digest: Sha256,
    tree: &Tree,
    listing: &Listing,
    offset: u64,
) -> Result<Checksum, Fault> {
    for (entry, part) in parts(listing, 0..offset) {
        let read = tree.open_file(&entry.path).and_then(|file| {
            pass(file, part.end, |piece| {
                digest.update(piece);
                Ok(())
            })
        });
        read.map_err(failure("read", &tree.path_of(&entry.path)))?;
    }
    Ok(Checksum { sha256: hex::encode(digest.finalize()) })
}
