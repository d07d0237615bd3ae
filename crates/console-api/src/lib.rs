//! What a client of the console needs: the JSON types of its HTTP API, the binary [`record`] stream
//! that carries a job's events, and a way to find a console on this machine ([`local`]).
//!
//! The crate has no background tasks, and depends on neither the server nor its database. The doc
//! comments of the types are the descriptions in the API's OpenAPI document.

mod access;
mod activity;
mod agents;
mod channels;
mod conversations;
mod files;
mod jobs;
pub mod local;
mod machines;
mod notifiers;
mod pairing;
mod people;
pub mod record;
mod secrets;
mod sessions;
mod usage;

pub use access::*;
pub use activity::*;
pub use agents::*;
pub use channels::*;
pub use conversations::*;
pub use files::*;
pub use jobs::*;
pub use machines::*;
pub use notifiers::*;
pub use pairing::*;
pub use people::*;
pub use secrets::*;
pub use sessions::*;
pub use usage::*;

/// In the id of a limited caller's job, it stands between what they chose and their own ending.
pub const OWN_ID_SEPARATOR: &str = "_by-";

/// The start of a text, with an ellipsis if it has more than some characters.
pub fn shortened(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
