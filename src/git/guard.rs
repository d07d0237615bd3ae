use std::path::{Path, PathBuf};

use crate::os::{self, confine::Rules};

pub(super) type Settings = Vec<(String, String)>;

/// How git runs in a checkout that a confined job has been able to write.
#[derive(Debug)]
pub struct Guard {
    pub(super) rules: Rules,
    pub(super) mirror: PathBuf,
    pub(super) trusted: Settings,
}

impl Guard {
    /// Lets git write in one more folder, which must exist.
    pub fn lend(mut self, folder: &Path) -> Self {
        self.rules.writable.push(os::places::real_path(folder));
        self
    }
}
