//! Keeps every repository in a job's folders safe for the owner's git, at every moment.
//!
//! A folder is *guarded* if git could read settings in it. That depends only on names, since the
//! broker sees every new name and no content. In a guarded folder:
//!
//! - Only the broker writes a config, and only with harmless settings.
//! - A new hook gets a name that git does not run.
//! - An unfinished rebase or cherry-pick runs its programs only in a job.
//!
//! A folder is [sealed](seal) just before it becomes guarded, so a repository stays safe wherever
//! it is moved. A `.git` file or a `commondir` can lead only to a [guarded folder](mod@pointer).

mod pointer;
mod seal;

use std::{
    fs::{self, Metadata},
    io,
    path::{Path, PathBuf},
};

use ac_os::confine::{Change, INNER_ROOT, Verdict};

use crate::{
    JobSettings, Scope, config,
    layout::{self, CONFIGS, is_git_name},
    settings,
    state::{self, PROGRAM_FILES},
};

/// All that a `commondir` may hold.
const COMMON_FOLDER: &str = "../..\n";
/// The target of the link by which a new repository tries whether links work.
const TRIAL_TARGET: &str = "testing";

pub struct Repositories<'a> {
    pub scope: &'a Scope,
    /// Takes the settings that are kept from the owner, while the job runs.
    pub job_settings: Option<&'a JobSettings>,
    /// The job has an [`INNER_ROOT`].
    pub has_mounts: bool,
}

/// What git would take a path for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    DotGit,
    CommonDir,
    Config,
    HookFolder,
    Hook,
    /// A config or a hook beside a remote's `HEAD`, which is more likely a branch of that name.
    Branch,
    /// The folder of one of the [`PROGRAM_FILES`].
    StateFolder,
    State,
    Other,
}

