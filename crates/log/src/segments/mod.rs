//! A log as a series of files in one folder, each named for its first offset.

mod reader;
mod writer;

use std::{fs, io, path::Path};

pub use reader::Reader;
pub use writer::Writer;

use crate::LogFile;

/// Removes the files that lie wholly before an offset. It continues after a failure.
pub fn trim(dir: &Path, before: u64) -> io::Result<()> {
    let mut result = Ok(());
    for pair in bases(dir)?.windows(2).take_while(|pair| pair[1] <= before) {
        result = result.and(fs::remove_file(file(dir, pair[0]).path()));
    }
    result
}

/// The bytes that the log's files hold.
pub fn size(dir: &Path) -> u64 {
    let bases = bases(dir).unwrap_or_default();
    bases.into_iter().flat_map(|base| file(dir, base).path().metadata()).map(|it| it.len()).sum()
}

/// The first offset of each file, in order.
pub(crate) fn bases(dir: &Path) -> io::Result<Vec<u64>> {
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

pub(crate) fn file(dir: &Path, base: u64) -> LogFile {
    LogFile::new(dir.join(format!("{base:020}.events")), base)
}
