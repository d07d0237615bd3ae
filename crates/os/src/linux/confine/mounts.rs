//! Builds a command's view of the files, in a new mount namespace.
//!
//! Jobs can write some of the folders involved. So no link is followed, and each mount is made
//! between two descriptors.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Write},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags},
    io::Errno,
    mount::{
        self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
        OpenTreeFlags, UnmountFlags,
    },
};

use super::{check, context, name_of};
use crate::confine::{Access, Backend, INNER_ROOT, Rules};

const DEVICES: [&str; 6] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    (INNER_ROOT, "/"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
];
/// Root can write these with no capability, and they act on the whole machine.
const KERNEL_CONTROLS: [&str; 6] = ["acpi", "bus", "fs", "irq", "sys", "sysrq-trigger"];
/// An empty file that nobody may open, which covers each hidden file.
const COVER: &str = "dev/.hidden";

struct View<'a> {
    rules: &'a Rules,
    root: OwnedFd,
}

/// Makes a root with the kernel's folders, which every command has.
pub fn new_root() -> io::Result<OwnedFd> {
    // Working the rules out can make the machine mount a folder on demand, which must arrive here too.
    let following = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount::mount_change("/", following).map_err(context("mounts are not allowed"))?;
    let rules = &Rules::new(Backend::Namespaces, PathBuf::new());
    let view = View { rules, root: new_file_system("tmpfs", &[("mode", "755")])? };
    // This process keeps its old root, so the machine's paths still lead where they did.
    mount::move_mount(&view.root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    view.add_kernel_folders().map(|()| view.root)
}

/// Adds the rules' paths to a [new root](new_root), and makes it this process's.
pub fn enter(root: OwnedFd, rules: &Rules) -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let view = View { rules, root };
    let mut covers = Vec::new();
    for (path, access) in &rules.paths {
        let cover = view.add(path, access);
        covers.extend(cover.map_err(cannot_mount(path))?);
    }
    // Last, since the mount points inside them had to be made first.
    covers.iter().chain([&view.root]).try_for_each(|it| make_read_only(it, false))?;
    rustix::process::fchdir(&view.root)?;
    rustix::process::pivot_root(".", ".").map_err(context("the root cannot be changed"))?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    // An overlay keeps what it has found at a path for as long as that is open.
    rules.pinned.iter().flat_map(|path| open(CWD, path)).for_each(std::mem::forget);
    Ok(())
}

