//! One adapter for each protocol that runtimes speak.

mod acp;
pub mod claude;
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
    /// ACP, with the permission in a variable.
    DeepseekHarness,
}

impl Protocol {
    pub fn adapter(self, config: SessionConfig) -> Box<dyn Adapter> {
        match self {
            Self::Claude => Box::new(claude::Claude::new(config)),
            Self::Codex => Box::new(codex::Codex::new(config)),
            Self::OpenCode => Box::new(opencode::OpenCode::new(config)),
            Self::Acp | Self::Hermes | Self::DeepseekHarness => {
                Box::new(acp::Acp::new(self, config))
            }
        }
    }
}
