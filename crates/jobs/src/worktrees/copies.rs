//! Copies the owner's untracked files, such as `.env`, into a new worktree.

use std::{
    collections::BTreeMap,
    io,
    path::{Component, Path},
};

use ac_config::{Config, Folders};
use ac_git::Git;
use ac_journal::WorktreeSpec;
use ac_os::{blocking, describe};
use ac_sandbox::PathPolicy;
use cap_std::{ambient_authority, fs::Dir};

/// Each is an argument of git's for every diff. Packages are for the set-up command to install.
const MAX_FILES: usize = 1000;

#[derive(Default)]
pub(super) struct Copied {
    /// Each file's hash, by its path.
    pub hashes: BTreeMap<String, String>,
    pub notes: Vec<String>,
}

/// Copies what `[worktrees.NAME] copy` names: files, folders and patterns.
pub(super) async fn copy_all(
    config: &Config,
    folders: &Folders,
    spec: &WorktreeSpec,
) -> Result<Copied, String> {
    let mut copied = Copied::default();
    // With each file, whether the owner has named it. One that was only found may be skipped.
    let mut files = BTreeMap::new();
    for entry in config.worktrees.get(&spec.repo).into_iter().flat_map(|it| &it.copy) {
        let name = normalized(entry);
        if spec.checkout.join(&name).symlink_metadata().is_ok_and(|it| !it.is_dir()) {
            files.insert(name, true);
            continue;
        }
        let found = Git::new(&spec.checkout, None).untracked_files(&name).await;
        let found = found.map_err(|error| format!("cannot find {entry}: {}", describe(&error)))?;
        if found.is_empty() {
            copied.notes.push(format!("the repository has no untracked {entry} to copy"));
        }
        for name in found {
            files.entry(name).or_insert(false);
        }
        if files.len() > MAX_FILES {
            return Err(format!("with {entry}, there are over {MAX_FILES} files to copy"));
        }
    }
    if files.is_empty() {
        return Ok(copied);
    }
    let (config, folders, spec) = (config.clone(), folders.clone(), spec.clone());
    blocking(move || {
        let path_policy = PathPolicy::new(&config, &folders);
        for (name, is_named) in files {
            match copy(&path_policy, &spec.checkout, spec.path(), &name) {
                Ok(()) => copied.hashes.extend(hash(spec.path(), &name).map(|hash| (name, hash))),
                Err(error) if is_named && error.kind() != io::ErrorKind::NotFound => {
                    return Err(format!("cannot copy {name}: {error}"));
                }
                Err(error) => copied.notes.push(format!("{name} was not copied: {error}")),
            }
        }
        Ok(copied)
    })
    .await
}

pub(super) fn hash(tree: &Path, name: &str) -> Option<String> {
    let file = ac_os::files::open_regular(
        &Dir::open_ambient_dir(tree, ambient_authority()).ok()?,
        name.as_ref(),
    );
    Some(ac_blobs::blob_of(file.ok()?).ok()?.digest.to_string())
}

/// Copies a file from the checkout. It must be regular, since a job could plant a link.
fn copy(path_policy: &PathPolicy, from: &Path, to: &Path, name: &str) -> io::Result<()> {
    let name = Path::new(name);
    let authority = ambient_authority();
    let mut source = ac_os::files::open_regular(&Dir::open_ambient_dir(from, authority)?, name)?;
    if path_policy.hides(&ac_os::paths::real_path(&from.join(name))) {
        return Err(io::Error::other("it is hidden from jobs"));
    }
    let to = Dir::open_ambient_dir(to, authority)?;
    to.create_dir_all(Path::new(".").join(name).parent().unwrap_or(name))?;
    // The commit may have a link there, which would lead the content into a file that is published.
    let _ = to.remove_file(name);
    let mut copy = to.create(name)?;
    copy.set_permissions(source.metadata()?.permissions())?;
    io::copy(&mut source, &mut copy).map(drop)
}

/// A path as git writes it.
fn normalized(path: &str) -> String {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    parts.map(|part| part.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("/")
}
