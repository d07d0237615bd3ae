use anyhow::Result;
use serde_json::json;

use super::{local, output};
use crate::{
    config::{ConfigFile, Credential, Folders, describe},
    doors::link::LinkStatus,
    git::Catalog,
};

pub async fn run(folders: &Folders) -> Result<()> {
    let daemon = local::status(folders).await?;
    // A running agent may have been given another folder than this command.
    let path =
        daemon.as_ref().map_or_else(|| folders.config_file(), |it| it.config_path.clone().into());
    let config = ConfigFile::open(path.clone());
    let settings = config.as_ref().ok().map(ConfigFile::current);
    let catalog = settings.as_deref().map(Catalog::scan);
    let unknown_key = settings.as_ref().and_then(|settings| settings.policy.unknown_key());
    let problem = config.as_ref().err().map(|error| describe(error));
    let problem = problem
        .or(unknown_key
            .map(|key| format!("new work is refused: [policy] has the unknown key `{key}`")));
    let (pid, link, jobs) = match daemon {
        Some(daemon) => (Some(daemon.pid), daemon.link, Some(daemon.jobs)),
        None => (None, LinkStatus::stopped(Credential::load(folders)?), None),
    };
    output::json(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "running": pid.is_some(),
        "pid": pid,
        "configPath": path.to_string_lossy(),
        "configProblem": problem,
        "stateDir": folders.state.to_string_lossy(),
        "reposRoot": catalog.as_ref().map(|catalog| catalog.root.to_string_lossy()),
        "reposCount": catalog.as_ref().map(|catalog| catalog.repos.len()),
        "link": link,
        "jobs": jobs,
    }))
}
