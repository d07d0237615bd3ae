//! Translates rules to a Landlock ruleset.
//!
//! The kernel lets the command change only its private folders. The broker makes each change to the
//! owner's, since Landlock cannot leave out a part of a folder that it allows.

use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    ptr,
};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use crate::confine::{Access, Rules};

/// From Linux 6.2, Landlock covers truncating a file.
const OLDEST_ABI: i64 = 3;
/// From Linux 6.12, it keeps signals and abstract sockets inside the sandbox.
pub const SCOPES_ABI: i64 = 6;
/// From Linux 7.1, it covers sockets that have a path.
pub const SOCKET_PATH_ABI: i64 = 9;
/// The rest of `/dev` has the user's terminals, cameras and shared memory.
const DEVICES: [&str; 6] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

struct Builder {
    ruleset: RulesetCreated,
    abi: ABI,
}

pub fn check() -> io::Result<()> {
    match abi() {
        OLDEST_ABI.. => Ok(()),
        1.. => Err(io::Error::other("it needs Linux 6.2 or later")),
        _ => Err(io::Error::other("it is not enabled in this kernel")),
    }
}

pub fn for_command(rules: &Rules, terminal: Option<OwnedFd>) -> io::Result<OwnedFd> {
    let mut builder = Builder::new()?;
    let (read, all) = (builder.reading(), builder.everything());
    // The broker opens the files in there, but not those of other programs.
    builder.allow(Path::new("/proc"), AccessFs::ReadDir.into())?;
    DEVICES.iter().try_for_each(|path| builder.allow(path.as_ref(), all))?;
    terminal.iter().try_for_each(|terminal| builder.allow_open(terminal, all))?;
    // For `/dev/stdout`, when that is a file or a terminal. A pipe needs no rule, and takes none.
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let _ = builder.allow_open(stream, AccessFs::WriteFile | AccessFs::Truncate);
    }
    let hidden = rules.paths.iter().filter(|(_, access)| **access == Access::Hidden);
    let above_hidden = hidden.flat_map(|(path, _)| path.ancestors().skip(1)).collect();
    for (path, access) in &rules.paths {
        match access {
            Access::Private(_) => builder.allow(path, all)?,
            Access::Read => builder.allow_around(rules, path, &above_hidden, read)?,
            Access::Write => {
                builder.allow_around(rules, path, &above_hidden, read | AccessFs::MakeSock)?;
            }
            _ => {}
        }
    }
    builder.finish()
}

pub fn restrict_thread(readable: &[PathBuf], writable: &[PathBuf]) -> io::Result<()> {
    if check().is_err() {
        return Ok(());
    }
    let mut builder = Builder::new()?;
    let (read, all) = (builder.reading(), builder.everything());
    readable.iter().try_for_each(|path| builder.allow(path, read))?;
    let mut writable = writable.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new));
    writable.try_for_each(|path| builder.allow(path, all))?;
    rustix::thread::set_no_new_privs(true)?;
    restrict_self(&builder.finish()?)
}

#[expect(unsafe_code, reason = "rustix has no Landlock")]
pub fn restrict_self(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: it takes a descriptor and flags.
    super::check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

/// The kernel's version of Landlock. A debug build lowers it to `AC_AGENT_LANDLOCK_ABI`.
#[expect(unsafe_code, reason = "the landlock crate keeps this to itself")]
pub fn abi() -> i64 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag it reads no memory.
    let kernel = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, VERSION)
    };
    let lowered = std::env::var("AC_AGENT_LANDLOCK_ABI").ok().filter(|_| cfg!(debug_assertions));
    lowered.and_then(|abi| abi.parse().ok()).map_or(kernel, |abi| kernel.min(abi))
}

impl Builder {
    fn new() -> io::Result<Self> {
        let abi = match abi() {
            SOCKET_PATH_ABI.. => ABI::V9,
            SCOPES_ABI.. => ABI::V6,
            _ => ABI::V3,
        };
        let create = || {
            let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            let ruleset = strict.handle_access(AccessFs::from_all(abi))?;
            match Scope::from_all(abi) {
                scopes if scopes.is_empty() => ruleset.create(),
                scopes => ruleset.scope(scopes)?.create(),
            }
        };
        Ok(Self { ruleset: create().map_err(io::Error::other)?, abi })
    }

    fn reading(&self) -> BitFlags<AccessFs> {
        AccessFs::from_read(self.abi)
    }

    fn everything(&self) -> BitFlags<AccessFs> {
        AccessFs::from_all(self.abi) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
    }

    /// Allows a path without what is hidden in it. Landlock can only allow, so that means allowing
    /// each sibling of a hidden path.
    fn allow_around(
        &mut self,
        rules: &Rules,
        path: &Path,
        above_hidden: &BTreeSet<&Path>,
        access: BitFlags<AccessFs>,
    ) -> io::Result<()> {
        if !above_hidden.contains(path) {
            return self.allow(path, access);
        }
        self.allow(path, AccessFs::ReadDir.into())?;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if !rules.paths.contains_key(&entry.path()) {
                self.allow_around(rules, &entry.path(), above_hidden, access)?;
            }
        }
        Ok(())
    }

    /// Allows access below a path. It skips a missing path, and one with a symbolic link, which
    /// another job may just have planted.
    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let file = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        file.map_or(Ok(()), |file| self.allow_open(file, access))
    }

    fn allow_open(&mut self, file: impl AsFd, mut access: BitFlags<AccessFs>) -> io::Result<()> {
        if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
            access &= AccessFs::from_file(self.abi);
        }
        if access.is_empty() {
            return Ok(());
        }
        let added = (&mut self.ruleset).add_rule(PathBeneath::new(file, access));
        added.map(drop).map_err(io::Error::other)
    }

    fn finish(self) -> io::Result<OwnedFd> {
        Option::from(self.ruleset).ok_or_else(|| io::ErrorKind::Unsupported.into())
    }
}
