//! The side that gets the files.

use std::{
    io::{self, Write},
    path::{Path, is_separator},
};

use ac_channel::Ends;
use ac_protocol::{ErrorCode, Fault};
use sha2::{Digest, Sha256};

use crate::{
    Kind, Listing, Progress, Tree, content, failure,
    staging::Staging,
    wire::{self, Accepted, Checksum, Offer},
};

/// Where a copy is to appear.
pub struct Destination {
    pub tree: Tree,
    /// That is inside the folder which the user has named.
    pub inside: bool,
    /// An earlier attempt got as far as this, and so may have finished with nobody knowing.
    pub is_repeat: bool,
}

/// Whether a copy goes inside the target that a user has typed, and does not take its place. An
/// `earlier` attempt's answer stands, since that attempt may have made the folder.
pub fn goes_inside(typed: &str, target: &Path, earlier: Option<bool>) -> bool {
    earlier.unwrap_or_else(|| typed.ends_with(is_separator) || target.is_dir())
}

/// Makes one attempt, and returns what was copied. `locate` is given the listing and the sender's
/// `inside`, and can refuse the copy.
///
/// What has arrived is kept for another attempt if the connection was lost, and is otherwise removed.
pub fn receive(
    ends: &mut Ends,
    locate: impl FnOnce(&Listing, Option<bool>) -> Result<Destination, Fault>,
    progress: Progress,
) -> Result<Listing, Fault> {
    let Offer::<Listing> { listing, inside } = wire::read_line(ends)?;
    listing.check()?;
    let Destination { tree: target, inside, is_repeat } = locate(&listing, inside)?;
    let checksum = if is_repeat && is_in_place(&target, &listing) {
        let offset = listing.size();
        wire::write_line(ends, &Accepted { offset, inside })?;
        let checksum = verify(ends, content::checksum(Sha256::new(), &target, &listing, offset)?);
        Staging::open(&target, &listing)?.remove();
        checksum?
    } else {
        check_replaceable(&target, &listing).map_err(failure("copy to", &target.path))?;
        let staging = Staging::open(&target, &listing)?;
        match fill(ends, &staging, &listing, inside, progress) {
            Err(fault) if fault.asks_for_retry() => return Err(fault),
            filled => {
                let placed =
                    filled.and_then(|checksum| staging.put_in_place(&listing).map(|()| checksum));
                staging.remove();
                placed?
            }
        }
    };
    // The copy is there, even if the sender can no longer be told.
    let _ = wire::write_line(ends, &checksum);
    Ok(listing)
}

fn is_in_place(target: &Tree, listing: &Listing) -> bool {
    !Staging::is_unfinished(target)
        && target.list(|_| false).is_ok_and(|found| found.has_shape_of(listing))
}

/// Only a rename makes a target appear whole, and that must not take the owner's other files away.
fn check_replaceable(target: &Tree, listing: &Listing) -> io::Result<()> {
    let found = match target.parent.symlink_metadata(&target.name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    let is_folder = listing.entries.first().is_some_and(|top| top.kind == Kind::Folder);
    let obstacle = match (found.is_dir(), is_folder) {
        (true, true) if target.open_folder("", false)?.entries()?.next().is_none() => return Ok(()),
        (true, _) => "a folder is there already; remove it, or choose another name",
        (false, true) => "a file is there already; remove it, or choose another name",
        (false, false) if !found.is_file() => "it is not a plain file",
        (false, false) if found.permissions().readonly() => "it is marked as read-only",
        (false, false) => return Ok(()),
    };
    Err(io::Error::other(obstacle))
}

fn fill(
    ends: &mut Ends,
    staging: &Staging,
    listing: &Listing,
    inside: bool,
    progress: Progress,
) -> Result<Checksum, Fault> {
    let offset = staging.prepare(listing)?;
    wire::write_line(ends, &Accepted { offset, inside })?;
    let (mut digest, mut done, size) = (Sha256::new(), offset, listing.size());
    progress(done, size);
    for (entry, part) in content::parts(listing, offset..size) {
        let written = staging.open_at(entry, part.start).and_then(|mut file| {
            content::pass(&mut ends.incoming, part.end - part.start, |piece| {
                digest.update(piece);
                done += piece.len() as u64;
                progress(done, size);
                file.write_all(piece)
            })
        });
        written.map_err(failure("write", &staging.target.path_of(&entry.path)))?;
    }
    verify(ends, content::checksum(digest, &staging.tree, listing, offset)?)
}

fn verify(ends: &mut Ends, ours: Checksum) -> Result<Checksum, Fault> {
    if wire::read_line::<Checksum>(ends)? == ours {
        return Ok(ours);
    }
    Err(Fault::new(
        ErrorCode::Failed,
        "what had arrived earlier differs from the source; copy it again",
    ))
}
