//! Looking after the agent itself: draining it, renewing its environment and upgrading it.

use ac_catalog::Role;
use ac_config::{VERSION, parse_version};
use ac_os::{blocking, describe};
use ac_protocol::{
    ErrorCode, Fault,
    upgrade::{self, Upgrade, UpgradeSpec},
};
use ac_service::Drainer;
use ac_verb::{Idempotency, NoInput, Requirement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Verb};

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new("machine.drain", Requirement::Console, Idempotency::Recorded, drain)
            .about("Has the machine refuse this console's new jobs, and finish those that it has."),
        Verb::new("environment.refresh", Requirement::Console, Idempotency::Safe, refresh)
            .about("Reads the user's login environment again, for the jobs that start from now on.").changing(),
        Verb::new(upgrade::START, Requirement::Capability("agent.update".into()), Idempotency::Recorded, start_upgrade)
            .for_role(Role::Owner)
            .destructive()
            .about("Starts to move the service to a release from the machine's own source. The offer tells how that goes."),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DrainInput {
    /// Take jobs again. This does not undo a drain by the machine's owner.
    #[serde(default)]
    undo: bool,
}

#[derive(Serialize, JsonSchema)]
struct Drained {
    draining: bool,
    /// Of every pairing.
    running: usize,
    queued: usize,
}

#[derive(Serialize, JsonSchema)]
struct Refreshed {
    /// How many variables were read.
    variables: usize,
}

#[derive(Serialize, JsonSchema)]
struct Started {
    upgrade: Upgrade,
}

async fn drain(context: Context, input: DrainInput) -> Result<Drained, Fault> {
    let maintenance = context.maintenance.clone();
    blocking(move || maintenance.set_drained(Drainer::Console, !input.undo)).await?;
    let load = context.jobs.load().await?;
    Ok(Drained {
        draining: context.maintenance.now().is_draining(),
        running: load.running,
        queued: load.queued,
    })
}

async fn refresh(context: Context, _: NoInput) -> Result<Refreshed, Fault> {
    if !context.config.jobs.login_environment {
        let message = "this machine does not use the login environment: login_environment is off in its agent.toml";
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    let variables = ac_os::environment::reload().await;
    Ok(Refreshed {
        variables: variables.map_err(|error| Fault::new(ErrorCode::Failed, describe(&error)))?,
    })
}

async fn start_upgrade(context: Context, spec: UpgradeSpec) -> Result<Started, Fault> {
    let wanted = parse_version(&spec.version)?;
    let running = parse_version(VERSION)?;
    let folders = &context.folders;
    let (code, refusal) = if wanted == running {
        (ErrorCode::Conflict, format!("the machine runs {running} already"))
    } else if wanted < running && !context.config.policy.allow_downgrade {
        let remedy = "its owner can set allow_downgrade = true under [policy] in agent.toml";
        (ErrorCode::Policy, format!("{wanted} is older than the machine's {running}; {remedy}"))
    } else if !context.maintenance.is_service() {
        let install = folders.command("install");
        (
            ErrorCode::Unsupported,
            format!("only a service can be upgraded; the machine's owner can run {install}"),
        )
    } else {
        let upgrade = ac_service::upgrade::start(folders, &wanted).await?;
        context.maintenance.refresh();
        return Ok(Started { upgrade });
    };
    Err(Fault::new(code, refusal))
}
