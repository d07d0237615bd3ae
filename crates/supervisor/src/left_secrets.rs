//! Finds the files in which a job has left one of its secrets, if its working tree outlasts it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Metadata,
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use ac_config::{left_secrets, masking::JobSecret};
use ac_mask::Secrets;
use ac_os::{blocking, describe, environment::Variables, files, metadata};
use ac_protocol::Timestamp;
use cap_std::{ambient_authority, fs::Dir};
use walkdir::WalkDir;

use crate::job::Job;

/// A secret is left in settings, scripts and logs. What a build writes can be far larger.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Past this, each secret counts as left somewhere in the tree.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The coarsest file times, those of FAT.
const TIME_SLACK: Duration = Duration::from_secs(2);
/// A shorter line of a long secret, such as `kind: Config`, is in other files too.
const MIN_LINE_BYTES: usize = 20;
const MAX_FILES_NAMED: usize = 5;

/// By the secret's name, with paths from the top of the tree.
type Found<'a> = BTreeMap<&'a str, Vec<PathBuf>>;

impl Job<'_> {
    pub(crate) async fn record_left_secrets(&mut self, started_at: Timestamp) {
        let plan = &self.launch.plan;
        let mut secrets = self.launch.variables.clone();
        secrets.retain(|name, _| plan.parameters.secrets.contains(name));
        let Some(tree) = plan.written_tree().filter(|_| !secrets.is_empty()) else { return };
        // The job's last output need not wait for this.
        self.flow();
        let (state, tree) = (self.folder.state().to_owned(), tree.to_owned());
        for notice in blocking(move || record(&state, &tree, &secrets, started_at)).await {
            self.output.notify(&notice);
        }
    }
}

/// Has the secrets that a job has left masked for later jobs, and returns what its caller is told.
pub fn record(
    state: &Path,
    tree: &Path,
    secrets: &Variables,
    started_at: Timestamp,
) -> Vec<String> {
    let since =
        SystemTime::UNIX_EPOCH + Duration::from_millis(started_at.unsigned_abs()) - TIME_SLACK;
    let (found, is_complete) = search(tree, secrets, since);
    let mut notices: Vec<_> = found.iter().map(|(name, files)| notice(name, files)).collect();
    if !is_complete {
        notices.push("the job changed too much to search, and may have left its secrets".into());
    }
    for (name, value) in secrets.iter().filter(|it| !is_complete || found.contains_key(&**it.0)) {
        let secret =
            JobSecret { name: name.clone(), value: value.clone(), tree: Some(tree.into()) };
        if let Err(error) = left_secrets::add(state, secret) {
            notices
                .push(format!("{name} will not be masked after a restart: {}", describe(&error)));
        }
    }
    notices
}

/// Reads the files that have changed since a time. It also returns whether it had time for all.
fn search<'a>(tree: &Path, secrets: &'a Variables, since: SystemTime) -> (Found<'a>, bool) {
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let secrets: Vec<_> = secrets.iter().map(|(name, value)| (name, matcher(value))).collect();
    let mut found = Found::new();
    let Ok(top) = Dir::open_ambient_dir(tree, ambient_authority()) else { return (found, true) };
    // On Windows a copy has its original's time of change.
    let is_changed = |file: Metadata| {
        metadata::changed_at(&file) >= since || file.created().is_ok_and(|at| at >= since)
    };
    let entries = WalkDir::new(tree).into_iter();
    for entry in entries.filter_entry(|it| !it.path().ends_with(".git/objects")).flatten() {
        if Instant::now() > deadline {
            return (found, false);
        }
        if !entry.file_type().is_file() || !entry.path().symlink_metadata().is_ok_and(is_changed) {
            continue;
        }
        let path = entry.path().strip_prefix(tree).unwrap_or(entry.path());
        let mut content = Vec::new();
        let _ = files::open_regular(&top, path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut content));
        for (name, _) in secrets.iter().filter(|it| it.1.refuse(&content).is_err()) {
            found.entry(name).or_default().push(path.into());
        }
    }
    (found, true)
}

fn matcher(value: &str) -> Secrets {
    let lines = value.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
    let long: BTreeSet<_> = lines.filter(|it| it.len() >= MIN_LINE_BYTES).map(Into::into).collect();
    Secrets::new(if long.is_empty() { [value.into()].into() } else { long })
}

fn notice(name: &str, files: &[PathBuf]) -> String {
    let named = files.iter().take(MAX_FILES_NAMED).map(|it| it.to_string_lossy());
    let mut named = named.collect::<Vec<_>>().join(", ").replace(char::is_control, " ");
    if files.len() > MAX_FILES_NAMED {
        named += &format!(" and {} more", files.len() - MAX_FILES_NAMED);
    }
    format!("the job has left the secret {name} where later jobs can read it: {named}")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn gits_settings_are_searched_and_a_common_line_is_no_match() {
        let tree = files::TempDir::new().unwrap();
        let tree = tree.path();
        fs::create_dir(tree.join(".git")).unwrap();
        fs::write(tree.join(".git/config"), "url = https://an-invented-credential@host").unwrap();
        fs::write(tree.join("other.yaml"), "kind: Config\n").unwrap();
        let value = "kind: Config\na-longer-line-that-is-in-no-file\nan-invented-credential\n";
        let secrets = [("KUBE".into(), value.into())].into();
        let found = Found::from([("KUBE", vec![Path::new(".git").join("config")])]);
        assert_eq!(search(tree, &secrets, SystemTime::UNIX_EPOCH), (found, true));
        assert_eq!(search(tree, &secrets, SystemTime::now() + TIME_SLACK), (Found::new(), true));
    }
}
