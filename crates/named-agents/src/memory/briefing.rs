//! The instructions that tell a model about its memory.

use std::{io, path::Path};

use ac_config::masking;
use ac_protocol::Id;

use super::{INDEX, Memory, MemoryError, NOTES};

const MAX_PREVIEW_BYTES: usize = 8 << 10;
/// Goes well past the preview, so that a secret which is cut there is still recognised.
const READ_BYTES: u64 = 64 << 10;

pub fn guide(name: &Id, folder: &Path, program: Option<&Path>, can_write: bool) -> String {
    // Use the full path, since a runtime's login shell may reset PATH.
    let program = program.map_or("ac-agent".into(), |path| path.to_string_lossy());
    let is_plain = program.chars().all(|c| c.is_alphanumeric() || r"/\:._-".contains(c));
    let program =
        if is_plain { program } else { format!("'{}'", program.replace('\'', r"'\''")).into() };
    let mut text = format!(
        "You are the agent {name}. Your memory, which lasts from one job to the next, is in {}: \
         {INDEX}, Markdown files under {NOTES}/, and structured records. These commands print JSON, \
         a page at a time, and each has --help.\n\n\
         {program} memory search --query TEXT [--file {NOTES}/NAME.md] [--after-line N]\n\
         {program} memory read [--file {NOTES}/NAME.md] [--offset N] [--if-hash SHA256]\n\
         {program} memory records search --query TEXT\n\
         {program} memory records load [NAMESPACE]\n",
        folder.display()
    );
    if can_write {
        text += &format!(
            "{program} memory records save NAMESPACE --text TEXT [--supersedes ID]\n\n\
             Edit the Markdown files to keep what a later job should know, and keep {INDEX} short. \
             Never store a credential."
        );
    } else {
        text += "\nThis job cannot change the memory.";
    }
    text
}

/// Returns the start of the index, masked, to append to the [`guide`].
pub fn preview(folder: &Path) -> Result<String, MemoryError> {
    let (bytes, length) = match Memory::open(folder)?.read_start(INDEX, READ_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => (Vec::new(), 0),
        read => read.map_err(MemoryError::io("read", INDEX))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}');
    if text.is_empty() {
        return Ok(format!("\n\n{INDEX} is empty."));
    }
    let cut = text.floor_char_boundary(MAX_PREVIEW_BYTES);
    let mut preview = format!("\n\n{INDEX} says:\n\n{}", masking::current().mask_start(text, cut));
    if cut < text.len() {
        preview += &format!(
            "\n\nThat is only the start of its {length} bytes, so search before you conclude that \
             something is not there. `memory read --offset {}` gives what follows.",
            text[..cut].chars().count()
        );
    }
    Ok(preview)
}
