//! The sizes that both ends may rely on.

/// One encoded WebSocket message. A full [`MAX_PIECE_BYTES`] fits twice over in base64.
pub const MAX_FRAME_BYTES: usize = 1 << 20;

/// The payload of one frame. Longer bodies travel in `part` frames.
pub const MAX_PIECE_BYTES: usize = 256 << 10;

/// The data of one event, so that a sender can always keep a frame short on a slow link.
pub const MAX_EVENT_BYTES: usize = 64 << 10;

/// Events in one frame, which bounds their encoded overhead.
pub const MAX_EVENTS_PER_FRAME: usize = 2048;

/// A request's or an answer's whole body, and all unfinished bodies on a connection together.
pub const MAX_BODY_BYTES: usize = 72 << 20;

/// Entries in one `jobs` or `resume` frame.
pub const MAX_PAGE_ENTRIES: usize = 256;

/// Requests that may await their answers on one connection.
pub const MAX_OPEN_REQUESTS: usize = 64;

/// Relayed HTTP exchanges that may be open on one connection.
pub const MAX_OPEN_RELAYS: usize = 64;

/// The [weight](crate::Frame::weight) of the open requests together, and likewise of the open relays.
/// It lets a sender add any request while the others come to less than [`MAX_BODY_BYTES`].
pub const MAX_OPEN_BYTES: usize = 160 << 20;

/// Plugins and their capabilities together, in one machine's grants.
pub const MAX_GRANTED_NAMES: usize = 8192;

/// The length of an [`Id`](crate::Id).
pub const MAX_ID_BYTES: usize = 128;

/// The depth of maps and arrays, unknown fields included, at which a frame is refused.
pub const MAX_NESTING: usize = 128;

/// How many heartbeat intervals of silence mean that a connection is dead.
pub const MISSED_HEARTBEATS: u32 = 3;
