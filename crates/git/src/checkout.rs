//! The git commands that make a clean checkout of one commit, from one of the owner's checkouts or
//! from a mirror of a URL. The checkout shares no file with either.

use std::{collections::BTreeSet, fs, io::Write, path::Path, time::Duration};

use ac_os::{files::NULL_DEVICE, paths::real_path, run::Limits};

use crate::{
    Git, GitError, Setting, parse_setting, remotes::is_remote_setting, run::succeeded,
    submodules::inherited_settings,
};

/// A first clone can be very large. The job's own timeout applies too.
const TRANSFER: Limits = Limits { time: Duration::from_secs(4 * 3600), output_bytes: 16 << 10 };
const BRANCHES: &str = "+refs/heads/*:refs/remotes/origin/*";
const LOCAL: [&str; 2] = ["-c", "protocol.file.allow=always"];

/// A clean checkout that has been made.
#[derive(Debug)]
pub struct CheckedOut {
    pub commit: String,
    /// A sentence for each thing that it lacks.
    pub notes: Vec<String>,
}

/// A submodule of a clean checkout, which is still empty.
pub struct Submodule {
    pub path: String,
    pub url: Option<String>,
    pub commit: String,
}

impl Git<'_> {
    /// Checks a revision of this checkout of the owner's out in an empty folder. What the owner
    /// lacks is fetched into that folder, unless `why_not_fetch` gives a reason.
    pub async fn check_out_copy(
        self,
        revision: &str,
        folder: &Path,
        why_not_fetch: Option<String>,
    ) -> Result<CheckedOut, GitError> {
        let copy = Git::new(folder, None);
        let own = self.resolve_own(revision).await;
        copy.copy_repository(self.dir).await?;
        let commit = match own {
            Some(commit) if copy.has_commit(&commit).await => commit,
            _ => {
                let lacking = |why| GitError::Failed(format!("it must be fetched, and {why}"));
                why_not_fetch.map_or(Ok(()), |why| Err(lacking(why)))?;
                let remote = self.remotes(None).await.map_err(|it| lacking(it.to_string()))?.push;
                // The owner's settings are given whole, so none must be read a second time.
                let variables = [
                    ("GIT_CONFIG_GLOBAL", NULL_DEVICE.into()),
                    ("GIT_CONFIG_NOSYSTEM", "1".into()),
                ];
                let settings = self.remote_settings().await?;
                let copy = copy.with_settings(&settings).with_variables(&variables);
                copy.fetch_revision(&remote.name, revision).await?
            }
        };
        copy.detach_at(self, &commit).await?;
        // A partial clone fetches the files that it lacks.
        let mut settings = Vec::new();
        if self.setting("remote.origin.promisor").await.is_some() {
            settings = self.remote_settings().await?;
        }
        let filters = copy.unknown_filters().await;
        settings.extend(disabling(&filters));
        let copy = copy.with_settings(&settings);
        let mut notes = copy.fill_worktree(self, &commit).await?.notes;
        notes.extend(copy.notes_on_unused(&filters).await);
        Ok(CheckedOut { commit, notes })
    }

    /// Finds the commit that a worktree of this checkout is to start at. Fetching it moves no ref.
    pub async fn commit_of(
        self,
        revision: &str,
        why_not_fetch: Option<String>,
    ) -> Result<String, GitError> {
        if let Some(commit) = self.resolve_own(revision).await {
            return Ok(commit);
        } else if let Some(why) = why_not_fetch {
            return Err(GitError::Failed(format!("it must be fetched, and {why}")));
        }
        let git = self.with_credentials().await?;
        let remote = git.remotes(None).await?.push.name;
        let wanted = revision.strip_prefix("origin/").unwrap_or(revision);
        let listed = git.networked(&["ls-remote", "--", &remote, wanted]).await?;
        let names = ["", "refs/", "refs/tags/", "refs/heads/"].map(|it| format!("{it}{wanted}"));
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        let found = refs.find(|(_, name)| names.iter().any(|it| it == name));
        let (id, name) = found.unwrap_or((wanted, wanted));
        let options = ["--refmap=", "--no-tags", "--no-prune", "--no-write-fetch-head"];
        git.fetch_from(&options, &remote, name).await?;
        git.commit(id).await.ok_or_else(unknown_revision)
    }

    /// The branch that a revision names here or on the server, if it names one.
    pub async fn branch_named(self, revision: &str) -> Option<String> {
        let name = revision.strip_prefix("origin/").unwrap_or(revision);
        let git = Self::new(self.dir, None);
        let is_branch = name != revision
            || git.resolve(&format!("refs/heads/{name}")).await.is_some()
            || git.resolve(&format!("refs/remotes/origin/{name}")).await.is_some();
        is_branch.then(|| name.into())
    }

    /// Brings this mirror of a URL up to date as far as a revision needs, and returns the commit. An
    /// empty folder becomes a mirror.
    pub async fn update_mirror(self, url: &str, revision: &str) -> Result<String, GitError> {
        if self.setting("remote.origin.url").await.as_deref() != Some(url) {
            self.local(&["init", "--quiet", "--template="]).await?;
            self.local(&["config", "remote.origin.fetch", BRANCHES]).await?;
            self.local(&["config", "remote.origin.url", url]).await?;
        }
        // Nothing else can change, so only a whole id needs no fetch.
        if let Some(commit) = self.commit(revision).await
            && commit.eq_ignore_ascii_case(revision)
        {
            return Ok(commit);
        }
        let settings = ["-c", "gc.auto=6700", "-c", "gc.autoDetach=false"];
        let _ =
            self.transfer_objects(&[&settings[..], &["gc", "--auto", "--quiet"]].concat()).await;
        self.fetch_revision("origin", revision).await
    }

    /// Whether this mirror is whole. A killed git or a power cut can have spoiled it.
    pub async fn is_sound(self) -> bool {
        self.transfer_objects(&["fsck", "--connectivity-only", "--no-dangling"]).await.is_ok()
    }

    /// Checks a commit of this mirror out in an empty folder. Its submodules stay empty.
    pub async fn check_out_mirrored(
        self,
        commit: &str,
        folder: &Path,
    ) -> Result<CheckedOut, GitError> {
        let copy = Git::new(folder, None);
        copy.copy_repository(self.dir).await?;
        copy.detach_at(self, commit).await?;
        let filters = copy.unknown_filters().await;
        let settings = disabling(&filters);
        let copy = copy.with_settings(&settings);
        let mut notes = Vec::from_iter(copy.fill_files(self, commit).await?);
        notes.extend(copy.notes_on_unused(&filters).await);
        Ok(CheckedOut { commit: commit.into(), notes })
    }

    /// Lists the submodules of this clean checkout, with the URLs that its commit gives them.
    pub async fn submodules(self, commit: &str) -> Result<Vec<Submodule>, GitError> {
        let links = self.gitlinks(commit).await?;
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let paths = ["config", "--null", "--file=.gitmodules", "--get-regexp", r"\.path$"];
        let listed = self.listing(&paths, "").await.unwrap_or_default();
        let names: Vec<_> = listed.split_terminator('\0').map(parse_setting).collect();
        let mut submodules = Vec::new();
        for (path, commit) in links {
            // This makes a relative URL whole.
            let _ = self.local(&["--literal-pathspecs", "submodule", "init", "--", &path]).await;
            let key = names.iter().find(|it| it.1 == path).and_then(|it| it.0.strip_suffix("path"));
            let url = match key {
                Some(key) => self.setting(&format!("{key}url")).await,
                None => None,
            };
            submodules.push(Submodule { path, url, commit });
        }
        Ok(submodules)
    }

    /// A sentence for each of these filters that this checkout's attributes ask for.
    async fn notes_on_unused(self, filters: &BTreeSet<String>) -> Vec<String> {
        let mut notes = Vec::new();
        for name in filters {
            let files =
                self.listing(&["ls-files", "--", &format!(":(attr:filter={name})")], "").await;
            if files.is_ok_and(|it| !it.is_empty()) {
                notes.push(format!(
                    "git's filter {name} was not run, since the commit could control it"
                ));
            }
        }
        notes
    }

    /// Resolves a revision as the owner's checkout has it. A branch of the server's may have moved.
    async fn resolve_own(self, revision: &str) -> Option<String> {
        let git = Self::new(self.dir, None);
        if revision.starts_with("origin/") { None } else { git.commit(revision).await }
    }

    async fn commit(self, revision: &str) -> Option<String> {
        self.resolve(&format!("{revision}^{{commit}}")).await
    }

    /// Makes this empty folder a repository with the objects, branches and tags of another.
    async fn copy_repository(self, from: &Path) -> Result<(), GitError> {
        let from = real_path(from);
        let from = from.to_string_lossy();
        // A job could write through a hard link, and cannot read an alternate.
        let options = ["--quiet", "--bare", "--no-hardlinks", "--dissociate", "--template="];
        let clone = [&LOCAL[..], &["clone", "--origin=origin"], &options, &["--", &from, ".git"]];
        self.transfer_objects(&clone.concat()).await?;
        self.local(&["--git-dir=.git", "config", "core.bare", "false"]).await?;
        self.local(&["config", "--remove-section", "remote.origin"]).await?;
        let remotes = "+refs/remotes/*:refs/remotes/*";
        let fetch = ["fetch", "--quiet", "--update-shallow", "--no-recurse-submodules", "--"];
        self.transfer_objects(&[&LOCAL[..], &fetch, &[&from, remotes]].concat()).await
    }

    /// Puts this copy's `HEAD` at a commit, and gives it the remote of the repository that it is from.
    async fn detach_at(self, source: Git<'_>, commit: &str) -> Result<(), GitError> {
        self.local(&["update-ref", "--no-deref", "HEAD", commit]).await?;
        let text = inherited_settings(source).await?;
        let mut config = fs::File::options().append(true).open(self.dir.join(".git/config"))?;
        config.write_all(text.as_bytes())?;
        if self.setting("remote.origin.url").await.is_some() {
            self.local(&["config", "remote.origin.fetch", BRANCHES]).await?;
        }
        Ok(())
    }

    /// The settings by which this checkout reaches its remotes, for a git that runs elsewhere.
    async fn remote_settings(self) -> Result<Vec<Setting>, GitError> {
        let listed =
            self.with_credentials().await?.listing(&["config", "--list", "-z"], "").await?;
        let mut settings: Vec<_> = listed.split_terminator('\0').map(parse_setting).collect();
        settings.retain(|(key, _)| is_remote_setting(key));
        for (key, value) in &mut settings {
            if key.starts_with("remote.") && key.ends_with(".url") && self.dir.join(&value).exists()
            {
                *value = self.dir.join(&value).to_string_lossy().into();
            }
        }
        Ok(settings)
    }

    /// Fetches a remote's branches and tags, and then whatever else a revision names.
    async fn fetch_revision(self, remote: &str, revision: &str) -> Result<String, GitError> {
        let options = ["--refmap=", "--force", "--prune", "--tags", "--update-shallow"];
        self.fetch_from(&options, remote, BRANCHES).await?;
        let tags = "+refs/tags/*:refs/tags/*";
        self.fetch_from(&["--refmap=", "--prune"], remote, tags).await?;
        let (name, ancestry) =
            revision.split_at(revision.find(['~', '^']).unwrap_or(revision.len()));
        if name != "HEAD" {
            for prefix in ["refs/tags/", "refs/remotes/origin/", ""] {
                if let Some(commit) = self.commit(&format!("{prefix}{revision}")).await {
                    return Ok(commit);
                }
            }
        }
        // Such as `refs/pull/7/head`, or a commit that no branch has.
        let fetched = self.fetch_from(&["--refmap=", "--update-shallow"], remote, name).await;
        fetched.map_err(|error| GitError::Failed(format!("{}: {error}", unknown_revision())))?;
        self.commit(&format!("FETCH_HEAD{ancestry}")).await.ok_or_else(unknown_revision)
    }

    async fn fetch_from(self, options: &[&str], remote: &str, what: &str) -> Result<(), GitError> {
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        self.transfer_objects(&[&fetch, options, &["--", remote, what]].concat()).await
    }

    async fn transfer_objects(self, args: &[&str]) -> Result<(), GitError> {
        succeeded(self.run(args, TRANSFER).await?).map(drop)
    }
}

/// The settings that turn filters off. One would run outside the sandbox, among a commit's files.
fn disabling(filters: &BTreeSet<String>) -> Vec<Setting> {
    let off = [("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")];
    let settings = |name| off.map(|(key, value)| (format!("filter.{name}.{key}"), value.into()));
    filters.iter().flat_map(settings).collect()
}

fn unknown_revision() -> GitError {
    GitError::Failed("the repository has no such commit, branch or tag".into())
}
