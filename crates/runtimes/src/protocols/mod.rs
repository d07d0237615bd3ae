//! One adapter for each protocol that runtimes speak.

mod acp;
mod claude;
mod codex;
pub mod opencode;
mod rpc;

use crate::adapter::{Adapter, SessionConfig};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Claude,
    Codex,
    OpenCode,
    /// The Agent Client Protocol.
    Acp,
    /// ACP, but usage is a running total, and a failure arrives as an answer that used no tokens.
    Hermes,
    /// ACP, with a flag that chooses among its MCP servers.
    Gemini,
}

impl Protocol {
    pub fn is_acp(self) -> bool {
        matches!(self, Self::Acp | Self::Hermes | Self::Gemini)
    }

    pub fn adapter(self, config: SessionConfig) -> Box<dyn Adapter> {
        match self {
            Self::Claude => Box::new(claude::Claude::new(config)),
            Self::Codex => Box::new(codex::Codex::new(config)),
            Self::OpenCode => Box::new(opencode::OpenCode::new(config)),
            Self::Acp | Self::Hermes | Self::Gemini => Box::new(acp::Acp::new(self, config)),
        }
    }
}
