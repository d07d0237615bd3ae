//! What a job is given, and the files that it leaves. `fleet` has secrets and the queue.

mod artifacts;
mod checkouts;
mod files;
mod other_callers;
mod times;
mod variables;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::fill(&mut noise);
    noise
}

fn is_executable(path: impl AsRef<Path>) -> bool {
    fs::metadata(path).unwrap().permissions().mode() & 0o100 != 0
}