impl View<'_> {
    fn add_kernel_folders(&self) -> io::Result<()> {
        let proc = new_file_system("proc", &[]).map_err(context("/proc cannot be mounted"))?;
        self.attach(&proc, "/proc".as_ref())?;
        if rustix::process::geteuid().is_root() {
            for name in KERNEL_CONTROLS {
                let Ok(control) = open(&proc, name.as_ref()) else { continue };
                self.attach(&bind_read_only(&control)?, &Path::new("/proc").join(name))?;
            }
        }
        for path in DEVICES.map(Path::new) {
            // Read-only keeps root from changing the node itself. The device can still be written.
            let Ok(device) = open(CWD, path) else { continue };
            self.attach(&bind_read_only(&device)?, path)?;
        }
        let terminals = new_file_system("devpts", &[("mode", "620"), ("ptmxmode", "666")])?;
        self.attach(&terminals, "/dev/pts".as_ref())?;
        self.attach(&new_file_system("tmpfs", &[("mode", "1777")])?, "/dev/shm".as_ref())?;
        for (path, target) in DEVICE_LINKS {
            rustix::fs::symlinkat(target, &self.root, &path[1..])?;
        }
        Ok(rustix::fs::mknodat(&self.root, COVER, FileType::RegularFile, Mode::empty(), 0)?)
    }

    /// Applies one rule. If that covers a hidden folder, it returns the cover.
    fn add(&self, path: &Path, access: &Access) -> io::Result<Option<OwnedFd>> {
        let source = match access {
            Access::Link(target) => return self.add_link(path, target).map(|()| None),
            Access::Hidden => open(&self.root, path.strip_prefix("/").unwrap_or(path)),
            Access::Private(other) | Access::Replaced(other) => Ok(open(CWD, other)?),
            Access::Text(text) => Ok(self.new_file(text)?),
            Access::Read | Access::Write | Access::Overlay(_) => open(CWD, path),
        };
        let source = match source {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => return Ok(None),
            source => source?,
        };
        let mount = match access {
            Access::Hidden if is_folder(&source)? => new_file_system("tmpfs", &[("mode", "111")])?,
            Access::Hidden => bind_read_only(&open(&self.root, COVER.as_ref())?)?,
            Access::Write | Access::Private(_) => bind(&source)?,
            // A folder that has mounts in it, or is on an unusual file system, cannot be a layer.
            Access::Overlay(layer) => match overlay(&source, layer, &self.new_work_folder()) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    bind_read_only(&source)?
                }
                mount => mount?,
            },
            _ => bind_read_only(&source)?,
        };
        match self.attach(&mount, path) {
            // A container can have a deleted file mounted there, and nothing goes on top of that.
            Err(it)
                if it.kind() == io::ErrorKind::NotFound && matches!(access, Access::Text(_)) => {}
            attached => attached?,
        }
        Ok((*access == Access::Hidden).then_some(mount))
    }

    /// Makes a file in memory, among the devices.
    fn new_file(&self, text: &str) -> io::Result<OwnedFd> {
        let name = format!("dev/.text-{}", hex::encode(crate::random::<8>()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.root, &name, flags, Mode::from_raw_mode(0o644))?;
        fs::File::from(file).write_all(text.as_bytes())?;
        Ok(open(&self.root, name.as_ref())?)
    }

    fn new_work_folder(&self) -> PathBuf {
        self.rules.overlay_work.join(format!("overlay-{}", hex::encode(crate::random::<8>())))
    }

    fn add_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        // A private folder may have it from an earlier job, with an outdated target.
        if rustix::fs::readlinkat(&parent, name, [])
            .is_ok_and(|it| it.as_bytes() == target.as_os_str().as_encoded_bytes())
        {
            return Ok(());
        }
        self.clear(&parent, path)?;
        Ok(rustix::fs::symlinkat(target, &parent, name)?)
    }

    fn attach(&self, mount: &OwnedFd, path: &Path) -> io::Result<()> {
        let (parent, _) = self.parent_of(path)?;
        let point = self.mount_point(&parent, path, is_folder(mount)?)?;
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(mount, "", point, "", flags)?)
    }

    /// Opens a path's parent in the view, and makes it if it is missing.
    fn parent_of<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let relative = Path::new(".").join(parent.strip_prefix("/").unwrap_or(parent));
        let opened = match open(&self.root, &relative.join("")) {
            Ok(opened) => opened,
            Err(_) => self.mount_point(&self.parent_of(parent)?.0, parent, true)?,
        };
        Ok((opened, name))
    }

    fn mount_point(&self, parent: &OwnedFd, path: &Path, as_folder: bool) -> io::Result<OwnedFd> {
        let name = path.file_name().unwrap_or_default();
        match open(parent, name.as_ref()) {
            Ok(found) if is_folder(&found)? == as_folder => return Ok(found),
            Err(Errno::NOENT) => {}
            _ => self.clear(parent, path)?,
        }
        let made = if as_folder {
            rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))
        } else {
            rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0)
        };
        made?;
        Ok(open(parent, name.as_ref())?)
    }

    /// Removes what an earlier job has left at a path, unless it is among the owner's files.
    fn clear(&self, parent: &OwnedFd, path: &Path) -> io::Result<()> {
        if *self.rules.access(path.parent().unwrap_or(path)) == Access::Write {
            return Err(Errno::EXIST.into());
        }
        let name = path.file_name().unwrap_or_default();
        match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => crate::files::remove_tree(&Path::new(&name_of(parent)).join(name)),
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// It is `volatile`, or each job's end would sync the whole disk. That leaves a mark in `work` which
/// forbids a second mount, so each mount gets a new one.
fn overlay(lower: &OwnedFd, layer: &Path, work: &Path) -> io::Result<OwnedFd> {
    let upper = layer.join("upper");
    fs::create_dir_all(&upper)?;
    fs::create_dir_all(work)?;
    let [upper, work] = [open(CWD, &upper)?, open(CWD, work)?];
    let options = [
        ("lowerdir", &*name_of(lower)),
        ("upperdir", &name_of(&upper)),
        ("workdir", &name_of(&work)),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    new_file_system("overlay", &options)
}

/// Makes a mount that is not attached yet. An option with no value is a flag.
fn new_file_system(kind: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let system = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&system, key)?,
            _ => mount::fsconfig_set_string(&system, key, value)?,
        }
    }
    mount::fsconfig_create(&system)?;
    Ok(mount::fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

fn bind(source: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(source, "", flags)?)
}

fn bind_read_only(source: &OwnedFd) -> io::Result<OwnedFd> {
    let mount = bind(source)?;
    make_read_only(&mount, true).map(|()| mount)
}

#[expect(unsafe_code, reason = "rustix has no mount_setattr")]
fn make_read_only(mount: &OwnedFd, is_recursive: bool) -> io::Result<()> {
    let attributes = [u64::from(MountAttrFlags::MOUNT_ATTR_RDONLY.bits()), 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let (descriptor, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the kernel reads an empty string, and a `mount_attr`, which is four such numbers.
    let result = unsafe {
        let attributes = attributes.as_ptr();
        libc::syscall(libc::SYS_mount_setattr, descriptor, c"".as_ptr(), flags, attributes, size)
    };
    check(result).map(drop)
}

fn open(dir: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(dir, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn is_folder(file: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir())
}

/// An overlay writes to its disk as it is mounted, and a caller can tell that the disk was full.
fn cannot_mount<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot mount {}: {error}", path.display()))
    }
}
