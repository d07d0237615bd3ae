//! The size and free space of the machine's file systems.

use std::{
    io,
    path::{Path, PathBuf},
};

use sysinfo::{DiskRefreshKind, Disks};

#[derive(Debug)]
pub struct Volume {
    pub path: PathBuf,
    pub file_system: Option<String>,
    pub total: u64,
    /// The bytes that an unprivileged user can still write.
    pub available: u64,
}

/// Lists the local disks. Network mounts are left out, since querying one can hang.
pub fn all() -> io::Result<Vec<Volume>> {
    let disks = Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing().with_storage());
    let disks = disks.map_err(|error| io::Error::other(error.to_string()))?;
    let volumes = disks.iter().map(|disk| Volume {
        path: disk.mount_point().into(),
        file_system: Some(disk.file_system().to_string_lossy().into_owned()),
        total: disk.total_space(),
        available: disk.available_space(),
    });
    Ok(volumes.collect())
}

/// The file system that holds a real path, whatever its kind.
#[cfg(unix)]
pub fn holding(path: &Path) -> io::Result<Volume> {
    let found = rustix::fs::statvfs(path)?;
    Ok(Volume {
        path: path.into(),
        file_system: None,
        total: found.f_blocks.saturating_mul(found.f_frsize),
        available: found.f_bavail.saturating_mul(found.f_frsize),
    })
}

/// The local disk that holds a real path.
#[cfg(windows)]
pub fn holding(path: &Path) -> io::Result<Volume> {
    path.metadata()?;
    let holders = all()?.into_iter().filter(|it| dunce::simplified(path).starts_with(&it.path));
    let nearest = holders.max_by_key(|it| it.path.as_os_str().len());
    let nearest = nearest.ok_or_else(|| io::Error::other("it is on no local disk"))?;
    Ok(Volume { path: path.into(), ..nearest })
}
