//! One adapter for each way that runtimes are spoken to.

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
    /// ACP, with running totals for usage, and a failure told as an answer that took nothing.
    Hermes,
    /// ACP, with the permission in a variable.
    DeepseekHarness,
}

impl Protocol {
    pub fn adapter(self, brief: SessionConfig) -> Box<dyn Adapter> {
        match self {
            Self::Claude => Box::new(claude::Claude::new(brief)),
            Self::Codex => Box::new(codex::Codex::new(brief)),
            Self::OpenCode => Box::new(opencode::OpenCode::new(brief)),
            Self::Acp | Self::Hermes | Self::DeepseekHarness => {
                Box::new(acp::Acp::new(self, brief))
            }
        }
    }
}
