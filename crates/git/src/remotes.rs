//! Fetching and pushing. These need the owner's credentials, so they run outside the sandbox.

use std::{collections::BTreeMap, path::Path, process::Stdio};

use ac_os::paths::real_path;

use crate::{Address, Git, GitError, Setting, parse_setting};

/// The settings that say where a fetch goes, how it signs in, and what it runs.
const REMOTE_SETTINGS: [&str; 12] = [
    "core.alternaterefscommand",
    "core.askpass",
    "core.gitproxy",
    "core.sshcommand",
    "credential.",
    "gpg.",
    "http.",
    "lfs.",
    "protocol.",
    "remote.",
    "ssh.",
    "url.",
];

/// Stands for a URL that no remote fetches from. A URL can hold a password, so it is no argument.
const UNNAMED: &str = "ac-agent-url";

/// A repository on a server, which one of the checkout's remotes leads to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Remote {
    pub name: String,
    /// As the config has it, and as git uses it after `insteadOf`.
    urls: [String; 2],
    /// It is not where the remote of that name fetches from.
    is_elsewhere: bool,
}

/// Where a job's branch goes, and where it is to be merged. They differ for a fork.
pub(crate) struct Remotes {
    pub push: Remote,
    pub target: Remote,
    /// The branch of `target` that the local base branch follows.
    pub upstream_branch: Option<String>,
}

/// What a server has now.
#[derive(Default, Clone)]
pub(crate) struct RemoteRefs {
    pub branches: BTreeMap<String, String>,
    pub tags: Vec<String>,
}

/// The names of the remotes that the settings choose.
#[derive(Debug, PartialEq, Eq)]
struct Choice<'a> {
    push: &'a str,
    target: &'a str,
    /// The `owner/name` that `gh repo set-default` has chosen, if no remote has it.
    target_path: Option<&'a str>,
}

impl Remote {
    fn source(&self) -> (&str, Vec<Setting>) {
        match self.is_elsewhere {
            true => (UNNAMED, vec![(format!("remote.{UNNAMED}.url"), self.urls[1].clone())]),
            false => (&self.name, Vec::new()),
        }
    }

    /// Another repository on the same server.
    fn with_path(&self, path: &str) -> Self {
        let replace =
            |url: &String| match Address::parse(url).and_then(|it| url.rsplit_once(&it.path)) {
                Some((start, end)) => format!("{start}{path}{end}"),
                None => url.clone(),
            };
        Self {
            name: self.name.clone(),
            urls: self.urls.each_ref().map(replace),
            is_elsewhere: true,
        }
    }
}

pub(crate) fn is_remote_setting(key: &str) -> bool {
    REMOTE_SETTINGS.iter().any(|prefix| key.starts_with(prefix))
}

