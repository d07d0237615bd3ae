//! Claude Code's transcripts. It cannot be asked for its sessions, so they are read from these.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use ac_protocol::coding::Session;
use serde_json::Value;

use crate::adapter::Fields;

/// Past this, Claude Code cuts a project's name and adds a hash.
const MAX_PROJECT_CHARS: usize = 200;
/// The first prompt is near the top.
const MAX_HEAD_BYTES: u64 = 1 << 20;

/// The folder, in Claude Code's own, that holds the transcripts of work in a directory.
pub fn folder(directory: &Path) -> PathBuf {
    Path::new("projects").join(project_name(directory))
}

/// What Claude Code calls its folder for a directory.
pub fn project_name(directory: &Path) -> String {
    let units: Vec<_> = directory.to_string_lossy().encode_utf16().collect();
    // Each other UTF-16 unit becomes a hyphen, as in JavaScript.
    let plain = |&unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
    let mut name: String = units.iter().map(|unit| plain(unit).map_or('-', char::from)).collect();
    if name.len() > MAX_PROJECT_CHARS {
        let hash =
            units.iter().fold(0i32, |hash, &it| hash.wrapping_mul(31).wrapping_add(it.into()));
        name = format!("{name:.MAX_PROJECT_CHARS$}-{}", base_36(hash.unsigned_abs()));
    }
    name
}

/// The newest sessions that were begun in a directory.
pub fn sessions(home: &Path, directory: &Path, limit: usize) -> Vec<Session> {
    let mut files: Vec<_> = fs::read_dir(home.join(folder(directory)))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|file| {
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            let id = file.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned();
            Some((Some(ac_protocol::timestamp(metadata.modified().ok()?)), id, file.path()))
        })
        .collect();
    files.sort_unstable_by(|a, b| b.cmp(a));
    let session = |(updated_at, id, path): (_, _, PathBuf)| {
        Some(Session::new(id, first_prompt(&path, directory)?, updated_at))
    };
    files.into_iter().filter_map(session).take(limit).collect()
}

/// Two directories can have one project's name, so the transcript's own is checked.
fn first_prompt(transcript: &Path, directory: &Path) -> Option<String> {
    let lines = BufReader::new(File::open(transcript).ok()?.take(MAX_HEAD_BYTES)).split(b'\n');
    let record = lines
        .map_while(Result::ok)
        .filter_map(|line| serde_json::from_slice::<Value>(&line).ok())
        .find(|it| it["type"] == "user" && it["isMeta"] != true)
        .filter(|it| it["isSidechain"] != true && Path::new(it["cwd"].text()) == directory)?;
    let content = &record["message"]["content"];
    Some(
        content
            .owned()
            .or_else(|| content.items().find_map(|it| it["text"].owned()))
            .unwrap_or_default(),
    )
}

fn base_36(number: u32) -> String {
    let higher = if number >= 36 { base_36(number / 36) } else { String::new() };
    higher.chars().chain(char::from_digit(number % 36, 36)).collect()
}
