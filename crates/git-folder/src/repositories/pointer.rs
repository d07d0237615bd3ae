//! Where a `.git` file may lead.
//!
//! A job can later move the file, or put a link in the place of any folder outside a `.git`. So
//! the path must lead to a guarded folder whatever happens to those.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use ac_os::confine::{INNER_ROOT, inner_path};

use super::{Repositories, parent};
use crate::{import::INCOMING, layout, settings::DISABLED};

const PREFIX: &str = "gitdir: ";

impl Repositories<'_> {
    /// What a `.git` file may hold in the place of some content.
    pub(super) fn pointer(&self, file: &Path, content: &[u8]) -> io::Result<Vec<u8>> {
        let Some(written) = content.strip_prefix(PREFIX.as_bytes()) else {
            return Ok(content.into());
        };
        let refused = || io::Error::from(io::ErrorKind::PermissionDenied);
        let written = str::from_utf8(written).map_err(|_| refused())?;
        let written = Path::new(written.trim_end_matches(['\n', '\r']));
        let target = layout::normalize(&parent(file).join(written));
        let allowed = match self.lasting_path(parent(file), &target, written.is_absolute()) {
            Some(path) => path,
            // It works for the job. The owner's git finds no repository there.
            None if self.has_mounts && !self.scope.is_old(file) => {
                inner_path(&Path::new("/").join(target.strip_prefix(INNER_ROOT).unwrap_or(&target)))
            }
            None => return Err(refused()),
        };
        let allowed = allowed.to_str().filter(|it| !it.contains(char::is_control));
        Ok(format!("{PREFIX}{}\n", allowed.ok_or_else(refused)?).into())
    }

    /// A path to a guarded folder that passes through no folder which a job can replace.
    fn lasting_path(&self, start: &Path, target: &Path, is_absolute: bool) -> Option<PathBuf> {
        let top = self.top(target).filter(|_| self.is_guarded_by_name(target))?;
        let inside = target.strip_prefix(top).ok()?;
        let is_unchecked =
            |it: &Path| it.extension().is_some_and(|it| it == DISABLED || it == INCOMING);
        if inside.ancestors().any(is_unchecked) {
            return None;
        }
        let is_above = top.ends_with(".git") && self.scope.contains(top);
        match start.strip_prefix(parent(top)).ok().filter(|_| is_above) {
            Some(below) if !is_absolute || !self.is_common(top) => {
                let up = below.components().map(|_| Component::ParentDir);
                Some(up.chain(Path::new(".git").components()).chain(inside.components()).collect())
            }
            _ => self.is_common(top).then(|| target.into()),
        }
    }
}