impl Git<'_> {
    /// Brings the current branch's upstream up to date.
    pub async fn fetch(self) -> Result<(), GitError> {
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        self.with_credentials().await?.networked(&fetch).await.map(drop)
    }

    /// Finds the remotes for a branch that began at the local branch `base`.
    pub(crate) async fn remotes(self, base: Option<&str>) -> Result<Remotes, GitError> {
        let keys = ["config", "--null", "--get-regexp", r"^(remote|branch)\."];
        let listed = self.listing(&keys, "").await.unwrap_or_default();
        let settings: Vec<_> = listed.split_terminator('\0').map(parse_setting).collect();
        let choice = choose(&settings, base)
            .ok_or_else(|| GitError::Failed("the repository has no remote named origin".into()))?;
        let own = self.remote(&settings, choice.push, false).await?;
        let push = self.remote(&settings, choice.push, true).await?;
        let push = Remote { is_elsewhere: push.urls[1] != own.urls[1], ..push };
        let mut target = self.remote(&settings, choice.target, false).await?;
        if let Some(path) = choice.target_path {
            target = target.with_path(path);
        }
        // A pull request cannot cross from one server to another.
        if target.urls[1] != push.urls[1] {
            let hosts = [self.address_of(&push).await, self.address_of(&target).await];
            if !matches!(hosts, [Some(a), Some(b)] if a.host == b.host) {
                target = push.clone();
            }
        }
        let of_base = |name| value(&settings, &format!("branch.{}.{name}", base?));
        let upstream_branch = of_base("merge").filter(|_| of_base("remote") == Some(&target.name));
        let upstream_branch = upstream_branch.and_then(|it| it.strip_prefix("refs/heads/"));
        Ok(Remotes { push, target, upstream_branch: upstream_branch.map(Into::into) })
    }

    async fn remote(
        self,
        settings: &[Setting],
        name: &str,
        push: bool,
    ) -> Result<Remote, GitError> {
        let written = |key| value(settings, &format!("remote.{name}.{key}"));
        let written = written("pushurl").filter(|_| push).or(written("url")).unwrap_or_default();
        let get_url = ["remote", "get-url", if push { "--push" } else { "--no-push" }, "--", name];
        let urls = [written.into(), self.local(&get_url).await?];
        Ok(Remote { name: name.into(), urls, is_elsewhere: false })
    }

    /// `insteadOf` can spell out a short name, and it can send a real one to a mirror or a folder.
    pub(crate) async fn address_of(self, remote: &Remote) -> Option<Address> {
        let [written, used] = &remote.urls;
        let is_full = |it: &Address| it.host.contains('.') && it.path.contains('/');
        let is_real = Address::parse(written).is_some_and(|it| is_full(&it));
        self.address(if is_real || Address::parse(used).is_none() { written } else { used }).await
    }

    pub(crate) async fn remote_refs(self, remote: &Remote) -> Result<RemoteRefs, GitError> {
        let (name, settings) = remote.source();
        let list = ["ls-remote", "--heads", "--tags", "--", name];
        let listed = self.with_settings(&settings).listing(&list, "").await?;
        let mut refs = RemoteRefs::default();
        for (id, name) in listed.lines().filter_map(|line| line.split_once('\t')) {
            match name.strip_prefix("refs/heads/") {
                Some(branch) => drop(refs.branches.insert(branch.into(), id.into())),
                None => refs.tags.push(id.into()),
            }
        }
        Ok(refs)
    }

    /// Returns the branch that a server's `HEAD` is on, or else `main` or `master`.
    pub(crate) async fn remote_default(self, remote: &Remote, refs: &RemoteRefs) -> Option<String> {
        let (name, settings) = remote.source();
        let ask = ["ls-remote", "--symref", "--", name, "HEAD"];
        let listed = self.with_settings(&settings).networked(&ask).await.unwrap_or_default();
        let head = listed.strip_prefix("ref: refs/heads/").and_then(|it| it.split('\t').next());
        let mut names = head.into_iter().chain(["main", "master"]);
        names.find(|name| refs.branches.contains_key(*name)).map(Into::into)
    }

    /// Gets the commits of a server's branch, unless they are here. It moves none of the owner's refs.
    pub(crate) async fn fetch_commits(
        self,
        remote: &Remote,
        branch: &str,
        tip: &str,
    ) -> Result<(), GitError> {
        if self.has_commit(tip).await {
            return Ok(());
        }
        let (name, settings) = remote.source();
        let quiet = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head"];
        let source = format!("refs/heads/{branch}");
        let fetch = [&["fetch", "--refmap=", "--no-prune"], &quiet[..], &["--", name, &source]];
        self.with_settings(&settings).networked(&fetch.concat()).await.map(drop)
    }

    /// Fast-forwards one branch to a commit, and pushes nothing else. Returns what the server said.
    pub(crate) async fn push(
        self,
        remote: &Remote,
        commit: &str,
        branch: &str,
    ) -> Result<String, GitError> {
        let refspec = format!("{commit}:refs/heads/{branch}");
        let options = ["--quiet", "--no-follow-tags", "--no-recurse-submodules"];
        let push = [&["push"], &options[..], &["--", &remote.name, &refspec]].concat();
        match self.checked(&push, Stdio::null()).await {
            Err(GitError::Failed(stderr)) if stderr.contains("shallow update not allowed") => {
                Err(GitError::Failed(format!(
                    "{} lacks history that this shallow clone lacks too; run `git fetch --unshallow` \
                     in {}",
                    remote.name,
                    self.dir.display()
                )))
            }
            pushed => Ok(pushed?.stderr.text()),
        }
    }

    /// Leaves the sandbox, unless a job may have written one of the settings for remotes.
    pub(crate) async fn with_credentials(self) -> Result<Self, GitError> {
        let unconfined = Self::new(self.dir, None);
        // A checkout gets its sandbox by its own settings, and a submodule has others.
        if self.sandbox.is_none() && (self.dir == self.top || self.unsafe_setting().await.is_none())
        {
            return Ok(unconfined);
        }
        if let Some(report) = self.sandbox.and_then(|sandbox| sandbox.report.as_ref()) {
            return Err(GitError::Failed(format!(
                "a job of an earlier release may have changed this repository's git folder; the \
                 machine's owner can check what {} lists, and then delete that file",
                report.display()
            )));
        }
        let (tree, dir) = (real_path(self.top), real_path(self.dir));
        let list = ["config", "--list", "--null", "--show-origin", "--name-only"];
        let listed = unconfined.local(&list).await?;
        let words: Vec<_> = listed.split('\0').collect();
        for [origin, key] in words.as_chunks().0.iter().filter(|[_, key]| is_remote_setting(key)) {
            let file = real_path(&dir.join(Path::new(origin.strip_prefix("file:").unwrap_or("/"))));
            let is_gits = [&tree, &dir].iter().any(|it| file.starts_with(it.join(".git")));
            if file.starts_with(&tree) && !is_gits {
                return Err(GitError::Failed(format!(
                    "{key} comes from {}, which jobs can write; move it to .git/config",
                    file.display()
                )));
            }
        }
        Ok(unconfined)
    }
}

