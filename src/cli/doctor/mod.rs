//! `ac-agent doctor`: checks everything in the service's environment, and changes nothing.

mod limits;
mod machine;
mod network;

use std::process::ExitCode;

use ac_config::{Config, ConfigFile, Folders};
use ac_service::Service;
use ac_terminal::{out, output::Format};
use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::local;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: CheckStatus,
    detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CheckStatus {
    Ok,
    /// Worth knowing, and no reason to fail.
    Warn,
    Fail,
    /// The check does not apply, or an earlier failure prevents it.
    Skip,
}

pub async fn run(folders: &Folders, format: Format) -> Result<ExitCode> {
    // The shell's PATH and proxies say nothing about the service's.
    let adopted = Service::adopt_environment(folders);
    let file =
        ConfigFile::open(folders.config_file()).and_then(|file| adopted.map(|()| file.current()));
    let config = file.as_ref().map_or_else(|_| Config::default().into(), Clone::clone);
    let daemon = local::status(folders).await;
    let mut checks = vec![
        machine::config(folders, file.as_deref()),
        machine::modes(folders),
        machine::sandbox(folders, &config),
        machine::service(folders, &daemon).await,
    ];
    let daemon = daemon.ok().flatten();
    checks.push(limits::check(folders, &config, daemon.as_ref()));
    checks.extend(machine::old_checkouts(folders));
    checks.extend(machine::listener(daemon.as_ref()));
    checks.extend(network::checks(folders, &config, daemon.as_ref()).await);
    checks.extend([machine::journal(folders), machine::disk(folders)]);
    checks.extend(machine::tools(folders, &config).await);
    checks.extend(machine::runtimes(folders).await);

    let is_ok = checks.iter().all(|check| check.status != CheckStatus::Fail);
    format.print(&json!({ "ok": is_ok, "checks": checks }), |_| {
        checks.iter().try_for_each(Check::print)
    })?;
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: CheckStatus::Ok, detail: detail.into(), fix: None }
    }

    fn skip(name: &'static str, detail: &str) -> Self {
        Self { status: CheckStatus::Skip, ..Self::ok(name, detail) }
    }

    fn warn(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { name, status: CheckStatus::Warn, detail: detail.into(), fix: Some(fix.into()) }
    }

    fn fail(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Fail, ..Self::warn(name, detail, fix) }
    }

    fn print(&self) -> Result<()> {
        let word = match self.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Warn => "warn",
            CheckStatus::Fail => "FAIL",
            CheckStatus::Skip => "-",
        };
        out!("{word:5} {:9} {}", self.name, self.detail)?;
        self.fix.iter().try_for_each(|fix| out!("{:15} fix: {fix}", ""))
    }
}
