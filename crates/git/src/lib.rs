//! Runs git safely, and finds the machine's checkouts.
//!
//! Every git command on a repository goes through [`Git`]. It runs in a [`GitSandbox`] where it could
//! start a program that a job has written. The crate has no background tasks.

mod address;
mod catalog;
mod changes;
mod checkout;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod lfs;
mod merged;
pub mod old_checkouts;
pub mod publish;
mod remotes;
mod run;
mod sandbox;
mod signing;
mod snapshot;
mod state;
mod submodules;
mod worktree;

pub use ac_git_folder::{GitFolders, is_git_folder, is_git_internal, is_git_name};
pub use address::Address;
pub use catalog::{Catalog, Repo, is_checkout, is_valid_name};
pub use checkout::{CheckedOut, Submodule};
pub use run::{Git, GitError, Isolation, LOCAL_TIMEOUT, NETWORK_TIMEOUT, Setting, parse_setting};
pub use sandbox::{GitSandbox, load_sandbox};
pub use snapshot::{Baseline, HeldBack, Snapshot};
pub use state::State;
pub use worktree::{BRANCH_PREFIX, Filled, NotWork, WorktreeState};
