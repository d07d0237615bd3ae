//! OAuth for MCP clients. The console is their authorization server, and each machine's relayed MCP
//! endpoint is a protected resource.
//!
//! A user's consent names one of the machine's own tokens, which its owner has opened to OAuth. The
//! console then relays the client's requests in that user's name, and the machine applies that
//! token's limits. No secret of the machine's is involved.

pub mod client;
mod consent;
mod tokens;

use ac_protocol::Id;
pub use consent::{AuthorizationRequest, ConsentError, McpConsents};
pub use tokens::{McpTokens, TokenForm};

use crate::relay::PREFIX;

/// The paths of MCP's transports at a machine.
pub const ENDPOINTS: [&str; 2] = ["mcp", "sse"];

/// The console's name as an authorization server. `base` is its URL.
pub fn issuer(base: &str) -> &str {
    base.trim_end_matches('/')
}

/// Gives the endpoint that a path at a machine belongs to, if that is MCP's and has no secret.
pub fn endpoint_of(path: &str) -> Option<&'static str> {
    let path = path.strip_prefix('/')?;
    let name = path.strip_suffix("/messages").or(path.strip_suffix('/')).unwrap_or(path);
    ENDPOINTS.into_iter().find(|it| *it == name)
}

/// Finds the machine in the URL of one of this console's MCP endpoints.
fn machine_of(resource: &str, base: &str) -> Option<Id> {
    let url = url::Url::parse(resource).ok()?;
    let path = url.as_str().strip_prefix(base)?.strip_prefix(PREFIX)?.strip_prefix('/')?;
    let (machine, path) = path.split_at(path.find('/')?);
    endpoint_of(path).and(machine.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_one_of_this_consoles_mcp_endpoints() {
        let machine = |url| machine_of(url, "https://example.com/ac/").map(|id| id.to_string());
        for url in
            ["https://example.com/ac/relay/m1/mcp", "HTTPS://Example.com:443/ac/relay/m1/sse/"]
        {
            assert_eq!(machine(url).as_deref(), Some("m1"));
        }
        for url in [
            "https://example.org/ac/relay/m1/mcp",
            "https://example.com/relay/m1/mcp",
            "https://example.com/ac/relay/m1/v1/health",
            "https://example.com/ac/relay/m1/secret/mcp",
            "https://example.com/ac/relay/m1/mcp#x",
            "",
        ] {
            assert_eq!(machine(url), None, "{url}");
        }
    }
}
