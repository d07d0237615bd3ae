//! The part of the file system that one caller may name.
//!
//! A path is first resolved and judged as text. It is then opened from the top, a folder at a time
//! and through no link, so what is opened is what was judged, whatever was swapped in between.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Component, Path, PathBuf},
};

use ac_config::{Config, Format, expand_home};
use ac_git::Catalog;
use ac_os::{
    blocking, describe,
    files::{is_disk_full, process_folder},
    platform::Platform,
};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::{PathPolicy, real};
use cap_fs_ext::DirExt;
use cap_std::{ambient_authority, fs::Dir};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::{Context, invalid};

/// Linux takes no longer one.
const MAX_PATH_BYTES: usize = 4096;
/// Half of the threads that may wait on the disk, so that slow walks leave some for jobs and their output.
const MAX_THREADS: usize = 16;

static THREADS: Semaphore = Semaphore::const_new(MAX_THREADS);

/// Every path here is real: absolute, and with no link in it.
#[derive(Debug, Clone)]
pub struct PathScope {
    /// What the owner gave the caller.
    pub allowed: Vec<PathBuf>,
    /// What the owner denied it.
    pub denied: Vec<PathBuf>,
    /// What the caller has given up with `deny_path`.
    pub renounced: Vec<PathBuf>,
    /// The agent's own folders, and the owner's credentials.
    hidden: Vec<PathBuf>,
}

/// A name in an open folder. Nothing need be there, and a link that is there must not be followed.
pub struct ResolvedPath {
    pub parent: Dir,
    pub name: OsString,
    pub path: PathBuf,
}

/// The file that holds [`PathScope::renounced`].
#[derive(Default, Serialize, Deserialize)]
pub struct Renounced {
    pub paths: Vec<PathBuf>,
}

impl Renounced {
    pub const FILE: &str = "renounced.json";
    pub const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
}

impl PathScope {
    /// Works out the caller's scope and runs `work` with it, on a thread that may block.
    pub async fn with<T: Send + 'static>(
        context: &Context,
        work: impl FnOnce(&Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let context = context.clone();
        let permit = THREADS.acquire().await;
        blocking(move || {
            // The thread holds the permit, since it goes on even if the caller leaves.
            let _permit = permit;
            work(&Self::of(&context)?)
        })
        .await
    }

    /// What a token gets unless the owner names paths, and what a console gets.
    pub fn usual_paths(config: &Config) -> Vec<PathBuf> {
        config
            .policy
            .paths()
            .unwrap_or_else(|| Catalog::scan(config).repos.into_iter().map(|it| it.path).collect())
    }

    /// The real path that a caller's text names, if the caller may reach it.
    pub fn resolve(&self, text: &str) -> Result<PathBuf, Fault> {
        self.admit(real(&Self::absolute(text)?))
    }

    /// As [`resolve`](Self::resolve), but a link at the very end stands for itself.
    pub fn resolve_entry(&self, text: &str) -> Result<PathBuf, Fault> {
        let path = Self::absolute(text)?;
        self.admit(match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => real(parent).join(name),
            _ => real(&path),
        })
    }

    /// A caller's text as a path. `~` stands for the home folder.
    pub fn absolute(text: &str) -> Result<PathBuf, Fault> {
        match expand_home(text.as_ref()) {
            _ if text.len() > MAX_PATH_BYTES || text.contains('\0') => {
                Err(invalid(format!("a path has at most {MAX_PATH_BYTES} bytes, and no NUL")))
            }
            path if path.is_absolute() => Ok(path),
            _ => Err(invalid(format!(
                "{text:?} is not an absolute path; `list_allowed_paths` says where to start"
            ))),
        }
    }

    /// Whether a real path is one that the caller may reach. Deny wins.
    pub fn allows(&self, path: &Path) -> bool {
        self.root_of(path).is_some()
            && !self.forbidden().any(|forbidden| is_within(path, forbidden))
    }

    /// The widest allowed folder that holds a real path.
    pub fn root_of(&self, path: &Path) -> Option<&Path> {
        let holders = self.allowed.iter().filter(|root| path.starts_with(root));
        holders.min_by_key(|root| root.as_os_str().len()).map(PathBuf::as_path)
    }

    /// All that the caller may not reach, even inside what is allowed.
    pub fn forbidden(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.denied).chain(&self.renounced)
    }

    /// Something below a real path that the caller may not reach.
    pub fn forbidden_below(&self, folder: &Path) -> Option<&PathBuf> {
        self.forbidden().find(|forbidden| is_within(forbidden, folder))
    }

    fn of(context: &Context) -> Result<Self, Fault> {
        let all_real = |paths: &[PathBuf]| paths.iter().map(|path| real(path)).collect::<Vec<_>>();
        let config = &context.config;
        let scope = context.token.as_ref().map(|token| &token.scope);
        // A token's paths were real when they were given, so a link in one has been put there since.
        let own = scope.map(|it| it.allowed_paths.iter().filter(|root| real(root) == **root));
        let allowed = match (own.map(|it| it.cloned().collect::<Vec<_>>()), config.policy.paths()) {
            (Some(own), Some(max_permission)) => {
                intersection(&own, &trusted_roots(&max_permission))
            }
            (Some(own), None) => own,
            (None, _) => trusted_roots(&Self::usual_paths(config)),
        };
        let renounced = Renounced::FORMAT
            .load::<Renounced>(&context.caller_dir().join(Renounced::FILE))
            .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
        let mut hidden = PathPolicy::new(config, &context.folders).into_hidden();
        hidden.extend(process_folder());
        Ok(Self {
            allowed,
            denied: scope.map(|it| all_real(&it.denied_paths)).unwrap_or_default(),
            renounced: renounced.unwrap_or_default().paths,
            hidden,
        })
    }

    fn admit(&self, path: PathBuf) -> Result<PathBuf, Fault> {
        // A `..` is left only after a folder that does not exist.
        let is_plain = !path.components().any(|it| it == Component::ParentDir);
        if is_plain && self.allows(&path) {
            return Ok(path);
        }
        let why = if !is_plain || self.root_of(&path).is_none() {
            "is outside the allowed paths"
        } else if self.hidden.iter().any(|it| is_within(&path, it)) {
            "is hidden, as the agent's own folders and the owner's credentials are"
        } else {
            "is denied"
        };
        let message = format!("the path {why}; `list_allowed_paths` says what can be reached");
        Err(Fault::new(ErrorCode::Policy, message))
    }
}

