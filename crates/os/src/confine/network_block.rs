//! Takes the network from the processes that start after some moment.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Blocks the network for processes that start later, while those already running keep it.
///
/// This lets a coding runtime reach its model while the commands that it runs have no network. The
/// block is a file, out of the sandbox's reach, that lists the exempt processes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChildNetworkBlock(pub PathBuf);

impl ChildNetworkBlock {
    /// Whether this system can enforce the block.
    pub const WORKS: bool = cfg!(target_os = "linux");

    /// Starts the block, unless it has begun. Only this process's current descendants are exempt.
    pub fn begin(&self) -> std::io::Result<()> {
        #[cfg(target_os = "linux")]
        if !self.0.exists() {
            let this = rustix::process::getpid();
            let found = crate::unix::descendants::find(|process| process.pid == this)?;
            let exempt: Vec<_> = found.iter().map(crate::linux::Process::identity).collect();
            let unfinished = self.0.with_extension("new");
            std::fs::write(&unfinished, serde_json::to_vec(&exempt)?)?;
            std::fs::rename(unfinished, &self.0)?;
        }
        Ok(())
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn allows(&self, process: u32) -> bool {
        let exempt: Vec<(u32, u64)> = match std::fs::read(&self.0) {
            Ok(listed) => serde_json::from_slice(&listed).unwrap_or_default(),
            Err(error) => return error.kind() == std::io::ErrorKind::NotFound,
        };
        crate::linux::Process::with_id(process).is_some_and(|it| exempt.contains(&it.identity()))
    }
}
