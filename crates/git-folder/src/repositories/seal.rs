//! Makes a folder safe just before git could take it for a repository.

use std::{
    io::{self, Write},
    path::Path,
};

use ac_os::{confine::inner_path, metadata};
use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions},
};

use super::{COMMON_FOLDER, Repositories, aside, is_inner_link, is_worktree, parent, status};
use crate::{
    config,
    layout::{self, CONFIGS},
    settings,
    state::{self, PROGRAM_FILES},
};

impl Repositories<'_> {
    /// Seals a tree that is about to be moved to `place`, in a `.git`, and removes its links.
    pub fn seal_tree(&self, tree: &Path, place: &Path) -> io::Result<()> {
        let mut pending = vec![(tree.to_owned(), place.to_owned())];
        while let Some((folder, place)) = pending.pop() {
            let dir = self.open(&folder)?;
            for entry in dir.entries()? {
                let (name, kind) = entry.and_then(|it| Ok((it.file_name(), it.file_type()?)))?;
                if kind.is_dir() {
                    pending.push((folder.join(&name), place.join(name)));
                } else if !kind.is_file() {
                    dir.remove_file(name)?;
                }
            }
            if self.is_guarded_by_name(&place) {
                self.seal(&folder, &place)?;
            }
        }
        Ok(())
    }

    /// Each file that stays is written anew, since the job may have it open or linked.
    pub(super) fn seal(&self, folder: &Path, place: &Path) -> io::Result<()> {
        let dir = self.open(folder)?;
        let kind = |name: &str| status(&folder.join(name)).map(|it| Some(it?.file_type()));
        for name in CONFIGS.into_iter().chain(["commondir", "hooks"]) {
            let Some(kind) = kind(name)?.filter(|it| !it.is_dir()) else { continue };
            if name != "commondir" && renew_branch(&dir, name.as_ref())? {
                continue;
            } else if kind.is_file() && CONFIGS.contains(&name) {
                let text = settings::read_from(dir.open(name)?)?;
                let divided =
                    config::divide(&text, |key, value| self.scope.is_harmless(place, key, value));
                replace(&dir, name.as_ref(), &divided.kept)?;
                self.keep_for_job(&dir, &place.join(name), &divided.rest, true)?;
            } else if name == "commondir" && is_worktree(place) {
                replace(&dir, name.as_ref(), COMMON_FOLDER)?;
            } else {
                dir.rename(name, &dir, aside(name))?;
            }
        }
        for (part, name) in PROGRAM_FILES {
            if kind(part)?.is_some_and(|it| it.is_symlink()) {
                dir.rename(part, &dir, aside(part))?;
            }
            let file = Path::new(part).join(name);
            match status(&folder.join(&file))? {
                Some(it) if it.is_file() => {
                    let text = settings::read_from(dir.open(&file)?)?;
                    replace(&dir, &file, state::disarm(&file, text.as_bytes()))?;
                }
                Some(_) if !is_inner_link(&folder.join(&file)) => {
                    dir.rename(&file, &dir, aside(&file))?;
                }
                _ => {}
            }
        }
        if kind("hooks")?.is_none() {
            return Ok(());
        }
        for entry in dir.read_dir("hooks")?.collect::<io::Result<Vec<_>>>()? {
            let hook = Path::new("hooks").join(entry.file_name());
            let is_hook = layout::is_hook_name(&entry.file_name()) && !entry.file_type()?.is_dir();
            if is_hook && !is_inner_link(&folder.join(&hook)) && !renew_branch(&dir, &hook)? {
                dir.rename(&hook, &dir, aside(&hook))?;
                if self.has_mounts {
                    metadata::link(&dir, &hook, &inner_path(&aside(place.join(&hook))))?;
                }
            }
        }
        Ok(())
    }

    /// Keeps settings that were left out of a config for the job's git, and for the owner to read.
    ///
    /// `is_new` says that those of an earlier repository at this path are outdated.
    pub(super) fn keep_for_job(
        &self,
        dir: &Dir,
        config: &Path,
        rest: &str,
        is_new: bool,
    ) -> io::Result<()> {
        if let Some(job_settings) = self.job_settings {
            if is_new && config.ends_with("config") {
                job_settings.clear(parent(config))?;
            }
            job_settings.append(parent(config), rest)?;
        }
        if rest.is_empty() {
            return Ok(());
        }
        let name = aside(config.file_name().unwrap_or_default());
        let earlier = match dir.symlink_metadata(&name) {
            Ok(file) if file.is_file() => settings::read_from(dir.open(&name)?)?,
            _ => String::new(),
        };
        replace(dir, &name, earlier + rest)
    }

    /// Opens a folder without following a link out of the job's folders.
    pub(super) fn open(&self, folder: &Path) -> io::Result<Dir> {
        let mut tops =
            self.scope.roots.iter().chain(self.scope.checkout.iter().map(|it| &it.common));
        let found = tops.find_map(|top| Some((top, folder.strip_prefix(top).ok()?)));
        let (top, inside) = found.ok_or(io::ErrorKind::PermissionDenied)?;
        Dir::open_ambient_dir(top, ambient_authority())?.open_dir(Path::new(".").join(inside))
    }
}

/// Writes a file anew if it holds only what a branch does, and returns whether it does.
fn renew_branch(dir: &Dir, name: &Path) -> io::Result<bool> {
    if !dir.symlink_metadata(name)?.is_file() {
        return Ok(false);
    }
    let text = settings::read_from(dir.open(name)?)?;
    let is_branch = layout::is_object_id(text.as_bytes());
    if is_branch { replace(dir, name, text).map(|()| true) } else { Ok(false) }
}

fn replace(dir: &Dir, name: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let temporary = format!(".ac-agent-{}", hex::encode(ac_os::random::<8>()));
    let mut file = dir.open_with(&temporary, OpenOptions::new().write(true).create_new(true))?;
    let mut place = || {
        if let Some(old) = dir.symlink_metadata(name).ok().filter(|it| it.is_file()) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content.as_ref())?;
        dir.rename(&temporary, dir, name)
    };
    place().inspect_err(|_| drop(dir.remove_file(&temporary)))
}