impl ResolvedPath {
    /// Opens the folder that holds a path which [`PathScope`] has resolved.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let name = path.file_name().map_or(".".into(), OsString::from);
        Ok(Self { parent: open_folder(path.parent().unwrap_or(&path))?, name, path })
    }
}

/// Opens a folder by its real path. A link anywhere on the way is an error.
pub fn open_folder(path: &Path) -> io::Result<Dir> {
    descend(path, |dir, name| dir.open_dir_nofollow(name))
}

/// Goes from the top of a real path to its end, a step for each name.
pub fn descend(path: &Path, step: impl FnMut(Dir, &OsStr) -> io::Result<Dir>) -> io::Result<Dir> {
    let top = path.ancestors().last().unwrap_or(path);
    let below = path.strip_prefix(top).map_err(io::Error::other)?;
    below.iter().try_fold(Dir::open_ambient_dir(top, ambient_authority())?, step)
}

/// Makes the error for a failure on one of the caller's files.
pub fn failure(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Fault + use<> {
    let path = path.to_owned();
    move |error| {
        let code = match error.kind() {
            io::ErrorKind::NotFound => ErrorCode::NotFound,
            _ if is_disk_full(&error) => ErrorCode::DiskFull,
            _ => ErrorCode::Failed,
        };
        Fault::new(code, format!("cannot {action} {}: {error}", path.display()))
    }
}

/// Where letter case makes no difference to the file system, it makes none to a denial.
fn is_within(path: &Path, folder: &Path) -> bool {
    let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    match Platform::current() {
        Platform::Linux => path.starts_with(folder),
        _ => lower(path).starts_with(lower(folder)),
    }
}

/// Resolves the roots, and drops any that goes through a link which a caller could have made.
fn trusted_roots(roots: &[PathBuf]) -> Vec<PathBuf> {
    let reals: Vec<_> = roots.iter().map(|root| real(root)).collect();
    let is_in_a_root = |link: &Path| {
        link.parent().map(real).is_some_and(|at| reals.iter().any(|root| at.starts_with(root)))
    };
    let is_trusted = |(root, real): &(&PathBuf, &PathBuf)| {
        root == real || !root.ancestors().any(|it| it.is_symlink() && is_in_a_root(it))
    };
    roots.iter().zip(&reals).filter(is_trusted).map(|(_, real)| real.clone()).collect()
}

/// The folders that are inside both lists.
fn intersection(one: &[PathBuf], other: &[PathBuf]) -> Vec<PathBuf> {
    let inside = |paths: &[PathBuf], roots: &[PathBuf]| {
        let is_inside = |path: &&PathBuf| roots.iter().any(|root| path.starts_with(root));
        paths.iter().filter(is_inside).cloned().collect::<Vec<_>>()
    };
    let mut both = [inside(one, other), inside(other, one)].concat();
    both.sort();
    both.dedup();
    both
}
