//! `package_list`, `package_install` and `package_remove`.

mod commands;
mod manager;
mod names;

use std::time::Duration;

use ac_os::run::Limits;
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_verb::{Context, Idempotency, Verb, tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::timeout};

use self::{
    commands::{Change, Package, UNATTENDED},
    manager::Manager,
};
use super::{check_may_change, check_network, runner::Runner, text};

const DEFAULT_LISTED: usize = 200;
const MAX_LISTED: usize = 5000;
const CHANGE_LIMITS: Limits = Limits { time: Duration::from_secs(600), output_bytes: 4 << 20 };
/// How long a change waits for the one before it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Two changes at once could each pass a check that the other makes untrue.
static CHANGE_LOCK: Mutex<()> = Mutex::const_new(());

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("packages", "package_list", Idempotency::Safe, list).about(
            "Lists the installed packages of the system's manager (apt, brew, winget or choco), \
             and npm's global ones.",
        ),
        tool("packages", "package_install", Idempotency::Recorded, |context, input| {
            change(context, input, Change::Install)
        })
        .destructive()
        .about(
            "Installs or upgrades one package by name, as the agent's user and with no `sudo`, \
             within 10 minutes. It removes nothing to make room. npm installs globally, and runs \
             a package's scripts only where a job could have full access.",
        ),
        tool("packages", "package_remove", Idempotency::Recorded, |context, input| {
            change(context, input, Change::Remove)
        })
        .destructive()
        .about(
            "Removes one package, and under apt those that depend on it, with no `sudo`, within \
             10 minutes. It refuses if Node, npm, nginx, OpenSSH, systemd or the agent would go.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListInput {
    /// A part of the name, in any case.
    filter: Option<String>,
    /// 200 by default, and capped at 5000.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    packages: Vec<Package>,
    /// How many match, listed or not.
    total: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ChangeInput {
    /// For npm and brew, `@version` may follow.
    name: String,
    /// `auto` by default: the system's manager, or npm for a scoped name or where there is none.
    kind: Option<ManagerChoice>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ManagerChoice {
    Auto,
    System,
    Npm,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Changed {
    /// The last 16 KiB of what the manager printed.
    text: String,
    manager: Manager,
    exit_code: i32,
    truncated: bool,
}

async fn list(context: Context, query: ListInput) -> Result<Listing, Fault> {
    let runner = Runner::new(&context).await;
    let npm = runner.has("npm").then_some(Manager::Npm);
    let managers: Vec<_> = Manager::of_system(&runner).into_iter().chain(npm).collect();
    if managers.is_empty() {
        return Err(no_manager());
    }
    let mut packages = Vec::new();
    for manager in managers {
        packages.extend(manager.installed(&runner).await?);
    }
    let filter = query.filter.unwrap_or_default().to_lowercase();
    packages.retain(|package| package.name.to_lowercase().contains(&filter));
    let total = packages.len();
    packages.truncate(query.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED));
    Ok(Listing { packages, total })
}

async fn change(context: Context, input: ChangeInput, change: Change) -> Result<Changed, Fault> {
    check_may_change(&context.config)?;
    let runner = Runner::new(&context).await.with(&UNATTENDED);
    let name = input.name.as_str();
    let system = Manager::of_system(&runner);
    let manager = match input.kind.unwrap_or(ManagerChoice::Auto) {
        ManagerChoice::Auto => system.filter(|_| !name.starts_with('@')).unwrap_or(Manager::Npm),
        ManagerChoice::System => system.ok_or_else(no_manager)?,
        ManagerChoice::Npm => Manager::Npm,
    };
    names::check(manager, name)?;
    match change {
        Change::Install => check_network(&context.config)?,
        Change::Remove => names::check_removable(manager, name)?,
    }
    let busy = |_| Fault::new(ErrorCode::Busy, "another package is being changed; try again later");
    let _lock = timeout(LOCK_TIMEOUT, CHANGE_LOCK.lock()).await.map_err(busy)?;
    if change == Change::Remove {
        manager.check_removal(&runner, name).await?;
    }
    let mut arguments = manager.arguments(change, name);
    // Anybody can publish to npm, and a package's scripts would run in no sandbox.
    let has_full_access =
        context.config.policy.max_permission() == Permission::FullAccess && context.token.is_none();
    if manager == Manager::Npm && !has_full_access {
        arguments.push("--ignore-scripts");
    }
    let ran = runner.run(manager.program(), &arguments, CHANGE_LIMITS).await?;
    let Some(exit_code) = ran.code else {
        return Err(Fault::new(ErrorCode::Failed, format!("a signal ended {}", manager.program())));
    };
    let (text, truncated) = text::end(&(ran.stdout + &ran.stderr), MAX_TEXT_BYTES);
    Ok(Changed { text, manager, exit_code, truncated })
}

fn no_manager() -> Fault {
    let message = "this machine has none of apt, brew, winget and choco on its PATH";
    Fault::new(ErrorCode::Unsupported, message)
}
