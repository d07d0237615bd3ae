//! Brings back a job's new objects, if each has the content that its name promises.
//!
//! No object of the owner's is replaced or deleted.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use flate2::read::ZlibDecoder;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::layer::Layer;
use crate::{Scope, git::Git};

const SHA1_DIGITS: usize = 40;
/// A small file can inflate to any size.
const MAX_OBJECT_BYTES: u64 = 64 << 30;

/// Returns how many files were left out as damaged.
pub fn import(scope: &Scope, git_dir: &Layer, scratch: &Path) -> io::Result<usize> {
    let mut damaged = 0;
    for (parts, file) in new_files(&git_dir.below("objects".as_ref())) {
        let is_sound = match &parts[..] {
            [pack, name] if pack == "pack" && name.ends_with(".pack") && !name.starts_with('.') => {
                import_pack(scope, git_dir, &file, scratch)?
            }
            [start, rest] if start.len() == 2 && !rest.starts_with("tmp") => {
                let content = File::open(&file.upper).map(ZlibDecoder::new);
                import_if(has_digest(content, &format!("{start}{rest}")), &file)?
            }
            _ => true,
        };
        damaged += usize::from(!is_sound);
    }
    Ok(damaged + import_lfs(&git_dir.below("lfs/objects".as_ref()))?)
}

/// Copies the sound objects of one LFS store that another lacks.
pub fn copy_lfs_objects(from: &Path, to: &Path) -> io::Result<()> {
    import_lfs(&Layer { upper: from.into(), real: to.into() }).map(drop)
}

fn import_lfs(store: &Layer) -> io::Result<usize> {
    let mut damaged = 0;
    for (parts, file) in new_files(store) {
        if let [a, b, name] = &parts[..]
            && name.starts_with(&format!("{a}{b}"))
        {
            damaged += usize::from(!import_if(has_digest(File::open(&file.upper), name), &file)?);
        }
    }
    Ok(damaged)
}

/// The plain files that only the upper layer has, each with the parts of its path.
fn new_files(layer: &Layer) -> impl Iterator<Item = (Vec<String>, Layer)> {
    let entries = WalkDir::new(&layer.upper).follow_root_links(false).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
        let path = entry.path().strip_prefix(&layer.upper).ok()?;
        let parts = path.iter().map(|part| part.to_string_lossy().into()).collect();
        Some((parts, layer.below(path))).filter(|(_, file)| !file.real.exists())
    })
}

/// The job's own index of the pack is not trusted, so git makes a new one.
fn import_pack(scope: &Scope, git_dir: &Layer, pack: &Layer, scratch: &Path) -> io::Result<bool> {
    let index = scratch.join("pack.idx");
    let _ = fs::remove_file(&index);
    let args = ["index-pack".as_ref(), "-o".as_ref(), &*index, &pack.upper];
    if Git::new(scope, &git_dir.real).run(&args).is_err() {
        return Ok(false);
    }
    // A pack counts only once its index is there.
    for (ending, from) in [("promisor", None), ("pack", None), ("idx", Some(index))] {
        let upper = from.unwrap_or_else(|| pack.upper.with_extension(ending));
        import_if(upper.is_file(), &Layer { upper, real: pack.real.with_extension(ending) })?;
    }
    Ok(true)
}

fn import_if(is_sound: bool, file: &Layer) -> io::Result<bool> {
    let Some(folder) = file.real.parent().filter(|_| is_sound) else { return Ok(false) };
    fs::create_dir_all(folder)?;
    // Git removes files of this name that a crash has left.
    let mut copy = tempfile::Builder::new().prefix("tmp_obj_").tempfile_in(folder)?;
    io::copy(&mut File::open(&file.upper)?, &mut copy)?;
    // As git does, a pack is synced and a loose object is not.
    if folder.ends_with("pack") {
        copy.as_file().sync_data()?;
    }
    copy.as_file().set_permissions(fs::metadata(&file.upper)?.permissions())?;
    copy.persist(&file.real)?;
    Ok(true)
}

fn has_digest(content: io::Result<impl Read>, name: &str) -> bool {
    let digest = content.and_then(|content| match name.len() {
        SHA1_DIGITS => digest::<Sha1>(content),
        _ => digest::<Sha256>(content),
    });
    digest.is_ok_and(|digest| digest == name)
}

fn digest<D: Digest>(content: impl Read) -> io::Result<String> {
    let mut reader = BufReader::new(content.take(MAX_OBJECT_BYTES));
    let mut digest = D::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        digest.update(chunk);
        let len = chunk.len();
        reader.consume(len);
    }
    Ok(hex::encode(digest.finalize()))
}
