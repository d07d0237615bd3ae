//! Translates rules to a Landlock ruleset. Landlock can only allow, so a path is hidden by allowing
//! all of its siblings.

use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use crate::confine::Rules;

/// The rest of `/dev` has the user's terminals, cameras and shared memory.
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

struct Builder {
    ruleset: RulesetCreated,
    abi: ABI,
}

pub fn ruleset(rules: &Rules, covers_socket_paths: bool) -> io::Result<OwnedFd> {
    let abi = if covers_socket_paths { ABI::V9 } else { ABI::V6 };
    let all = AccessFs::from_all(abi);
    let read = AccessFs::from_read(abi);
    let ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all);
    let ruleset = ruleset
        .and_then(|it| it.scope(Scope::from_all(abi))?.create())
        .map_err(io::Error::other)?;
    let mut builder = Builder { ruleset, abi };

    // A folder above a hidden one can be listed only if every folder can, so names are not hidden.
    builder.allow(Path::new("/"), AccessFs::ReadDir.into())?;
    let hidden: BTreeSet<&Path> =
        rules.hidden.iter().map(PathBuf::as_path).chain([Path::new("/dev")]).collect();
    let above: BTreeSet<&Path> = hidden.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    for folder in above.iter().filter(|folder| !folder.ancestors().any(|it| hidden.contains(it))) {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !hidden.contains(&*path) && !above.contains(&*path) {
                builder.allow(&path, read)?;
            }
        }
    }
    rules.readable.iter().try_for_each(|path| builder.allow(path, read))?;
    let writable = rules.writable.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new));
    for path in writable {
        builder.allow(path, all & !(AccessFs::MakeBlock | AccessFs::MakeChar))?;
    }
    Option::from(builder.ruleset).ok_or_else(|| io::ErrorKind::Unsupported.into())
}

impl Builder {
    /// Allows access below a path. It skips a missing path, and one with a symbolic link, which
    /// another job may just have planted.
    fn allow(&mut self, path: &Path, mut access: BitFlags<AccessFs>) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let Ok(file) =
            rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        else {
            return Ok(());
        };
        if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != FileType::Directory {
            access &= AccessFs::from_file(self.abi);
        }
        (&mut self.ruleset)
            .add_rule(PathBeneath::new(file, access))
            .map(drop)
            .map_err(io::Error::other)
    }
}
