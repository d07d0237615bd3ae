//! Runs git safely, and finds the machine's checkouts.
//!
//! Every git command on a repository goes through [`Git`]. A checkout is *tainted* once a sandboxed
//! job has had write access to it. [`TaintedRepos`] records those checkouts, and git runs in a
//! [`GitSandbox`] there. The crate has no background tasks.

mod catalog;
mod changes;
mod internals;
mod run;
mod sandbox;
mod state;
mod tainted;
mod worktree;

pub use catalog::{Catalog, Repo, is_checkout, is_valid_name};
pub use changes::HeldBack;
pub use internals::{is_git_folder, is_git_internal, is_git_name};
pub use run::{Git, GitError, Isolation, LOCAL_TIMEOUT, NETWORK_TIMEOUT, Setting, parse_setting};
pub use sandbox::{GitSandbox, load_sandbox, sandbox_for};
pub use state::{State, forge_name};
pub use tainted::TaintedRepos;
pub use worktree::WorktreeState;
