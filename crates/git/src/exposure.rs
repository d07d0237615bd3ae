//! Running git in a checkout that a confined job has been able to write.
//!
//! Such a job can put anything in `.git`: programs in the config, links among its files. So there,
//! git runs confined as the job did. A fetch or a push needs the owner's credentials, so it runs in a private
//! mirror instead, with the settings that the checkout had before any job could change them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::{Path, PathBuf},
};

use ac_config::{ConfigError, Format};
use ac_os::{confine::Rules, thread::blocking};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, MutexGuard};

use crate::{Git, GitError, GitSandbox, guard::Settings};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// The settings that say where a fetch goes and how it signs in.
const FETCH_SETTINGS: [&str; 6] =
    ["core.sshcommand", "credential.", "http.", "remote.", "ssh.", "url."];
const ORIGIN: &str = "remote.origin.url";
const MIRRORED: &str = "refs/heads/upstream";

/// What confined jobs have been lent, ever.
#[derive(Default, Serialize, Deserialize)]
pub struct TaintedRepos {
    folders: BTreeSet<PathBuf>,
    /// By checkout.
    trusted: BTreeMap<PathBuf, Settings>,
    #[serde(skip)]
    dir: PathBuf,
}

/// The right to change the record, among this process's tasks and among processes.
pub struct Turn(#[expect(dead_code, reason = "held as locks")] (MutexGuard<'static, ()>, File));

impl TaintedRepos {
    pub fn load(state: &Path) -> Result<Self, ConfigError> {
        let dir = state.join("exposed");
        let stored: Self = FORMAT.load(&dir.join("exposed.json"))?.unwrap_or_default();
        Ok(Self { dir, ..stored })
    }

    /// As [`load`](Self::load), in order to change it.
    pub async fn open(state: &Path) -> Result<(Self, Turn), ConfigError> {
        static TASKS: Mutex<()> = Mutex::const_new(());
        let task = TASKS.lock().await;
        let state = state.to_owned();
        // Another process may hold the lock for as long as a git of its own runs.
        blocking(move || {
            let path = state.join("exposed").join("exposed.lock");
            let file = ac_os::files::lock(&path).map_err(|source| ConfigError::Io {
                action: "lock",
                path,
                source,
            })?;
            Ok((Self::load(&state)?, Turn((task, file))))
        })
        .await
    }

    pub async fn save(self, turn: Turn) -> Result<(), ConfigError> {
        blocking(move || {
            let _turn = turn;
            FORMAT.save(&self.dir.join("exposed.json"), &self)
        })
        .await
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    /// Whether a job could write a checkout, given its real path and that of its git folder.
    pub fn reaches(&self, places: &[PathBuf]) -> bool {
        places.iter().any(|place| self.covers(place))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether a job could write a folder, or any part of it.
    pub fn overlaps(&self, path: &Path) -> bool {
        self.covers(path) || self.folders.iter().any(|folder| folder.starts_with(path))
    }

    pub fn add(&mut self, folders: &[PathBuf]) {
        self.folders.extend(folders.iter().cloned());
    }

    /// For a folder that has been removed.
    pub fn forget(&mut self, folder: &Path) {
        self.folders.remove(folder);
    }

    /// Takes a checkout's present settings for fetching as its owner's, and gives their keys.
    pub async fn trust(&mut self, checkout: &Path) -> Result<Vec<String>, GitError> {
        let (inside, outside) = tokio::try_join!(settings_in(checkout), settings_in(&self.dir))?;
        let own: Settings =
            inside.into_iter().filter(|setting| !outside.contains(setting)).collect();
        let keys = own.iter().map(|(key, _)| key.clone()).collect();
        self.trusted.insert(checkout.to_owned(), own);
        Ok(keys)
    }

    /// `rules` are those of a job in the checkout.
    pub fn guard(&self, checkout: &Path, mut rules: Rules) -> GitSandbox {
        let digest = Sha256::digest(checkout.as_os_str().as_encoded_bytes());
        let mirror =
            ac_os::paths::real_path(&self.dir).join(format!("{}.git", hex::encode(&digest[..8])));
        rules.readable.push(mirror.clone());
        GitSandbox {
            rules,
            mirror,
            trusted: self.trusted.get(checkout).cloned().unwrap_or_default(),
        }
    }
}

impl Git<'_> {
    /// Brings the current branch's upstream up to date.
    pub async fn fetch(self) -> Result<(), GitError> {
        let Some(guard @ GitSandbox { mirror, trusted, .. }) = self.guard else {
            return self.networked(&["fetch", "--quiet"]).await.map(drop);
        };
        let branch = self.local(&["symbolic-ref", "HEAD"]).await?;
        let format = "--format=%(upstream:remotename)%0a%(upstream:remoteref)%0a%(upstream)";
        let upstream = self.local(&["for-each-ref", format, &branch]).await?;
        let &[remote, theirs, ours] = &upstream.lines().collect::<Vec<_>>()[..] else {
            return Err(GitError::Failed("the branch has no upstream".into()));
        };
        let key = format!("remote.{remote}.url");
        let url = self.local(&["config", "--get", &key]).await?;
        let is_branch = theirs.starts_with("refs/heads/") && !theirs.contains([':', '*']);
        if !trusted.contains(&(key, url)) || !is_branch {
            return Err(untrusted_remote());
        }
        let private = guard.private_git().await?;
        let quietly =
            ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--refmap=", "--"];
        private
            .networked(
                &[&["--git-dir=."], &quietly[..], &[remote, &format!("+{theirs}:{MIRRORED}")]]
                    .concat(),
            )
            .await?;
        self.networked(
            &[&quietly[..], &[&mirror.to_string_lossy(), &format!("+{MIRRORED}:{ours}")]].concat(),
        )
        .await
        .map(drop)
    }

    /// Where `origin` leads, as the owner wrote it.
    pub async fn origin(self) -> Result<String, GitError> {
        let missing = |_| GitError::Failed("the repository has no remote named origin".into());
        let url = self.local(&["config", "--get", ORIGIN]).await.map_err(missing)?;
        match self.guard {
            Some(guard) if !guard.trusted.contains(&(ORIGIN.into(), url.clone())) => {
                Err(untrusted_remote())
            }
            _ => Ok(url),
        }
    }

    /// Moves one branch of [`origin`](Self::origin) forward to a commit, and nothing else.
    pub async fn push(self, commit: &str, branch: &str) -> Result<(), GitError> {
        let refspec = format!("{commit}:refs/heads/{branch}");
        let push = [
            "push",
            "--quiet",
            "--no-follow-tags",
            "--no-recurse-submodules",
            "--",
            "origin",
            &refspec,
        ];
        let Some(guard) = self.guard else { return self.networked(&push).await.map(drop) };
        let shared = self.dir.join(self.local(&["rev-parse", "--git-common-dir"]).await?);
        let variables = [
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", super::run::quoted(&shared.join("objects"))),
            ("GIT_SHALLOW_FILE", shared.join("shallow")),
        ];
        // It leaves out the refspecs, or the mirror would get a ref to objects that it does not have.
        let settings: Settings =
            guard.trusted.iter().filter(|(key, _)| !key.ends_with(".fetch")).cloned().collect();
        let private =
            Git { variables: &variables, settings: &settings, ..guard.private_git().await? };
        private.networked(&[&["--git-dir=."], &push[..]].concat()).await.map(drop)
    }
}

impl GitSandbox {
    async fn private_git(&self) -> Result<Git<'_>, GitError> {
        ac_os::files::create_private_dir(&self.mirror)?;
        let private = Git { settings: &self.trusted, ..Git::new(&self.mirror, None) };
        private.local(&["--git-dir=.", "init", "--quiet", "--bare", "--template="]).await?;
        Ok(private)
    }
}

fn untrusted_remote() -> GitError {
    GitError::Failed(
        "the remote is not what it was before a confined job worked here; if the machine's owner \
         has read .git/config and finds it right, they can run `ac-agent repos trust NAME`"
            .into(),
    )
}

/// Listing runs nothing, whoever wrote the config.
async fn settings_in(dir: &Path) -> Result<Settings, GitError> {
    let listed = Git::new(dir, None).local(&["config", "--list", "--null"]).await?;
    let settings = listed
        .split_terminator('\0')
        .map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
    let for_fetching =
        settings.filter(|(key, _)| FETCH_SETTINGS.iter().any(|start| key.starts_with(start)));
    Ok(for_fetching.map(|(key, value)| (key.into(), value.into())).collect())
}
