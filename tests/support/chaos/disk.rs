use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

/// A small file system over a folder. What the folder held is hidden.
pub struct SmallDisk {
    dir: PathBuf,
    full_until: Option<Instant>,
}

impl SmallDisk {
    /// Under `unshare --mount`, it goes away even if the test is killed.
    pub fn mount(dir: &Path, mebibytes: u32) -> Self {
        fs::create_dir_all(dir).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={mebibytes}m,mode=700"), "tmpfs"]);
        assert!(mount.arg(dir).status().unwrap().success());
        Self { dir: dir.into(), full_until: None }
    }

    /// Takes all the room that there is.
    pub fn fill(&mut self, duration: Duration) {
        let mut filler_file =
            File::options().append(true).create(true).open(self.filler_file()).unwrap();
        let room = statvfs(&self.dir).map(|it| it.f_bavail * it.f_frsize).unwrap();
        // Only a short cut, which fails if another writer comes first.
        let _ = fallocate(
            &filler_file,
            FallocateFlags::empty(),
            filler_file.metadata().unwrap().len(),
            room,
        );
        let refusal = io::copy(&mut io::repeat(0), &mut filler_file).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::StorageFull);
        self.full_until = Some(Instant::now() + duration);
    }

    pub fn is_full(&self) -> bool {
        self.full_until.is_some()
    }

    pub fn free(&mut self) {
        if self.full_until.take().is_some() {
            fs::remove_file(self.filler_file()).unwrap();
        }
    }

    pub fn free_if_due(&mut self) {
        if self.full_until.is_some_and(|until| until <= Instant::now()) {
            self.free();
        }
    }

    fn filler_file(&self) -> PathBuf {
        self.dir.join("ballast")
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.dir).status();
    }
}
