//! Gives a confined runtime the transcripts of its own folder, and no others.
//!
//! Sessions stay in the owner's folder, where a terminal or an unconfined job finds them. A runtime
//! that has a folder for each project works in the owner's. One that keeps all projects together
//! gets a copy of the session to resume, and its sessions are copied back when it has ended.

pub mod claude;
mod codex;
pub mod tables;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_os::files;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::presets;

/// In the job's sandbox folder, while it has sessions to copy back.
const RECORD: &str = "transcripts.json";
/// Gemini CLI names a project's folder freely, and writes the project's path in this file there.
const GEMINI_MARKER: &str = ".project_root";
const MAX_SLUG_CHARS: usize = 40;

/// How a runtime stores its sessions.
pub enum Transcripts {
    Claude,
    Codex,
    Gemini,
    Kimi,
    Database(&'static tables::Schema),
}

/// Where one job's sessions come from, and where they are saved.
#[derive(Serialize, Deserialize)]
pub struct JobSessions {
    pub runtime: String,
    /// The runtime's folder: the owner's, and the job's.
    pub owners: PathBuf,
    pub own: PathBuf,
    /// Where the job works.
    pub directory: PathBuf,
    /// The session that it resumes.
    pub session: Option<String>,
    /// How long that session was when it was copied.
    pub length: u64,
}

impl Transcripts {
    /// A file that the runtime itself must have made before sessions can be copied into it.
    pub fn database(&self) -> Option<&'static str> {
        if let Self::Database(schema) = self { Some(schema.file) } else { None }
    }
}

/// Returns the path in the owner's folder that the job is to write, if there is one. `folder` is
/// the job's sandbox folder.
pub fn prepare(
    transcripts: &Transcripts,
    mut job: JobSessions,
    folder: &Path,
) -> io::Result<Option<PathBuf>> {
    let shared = match transcripts {
        Transcripts::Claude => claude::folder(&job.directory),
        Transcripts::Gemini => claim_gemini_folder(&job)?,
        Transcripts::Kimi => Path::new("sessions").join(format!("wd_{}", slug(&job.directory))),
        Transcripts::Codex | Transcripts::Database(_) => {
            job.length = match transcripts {
                Transcripts::Database(schema) => schema.copy_in(&job).map_err(io::Error::other)?,
                _ => codex::copy_in(&job)?,
            };
            files::replace(&folder.join(RECORD), &serde_json::to_vec(&job)?)?;
            return Ok(None);
        }
    };
    files::create_private_dir(&job.owners.join(&shared))?;
    Ok(Some(shared))
}

/// Copies a job's sessions to the owner's folder, if that is still to be done. Returns a notice if
/// it fails. The job's processes must have ended. This blocks.
pub fn save_sessions(folder: &Path) -> Option<String> {
    let record = folder.join(RECORD);
    let job: JobSessions = serde_json::from_slice(&fs::read(&record).ok()?).ok()?;
    let dirs = presets::named(&job.runtime).dirs;
    let saved = match dirs.iter().find_map(|dir| dir.transcripts.as_ref())? {
        Transcripts::Database(schema) => schema.copy_out(&job),
        _ => codex::copy_out(&job),
    };
    let _ = fs::remove_file(record);
    let error = saved.err()?;
    // The job's folder goes with the job.
    let name = format!("unsaved-session-{}", hex::encode(ac_os::random::<4>()));
    let kept = folder.ancestors().nth(2).unwrap_or(folder).join(name);
    let place =
        fs::rename(&job.own, &kept).map(|()| format!("; the job's copy is in {}", kept.display()));
    Some(format!(
        "{}'s session could not be saved, so the next turn will not have this one's history: {error}{}",
        job.runtime,
        place.unwrap_or_default()
    ))
}

/// Saving the job's copy would erase what was typed in a terminal meanwhile.
fn check_unchanged(job: &JobSessions, length: u64) -> io::Result<()> {
    match length == job.length {
        true => Ok(()),
        false => Err(io::Error::other("the session was also used outside the job")),
    }
}

fn claim_gemini_folder(job: &JobSessions) -> io::Result<PathBuf> {
    let path = job.directory.to_string_lossy();
    let is_its = |entry: &fs::DirEntry| {
        fs::read_to_string(entry.path().join(GEMINI_MARKER)).is_ok_and(|it| it.trim() == path)
    };
    let found = fs::read_dir(job.owners.join("tmp")).into_iter().flatten().flatten().find(is_its);
    let new_name = || slug(&job.directory).replace(['.', '_'], "-").into();
    let project = Path::new("tmp").join(found.map_or_else(new_name, |it| it.file_name()));
    for top in [&job.owners, &job.own].map(|top| top.join(&project)) {
        if !top.join(GEMINI_MARKER).exists() {
            files::replace(&top.join(GEMINI_MARKER), path.as_bytes())?;
        }
    }
    Ok(project.join("chats"))
}

/// Kimi's name for a directory: its last part, made plain, and a digest of the whole.
fn slug(directory: &Path) -> String {
    let name = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let plain = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let cut = format!("{:.MAX_SLUG_CHARS$}", plain.trim_matches('-'));
    let name = Some(cut.trim_matches('-')).filter(|it| !["", ".", ".."].contains(it));
    let digest = Sha256::digest(directory.to_string_lossy().as_bytes());
    format!("{}_{}", name.unwrap_or("workspace"), hex::encode(&digest[..6]))
}
