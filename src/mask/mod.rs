//! Masking secrets in streams, answers and logs.
//!
//! A daemon has one set of [`Secrets`], which is [`refresh`]ed for each request. A supervisor gets
//! the set's values with its job.

mod forms;
mod secrets;
mod shapes;
mod sources;
mod stream;
mod suspicion;
#[cfg(test)]
mod tests;

pub use secrets::Secrets;
pub use shapes::recognise;
pub use sources::{current, refresh, remember, remember_login, secret_variables};
pub use stream::{MARK, Masker};
pub use suspicion::resembles_credential;
