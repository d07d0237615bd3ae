//! Makes the patch from a [`Baseline`] to a [`Snapshot`], with the files of submodules in it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use ac_os::thread::blocking;
use ac_protocol::coding::{Diff, FileChange};

use crate::{Baseline, Git, GitError, Snapshot, snapshot::open_in};

const MAX_LISTED_FILES: usize = 100;
const MAX_PATH_CHARS: usize = 300;

/// The two trees to compare in one repository.
struct Range<'a> {
    /// Names its files in the scratch folder.
    number: usize,
    prefix: &'a str,
    from: String,
    to: &'a str,
    variables: [(&'static str, PathBuf); 3],
}

impl Git<'_> {
    /// Returns a summary and the pieces of the patch. The trees are in `scratch` or in a repository.
    ///
    /// A patch holds binary files compressed, where masking cannot see a secret. So if `has_secret`
    /// finds one, the patch only names the binary files.
    pub async fn compare(
        self,
        scratch: &Path,
        from: &Baseline,
        to: &Snapshot,
        has_secret: fn(File) -> bool,
    ) -> Result<(Diff, Vec<File>), GitError> {
        let (mut diff, mut binaries) = (Diff::default(), Vec::new());
        let mut skipped = to.skipped.clone();
        let mut ranges = BTreeMap::new();
        let mut changed = Vec::new();
        for prefix in to.repositories.keys() {
            let count = async {
                let range = self.range(scratch, prefix, (from, to), &ranges).await?;
                let counts = self.diff_tree(scratch, &range, "counts", ["--numstat", "-z"]).await?;
                Ok((range, counts))
            };
            let (range, counts) = match count.await {
                Ok(counted) => counted,
                Err(error) if prefix.is_empty() => return Err(error),
                Err(_) => {
                    skipped.push(prefix.clone());
                    continue;
                }
            };
            if counts.metadata()?.len() > 0 {
                changed.push(&**prefix);
                let prefix = prefix.clone();
                let add = move || {
                    add_counts(counts, &prefix, &mut diff, &mut binaries).map(|()| (diff, binaries))
                };
                (diff, binaries) = blocking(add).await?;
            }
            ranges.insert(&**prefix, range);
        }
        let changed: Vec<_> = changed.iter().filter_map(|prefix| ranges.get(prefix)).collect();
        for range in changed.iter().filter(|_| !binaries.is_empty()) {
            let plain = self.diff_tree(scratch, range, "plain", ["--patch", "--text"]).await?;
            if tokio::task::spawn_blocking(move || has_secret(plain)).await.unwrap_or(true) {
                diff.left_out.clone_from(&binaries);
            }
        }
        let option = if diff.left_out.is_empty() { "--binary" } else { "--full-index" };
        let mut patches = Vec::new();
        for range in changed {
            patches.push(self.diff_tree(scratch, range, "patch", ["--patch", option]).await?);
        }
        let skipped = skipped.iter().take(MAX_LISTED_FILES);
        diff.left_out.extend(skipped.map(|path| format!("{path:.MAX_PATH_CHARS$}")));
        Ok((diff, patches))
    }

    /// Works out one repository's range. `outer` has those of the repositories above it.
    async fn range<'s>(
        self,
        scratch: &Path,
        prefix: &'s str,
        (from, to): (&Baseline, &'s Snapshot),
        outer: &BTreeMap<&str, Range<'_>>,
    ) -> Result<Range<'s>, GitError> {
        let state = &to.repositories[prefix];
        let mut start = from.0.get(prefix).cloned();
        if start.is_none()
            && let Some((parent, path)) = to.parent(prefix)
            && let Some(range) = outer.get(parent)
        {
            let dir = self.dir.join(parent);
            let git = self.at(&dir).offline().with_variables(&range.variables);
            start = git.gitlink(&range.from, path).await?;
        }
        // A submodule that is new shows only what its own commit lacks.
        let from = start.or(state.head.clone()).unwrap_or_else(|| state.tree.clone());
        let variables = self.at(&self.dir.join(prefix)).scratch_variables(scratch).await?;
        Ok(Range { number: outer.len(), prefix, from, to: &state.tree, variables })
    }

    async fn diff_tree(
        self,
        scratch: &Path,
        range: &Range<'_>,
        name: &str,
        options: [&str; 2],
    ) -> Result<File, GitError> {
        let Range { number, prefix, from, to, variables } = range;
        let name = format!("{name}-{number}");
        let output = format!("--output={}", scratch.join(&name).display());
        let prefixes = [format!("--src-prefix=a/{prefix}"), format!("--dst-prefix=b/{prefix}")];
        let usual = ["diff-tree", "-r", "--ignore-submodules=none", &prefixes[0], &prefixes[1]];
        let args = [&usual[..], &options, &[&output, "--end-of-options", from, to]].concat();
        let dir = self.dir.join(prefix);
        let git = if prefix.is_empty() { self } else { self.at(&dir).offline() };
        git.with_variables(variables).networked(&args).await?;
        Ok(open_in(scratch, &name)?)
    }
}

/// Adds the output of `--numstat -z` to a summary, and to the list of the first binary files.
fn add_counts(
    counts: File,
    prefix: &str,
    diff: &mut Diff,
    binaries: &mut Vec<String>,
) -> io::Result<()> {
    for entry in BufReader::new(counts).split(0) {
        let entry = String::from_utf8_lossy(&entry?).into_owned();
        let mut fields = entry.splitn(3, '\t');
        let mut count = || fields.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        let added = count();
        let removed = count();
        let path = format!("{prefix}{}", fields.next().unwrap_or_default());
        let path = format!("{path:.MAX_PATH_CHARS$}");
        diff.file_count += 1;
        diff.added = diff.added.saturating_add(added);
        diff.removed = diff.removed.saturating_add(removed);
        if entry.starts_with('-') && binaries.len() < MAX_LISTED_FILES {
            binaries.push(path.clone());
        }
        if diff.files.len() < MAX_LISTED_FILES {
            diff.files.push(FileChange::new(path, added, removed));
        }
    }
    Ok(())
}
