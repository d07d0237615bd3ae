//! The side that has the files.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
};

use ac_channel::Ends;
use ac_protocol::{Fault, channel::MAX_DATA_BYTES};
use sha2::{Digest, Sha256};

use crate::{
    Listing, Progress, Tree, content, failure,
    wire::{self, Accepted, Checksum, Offer},
};

/// Makes one attempt, and returns once the copy is in place. `inside` must be kept for the next one.
/// `check` reads each file before any of it is sent, and can refuse it.
pub fn send(
    ends: &mut Ends,
    (tree, listing): (&Tree, &Listing),
    inside: &mut Option<bool>,
    check: impl Fn(&File) -> io::Result<()>,
    progress: Progress,
) -> Result<(), Fault> {
    wire::write_line(ends, &Offer { listing, inside: *inside })?;
    let Accepted { offset, inside: is_inside } = wire::read_line(ends)?;
    *inside = Some(is_inside);
    let (mut digest, mut done, size) = (Sha256::new(), offset, listing.size());
    progress(done, size);
    let mut writer = BufWriter::with_capacity(MAX_DATA_BYTES, &mut ends.outgoing);
    for (entry, part) in content::parts(listing, offset..size) {
        let sent = tree.open_file(&entry.path).and_then(|mut file| {
            check(&file)?;
            file.seek(SeekFrom::Start(part.start))?;
            content::pass(&file, part.end - part.start, |piece| {
                digest.update(piece);
                done += piece.len() as u64;
                progress(done, size);
                writer.write_all(piece)
            })?;
            entry
                .is_current(&file)?
                .then_some(())
                .ok_or_else(|| io::Error::other("it has changed meanwhile"))
        });
        sent.map_err(failure("copy", &tree.path_of(&entry.path)))?;
    }
    writer.flush().map_err(failure("copy", &tree.path))?;
    drop(writer);
    wire::write_line(ends, &content::checksum(digest, tree, listing, offset)?)?;
    wire::read_line::<Checksum>(ends).map(drop)
}
