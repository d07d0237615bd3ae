//! Reaches a path inside an open folder, one name at a time and through no link.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    path::{Component, Path},
};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};

/// Opens the folder that holds a path, and gives the path's last name. With `create`, it makes the
/// folders that are missing.
pub fn open_parent<'a>(root: &Dir, path: &'a Path, create: bool) -> io::Result<(Dir, &'a OsStr)> {
    let name = |part| match part {
        Component::Normal(name) => Ok(name),
        _ => Err(io::Error::other("the path leads outside its folder")),
    };
    let mut names = path.components().map(name).collect::<io::Result<Vec<_>>>()?;
    let last = names.pop().ok_or(io::ErrorKind::InvalidInput)?;
    let mut dir = root.try_clone()?;
    for name in names {
        dir = enter(&dir, name, create)?;
    }
    Ok((dir, last))
}

/// Opens a folder in a folder. With `create`, it makes one that is missing.
pub fn enter(dir: &Dir, name: &OsStr, create: bool) -> io::Result<Dir> {
    if create
        && let Err(error) = dir.create_dir(name)
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    dir.open_dir_nofollow(name).map_err(|error| match dir.symlink_metadata(name) {
        Ok(found) if found.is_symlink() => {
            io::Error::other(format!("{} is a link, and links are not followed", name.display()))
        }
        _ => error,
    })
}

/// Opens a plain file for reading. It does not block on a pipe.
pub fn open_file(root: &Dir, path: &Path) -> io::Result<File> {
    let (dir, name) = open_parent(root, path, false)?;
    let mut options = OpenOptions::new();
    let file = dir.open_with(name, options.read(true).follow(FollowSymlinks::No).nonblock(true))?;
    if file.metadata()?.is_file() {
        Ok(file.into_std())
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}
