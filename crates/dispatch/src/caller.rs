use std::sync::Arc;

use ac_journal::Principal;
use ac_protocol::Id;

use crate::ConsoleClock;

/// Who a request is from, once a transport has authenticated it.
#[derive(Debug, Clone)]
pub struct Caller {
    pub pairing: Principal,
    /// What the caller calls this machine, for refusals.
    pub machine_name: String,
    pub origin: Origin,
}

/// Where a request came from. That decides whether it can be resent, and how it can be signed.
#[derive(Debug, Clone)]
pub enum Origin {
    /// The link, on which a request can be signed for the machine of this id.
    Link { machine: Id, clock: Arc<ConsoleClock> },
    /// The REST API or MCP, which cannot carry a signature.
    Http,
    /// A program that the owner runs on the machine.
    Local,
    /// A schedule, with the fingerprint of the key that signed the request which made it.
    Schedule { signer: Option<String>, is_owners: bool },
}
