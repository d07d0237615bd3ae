//! The `.gitignore` files that apply in one folder, read by handle.

use std::{ffi::OsStr, path::Path, sync::Arc};

use ac_git::is_checkout;
use ac_verb::{PathScope, paths::open_folder};
use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{open::RegularFile, text::Decoded};

/// A larger file is skipped, since its patterns would have to be compiled.
const MAX_FILE_BYTES: u64 = 256 << 10;

/// Ordered from the outermost to the innermost, which takes precedence.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<Gitignore>>);

impl Ignores {
    pub const FILE: &str = ".gitignore";

    /// Reads the files in the folders above, up to the top of the checkout or of the allowed path.
    pub fn above(path_scope: &PathScope, folder: &Path) -> Self {
        let steps = folder.ancestors().zip(folder.ancestors().skip(1));
        let steps = steps.take_while(|(inner, outer)| {
            !is_checkout(inner) && path_scope.allows(&outer.join(Self::FILE))
        });
        let outers: Vec<_> = steps.map(|(_, outer)| outer).collect();
        outers.into_iter().rfold(Self::default(), |ignores, path| match open_folder(path) {
            Ok(dir) => ignores.with_file_in(&dir, path),
            Err(_) => ignores,
        })
    }

    pub fn with_file_in(mut self, dir: &Dir, path: &Path) -> Self {
        self.0.extend(read(dir, path).map(Arc::new));
        self
    }

    pub fn is_ignored(&self, folder: &Path, name: &OsStr, is_dir: bool) -> bool {
        !self.0.is_empty() && {
            let path = folder.join(name);
            let mut verdicts = self.0.iter().rev().map(|file| file.matched(&path, is_dir));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        }
    }
}

fn read(dir: &Dir, path: &Path) -> Option<Gitignore> {
    let bytes =
        RegularFile::open_listed(dir, Ignores::FILE.as_ref()).ok()?.content(MAX_FILE_BYTES).ok()?;
    let mut builder = GitignoreBuilder::new(path);
    for line in Decoded::of(&bytes).ok()?.text.lines() {
        // Git also skips a line that is not a valid pattern.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok()
}