/// Chooses as git does where to push, and as gh does where to merge.
fn choose<'a>(settings: &'a [Setting], base: Option<&str>) -> Option<Choice<'a>> {
    let name = |key: &'a str| key.strip_prefix("remote.")?.strip_suffix(".url");
    let mut names: Vec<_> = settings.iter().filter_map(|(key, _)| name(key)).collect();
    names.dedup();
    let of_base = base.and_then(|base| value(settings, &format!("branch.{base}.pushremote")));
    let only = names.first().copied().filter(|_| names.len() == 1);
    let candidates = [of_base, value(settings, "remote.pushdefault"), Some("origin"), only];
    let push = candidates.into_iter().flatten().find(|it| names.contains(it))?;
    let resolved =
        |name: &&'a str| Some((*name, value(settings, &format!("remote.{name}.gh-resolved"))?));
    let (target, target_path) = match names.iter().find_map(resolved) {
        Some((name, "base")) => (name, None),
        // A host may come before the owner's name.
        Some((name, path)) => {
            let start = path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);
            (name, Some(&path[start..]))
        }
        None => {
            (["upstream", "origin"].into_iter().find(|it| names.contains(it)).unwrap_or(push), None)
        }
    };
    Some(Choice { push, target, target_path })
}

fn value<'a>(settings: &'a [Setting], key: &str) -> Option<&'a str> {
    settings.iter().rfind(|it| it.0 == key).map(|it| &*it.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_goes_where_git_would_push_it_and_is_merged_where_gh_would() {
        for (remotes, setting, expected) in [
            ("origin", "", Some(("origin", "origin", None))),
            ("mine", "", Some(("mine", "mine", None))),
            ("a b", "", None),
            ("origin upstream", "", Some(("origin", "upstream", None))),
            ("origin upstream", "remote.origin.gh-resolved=base", Some(("origin", "origin", None))),
            ("origin up", "remote.up.gh-resolved=base", Some(("origin", "up", None))),
            ("origin", "remote.origin.gh-resolved=o/r", Some(("origin", "origin", Some("o/r")))),
            ("origin", "remote.origin.gh-resolved=h/o/r", Some(("origin", "origin", Some("o/r")))),
            ("origin fork", "remote.pushdefault=fork", Some(("fork", "origin", None))),
            ("origin fork", "branch.main.pushremote=fork", Some(("fork", "origin", None))),
            ("origin", "remote.pushdefault=absent", Some(("origin", "origin", None))),
        ] {
            let urls = remotes.split(' ').map(|name| (format!("remote.{name}.url"), "u".into()));
            let other = setting.split_once('=').map(|(key, value)| (key.into(), value.into()));
            let settings: Vec<Setting> = urls.chain(other).collect();
            let chosen = choose(&settings, Some("main"));
            let chosen = chosen.map(|it| (it.push, it.target, it.target_path));
            assert_eq!(chosen, expected, "{remotes} {setting}");
        }
    }
}
