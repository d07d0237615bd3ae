//! Codex keeps each session in a file, `sessions/YEAR/MONTH/DAY/rollout-TIME-ID.jsonl`.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use ac_os::files;
use cap_std::{ambient_authority, fs::Dir};
use serde_json::Value;
use walkdir::WalkDir;

use super::{JobSessions, check_unchanged};
use crate::adapter::Fields;

const FOLDER: &str = "sessions";
const DEPTH: usize = 4;
/// A job has one session, and one more for each subagent.
const MAX_FILES: usize = 1000;
const MAX_BYTES: u64 = 1 << 30;
const MAX_FIRST_LINE_BYTES: u64 = 1 << 20;

/// Returns the session's length in bytes.
pub fn copy_in(job: &JobSessions) -> io::Result<u64> {
    let mut length = 0;
    for name in transcripts(&job.owners).filter(|name| is_resumed(job, name)) {
        let copy = job.own.join(&name);
        copy.parent().map_or(Ok(()), fs::create_dir_all)?;
        length += fs::copy(job.owners.join(name), copy)?;
    }
    Ok(length)
}

/// A job can write anything there. So only sessions of its own directory are taken, and they
/// replace no file but the one that it was given.
pub fn copy_out(job: &JobSessions) -> io::Result<()> {
    let resumed = transcripts(&job.owners).filter(|name| is_resumed(job, name));
    check_unchanged(
        job,
        resumed.flat_map(|name| job.owners.join(name).metadata()).map(|it| it.len()).sum(),
    )?;
    let own = Dir::open_ambient_dir(&job.own, ambient_authority())?;
    let mut room = MAX_BYTES;
    for name in transcripts(&job.own).take(MAX_FILES) {
        let target = job.owners.join(&name);
        if target.exists() && !is_resumed(job, &name) {
            continue;
        }
        let mut file = files::open_regular(&own, &name)?;
        let mut first_line = Vec::new();
        BufReader::new((&file).take(MAX_FIRST_LINE_BYTES)).read_until(b'\n', &mut first_line)?;
        let opening: Value = serde_json::from_slice(&first_line).unwrap_or_default();
        if !is_resumed(job, &name)
            && !Path::new(opening["payload"]["cwd"].text()).starts_with(&job.directory)
        {
            continue;
        }
        room = room.checked_sub(file.metadata()?.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        file.rewind()?;
        files::replace_from(&target, &mut file)?;
    }
    Ok(())
}

/// The transcripts in a folder of Codex's, by their paths inside it.
fn transcripts(top: &Path) -> impl Iterator<Item = PathBuf> {
    let files = WalkDir::new(top.join(FOLDER)).min_depth(DEPTH).max_depth(DEPTH).into_iter();
    files.flatten().filter_map(move |file| {
        let name = file.file_name().to_str()?;
        let is_transcript = name.starts_with("rollout-") && name.contains(".jsonl");
        let path = file.path().strip_prefix(top).ok()?;
        (is_transcript && file.file_type().is_file()).then(|| path.to_owned())
    })
}

fn is_resumed(job: &JobSessions, name: &Path) -> bool {
    let name = name.to_string_lossy();
    job.session.as_ref().is_some_and(|session| name.contains(&format!("-{session}.jsonl")))
}