impl Repositories<'_> {
    /// Decides about a change, and seals what the change would make guarded.
    pub fn check(&self, path: &Path, change: Change<'_>) -> io::Result<Verdict> {
        let (is_file, moved_folder) = match change {
            Change::Touch | Change::Remove | Change::MakeFolder => return Ok(Verdict::Allow),
            Change::Move => return Ok(allow_if(!is_tied_to_place(path, path)?)),
            Change::Link => {
                return Ok(allow_if(matches!(
                    self.role(path)?,
                    Role::HookFolder | Role::StateFolder | Role::Other
                )));
            }
            Change::Write | Change::From { is_plain_file: true, .. } => (true, None),
            Change::From { source, .. } => (false, is_folder(source)?.then_some(source)),
            Change::MakeLink(_) | Change::MakeSpecial => (false, None),
        };
        let (folder, role) = (parent(path), self.role(path)?);
        if let Some(source) = moved_folder {
            if matches!(role, Role::HookFolder | Role::StateFolder)
                || is_tied_to_place(source, path)?
            {
                return Ok(Verdict::Deny);
            } else if self.top(path).is_some() {
                self.seal_tree(source, path)?;
            }
            return Ok(Verdict::Allow);
        }
        let is_head = is_named(path, "HEAD") && (path.ends_with("HEAD") || ignores_case(folder)?);
        if change == Change::Write && (is_head || role != Role::Other) && is_folder(path)? {
            return Ok(Verdict::Allow);
        }
        if is_head && !self.guard(folder)? {
            return Ok(Verdict::Deny);
        }
        let target = match change {
            Change::MakeLink(target) => Some(target.to_owned()),
            Change::From { source, is_plain_file: false } => fs::read_link(source).ok(),
            _ => None,
        };
        Ok(match role {
            Role::CommonDir if is_file && is_worktree(folder) => {
                let is_guarded = self.guard(parent(parent(folder)))?;
                if is_guarded { Verdict::Review } else { Verdict::Deny }
            }
            Role::DotGit | Role::Config | Role::Branch if is_file => Verdict::Review,
            _ if target.as_ref().is_some_and(|it| it.starts_with(INNER_ROOT)) => Verdict::Allow,
            // One that is there is the owner's.
            Role::Hook if status(path)?.is_some() && !is_inner_link(path) => Verdict::Deny,
            Role::Hook => Verdict::SetAside,
            Role::State if is_file && !self.has_mounts => Verdict::Review,
            // With mounts no read is seen, so git could read a draft's file too early.
            Role::State if is_file && (change != Change::Write || status(path)?.is_none()) => {
                Verdict::SetAside
            }
            Role::HookFolder | Role::StateFolder | Role::Other if is_file => Verdict::Allow,
            // Git would follow a link, and would wait for ever on a pipe.
            Role::Other => allow_if(
                self.top(path).is_none() || change == Change::MakeLink(TRIAL_TARGET.as_ref()),
            ),
            _ => Verdict::Deny,
        })
    }

    /// What may be written at a path in the place of some content. An error refuses it.
    pub fn review(&self, path: &Path, content: &[u8]) -> io::Result<Vec<u8>> {
        match self.role(path)? {
            Role::DotGit => self.pointer(path, content),
            Role::CommonDir => Ok(COMMON_FOLDER.into()),
            Role::Config => {
                // What the file has now is harmless, or is the owner's.
                let now = settings::read(path).unwrap_or_default();
                let (folder, allowed) = (parent(path), config::entries(&now));
                let divided = config::divide(&String::from_utf8_lossy(content), |key, value| {
                    allowed.iter().any(|it| it.0 == key && it.1 == value)
                        || self.scope.is_harmless(folder, key, value)
                });
                self.keep_for_job(&self.open(folder)?, path, &divided.rest, now.is_empty())?;
                Ok(divided.kept.into())
            }
            Role::Branch if layout::is_object_id(content) => Ok(content.into()),
            // Such a branch's log gets no new entry.
            Role::Branch => Ok(settings::read(path).unwrap_or_default().into()),
            Role::State => Ok(state::disarm(path, content)),
            Role::HookFolder | Role::Hook | Role::StateFolder | Role::Other => Ok(content.into()),
        }
    }

    fn role(&self, path: &Path) -> io::Result<Role> {
        let (name, folder) = (path.file_name().unwrap_or_default(), parent(path));
        let is_state = |&(part, file): &(_, _)| is_named(folder, part) && is_named(path, file);
        let (role, git_dir) = if is_git_name(name) {
            return Ok(Role::DotGit);
        } else if is_named(path, "commondir") && is_named(parent(folder), "worktrees") {
            return Ok(Role::CommonDir);
        } else if is_named(path, "commondir") {
            (Role::CommonDir, folder)
        } else if CONFIGS.iter().any(|it| is_named(path, it)) {
            (Role::Config, folder)
        } else if is_named(path, "hooks") {
            (Role::HookFolder, folder)
        } else if PROGRAM_FILES.iter().any(|(part, _)| is_named(path, part)) {
            (Role::StateFolder, folder)
        } else if is_named(folder, "hooks") && layout::is_hook_name(name) {
            (Role::Hook, parent(folder))
        } else if PROGRAM_FILES.iter().any(is_state) {
            (Role::State, parent(folder))
        } else {
            return Ok(Role::Other);
        };
        Ok(match role {
            _ if !self.is_guarded(git_dir)? => Role::Other,
            Role::Config | Role::Hook if is_remote(git_dir) => Role::Branch,
            _ => role,
        })
    }

    /// Seals a folder unless it is guarded. Returns `false` if that would spoil the owner's files.
    fn guard(&self, folder: &Path) -> io::Result<bool> {
        if self.is_guarded(folder)? {
            return Ok(true);
        }
        let is_old = |name: &&str| {
            let path = folder.join(name);
            self.scope.is_old(&path) && (*name == "hooks" || !path.is_dir())
        };
        let is_repository = ["objects", "refs"].iter().all(|name| folder.join(name).is_dir());
        let has_owners_files = CONFIGS.iter().chain(&["commondir", "hooks"]).any(is_old);
        if has_owners_files && !is_repository && !is_remote(folder) {
            return Ok(false);
        }
        self.seal(folder, folder).map(|()| true)
    }

    /// Git also wants `objects` and `refs`, but a socket will do for those, and is made unseen.
    fn is_guarded(&self, folder: &Path) -> io::Result<bool> {
        Ok(self.is_guarded_by_name(folder)
            || has_head(folder)?
            || any_in(&folder.join("worktrees"), has_common_dir)?)
    }

    /// Whether a folder is guarded whatever a job removes from it. No link can lead to one.
    fn is_guarded_by_name(&self, folder: &Path) -> bool {
        let Some(inside) = self.top(folder).and_then(|top| folder.strip_prefix(top).ok()) else {
            return false;
        };
        // A branch can have any name.
        let is_among_refs = parent(inside).iter().any(|it| it.eq_ignore_ascii_case("refs"));
        inside.as_os_str().is_empty() || layout::is_nested(inside) && !is_among_refs
    }

    /// The innermost `.git` that a path is in, or the checkout's git folder.
    fn top<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().find(|it| self.is_common(it) || it.file_name().is_some_and(is_git_name))
    }

    fn is_common(&self, path: &Path) -> bool {
        self.scope.checkout.as_ref().is_some_and(|it| it.common == path)
    }
}

