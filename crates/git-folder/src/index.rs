//! Checks the paths in an index. Git checks a path when it adds one, and not when it reads the file.
//!
//! Only what git would write is accepted, so that git cannot read other paths from the same bytes.

use std::{fs, io, path::Path};

use crate::{Scope, layout, settings, state};

/// What is said of an index that is not safe.
pub const FAULT: &str = "is damaged, or has paths outside the working tree";
const HEADER_BYTES: usize = 12;
/// An entry's times, mode and size, which come before its object's id.
const STATUS_BYTES: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;
/// The bits of an entry's flags that hold its path's length. A longer path has them all set.
const LENGTH_BITS: u16 = 0xfff;
/// The extension that says where the entries end, which git looks for just before the checksum.
const END_MARK_BYTES: usize = 32;
/// For the file, and for its paths together, which version 4 compresses. Two million files fit.
const MAX_BYTES: usize = 256 << 20;
pub const SHA1_BYTES: usize = 20;
const SHA256_BYTES: usize = 32;

#[derive(Clone, Copy)]
struct Reader<'a> {
    rest: &'a [u8],
}

/// Whether git reads entries from a file of this name in a git folder.
pub fn is_index(name: &Path) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    name == "index" || name.starts_with("sharedindex.") && !name.ends_with(settings::DISABLED)
}

/// The length of a repository's object ids.
pub fn id_bytes(git_dir: &Path) -> usize {
    let common = layout::follow(&git_dir.join("commondir")).unwrap_or_else(|| git_dir.into());
    match settings::values(&common.join("config"), "objectformat").last().as_deref() {
        Some(format) if format.starts_with("sha256") => SHA256_BYTES,
        _ => SHA1_BYTES,
    }
}

