//! Tracks tainted checkouts, and fetches and pushes safely in them.
//!
//! A sandboxed job with write access can put anything in `.git`, such as programs in the config or
//! symlinks among its files. So git runs there in the same sandbox as the job did. A fetch or a
//! push needs the owner's credentials, so it runs in a private mirror instead, with the settings
//! that the checkout had before any job could change them.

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

use crate::{Git, GitError, GitSandbox, Setting, parse_setting};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// The settings that say where a fetch goes and how it signs in.
const FETCH_SETTINGS: [&str; 6] =
    ["core.sshcommand", "credential.", "http.", "remote.", "ssh.", "url."];
const ORIGIN: &str = "remote.origin.url";
const MIRRORED: &str = "refs/heads/upstream";

/// Every folder that a sandboxed job has ever had write access to.
#[derive(Default, Serialize, Deserialize)]
pub struct TaintedRepos {
    folders: BTreeSet<PathBuf>,
    /// Each checkout's fetch settings from before it was tainted.
    trusted: BTreeMap<PathBuf, Vec<Setting>>,
    #[serde(skip)]
    dir: PathBuf,
}

/// Locks the stored [`TaintedRepos`] against other tasks and other processes.
pub struct TaintLock {
    _tasks: MutexGuard<'static, ()>,
    _processes: File,
}

impl TaintedRepos {
    pub fn load(state: &Path) -> Result<Self, ConfigError> {
        let dir = state.join("exposed");
        let stored: Self = FORMAT.load(&dir.join("exposed.json"))?.unwrap_or_default();
        Ok(Self { dir, ..stored })
    }

    /// Locks and loads the record, so that it can be changed and saved.
    pub async fn open(state: &Path) -> Result<(Self, TaintLock), ConfigError> {
        static TASKS: Mutex<()> = Mutex::const_new(());
        let task = TASKS.lock().await;
        let state = state.to_owned();
        // Another process may hold the lock for as long as one of its git commands runs.
        blocking(move || {
            let path = state.join("exposed").join("exposed.lock");
            let file = ac_os::files::lock(&path).map_err(|source| ConfigError::Io {
                action: "lock",
                path,
                source,
            })?;
            Ok((Self::load(&state)?, TaintLock { _tasks: task, _processes: file }))
        })
        .await
    }

    pub async fn save(self, lock: TaintLock) -> Result<(), ConfigError> {
        blocking(move || {
            let _lock = lock;
            FORMAT.save(&self.dir.join("exposed.json"), &self)
        })
        .await
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    /// Whether a checkout is tainted, given its real path and that of its git folder.
    pub fn reaches(&self, places: &[PathBuf]) -> bool {
        places.iter().any(|place| self.covers(place))
    }

    /// Whether a path is inside a tainted folder.
    pub fn covers(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether a folder, or any part of it, is tainted.
    pub fn overlaps(&self, path: &Path) -> bool {
        self.covers(path) || self.folders.iter().any(|folder| folder.starts_with(path))
    }

    pub fn add(&mut self, folders: &[PathBuf]) {
        self.folders.extend(folders.iter().cloned());
    }

    /// Forgets a folder that has been removed.
    pub fn forget(&mut self, folder: &Path) {
        self.folders.remove(folder);
    }

    /// Records a checkout's current fetch settings as the owner's, and returns their keys.
    pub async fn trust(&mut self, checkout: &Path) -> Result<Vec<String>, GitError> {
        let (inside, outside) =
            tokio::try_join!(fetch_settings(checkout), fetch_settings(&self.dir))?;
        let own: Vec<Setting> =
            inside.into_iter().filter(|setting| !outside.contains(setting)).collect();
        let keys = own.iter().map(|(key, _)| key.clone()).collect();
        self.trusted.insert(checkout.to_owned(), own);
        Ok(keys)
    }

    /// Returns the sandbox for git in a checkout, given the rules of a job there.
    pub(crate) fn sandbox(&self, checkout: &Path, mut rules: Rules) -> GitSandbox {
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
        let Some(sandbox @ GitSandbox { mirror, trusted, .. }) = self.sandbox else {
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
        let in_mirror = sandbox.mirror_git().await?;
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--refmap=", "--"];
        in_mirror
            .networked(
                &[&["--git-dir=."], &fetch[..], &[remote, &format!("+{theirs}:{MIRRORED}")]]
                    .concat(),
            )
            .await?;
        self.networked(
            &[&fetch[..], &[&mirror.to_string_lossy(), &format!("+{MIRRORED}:{ours}")]].concat(),
        )
        .await
        .map(drop)
    }

    /// Returns the URL of `origin`. In a tainted checkout, it fails unless the owner set that URL.
    pub async fn origin(self) -> Result<String, GitError> {
        let missing = |_| GitError::Failed("the repository has no remote named origin".into());
        let url = self.local(&["config", "--get", ORIGIN]).await.map_err(missing)?;
        match self.sandbox {
            Some(sandbox) if !sandbox.trusted.contains(&(ORIGIN.into(), url.clone())) => {
                Err(untrusted_remote())
            }
            _ => Ok(url),
        }
    }

    /// Fast-forwards one branch of [`origin`](Self::origin) to a commit, and pushes nothing else.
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
        let Some(sandbox) = self.sandbox else { return self.networked(&push).await.map(drop) };
        let shared = self.dir.join(self.local(&["rev-parse", "--git-common-dir"]).await?);
        let variables = [
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", super::run::quoted(&shared.join("objects"))),
            ("GIT_SHALLOW_FILE", shared.join("shallow")),
        ];
        // Without this filter, the mirror would get a ref to objects that it does not have.
        let settings: Vec<Setting> =
            sandbox.trusted.iter().filter(|(key, _)| !key.ends_with(".fetch")).cloned().collect();
        let in_mirror =
            sandbox.mirror_git().await?.with_variables(&variables).with_settings(&settings);
        in_mirror.networked(&[&["--git-dir=."], &push[..]].concat()).await.map(drop)
    }
}

impl GitSandbox {
    async fn mirror_git(&self) -> Result<Git<'_>, GitError> {
        ac_os::files::create_private_dir(&self.mirror)?;
        let in_mirror = Git::new(&self.mirror, None).with_settings(&self.trusted);
        in_mirror.local(&["--git-dir=.", "init", "--quiet", "--bare", "--template="]).await?;
        Ok(in_mirror)
    }
}

fn untrusted_remote() -> GitError {
    GitError::Failed(
        "the remote is not what it was before a confined job worked here; if the machine's owner \
         has read .git/config and finds it right, they can run `ac-agent repos trust NAME`"
            .into(),
    )
}

/// Lists the fetch settings that apply in a folder. Listing runs no program, whoever wrote the
/// config.
async fn fetch_settings(dir: &Path) -> Result<Vec<Setting>, GitError> {
    let listed = Git::new(dir, None).local(&["config", "--list", "--null"]).await?;
    let settings = listed.split_terminator('\0').map(parse_setting);
    let for_fetching =
        settings.filter(|(key, _)| FETCH_SETTINGS.iter().any(|prefix| key.starts_with(prefix)));
    Ok(for_fetching.collect())
}
