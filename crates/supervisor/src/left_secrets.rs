//! Finds the files in which a job has left one of its secrets, if its working tree outlasts it.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use ac_config::{
    left_secrets::{self, LeftSecret},
    masking::JobSecret,
};
use ac_git_folder::is_git_name;
use ac_mask::Secrets;
use ac_os::{blocking, describe, files, metadata};
use cap_std::{ambient_authority, fs::Dir};
use walkdir::WalkDir;

use crate::job::Job;

/// A secret is left in settings, scripts and logs. What a build writes can be far larger.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Past this, each secret counts as left somewhere in the tree.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The coarsest file times, those of FAT.
const TIME_SLACK: Duration = Duration::from_secs(2);
const MAX_FILES_NAMED: usize = 5;

/// By the secret's name, with paths from the top of the tree.
type Found = BTreeMap<String, Vec<PathBuf>>;

impl Job<'_> {
    /// Names those files in the job's log, and has their secrets masked for later jobs.
    pub async fn record_left_secrets(&mut self, started_at: SystemTime) {
        let (plan, variables) = (&self.launch.plan, &self.launch.variables);
        let values = plan.parameters.secrets.iter().flat_map(|it| variables.get_key_value(it));
        let values: Vec<_> = values.map(|(name, value)| (name.clone(), value.clone())).collect();
        let Some(tree) = plan.written_tree().filter(|_| !values.is_empty()) else { return };
        // The job's last output need not wait for this.
        self.flow();
        let searched = tree.to_owned();
        let (found, is_complete) =
            blocking(move || search(&searched, &values, started_at - TIME_SLACK)).await;
        for name in &plan.parameters.secrets {
            let files = found.get(name).map_or(&[][..], Vec::as_slice);
            if !files.is_empty() {
                self.output.notify(&notice(name, files));
            }
            let paths = (!is_complete).then(|| tree.into()).into_iter();
            let paths: Vec<_> = paths.chain(files.iter().map(|it| tree.join(it))).collect();
            let Some(value) = variables.get(name).filter(|_| !paths.is_empty()) else { continue };
            let secret =
                JobSecret { name: name.clone(), value: value.clone(), tree: Some(tree.into()) };
            if let Err(error) = left_secrets::add(self.folder.state(), LeftSecret { secret, paths })
            {
                let cause = describe(&error);
                self.output.notify(&format!("{name} will not be masked after a restart: {cause}"));
            }
        }
    }
}

/// Reads the files that have changed since a time. It also returns whether it saw them all.
fn search(tree: &Path, values: &[(String, String)], since: SystemTime) -> (Found, bool) {
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let secrets: Vec<_> =
        values.iter().map(|(name, value)| (name, Secrets::new([value.clone()].into()))).collect();
    let mut found = Found::new();
    let Ok(top) = Dir::open_ambient_dir(tree, ambient_authority()) else { return (found, true) };
    let entries = WalkDir::new(tree).into_iter().filter_entry(|it| !is_git_name(it.file_name()));
    for entry in entries.flatten().filter(|it| it.file_type().is_file()) {
        if Instant::now() > deadline {
            return (found, false);
        }
        let is_changed =
            entry.path().symlink_metadata().is_ok_and(|it| metadata::changed_at(&it) >= since);
        let Some(path) = entry.path().strip_prefix(tree).ok().filter(|_| is_changed) else {
            continue;
        };
        let mut content = Vec::new();
        let _ = files::open_regular(&top, path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut content));
        for (name, _) in secrets.iter().filter(|it| it.1.refuse(&content).is_err()) {
            found.entry(String::clone(name)).or_default().push(path.into());
        }
    }
    (found, true)
}

fn notice(name: &str, files: &[PathBuf]) -> String {
    let named = files.iter().take(MAX_FILES_NAMED).map(|it| it.to_string_lossy());
    let mut named = named.collect::<Vec<_>>().join(", ").replace(char::is_control, " ");
    if files.len() > MAX_FILES_NAMED {
        named += &format!(" and {} more", files.len() - MAX_FILES_NAMED);
    }
    format!("the job has left the secret {name} where later jobs can read it: {named}")
}
