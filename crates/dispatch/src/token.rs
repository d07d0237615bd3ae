//! Checks an MCP token's scope, which takes the place of a console's grants.

use ac_config::{TOOLS_SHELL, Token};
use ac_core_verbs::Verb;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Idempotency, Requirement};

/// Refuses a call that is outside the token's scope.
pub fn check(
    token: &Token,
    verb: &Verb,
    idempotency: Idempotency,
    capability: Option<&str>,
) -> Result<(), Fault> {
    let Token { name, scope, .. } = token;
    let names = [Some(verb.name.as_str()), Some(&verb.tool), Some(verb.family()), capability];
    let is_named = |scope: &String| names.contains(&Some(scope));
    // Whoever could start a job can follow and stop it.
    let is_in_scope = scope.scopes.is_empty()
        || scope.scopes.iter().any(is_named)
        || scope.shell && matches!(verb.need, Requirement::OwnJobs);
    let (problem, flag) = if !is_in_scope {
        (format!("does not have {} among its scopes", verb.tool), "--scopes")
    } else if scope.read_only && verb.changes(idempotency) && !verb.allowed_read_only {
        ("is read-only".into(), "--read-only=false")
    } else if !scope.shell && (idempotency == Idempotency::Job || capability == Some(TOOLS_SHELL)) {
        ("has no shell".into(), "--shell")
    } else {
        return Ok(());
    };
    let message = format!(
        "this token {problem}; the machine's owner can run `ac-agent token set {name} {flag}`"
    );
    Err(Fault::new(ErrorCode::NotGranted, message))
}
