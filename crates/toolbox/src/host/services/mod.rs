//! `service_status` and `service_action`, over systemd, launchd or Windows services.

mod launchd;
mod names;
mod systemd;
mod windows;

use std::time::Duration;

use ac_os::{platform::Platform, run::Limits};
use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, Verb, parse, tool};
pub use names::UnitName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{check_may_change, runner::Runner};

/// systemd gives a service 90 seconds to stop, and as many to start.
const CHANGE_LIMITS: Limits = Limits { time: Duration::from_secs(200), output_bytes: 64 << 10 };

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("services", "service_status", Idempotency::Safe, |context, StatusInput { unit }| {
            act(context, ActionInput { unit, action: Action::Status })
        })
        .about("Gives the state of a service of the agent's user, or else of the system."),
        tool("services", "service_action", Idempotency::Recorded, act)
            .safe_when(|body| {
                parse::<ActionInput>(body).is_ok_and(|it| it.action == Action::Status)
            })
            .destructive()
            .about(
                "Starts, stops, restarts or reloads a service, and gives its state afterwards. \
                 Unless the agent is root, it must be the user's own. SSH, the network, the \
                 service manager, the agent and whatever would halt the machine are refused.",
            ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StatusInput {
    /// A systemd unit, a launchd label or the name of a Windows service.
    unit: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ActionInput {
    /// A systemd unit, a launchd label or the name of a Windows service.
    unit: String,
    action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Start,
    Stop,
    Restart,
    Reload,
    Status,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct Service {
    /// Its own name, where an alias was given.
    unit: String,
    /// `user` or `system`.
    scope: &'static str,
    /// In its manager's words, such as `active`, `inactive` or `failed`.
    state: String,
    /// Such as `running` or `exited`.
    detail: Option<String>,
    description: Option<String>,
    pid: Option<u32>,
    /// Whether it starts by itself, such as `enabled` or `disabled`.
    startup: Option<String>,
}

async fn act(
    context: Context,
    ActionInput { unit, action }: ActionInput,
) -> Result<Service, Fault> {
    let unit = UnitName::new(&unit)?;
    if action != Action::Status {
        check_may_change(&context.config)?;
        names::check_unprotected(&unit)?;
    }
    let runner = Runner::new(&context).await;
    match Platform::current() {
        Platform::MacOs => launchd::act(&runner, &unit, action).await,
        Platform::Windows => windows::act(&runner, &unit, action).await,
        Platform::Linux | Platform::Other => systemd::act(&runner, &unit, action).await,
    }
}
