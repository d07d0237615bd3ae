//! Finds where a job has left one of its secrets, if its working tree outlasts it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Metadata,
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use ac_config::{ConfigError, left_secrets, masking::JobSecret};
use ac_git_folder::GitFolders;
use ac_journal::{JobFolder, Plan};
use ac_mask::Secrets;
use ac_os::{blocking, describe, environment::Variables, files, metadata, paths::real_path};
use ac_protocol::Timestamp;
use cap_std::{ambient_authority, fs::Dir};
use flate2::read::ZlibDecoder;
use walkdir::WalkDir;

use crate::{job::Job, list_files};

const CHUNK_BYTES: u64 = 1 << 20;
/// Past this, each secret counts as left somewhere in the tree.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The coarsest file times, those of FAT.
const TIME_SLACK: Duration = Duration::from_secs(2);
/// A shorter line of a long secret, such as `kind: Config`, is in other files too.
const MIN_LINE_BYTES: usize = 20;

/// A search of the files that have changed since a time.
struct Search<'a> {
    secrets: BTreeMap<&'a str, Secrets>,
    since: SystemTime,
    deadline: Instant,
}

#[derive(Debug, Default, PartialEq)]
struct Found<'a> {
    /// By the secret's name, with paths from the top of what was searched.
    files: BTreeMap<&'a str, BTreeSet<PathBuf>>,
    /// Some of what has changed could not be read, or not in time.
    is_partial: bool,
}

impl Job<'_> {
    pub(crate) async fn settle_secrets(&mut self, started_at: Timestamp) {
        if !may_leave_secrets(&self.launch.plan) {
            return;
        }
        // The job's last output need not wait for this.
        self.flow();
        let (folder, plan) = (self.folder.clone(), self.launch.plan.clone());
        for notice in blocking(move || settle(&folder, &plan, started_at)).await {
            self.output.notify(&notice);
        }
    }
}

pub fn may_leave_secrets(plan: &Plan) -> bool {
    !plan.parameters.secrets.is_empty() && plan.written_tree().is_some()
}

/// Stores a job's secrets before it starts. A worktree's commits are in its checkout too.
pub fn hold(job: &JobFolder, plan: &Plan, variables: &Variables) -> Result<(), ConfigError> {
    let trees = BTreeSet::from([plan.written_tree(), plan.workspace.checkout()]);
    let mut held = Vec::new();
    for (name, value) in variables.iter().filter(|it| plan.parameters.secrets.contains(it.0)) {
        held.extend(trees.iter().map(|tree| JobSecret {
            name: name.clone(),
            value: value.clone(),
            tree: tree.map(Into::into),
        }));
    }
    left_secrets::hold(job.state(), job.tag(), held)
}

/// Keeps only the secrets that an ended job has left, and returns what its caller is told. If this
/// fails they all stay stored, and it can be repeated.
pub fn settle(job: &JobFolder, plan: &Plan, started_at: Timestamp) -> Vec<String> {
    try_settle(job, plan, started_at).unwrap_or_else(|error| {
        vec![format!("the job's secrets stay stored on the machine: {}", describe(&error))]
    })
}

fn try_settle(
    job: &JobFolder,
    plan: &Plan,
    started_at: Timestamp,
) -> Result<Vec<String>, ConfigError> {
    let held = left_secrets::held_for(job.state(), job.tag())?;
    let Some(tree) = plan.written_tree().filter(|_| !held.is_empty()) else {
        return Ok(Vec::new());
    };
    let started = SystemTime::UNIX_EPOCH + Duration::from_millis(started_at.unsigned_abs());
    let search = Search::new(&held, started - TIME_SLACK);
    // A worktree's git folder is its checkout's.
    let top = real_path(tree);
    let git = GitFolders::find(&top).filter(|git| !git.common.starts_with(&top));
    let in_git = git.map(|git| search.run(&git.common)).unwrap_or_default();
    let in_tree = search.run(tree);
    let is_left = |it: &&JobSecret| {
        in_git.may_have(&it.name) || it.tree.as_deref() == Some(tree) && in_tree.may_have(&it.name)
    };
    left_secrets::settle(job.state(), job.tag(), held.iter().filter(is_left).cloned().collect())?;
    let in_files = in_tree.files.iter().map(|(name, files)| (name, list_files(files.iter())));
    let in_git_folder =
        in_git.files.keys().map(|name| (name, "the repository's git folder".into()));
    let notice = |(name, place): (_, String)| {
        format!("the job has left the secret {name} where later jobs can read it: {place}")
    };
    let unsure = (in_tree.is_partial || in_git.is_partial).then_some(
        "the job's secrets stay stored on the machine, since not all that it changed could be searched",
    );
    Ok(in_files.chain(in_git_folder).map(notice).chain(unsure.map(String::from)).collect())
}

impl<'a> Search<'a> {
    fn new(secrets: &'a [JobSecret], since: SystemTime) -> Self {
        let secrets = secrets.iter().map(|it| (&*it.name, matcher(&it.value))).collect();
        Self { secrets, since, deadline: Instant::now() + SEARCH_TIMEOUT }
    }