/// Whether a link leads somewhere only for a job.
pub fn is_inner_link(path: &Path) -> bool {
    fs::read_link(path).is_ok_and(|target| target.starts_with(INNER_ROOT))
}

/// Whether a folder at a place is or holds a worktree's git folder, which guards the folder above
/// `worktrees` and takes its settings from there.
fn is_tied_to_place(folder: &Path, place: &Path) -> io::Result<bool> {
    Ok(is_named(parent(place), "worktrees") && has_common_dir(folder)?
        || is_named(place, "worktrees") && any_in(folder, has_common_dir)?)
}

/// A remote's folder has a `HEAD`, beside branches that may be named `config` or `hooks/a-b`.
fn is_remote(folder: &Path) -> bool {
    parent(folder).ends_with("refs/remotes") && !folder.file_name().is_some_and(is_git_name)
}

fn is_worktree(folder: &Path) -> bool {
    parent(folder).ends_with("worktrees") && !folder.file_name().is_some_and(is_git_name)
}

fn has_head(folder: &Path) -> io::Result<bool> {
    has_file(folder, "HEAD")
}

fn has_common_dir(folder: &Path) -> io::Result<bool> {
    Ok(is_folder(folder)? && has_file(folder, "commondir")?)
}

/// A folder or a socket is made unseen, so it must not make anything pass for guarded.
fn has_file(folder: &Path, name: &str) -> io::Result<bool> {
    Ok(status(&folder.join(name))?.is_some_and(|it| it.is_file() || it.is_symlink()))
}

/// Whether a folder has settings that are found in another letter case, as `head` then would be.
fn ignores_case(folder: &Path) -> io::Result<bool> {
    let mut names = ["cOnFiG", "cOnFiG.wOrKtReE", "hOoKs", "cOmMoNdIr"].into_iter();
    names.try_fold(false, |found, name| Ok(found || status(&folder.join(name))?.is_some()))
}

fn any_in(folder: &Path, test: fn(&Path) -> io::Result<bool>) -> io::Result<bool> {
    if !is_folder(folder)? {
        return Ok(false);
    }
    fs::read_dir(folder)?.try_fold(false, |found, entry| Ok(found || test(&entry?.path())?))
}

fn is_folder(path: &Path) -> io::Result<bool> {
    Ok(status(path)?.is_some_and(|it| it.is_dir()))
}

/// A job can close a folder to us, so only what is surely missing counts as missing.
fn status(path: &Path) -> io::Result<Option<Metadata>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name))
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn aside(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().with_added_extension(settings::DISABLED)
}

fn allow_if(is_allowed: bool) -> Verdict {
    if is_allowed { Verdict::Allow } else { Verdict::Deny }
}
