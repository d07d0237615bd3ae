//! The `.gitignore` files that apply in one folder, read by handle.

use std::{ffi::OsStr, path::Path, sync::Arc};

use ac_git::is_checkout;
use ac_verb::{PathScope, paths::open_folder};
use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{open::Plain, text::Decoded};

/// A larger one is passed over, since its patterns are compiled.
const MAX_FILE_BYTES: u64 = 256 << 10;

/// From the outermost to the innermost, which has the last word.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<Gitignore>>);

impl Ignores {
    pub const FILE: &str = ".gitignore";

    /// Those in the folders above, as far as the checkout and the caller's reach go.
    pub fn above(path_scope: &PathScope, folder: &Path) -> Self {
        let steps = folder.ancestors().zip(folder.ancestors().skip(1));
        let steps = steps.take_while(|(inner, outer)| {
            !is_checkout(inner) && path_scope.allows(&outer.join(Self::FILE))
        });
        let outers: Vec<_> = steps.map(|(_, outer)| outer).collect();
        outers.into_iter().rfold(Self::default(), |ignores, path| match open_folder(path) {
            Ok(dir) => ignores.and_those_in(&dir, path),
            Err(_) => ignores,
        })
    }

    pub fn and_those_in(mut self, dir: &Dir, path: &Path) -> Self {
        self.0.extend(read(dir, path).map(Arc::new));
        self
    }

    pub fn cover(&self, folder: &Path, name: &OsStr, is_dir: bool) -> bool {
        !self.0.is_empty() && {
            let path = folder.join(name);
            let mut verdicts = self.0.iter().rev().map(|file| file.matched(&path, is_dir));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        }
    }
}

fn read(dir: &Dir, path: &Path) -> Option<Gitignore> {
    let bytes = Plain::listed(dir, Ignores::FILE.as_ref()).ok()?.content(MAX_FILE_BYTES).ok()?;
    let mut builder = GitignoreBuilder::new(path);
    for line in Decoded::of(&bytes).ok()?.text.lines() {
        // Git too passes over a line that is no pattern.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok()
}
