//! The ways into the agent. A transport authenticates its caller, hands the request to the
//! dispatcher and translates the answer back. None holds any logic of a verb.
//!
//! Each runs as one task, with a further task for each connection:
//! - [`link`] dials the console and holds the WebSocket.
//! - [`http`] listens on loopback, for version 2's REST API and for MCP. The link relays requests
//!   to the same router.
//! - [`admin`] listens on a socket that only the machine's owner can open.

pub mod admin;
pub mod http;
mod limits;
pub mod link;
pub mod link_status;
mod metrics;
mod rest;
