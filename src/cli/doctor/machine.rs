//! The checks that need no network.

use std::{env, path::Path, time::Duration};

use ac_config::{Config, ConfigError, Folders, Unconfined, VERSION};
use ac_jobs::MIN_FREE_BYTES;
use ac_journal::Journal;
use ac_os::confine::Backend;
use ac_os::{
    describe, environment,
    environment::Variables,
    programs::{Found, SearchPath},
    run::{Limits, run},
};
use ac_protocol::{coding::Runtimes, frame::Runtime};
use ac_service::Service;
use ac_transport::{admin::DaemonStatus, http::listener::bind_warning};
use anyhow::Result;
use bytesize::ByteSize;
use futures_util::future::join_all;
use serde_json::json;

use super::Check;
use crate::cli::local;

const LOW_DISK_BYTES: u64 = 1 << 30;
const PROBE: Limits = Limits { time: Duration::from_secs(15), output_bytes: 4096 };
/// Each tool, and what needs it. Only git is needed by every machine.
const TOOLS: [(&str, &str); 3] =
    [("git", "repositories"), ("gh", "exec.gh"), ("claude", "exec.claude")];

pub fn config(folders: &Folders, config: Result<&Config, &ConfigError>) -> Check {
    let path = folders.config_file();
    let config = match config {
        Ok(config) => config,
        Err(error) => {
            return Check::fail(
                "config",
                describe(error),
                "correct it; a running agent keeps its last good settings",
            );
        }
    };
    if let Some(key) = config.policy.unknown_key() {
        let detail = format!("[policy] has the unknown key `{key}`, so new work is refused");
        return Check::fail(
            "config",
            detail,
            format!("correct or remove it in {}", path.display()),
        );
    }
    match bind_warning(config) {
        Some(warning) => Check::warn("config", warning, "remove `bind`"),
        None if path.exists() => Check::ok("config", path.display().to_string()),
        None => Check::ok("config", format!("the defaults, as there is no {}", path.display())),
    }
}

pub fn modes(folders: &Folders) -> Check {
    let secrets = [folders.state.clone(), folders.credential_file(), folders.state.join("key.pem")];
    match secrets.iter().find(|path| ac_os::files::is_private(path).is_ok_and(|private| !private)) {
        Some(open) => Check::fail(
            "modes",
            format!("other users have access to {}", open.display()),
            "remove their access with `chmod go=` or in its Security tab, and pair again if someone may have read it",
        ),
        None => Check::ok("modes", "only you can reach the credential, the key and the journal"),
    }
}

pub async fn service(folders: &Folders, daemon: &Result<Option<DaemonStatus>>) -> Check {
    let [install, logs] = ["install", "logs"].map(|words| folders.command(words));
    if let Some(package) = ac_service::virtualizing_package(&folders.state) {
        let detail = format!(
            "this shell's AppData is private to {package}, so it is not what a service sees"
        );
        return Check::fail("service", detail, "use a PowerShell window that you open yourself");
    }
    let service = Service::installed(folders).ok();
    let state = match &service {
        Some(service) => service.state().await,
        None => None,
    };
    let state = state.unwrap_or("unknown".into());
    match (daemon, service) {
        (Err(error), _) => Check::fail(
            "service",
            format!("{error:#}"),
            format!("run {}", folders.command("restart")),
        ),
        (Ok(None), None) if local::is_of_up(folders) => {
            Check::fail("service", "the agent is not running", local::how_to_start(folders))
        }
        (Ok(Some(daemon)), None) if local::is_of_up(folders) => {
            Check::ok("service", format!("`ac-agent up` runs the agent as pid {}", daemon.pid))
        }
        (Ok(None), None) => {
            Check::fail("service", "no agent is installed or running", format!("run {install}"))
        }
        (Ok(None), Some(_)) => {
            let fix = format!("{}; {logs} shows why it stopped", local::how_to_start(folders));
            Check::fail(
                "service",
                format!("the agent is not running, and its service is {state}"),
                fix,
            )
        }
        (Ok(Some(daemon)), Some(service)) if daemon.is_service => {
            let detail = format!(
                "{} is {state}, serving {} as pid {}",
                service.name(),
                daemon.version,
                daemon.pid
            );
            let skew = (daemon.version != VERSION).then(|| {
                format!(
                    "this command is {VERSION}; run {} or {install} to put both on one version",
                    folders.command("upgrade")
                )
            });
            match skew.or(service.advice()) {
                Some(advice) => Check::warn("service", detail, advice),
                None => Check::ok("service", detail),
            }
        }
        (Ok(Some(daemon)), _) => Check::warn(
            "service",
            format!(
                "the agent runs in the foreground as pid {}, and nothing restarts it",
                daemon.pid
            ),
            format!("stop it, and run {install}"),
        ),
    }
}

pub fn sandbox(folders: &Folders, config: &Config) -> Check {
    let reason = match ac_os::confine::available() {
        Ok(Backend::Landlock) => {
            let reason = ac_os::confine::probe(Backend::Namespaces).err().unwrap_or_default();
            let detail = format!(
                "landlock confines jobs, as a trial has shown. With no namespaces ({reason}), a job \
                 cannot write /tmp or git's hooks, use System V IPC or UDP, or see your package caches"
            );
            return Check::warn("sandbox", detail, ac_os::confine::how_to_enable_namespaces());
        }
        Ok(name) => {
            return Check::ok("sandbox", format!("{name} confines jobs, as a trial has shown"));
        }
        Err(reason) => reason,
    };
    let consequence = match config.policy.unconfined().unwrap_or_default() {
        Unconfined::Allow => "run unconfined",
        Unconfined::Approve => "wait for `ac-agent jobs approve`",
        Unconfined::Refuse => "are refused",
    };
    let choose = folders.command("policy set unconfined allow|approve|refuse");
    Check::warn(
        "sandbox",
        format!("{reason}, so jobs below full_access {consequence}"),
        format!("to choose otherwise, run {choose}"),
    )
}

