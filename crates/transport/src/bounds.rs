//! The limits that the listeners and the local socket have in common. `docs/limits.md` states them.

use std::time::Duration;

/// Connections past the limit that are told so. Any more are just closed.
pub const MAX_TURNED_AWAY: usize = 32;
/// How long a client may keep us waiting for a handshake, a head, more of a body, or room to write.
pub const SLOW_CLIENT: Duration = Duration::from_secs(10);
/// Only this many bodies may be longer than [`LARGE_BODY`] at once, and the others wait.
pub const MAX_LARGE_BODIES: usize = 2;
pub const LARGE_BODY: usize = 1 << 20;
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);