    fn run(&self, top: &Path) -> Found<'a> {
        let mut found = Found::default();
        let Ok(dir) = Dir::open_ambient_dir(top, ambient_authority()) else {
            return Found { is_partial: top.exists(), ..found };
        };
        for entry in WalkDir::new(top) {
            if Instant::now() > self.deadline {
                return Found { is_partial: true, ..found };
            }
            let whole = entry.as_ref().map_or_else(|it| it.path(), |it| Some(it.path()));
            let Some(whole) = whole.filter(|it| self.is_changed(it)) else { continue };
            let path = whole.strip_prefix(top).unwrap_or(whole);
            let names = match &entry {
                Ok(entry) if !entry.file_type().is_file() => continue,
                Ok(_) => self.names_in_file(&dir, path).ok(),
                Err(_) => None,
            };
            found.is_partial |= names.is_none();
            for name in names.into_iter().flatten() {
                found.files.entry(name).or_default().insert(path.into());
            }
        }
        found
    }

    fn is_changed(&self, path: &Path) -> bool {
        // On Windows a copy has its original's time of change.
        path.symlink_metadata().is_ok_and(|file: Metadata| {
            metadata::changed_at(&file) >= self.since
                || file.created().is_ok_and(|at| at >= self.since)
        })
    }

    fn names_in_file(&self, top: &Dir, path: &Path) -> io::Result<Vec<&'a str>> {
        let file = files::open_regular(top, path)?;
        let folder = path.parent().unwrap_or(path);
        let is_object = folder.parent().is_some_and(|it| it.ends_with("objects"))
            && folder.ancestors().nth(2).is_some_and(|git_dir| top.exists(git_dir.join("HEAD")));
        if is_object && folder.file_name().is_some_and(|name| name.len() == 2) {
            return self.names_in(ZlibDecoder::new(file));
        }
        // An object in a pack can be a difference from another, which only git puts together.
        if is_object && path.extension().is_some_and(|it| it == "pack") {
            return Err(io::ErrorKind::Unsupported.into());
        }
        self.names_in(file)
    }

    fn names_in(&self, mut content: impl Read) -> io::Result<Vec<&'a str>> {
        let overlap = self.secrets.values().map(Secrets::longest).max().unwrap_or(0);
        let (mut names, mut text) = (BTreeSet::new(), Vec::new());
        while content.by_ref().take(CHUNK_BYTES).read_to_end(&mut text)? > 0 {
            if Instant::now() > self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            names.extend(
                self.secrets.iter().filter(|it| it.1.refuse(&text).is_err()).map(|it| it.0),
            );
            text.drain(..text.len().saturating_sub(overlap));
        }
        Ok(names.into_iter().copied().collect())
    }
}

impl Found<'_> {
    fn may_have(&self, name: &str) -> bool {
        self.is_partial || self.files.contains_key(name)
    }
}

fn matcher(value: &str) -> Secrets {
    let lines = value.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
    let long: BTreeSet<_> = lines.filter(|it| it.len() >= MIN_LINE_BYTES).map(Into::into).collect();
    Secrets::new(if long.is_empty() { [value.into()].into() } else { long })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const LINE: &str = "an-invented-credential";

    fn search(tree: &Path, since: SystemTime) -> (Vec<PathBuf>, bool) {
        let value = format!("kind: Config\na-longer-line-that-is-in-no-file\n{LINE}\n");
        let secrets = [JobSecret { name: "KUBE".into(), value, tree: None }];
        let found = Search::new(&secrets, since).run(tree);
        (found.files.into_values().flatten().collect(), found.is_partial)
    }

    #[test]
    fn gits_settings_are_searched_and_a_common_line_is_no_match() {
        let tree = files::TempDir::new().unwrap();
        let tree = tree.path();
        fs::create_dir(tree.join(".git")).unwrap();
        fs::write(tree.join(".git/config"), format!("url = https://{LINE}@host")).unwrap();
        fs::write(tree.join("other.yaml"), "kind: Config\n").unwrap();
        let config = Path::new(".git").join("config");
        assert_eq!(search(tree, SystemTime::UNIX_EPOCH), (vec![config], false));
        assert_eq!(search(tree, SystemTime::now() + TIME_SLACK), (vec![], false));
    }

    #[test]
    fn a_long_file_is_read_whole_and_what_cannot_be_read_may_hold_anything() {
        let tree = files::TempDir::new().unwrap();
        let tree = tree.path();
        fs::write(tree.join("log"), ".".repeat(3 * CHUNK_BYTES as usize - 5) + LINE).unwrap();
        fs::write(tree.join("cache.pack"), "").unwrap();
        assert_eq!(search(tree, SystemTime::UNIX_EPOCH), (vec!["log".into()], false));
        fs::create_dir_all(tree.join("lib/.git/objects/pack")).unwrap();
        for name in ["HEAD", "objects/pack/new.pack"] {
            fs::write(tree.join("lib/.git").join(name), "").unwrap();
        }
        assert_eq!(search(tree, SystemTime::UNIX_EPOCH), (vec!["log".into()], true));
    }
}
