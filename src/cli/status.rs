//! `ac-agent status`: the state of the daemon, its link and its jobs, as JSON.

use std::time::Duration;

use ac_config::{
    Access, Config, ConfigFile, Credential, Fingerprint, Folders, RestPairing, Trust, VERSION,
};
use ac_git::Catalog;
use ac_journal::{Journal, Principal};
use ac_net::{Certificate, Dialler, read_body};
use ac_os::describe;
use ac_service::{Maintenance, Service};
use ac_terminal::note;
use ac_transport::{http::listener::bind_warning, link_status::LinkStatus};
use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use hyper::Method;
use serde_json::{Value, json};

use super::local;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEALTH_BYTES: usize = 64 << 10;

pub async fn report(folders: &Folders) -> Result<Value> {
    let daemon = local::status(folders).await?;
    // A running daemon may have been given another config folder than this command.
    let path =
        daemon.as_ref().map_or_else(|| folders.config_file(), |it| it.config_path.clone().into());
    let config = ConfigFile::open(path.clone());
    let settings = config.as_ref().ok().map(ConfigFile::current);
    let settings = settings.as_deref();
    let catalog = settings.map(Catalog::scan);
    let unknown_key = settings.and_then(|settings| settings.policy.unknown_key());
    let problem = config.as_ref().err().map(|error| describe(error));
    let problem = problem
        .or(unknown_key
            .map(|key| format!("new work is refused: [policy] has the unknown key `{key}`")));
    let version = daemon.as_ref().map_or(VERSION.into(), |daemon| daemon.version.clone());
    let mcp = daemon.as_ref().map(|daemon| daemon.mcp.clone());
    let (pid, link, listener, jobs) = match daemon {
        Some(daemon) => (Some(daemon.pid), daemon.link, Some(daemon.listener), Some(daemon.jobs)),
        None => (None, LinkStatus::stopped(folders, Credential::load(folders)?), None, None),
    };
    let fingerprint = Certificate::peek(&folders.state);
    let url = listener.as_ref().and_then(|listener| listener.url.clone());
    let health =
        match url.or(settings.map(|settings| format!("https://{}", settings.listen_address()))) {
            Some(url) => health(&url, fingerprint).await,
            None => Err(anyhow!("the port is not known")),
        };
    let held = Journal::peek(&folders.state, |db| db.grants(&Principal::rest())).flatten();
    if let Some(warning) = settings.and_then(bind_warning) {
        note!("{warning}");
    }
    let package = ac_service::virtualizing_package(&folders.state);
    if let Some(package) = &package {
        note!(
            "this shell's AppData is private to {package}, so a service cannot see {}",
            folders.state.display()
        );
    }
    let service = match Service::installed(folders) {
        Ok(service) => service.state().await,
        Err(_) => None,
    };
    let maintenance = Maintenance::new(folders, false).now();
    Ok(json!({
        "version": version,
        "profile": folders.profile.to_string(),
        "running": pid.is_some(),
        "pid": pid,
        "configPath": path.to_string_lossy(),
        "configSource": if path.exists() { "file" } else { "defaults" },
        "configProblem": problem,
        "stateDir": folders.state.to_string_lossy(),
        "service": service,
        "paired": RestPairing::new(folders).is_paired()?,
        "fingerprint": fingerprint,
        "health": health.unwrap_or_else(|error| json!({ "ok": false, "error": format!("{error:#}") })),
        "grants": held.map(|held| json!({ "revision": held.revision(), "plugins": held.grants.grants.len() })),
        "reposRoot": catalog.as_ref().map(|catalog| catalog.root.to_string_lossy()),
        "reposCount": catalog.as_ref().map(|catalog| catalog.repos.len()),
        "publishDir": settings.and_then(Config::publish_dir).map(|dir| dir.display().to_string()),
        "virtualized": package.is_some(),
        "listener": listener,
        "mcp": mcp,
        "link": link,
        "jobs": jobs,
        "draining": maintenance.is_draining(),
        "upgrade": maintenance.upgrade,
    }))
}

/// Calls the listener's health route with the certificate pinned, so that only this daemon can
/// answer.
async fn health(url: &str, pin: Option<Fingerprint>) -> Result<Value> {
    let trust = Trust::Pin(pin.context("there is no certificate yet")?);
    let url = url.parse().map_err(|cause| anyhow!("{cause}"))?;
    let dialler = Dialler::direct(Access { url, trust, headers: Vec::new() });
    let ask = async {
        let request = dialler.request(Method::GET, "v1/health");
        let response = dialler.connect().await?.send(request, Bytes::new()).await?;
        Ok(serde_json::from_slice(&read_body(response.into_body(), MAX_HEALTH_BYTES).await?)?)
    };
    tokio::time::timeout(HEALTH_TIMEOUT, ask).await.context("the listener did not answer")?
}
