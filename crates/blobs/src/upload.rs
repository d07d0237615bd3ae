//! Gathers the files and folders that a user sends to a job.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    path::{Path, PathBuf},
};

use ac_os::files;
use ac_protocol::{
    Fault,
    files::{BlobRef, Entry, EntryKind, MAX_FILES, Manifest, check_size},
};
use cap_std::fs::Metadata;

use crate::{BlobStore, Found, Pattern, Selection, blob_of, hashing};

/// A manifest of local files, and where each blob can be read.
pub struct Upload {
    pub manifest: Manifest,
    pub sources: HashMap<BlobRef, PathBuf>,
    /// A sentence for each thing in a folder that is not sent.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Refused(#[from] Fault),
}

impl Upload {
    /// Takes each local file or folder with its path in the job's folder, where `None` is the top.
    /// It checks the limits before it reads any content.
    pub fn gather(given: &[(PathBuf, Option<String>)]) -> Result<Self, UploadError> {
        let mut found = BTreeMap::new();
        let mut notes = Vec::new();
        for (local, path) in given {
            list(local, path.as_deref(), &mut found, &mut notes)?;
        }
        let size = |it: &Found| if let Found::File { size, .. } = it { *size } else { 0 };
        check_size(found.len(), found.values().map(size).sum())?;
        let mut upload = Self { manifest: Manifest::default(), sources: HashMap::new(), notes };
        for (path, found) in &found {
            let kind = match found.clone() {
                Found::File { source, executable, .. } => {
                    let blob =
                        File::open(&source).and_then(blob_of).map_err(unreadable(&source))?;
                    upload.sources.insert(blob, source);
                    EntryKind::File { blob, executable }
                }
                Found::Link { target } => EntryKind::Link { target },
                Found::Folder => EntryKind::Folder,
            };
            upload.manifest.entries.push(Entry::new(path.clone(), kind));
        }
        // Another argument may have put something into an empty folder.
        let is_filled = |path: &str| {
            let below = format!("{path}/");
            found.range(below.clone()..).next().is_some_and(|(it, _)| it.starts_with(&below))
        };
        upload.manifest.entries.retain(|it| it.kind != EntryKind::Folder || !is_filled(&it.path));
        upload.manifest.check()?;
        Ok(upload)
    }

    /// Copies the files into a store on this machine, and gives the manifest's name.
    pub fn store(&self, store: &BlobStore) -> Result<BlobRef, UploadError> {
        for (&blob, source) in &self.sources {
            let stored = File::open(source).and_then(|file| store.add(file));
            stored.and_then(|it| hashing::check(it, blob)).map_err(unreadable(source))?;
        }
        store.add_manifest(&self.manifest).map_err(unreadable(store.dir()))
    }
}

/// Adds what is at one local path. A later argument replaces what an earlier one has put there.
fn list(
    local: &Path,
    path: Option<&str>,
    found: &mut BTreeMap<String, Found>,
    notes: &mut Vec<String>,
) -> Result<(), UploadError> {
    let metadata = Metadata::from_just_metadata(local.metadata().map_err(unreadable(local))?);
    if metadata.is_file() {
        let name = local.file_name().unwrap_or_default().to_string_lossy();
        let executable = files::is_executable(&metadata);
        let file = Found::File { source: local.into(), size: metadata.len(), executable };
        found.insert(path.unwrap_or(&name).into(), file);
        return Ok(());
    } else if !metadata.is_dir() {
        return Err(unreadable(local)(io::Error::other("it is not a plain file or a folder")));
    }
    // Its settings can hold a token, and it would replace that of the job's checkout.
    let has_git = Cell::new(false);
    let is_git = |path: &Path| {
        let is_git = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        has_git.set(has_git.get() || is_git);
        is_git
    };
    let selection =
        Selection::of(local, &[Pattern::everything()], &is_git).map_err(unreadable(local))?;
    if has_git.get() {
        notes.push(format!("{} is sent without .git, unless you name that too", local.display()));
    }
    if selection.is_over_limit {
        check_size(MAX_FILES + 1, 0)?;
    }
    for (name, reason) in &selection.problems {
        notes.push(format!("{} is not sent: {reason}", local.join(name).display()));
    }
    if let more @ 1.. = selection.problem_count - selection.problems.len() {
        notes.push(format!("{more} more files are not sent"));
    }
    found.extend(path.map(|path| (path.into(), Found::Folder)));
    for (name, mut entry) in selection.found {
        if let Found::File { source, .. } = &mut entry {
            *source = local.join(&source);
        }
        found.insert(path.map_or(name.clone(), |path| format!("{path}/{name}")), entry);
    }
    Ok(())
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> UploadError {
    move |source| UploadError::Read { path: path.into(), source }
}
