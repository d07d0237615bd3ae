//! A job's event stream: append-only, checksummed records in a row of files.
//!
//! An offset counts the bytes of all records before it. A file is named for its first offset and
//! holds a header, then whole records:
//!
//! ```text
//! header: "ACEV"  version u16  oldest reader u16  line feeds in earlier files u64
//! record: CRC-32 u32  data length u32  kind length u8  kind  data      (little-endian)
//! ```
//!
//! The CRC covers the record's offset and everything after the CRC. The count of line feeds lets a
//! viewer number lines alike before and after earlier files have aged out.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::{Batch, Reader};
pub use writer::Writer;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_protocol::limits::{MAX_EVENT_BYTES, MAX_ID_BYTES};

use crate::config::Format;

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const MAGIC: &[u8; 4] = b"ACEV";
const FILE_HEADER: u64 = 16;
const RECORD_HEADER: usize = 9;
const MAX_RECORD: usize = RECORD_HEADER + MAX_ID_BYTES + MAX_EVENT_BYTES;

/// Removes the files that lie wholly before an offset.
pub fn trim(dir: &Path, before: u64) -> io::Result<()> {
    for pair in bases(dir)?.windows(2).take_while(|pair| pair[1] <= before) {
        fs::remove_file(path(dir, pair[0]))?;
    }
    Ok(())
}

/// The bytes that the stream's files hold.
pub fn size(dir: &Path) -> u64 {
    let files =
        bases(dir).unwrap_or_default().into_iter().flat_map(|base| path(dir, base).metadata());
    files.map(|file| file.len()).sum()
}

/// The first offset of each file, in order.
fn bases(dir: &Path) -> io::Result<Vec<u64>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut bases = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        bases.extend(
            name.to_str().and_then(|name| name.strip_suffix(".events")?.parse::<u64>().ok()),
        );
    }
    bases.sort_unstable();
    Ok(bases)
}

fn path(dir: &Path, base: u64) -> PathBuf {
    dir.join(format!("{base:020}.events"))
}

fn checksum(offset: u64, record_after_crc: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(record_after_crc);
    hasher.finalize().to_le_bytes()
}
