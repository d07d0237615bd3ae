//! Takes the syncs of the processes that preload `syncs.c`, for as long as the power is on.

use std::{
    io::{self, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use tempfile::TempDir;

use super::disk_model::DiskModel;
use crate::support::Home;

pub struct Recorder {
    dir: TempDir,
    power: Arc<Mutex<Power>>,
    thread: JoinHandle<DiskModel>,
}

#[derive(Clone, Copy, PartialEq)]
enum Power {
    On,
    /// It fails during the sync that comes after this many.
    Failing(usize),
    /// No sync returns any more.
    Out,
    /// Nor is any process left to make one.
    Dark,
}

impl Recorder {
    /// Builds the library, in a home.
    pub fn build_library(home: &Home) -> String {
        let (source, library) =
            (home.write("syncs.c", include_str!("syncs.c")), home.write("syncs.so", ""));
        let built = Command::new("cc").args(["-shared", "-fPIC", &source, "-o", &library]).status();
        assert!(built.unwrap().success());
        library
    }

    pub fn of(folder: &Path) -> Self {
        let (dir, mut disk_model) = (TempDir::new().unwrap(), DiskModel::of(folder));
        let listener = UnixListener::bind(dir.path().join("socket")).unwrap();
        let (power, note) = (Arc::new(Mutex::new(Power::On)), dir.path().join("crashed"));
        let shared = power.clone();
        let thread = thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut caller in listener.incoming().flatten() {
                let path = PathBuf::from(io::read_to_string(&caller).unwrap_or_default());
                let mut power = shared.lock().unwrap();
                *power = match *power {
                    Power::Dark => break,
                    _ if note.exists() => Power::Out,
                    Power::Failing(left) if disk_model.holds(&path) => {
                        left.checked_sub(1).map_or(Power::Out, Power::Failing)
                    }
                    unchanged => unchanged,
                };
                if *power == Power::Out {
                    unanswered.push(caller);
                    continue;
                } else if disk_model.holds(&path) {
                    disk_model.sync(&path);
                }
                // It may have been killed meanwhile.
                let _ = caller.write_all(b"!");
            }
            disk_model
        });
        Self { dir, power, thread }
    }

    /// For the process that is to be recorded, with `LD_PRELOAD`.
    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        let path = |name| self.dir.path().join(name);
        [("AC_TEST_RECORDER", path("socket")), ("AC_AGENT_CRASH_NOTE", path("crashed"))]
    }

    pub fn fail_after(&self, syncs: usize) {
        *self.power.lock().unwrap() = Power::Failing(syncs);
    }

    pub fn is_out(&self) -> bool {
        *self.power.lock().unwrap() == Power::Out || self.dir.path().join("crashed").exists()
    }

    /// Cuts the power if it is still on, has `kill` end the processes, and gives what was synced.
    pub fn cut(self, kill: impl FnOnce()) -> DiskModel {
        *self.power.lock().unwrap() = Power::Out;
        kill();
        *self.power.lock().unwrap() = Power::Dark;
        // Wakes the thread.
        drop(UnixStream::connect(self.dir.path().join("socket")));
        self.thread.join().unwrap()
    }
}
