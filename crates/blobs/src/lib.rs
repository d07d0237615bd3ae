//! The files that go to jobs and come from them, for the agent, the console and its client alike.
//!
//! - [`Selection`] finds the files in a folder, and [`Upload`] gathers those that a user names.
//! - [`BlobStore`] keeps their content by its digest.
//! - [`Fetcher`] gets what a store lacks from the other end of the link.
//! - [`Unpacker`] writes the files into a folder.
//!
//! No step holds a whole file in memory, or follows a link out of its folder. Everything but the
//! fetcher blocks. There are no background tasks.

mod fetcher;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hashing;
pub mod paths;
mod pattern;
mod selection;
mod store;
#[cfg(test)]
mod tests;
mod unpacker;
mod upload;

pub use fetcher::{FetchError, Fetcher};
pub use hashing::{Hashing, blob_of, is_mismatch};
pub use pattern::Pattern;
pub use selection::{Found, Selection};
pub use store::{BlobStore, IfStored, PartialBlob, StoredFile, check_fetch, parse_manifest};
pub use unpacker::{NewFile, Unpacker};
pub use upload::{Upload, UploadError};
