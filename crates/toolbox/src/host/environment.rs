//! `environment_inspect`: the variables that a job gets.

use ac_os::{environment, environment::Variables};
use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, NoArguments, Verb, tool};
use schemars::JsonSchema;
use serde::Serialize;

use super::text;

const MAX_VALUE_BYTES: usize = 500;
/// Parts of a name that suggest a secret. This is broader than the masking of a job's output, since
/// hiding too much costs little here.
const SECRET_PARTS: [&str; 8] =
    ["AUTH", "COOKIE", "CREDENTIAL", "KEY", "PASS", "PRIVATE", "SECRET", "TOKEN"];

pub fn verbs() -> Vec<Verb> {
    vec![tool("ops", "environment_inspect", Idempotency::Safe, inspect).about(
        "Lists the environment variables that a job gets. A value whose name suggests a secret \
         reads `***`, and the others are cut at 500 bytes.",
    )]
}

#[derive(Serialize, JsonSchema)]
struct Environment {
    variables: Variables,
}

async fn inspect(context: Context, _: NoArguments) -> Result<Environment, Fault> {
    environment::wait_until_loaded().await;
    let mut variables = environment::merged(context.config.job_environment());
    for (name, value) in &mut variables {
        let upper = name.to_ascii_uppercase();
        let is_secret = SECRET_PARTS.iter().any(|part| upper.contains(part))
            || upper.ends_with("_PWD")
            || context.config.mask.variables.iter().any(|it| it.trim().eq_ignore_ascii_case(name));
        *value = if is_secret { text::MASK.into() } else { text::start(value, MAX_VALUE_BYTES) };
    }
    Ok(Environment { variables })
}