/// If an index in a folder has changed and is not safe, sets all the changed ones aside, since one can
/// be a part of another. Returns whether it has. `git_dir` is the repository that they are for.
pub fn disable_unsafe(scope: &Scope, folder: &Path, git_dir: &Path) -> io::Result<bool> {
    // A job can make a folder that cannot be listed, and whose files git still reads.
    if scope.has_changed(folder) {
        let _ = ac_os::metadata::allow_owner(folder);
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let indexes = entries.filter(|it| is_index(it.file_name().as_ref())).map(|it| it.path());
    let changed: Vec<_> = indexes.filter(|it| state::is_changed_file(scope, it)).collect();
    let id_bytes = id_bytes(git_dir);
    let is_sound = |path: &Path| {
        path.metadata().is_ok_and(|it| it.len() <= MAX_BYTES as u64)
            && fs::read(path).is_ok_and(|content| is_safe(&content, id_bytes))
    };
    if changed.iter().all(|it| is_sound(it)) {
        return Ok(false);
    }
    for path in changed {
        let aside = path.with_added_extension(settings::DISABLED);
        ac_os::files::remove_tree(&aside)?;
        fs::rename(path, aside)?;
    }
    Ok(true)
}

/// Whether a file is an index whose paths all stay in the working tree and out of `.git`.
pub fn is_safe(content: &[u8], id_bytes: usize) -> bool {
    check(content, id_bytes).is_some()
}

fn check(content: &[u8], id_bytes: usize) -> Option<()> {
    let content = content.get(..content.len().checked_sub(id_bytes)?)?;
    let mut reader = Reader { rest: content.strip_prefix(b"DIRC")? };
    let version = reader.number().filter(|it| (2..=4).contains(it))?;
    let mut total = reader.number()?;
    let mut room = MAX_BYTES;
    reader.check_entries(total, version, id_bytes, &mut room)?;
    let mut room = MAX_BYTES;
    let tail = content.len().checked_sub(END_MARK_BYTES).map_or(&[][..], |at| &content[at..]);
    if let Some(rest) = tail.strip_prefix(b"EOIE\0\0\0\x18") {
        require(Reader { rest }.number()? == content.len() - reader.rest.len())?;
    }
    while !reader.rest.is_empty() {
        let (name, len) = (reader.take(4)?, reader.number()?);
        let mut extension = Reader { rest: reader.take(len)? };
        // With this table git reads the entries in blocks, from wherever it says that they begin.
        if name == b"IEOT" {
            extension.number()?;
            while !extension.rest.is_empty() {
                let (offset, count) = (extension.number()?, extension.number()?);
                let rest = content.get(offset..).filter(|_| offset >= HEADER_BYTES)?;
                total = total.checked_sub(count)?;
                Reader { rest }.check_entries(count, version, id_bytes, &mut room)?;
            }
        }
    }
    Some(())
}

impl<'a> Reader<'a> {
    fn check_entries(
        &mut self,
        count: usize,
        version: usize,
        id_bytes: usize,
        room: &mut usize,
    ) -> Option<()> {
        let mut path = Vec::new();
        for number in 0..count {
            let before = self.rest.len();
            self.take(STATUS_BYTES + id_bytes)?;
            let flags = u16::from_be_bytes(self.take(2)?.try_into().ok()?);
            self.take(if flags & HAS_MORE_FLAGS == 0 { 0 } else { 2 })?;
            // In version 4 a path begins with the one before it, less some of that one's end.
            let dropped = if version == 4 { self.varint()? } else { path.len() };
            path.truncate(if number == 0 { 0 } else { path.len().checked_sub(dropped)? });
            path.extend(self.take(self.rest.iter().position(|&byte| byte == 0)?)?);
            self.take(if version == 4 { 1 } else { 8 - (before - self.rest.len()) % 8 })?;
            require(usize::from(flags & LENGTH_BITS) == path.len().min(LENGTH_BITS.into()))?;
            *room = room.checked_sub(path.len())?;
            require(layout::is_plain((*String::from_utf8_lossy(&path)).as_ref()))?;
        }
        Some(())
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn number(&mut self) -> Option<usize> {
        u32::from_be_bytes(self.take(4)?.try_into().ok()?).try_into().ok()
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let byte = *self.rest.split_off_first()?;
            value |= usize::from(byte & 0x7f);
            if byte < 0x80 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

#[cfg(any(test, fuzzing))]
pub fn with_path(path: &str) -> Vec<u8> {
    let mut entry = vec![0; STATUS_BYTES + SHA1_BYTES];
    entry.extend((path.len() as u16).to_be_bytes().into_iter().chain(path.bytes()));
    entry.resize((entry.len() + 1).next_multiple_of(8), 0);
    [b"DIRC\0\0\0\x02\0\0\0\x01", &*entry, &[0; SHA1_BYTES]].concat()
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    #[test]
    fn a_path_may_not_leave_the_working_tree_or_enter_a_git_folder() {
        for path in ["a", "src/.github/x..y", "ab", "café/"] {
            assert!(is_safe(&with_path(path), SHA1_BYTES), "{path}");
        }
        for path in ["../a", "/a", "a/../../b", ".git/hooks/a", "a/.GIT/config", "a\0b"] {
            assert!(!is_safe(&with_path(path), SHA1_BYTES), "{path}");
        }
    }

    #[test]
    fn entries_that_only_the_offset_table_leads_to_are_checked() {
        let without_checksum = |index: Vec<u8>| index[..index.len() - SHA1_BYTES].to_vec();
        let extension =
            |name: &[u8], data: &[u8]| [name, &(data.len() as u32).to_be_bytes(), data].concat();
        for (path, expected) in [("b", true), ("../b", false)] {
            let start = without_checksum(with_path("a"));
            let hidden = &without_checksum(with_path(path))[HEADER_BYTES..];
            let table = [1, start.len() as u32 + 8, 1].map(u32::to_be_bytes).concat();
            let end = [extension(b"XXXX", hidden), extension(b"IEOT", &table), vec![0; SHA1_BYTES]];
            assert_eq!(is_safe(&[start, end.concat()].concat(), SHA1_BYTES), expected);
        }
    }

    #[test]
    fn every_kind_that_git_writes_is_accepted() {
        let script = r#"git init -q --object-format=$0; mkdir -p one/two
            touch one/two/a one/two/b one/c "$(printf %0200d 1)" d; git add .; touch e; git add -N e
            git -c index.threads=3 update-index $1"#;
        let kinds = ["--index-version=3", "--index-version=4", "--split-index"];
        for (format, kind) in ["sha1", "sha256"].into_iter().flat_map(|it| kinds.map(|k| (it, k))) {
            let folder = tempfile::tempdir().unwrap();
            let mut shell = Command::new("sh");
            shell.args(["-ec", script, format, kind]).current_dir(&folder).env_clear();
            assert!(
                shell.env("PATH", std::env::var_os("PATH").unwrap()).status().unwrap().success()
            );
            let git_dir = folder.path().join(".git");
            let names = git_dir.read_dir().unwrap().map(|it| it.unwrap().file_name());
            let indexes: Vec<_> = names.filter(|it| is_index(it.as_ref())).collect();
            assert!(!indexes.is_empty());
            for name in indexes {
                let content = fs::read(git_dir.join(name)).unwrap();
                assert!(is_safe(&content, id_bytes(&git_dir)), "{format} {kind}");
            }
        }
    }
}
