//! The programs that verbs run for a caller.

use std::path::PathBuf;

use ac_os::programs::{Found, SearchPath};
use ac_protocol::{ErrorCode, Fault};

/// A program that is started with no shell, because its arguments come from a request.
#[derive(Debug, Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    /// What its makers call it.
    pub product: &'static str,
}

pub const CLAUDE: Program = Program { name: "claude", product: "Claude Code" };
pub const GH: Program = Program { name: "gh", product: "GitHub CLI" };

impl Program {
    pub fn locate(self) -> Result<PathBuf, Fault> {
        self.accept(SearchPath::current().find(self.name))
    }

    /// What to tell the owner of a machine that has only a shim.
    pub fn shim_advice(self) -> String {
        format!("{} is a .cmd shim; install the native {} binary", self.name, self.product)
    }

    fn accept(self, found: Option<Found>) -> Result<PathBuf, Fault> {
        let message = match found {
            Some(Found::Program(path)) => return Ok(path),
            Some(Found::Shim(_)) => self.shim_advice(),
            None => format!("{} not found on PATH", self.name),
        };
        Err(Fault::new(ErrorCode::SpawnFailed, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shim_is_told_from_a_missing_program() {
        let refusal = CLAUDE.accept(Some(Found::Shim("claude.cmd".into()))).unwrap_err();
        assert_eq!(refusal.message, "claude is a .cmd shim; install the native Claude Code binary");
        let refusal = GH.accept(Some(Found::Shim("gh.bat".into()))).unwrap_err();
        assert_eq!(refusal.message, "gh is a .cmd shim; install the native GitHub CLI binary");
    }
}
