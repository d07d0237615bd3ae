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
pub use exposure::Exposure;
pub use guard::Guard;
pub use own::{is_git_folder, is_git_name, is_gits};
pub use run::{Git, GitError};
pub use state::{State, forge_name};
pub use worktree::Worth;

/// Runs disk work off the thread that serves the link. A panic in it carries over to the caller.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
