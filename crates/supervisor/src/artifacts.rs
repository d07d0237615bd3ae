//! Collects the files that a job's patterns match, once its processes have ended.
//!
//! The supervisor does this, since only it is sure to know the job's secrets.

use std::{
    collections::BTreeSet,
    io::{self, Read},
    path::{Path, PathBuf},
};

use ac_blobs::{BlobStore, Found, Pattern, Selection};
use ac_git_folder::{is_git_folder, is_git_name};
use ac_journal::JobFolder;
use ac_mask::Secrets;
use ac_os::{blocking, paths::real_path};
use ac_protocol::{
    files::{Artifacts, Entry, EntryKind, MAX_FILES, MAX_TOTAL_BYTES, Manifest},
    job::Status,
};

use crate::job::Job;

const MAX_PATH_CHARS: usize = 200;

struct Collector {
    job: JobFolder,
    top: PathBuf,
    patterns: Vec<String>,
    hidden: Vec<PathBuf>,
    secrets: Secrets,
}

impl Job<'_> {
    /// Returns `None` if the job has no patterns. A cancel is to be quick, so it collects nothing.
    pub async fn collect_artifacts(&mut self, status: Status) -> Option<Artifacts> {
        let plan = &self.launch.plan;
        if plan.parameters.artifacts.is_empty() {
            return None;
        }
        let mut artifacts = if matches!(status, Status::Cancelled | Status::Interrupted) {
            Artifacts::lost(format!("no artifacts were collected, since the job was {status}"))
        } else {
            let collector = Collector {
                job: self.folder.clone(),
                top: real_path(&plan.workspace.directory(self.folder)),
                patterns: plan.parameters.artifacts.clone(),
                hidden: self.launch.hidden.clone(),
                secrets: Secrets::new(BTreeSet::clone(&self.launch.secrets)),
            };
            // The job's last output need not wait for this.
            self.flow();
            blocking(move || collector.collect()).await
        };
        for text in artifacts.problems.iter_mut().chain(&mut artifacts.unmatched) {
            *text = self.output.mask_quietly(text);
        }
        Some(artifacts)
    }
}

impl Collector {
    fn collect(&self) -> Artifacts {
        let store = self.job.artifacts();
        self.try_collect(&store).unwrap_or_else(|error| {
            let _ = ac_os::files::remove_tree(store.dir());
            Artifacts::lost(format!("no artifacts could be collected: {error}"))
        })
    }

    fn try_collect(&self, store: &BlobStore) -> io::Result<Artifacts> {
        let patterns = self.patterns.iter().map(|text| Pattern::parse(text));
        let patterns: Vec<_> = patterns.collect::<Result<_, _>>().map_err(io::Error::other)?;
        let mut selection = Selection::of(&self.top, &patterns, &|path| self.is_hidden(path))?;
        let mut manifest = Manifest::default();
        for (path, found) in std::mem::take(&mut selection.found) {
            match self.store(store, &selection, &path, found) {
                Ok(kind) => manifest.entries.push(Entry::new(path, kind)),
                Err(error) => selection.leave_out(&path, error),
            }
        }
        let mut artifacts = Artifacts::default();
        if !manifest.entries.is_empty() {
            manifest.check().map_err(io::Error::other)?;
            artifacts.manifest = Some(store.add_manifest(&manifest)?);
        }
        artifacts.count = manifest.entries.len() as u64;
        artifacts.bytes = manifest.bytes();
        artifacts.problems = self.problems(&selection);
        artifacts.unmatched = selection.unmatched;
        Ok(artifacts)
    }

    fn store(
        &self,
        store: &BlobStore,
        selection: &Selection,
        path: &str,
        found: Found,
    ) -> io::Result<EntryKind> {
        if self.job.is_cancelled() {
            return Err(io::Error::other("the job was cancelled"));
        }
        self.secrets.refuse(path.as_bytes())?;
        Ok(match found {
            Found::File { source, executable, .. } => {
                let file = selection.open(&source)?.take(MAX_TOTAL_BYTES + 1);
                let file = self.secrets.refuse_in(file);
                EntryKind::File { blob: store.add(file)?, executable }
            }
            Found::Link { target } => {
                self.secrets.refuse(target.as_bytes())?;
                EntryKind::Link { target }
            }
            Found::Folder => EntryKind::Folder,
        })
    }

    /// A repository's settings can hold a token, which the sandbox keeps from the job.
    fn is_hidden(&self, path: &Path) -> bool {
        let whole = self.top.join(path);
        let is_settings = |name: &std::ffi::OsStr| {
            name == "config" && whole.parent().is_some_and(|it| is_git_folder(it, None))
        };
        path.file_name().is_some_and(|name| is_git_name(name) || is_settings(name))
            || self.hidden.iter().any(|hidden| whole.starts_with(hidden))
    }

    fn problems(&self, selection: &Selection) -> Vec<String> {
        let mut problems = Vec::new();
        if selection.is_over_limit {
            let gib = MAX_TOTAL_BYTES >> 30;
            problems
                .push(format!("the artifacts past {MAX_FILES} files or {gib} GiB are left out"));
        }
        let listed = selection.problems.iter().take(Artifacts::MAX_PROBLEMS - 2);
        let more = selection.problem_count - listed.len();
        for (path, reason) in listed {
            // Cutting it short could leave half of a secret, which nothing would mask.
            let is_plain = self.secrets.refuse(path.as_bytes()).is_ok();
            let path = if is_plain { format!("{path:.MAX_PATH_CHARS$}") } else { "***".into() };
            problems.push(format!("the artifact {path:?} is left out: {reason}"));
        }
        problems.extend((more > 0).then(|| format!("{more} more artifacts are left out")));
        problems
    }
}