/// What the first start after release 3.0.0 has found in git's folders, until the owner deletes it.
pub fn old_checkouts(folders: &Folders) -> Option<Check> {
    let report = ac_git::old_checkouts::report(&folders.state)?;
    Some(Check::warn(
        "checkouts",
        "jobs of an earlier release may have left git hooks or settings",
        format!("check what {} lists, and then delete that file", report.display()),
    ))
}

pub fn listener(daemon: Option<&DaemonStatus>) -> Option<Check> {
    let listener = &daemon?.listener;
    Some(match (&listener.url, &listener.error) {
        (_, Some(error)) => {
            Check::warn("listener", error, "only a legacy console on this machine needs it")
        }
        (url, None) => Check::ok("listener", url.clone()?),
    })
}

pub fn journal(folders: &Folders) -> Check {
    match Journal::check_integrity(&folders.state) {
        Ok(None) => Check::skip("journal", "there is no journal until the agent first runs"),
        Ok(Some(findings)) if findings == "ok" => {
            Check::ok("journal", "its database passed the integrity check")
        }
        Ok(Some(findings)) => damaged(folders, &findings),
        Err(error) => damaged(folders, &describe(&error)),
    }
}

fn damaged(folders: &Folders, detail: &str) -> Check {
    let fix = format!(
        "unless a newer ac-agent wrote it, stop the agent and move journal.db out of {}; no past job will run again",
        folders.state.display()
    );
    Check::fail("journal", format!("{detail:.300}"), fix)
}

pub fn disk(folders: &Folders) -> Check {
    let free = folders.state.ancestors().find_map(|dir| ac_os::files::free_space(dir).ok());
    let Some(free) = free else { return Check::skip("disk", "its free space cannot be read") };
    let detail = format!("{} is free for {}", ByteSize(free), folders.state.display());
    let fix = "free some space, or lower max_disk under [retention] in agent.toml";
    match free {
        ..MIN_FREE_BYTES => Check::fail("disk", format!("{detail}, so new jobs are refused"), fix),
        MIN_FREE_BYTES..LOW_DISK_BYTES => Check::warn("disk", detail, fix),
        _ => Check::ok("disk", detail),
    }
}

/// Runs each tool with the environment that a job gets.
pub async fn tools(folders: &Folders, config: &Config) -> Vec<Check> {
    let mut checks = Vec::new();
    let variables = match local::environment(folders).await {
        Ok(Some(variables)) => variables,
        _ => {
            if config.jobs.login_environment
                && let Err(error) = environment::reload().await
            {
                checks.push(Check::warn(
                    "shell",
                    describe(&error),
                    "or set login_environment = false under [jobs]",
                ));
            }
            environment::merged(config.job_environment())
        }
    };
    let probes = TOOLS.map(|(name, needed_for)| tool(folders, name, needed_for, &variables));
    checks.extend(join_all(probes).await);
    checks
}

/// Reports the runtimes as the daemon last found them, since running each here would take seconds.
pub async fn runtimes(folders: &Folders) -> Vec<Check> {
    let Ok(Runtimes { runtimes, .. }) = local::call(folders, "runtimes.list", json!({})).await
    else {
        return vec![Check::skip("runtimes", "they are checked only while the agent is running")];
    };
    if runtimes.is_empty() {
        return vec![Check::skip("runtimes", "no coding runtime is on the agent's PATH")];
    }
    let check = |Runtime { name, version, problem, .. }| match problem {
        None => Check::ok("runtime", format!("{name} {}", version.unwrap_or_default()).trim_end()),
        Some(problem) => {
            let fix = format!(
                "check that {name} works in a terminal, and run `ac-agent console runtimes MACHINE --refresh`"
            );
            Check::warn("runtime", format!("{name}: {problem}"), fix)
        }
    };
    runtimes.into_iter().map(check).collect()
}

async fn tool(
    folders: &Folders,
    name: &'static str,
    needed_for: &str,
    variables: &Variables,
) -> Check {
    let path =
        variables.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH")).map_or("", |it| it.1);
    let fault = if name == "git" { Check::fail } else { Check::warn };
    let detail = match SearchPath(env::split_paths(path).collect()).find(name) {
        Some(Found::Program(program)) => match version(&program, variables).await {
            Ok(version) => return Check::ok(name, format!("{version}, at {}", program.display())),
            Err(cause) => format!("{} does not run: {cause}", program.display()),
        },
        Some(Found::Shim(shim)) => {
            format!("{} is a shim, and the native program is needed", shim.display())
        }
        None => format!("it is not on the agent's PATH ({path})"),
    };
    let refresh = folders.command("env --refresh");
    fault(
        name,
        detail,
        format!("for {needed_for}, install it where your login shell finds it, and run {refresh}"),
    )
}

async fn version(program: &Path, variables: &Variables) -> Result<String, String> {
    let mut command = std::process::Command::new(program);
    command.arg("--version").env_clear().envs(variables).current_dir(env::temp_dir());
    let ran = run(command, PROBE).await.map_err(|error| error.to_string())?;
    let first_line = |text: String| text.trim().lines().next().unwrap_or_default().to_owned();
    if ran.status.success() {
        Ok(first_line(ran.stdout.text()))
    } else {
        Err(first_line(ran.stderr.text()))
    }
}
