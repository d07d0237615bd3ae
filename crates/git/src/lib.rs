//! Running git safely, and finding the machine's checkouts.

mod catalog;
mod changes;
mod exposure;
mod guard;
mod own;
mod run;
mod state;
mod worktree;

pub use catalog::{Catalog, Repo, is_checkout, is_valid_name};
pub use changes::HeldBack;
pub use exposure::TaintedRepos;
pub use guard::{GitSandbox, guard_for, load_guard};
pub use own::{is_git_folder, is_git_name, is_gits};
pub use run::{Git, GitError};
pub use state::{State, forge_name};
pub use worktree::WorktreeState;
