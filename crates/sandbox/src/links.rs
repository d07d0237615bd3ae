//! Breaks hard links that lead out of the sandbox.
//!
//! The kernel checks a write by the path that it uses, so a job could change a file outside through
//! a hard link inside. A confined job cannot create such a link, but may find one.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};

/// Past this, copying would fill a disk rather than tidy a checkout.
const MAX_COPIED_BYTES: u64 = 4 << 30;
const MAX_DEPTH: usize = 256;

struct LinkedFile {
    /// How many of its links have not been found.
    elsewhere: u64,
    bytes: u64,
    /// The links that were found, each as the index of a root and a path below it.
    names: Vec<(usize, PathBuf)>,
}

#[derive(Default)]
struct LinkCounts(HashMap<[u64; 2], LinkedFile>);

/// Replaces each file in the folders that has a hard link outside them with a copy, and returns
/// their paths.
///
/// Links to `caches` are kept: package managers make them, and the job can write there anyway.
pub fn detach(folders: &[PathBuf], caches: &Path) -> io::Result<Vec<PathBuf>> {
    // A folder within another would have its names counted twice.
    let is_outermost = |(index, folder): &(usize, &PathBuf)| {
        !folders
            .iter()
            .enumerate()
            .any(|(at, other)| folder.starts_with(other) && (other != *folder || at < *index))
    };
    let folders: Vec<_> = folders
        .iter()
        .enumerate()
        .filter(is_outermost)
        .map(|it| it.1)
        .filter(|it| it.is_dir())
        .collect();
    // Another job may be at work in them, so nothing here follows a link out.
    let open = |folder: &Path| Dir::open_ambient_dir(folder, ambient_authority());
    let roots = folders.iter().map(|folder| open(folder)).collect::<io::Result<Vec<_>>>()?;
    let mut counts = LinkCounts::default();
    for (number, root) in roots.iter().enumerate() {
        counts.count(root, Some(number), &mut PathBuf::new())?;
    }
    if counts.0.values().any(|file| file.elsewhere > 0) {
        counts.count(&open(caches)?, None, &mut PathBuf::new())?;
    }
    let shared: Vec<_> = counts.0.into_values().filter(|file| file.elsewhere > 0).collect();
    if shared.iter().map(|file| file.bytes * file.names.len() as u64).sum::<u64>()
        > MAX_COPIED_BYTES
    {
        let (root, name) = &shared[0].names[0];
        let example = folders[*root].join(name);
        let message = format!(
            "over 4 GiB of its files, such as {}, are hard links to files outside it",
            example.display()
        );
        return Err(io::Error::other(message));
    }
    let copy = |(root, name): (usize, PathBuf)| {
        let path = folders[root].join(&name);
        match replace_with_copy(&roots[root], &name) {
            Ok(()) => Ok(path),
            Err(error) => Err(io::Error::other(format!(
                "{} is a hard link to a file outside, and cannot be copied: {error}",
                path.display()
            ))),
        }
    };
    shared.into_iter().flat_map(|file| file.names).map(copy).collect()
}

impl LinkCounts {
    /// Counts the links below a folder. With no `root`, it counts only further links of known
    /// files.
    fn count(&mut self, dir: &Dir, root: Option<usize>, path: &mut PathBuf) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "{:.200}… in it is more than {MAX_DEPTH} folders deep; delete it on the machine",
                path.to_string_lossy()
            )));
        }
        for entry in dir.entries()? {
            let entry = entry?;
            let metadata = match entry.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                metadata => metadata?,
            };
            if metadata.is_dir() {
                path.push(entry.file_name());
                match entry.open_dir().and_then(|below| self.count(&below, root, path)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound || root.is_none() => {}
                    // The job cannot enter another user's closed folder either.
                    Err(error)
                        if error.kind() == io::ErrorKind::PermissionDenied
                            && !ac_os::confine::is_own(&metadata) => {}
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        return Err(io::Error::other(format!(
                            "{} in it cannot be searched for hard links: {error}; `chmod u+rwx` it on the machine",
                            path.display()
                        )));
                    }
                    counted => counted?,
                }
                path.pop();
            } else if let Some((id, names)) = ac_os::confine::hard_links(&metadata)
                && (root.is_some() || self.0.contains_key(&id))
            {
                let file = self.0.entry(id).or_insert(LinkedFile {
                    elsewhere: names,
                    bytes: metadata.len(),
                    names: Vec::new(),
                });
                file.elsewhere = file.elsewhere.saturating_sub(1);
                file.names.extend(root.map(|root| (root, path.join(entry.file_name()))));
            }
        }
        Ok(())
    }
}

/// Keeps the content, the mode and the time, so that neither git nor a build sees a change.
fn replace_with_copy(root: &Dir, name: &Path) -> io::Result<()> {
    let temporary = name.with_file_name(format!(".ac-agent-{}", hex::encode(ac_os::random::<8>())));
    let replace = || {
        let mut original = ac_os::files::open_regular(root, name)?.into_std();
        let mut copy = root.create(&temporary)?.into_std();
        io::copy(&mut original, &mut copy)?;
        let metadata = original.metadata()?;
        copy.set_permissions(metadata.permissions())?;
        copy.set_modified(metadata.modified()?)?;
        root.rename(&temporary, root, name)
    };
    replace().inspect_err(|_| drop(root.remove_file(&temporary)))
}
