//! Makes the processes that check and then change the same folders take turns.
//!
//! Each path stands for a range of bytes in one lock file, inside its parent's range. So two
//! processes exclude each other if one's folder is in the other's, and seldom otherwise.

use std::{
    cmp::Reverse,
    fs::File,
    io,
    ops::Range,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

const BITS_PER_NAME: u32 = 6;
/// A path with more names has the range of its ancestor at this depth.
const MAX_NAMES: u32 = 10;
const WHOLE: Range<i64> = 0..1 << (BITS_PER_NAME * MAX_NAMES);

pub struct TreeLock {
    /// `None` if there is no folder to lock.
    file: Mutex<Option<File>>,
    /// In the order of their starts, which rules a deadlock out.
    ranges: Vec<Range<i64>>,
}

#[must_use]
pub struct TreeLockGuard<'a>(MutexGuard<'a, Option<File>>);

impl TreeLock {
    /// The folders are real paths.
    pub fn open(file: &Path, folders: impl IntoIterator<Item: AsRef<Path>>) -> io::Result<Self> {
        let mut ranges: Vec<_> = folders.into_iter().map(|it| range_of(it.as_ref())).collect();
        ranges.sort_by_key(|it| (it.start, Reverse(it.end)));
        ranges.dedup_by(|later, earlier| later.end <= earlier.end);
        let file = (!ranges.is_empty()).then(|| crate::files::open_lock(file)).transpose()?;
        Ok(Self { file: Mutex::new(file), ranges })
    }

    /// Waits until no other process or thread has any of the folders.
    pub fn lock(&self) -> io::Result<TreeLockGuard<'_>> {
        let guard = TreeLockGuard(self.file.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(file) = &*guard.0 {
            self.ranges.iter().try_for_each(|range| set_lock(file, range, true))?;
        }
        Ok(guard)
    }
}

impl Drop for TreeLockGuard<'_> {
    fn drop(&mut self) {
        if let Some(file) = &*self.0 {
            let _ = set_lock(file, &WHOLE, false);
        }
    }
}

/// Other versions of this program may run beside this one, so the hash must never change.
fn range_of(path: &Path) -> Range<i64> {
    path.iter().skip(1).take(MAX_NAMES as usize).fold(WHOLE, |parent, name| {
        let bytes = name.as_encoded_bytes().iter();
        let hash = bytes.fold(0, |hash: u32, &it| (hash ^ u32::from(it)).wrapping_mul(0x9e37_79b1));
        let len = (parent.end - parent.start) >> BITS_PER_NAME;
        let start = parent.start + len * i64::from(hash >> (u32::BITS - BITS_PER_NAME));
        start..start + len
    })
}

/// Only Linux has a broker to take turns with.
fn set_lock(file: &File, range: &Range<i64>, is_locked: bool) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => crate::linux::confine::set_range_lock(file, range, is_locked),
        _ => {
            let _ = (file, range, is_locked);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_range_lies_in_its_parents_and_apart_from_its_neighbours() {
        let deep = Path::new("/home/a/b/c/d/e/f/g/h/i/j/k");
        for (path, parent) in deep.ancestors().zip(deep.ancestors().skip(1)) {
            let [inner, outer] = [path, parent].map(range_of);
            assert!(outer.start <= inner.start && inner.end <= outer.end && !inner.is_empty());
        }
        let [one, other] = ["/home/a/one", "/home/a/other"].map(|it| range_of(it.as_ref()));
        assert!(one.end <= other.start || other.end <= one.start);
    }
}
