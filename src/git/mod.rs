//! Running git safely, and finding the machine's checkouts.

mod catalog;
mod exposure;
mod run;
mod state;

pub use catalog::{Catalog, Repo, is_checkout, is_valid_name};
pub use exposure::{Exposure, Guard};
pub use run::{Git, GitError};
pub use state::State;
