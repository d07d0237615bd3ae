//! Requests to this machine's daemon, over its admin socket.

use std::{path::PathBuf, time::Duration};

use ac_config::{Editor, Folders};
use ac_journal::DaemonLock;
use ac_os::environment::Variables;
use ac_service::Service;
use ac_terminal::note;
use ac_transport::admin::{AdminRequest, AdminResponse, Channel, DaemonStatus};
use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns `None` when no daemon is running.
pub async fn status(folders: &Folders) -> Result<Option<DaemonStatus>> {
    match ask(folders, &AdminRequest::Status).await? {
        Some(AdminResponse::Status(status)) => Ok(Some(*status)),
        _ => Ok(None),
    }
}

/// Saves an edit, unless the file is missing and the edit would replace all of the running daemon's
/// settings.
pub async fn save(folders: &Folders, editor: Editor) -> Result<()> {
    let path = folders.config_file().display().to_string();
    if editor.starts_from_nothing()
        && status(folders).await?.is_some_and(|it| it.has_settings && it.config_path == path)
    {
        bail!(
            "{path} is missing or empty, and the running agent keeps the settings that it had, which this edit would \
             drop; put the file back, or restart the agent to begin from the defaults"
        );
    }
    Ok(editor.save()?)
}

/// The environment that a job would get. Returns `None` when no daemon is running.
pub async fn environment(folders: &Folders) -> Result<Option<Variables>> {
    match ask(folders, &AdminRequest::Environment).await? {
        Some(AdminResponse::Environment(variables)) => Ok(Some(variables)),
        _ => Ok(None),
    }
}

pub async fn metrics(folders: &Folders) -> Result<String> {
    match ask(folders, &AdminRequest::Metrics).await? {
        Some(AdminResponse::Body(text)) => Ok(String::from_utf8_lossy(&text).into()),
        _ => bail!(not_running(folders)),
    }
}

/// Makes the daemon reread its credential, and returns whether one is running.
pub async fn reload(folders: &Folders) -> bool {
    matches!(ask(folders, &AdminRequest::Reload).await, Ok(Some(_)))
}

pub async fn call<T: DeserializeOwned>(
    folders: &Folders,
    verb: &str,
    input: serde_json::Value,
) -> Result<T> {
    match ask(folders, &AdminRequest::Call { verb: verb.into(), body: input.to_string().into() })
        .await?
    {
        Some(AdminResponse::Body(body)) => Ok(serde_json::from_slice(&body)?),
        _ => bail!(not_running(folders)),
    }
}

/// Falls back to the folders of `up`'s daemon, if the user has no other and has named none.
pub fn or_that_of_up(folders: Folders) -> Folders {
    let is_usual = |dir: &PathBuf| Folders::platform_defaults().any(|usual| usual == *dir);
    let is_unnamed = is_usual(&folders.config) && is_usual(&folders.state);
    let Some(up) = other_of_up(&folders).filter(|_| is_unnamed) else { return folders };
    let mut entries = folders.state.read_dir().into_iter().flatten().flatten();
    if !folders.config_file().exists() && entries.all(|it| it.file_name() == Folders::SHARED) {
        note!("this is about the agent of `ac-agent up`, in {}", up.state.display());
        return up;
    }
    if DaemonLock::holder(&up.state).is_some() {
        note!("this is about the agent in {}; {}", folders.state.display(), how_to_name(&up));
    }
    folders
}

pub fn not_running(folders: &Folders) -> String {
    let state = folders.state.display();
    let start = how_to_start(folders);
    let flags = other_of_up(folders).map_or("give --state-dir".into(), |up| how_to_name(&up));
    format!("no agent is serving {state}; {start}, or {flags}")
}

/// The folders that `up` has created, unless they are these.
pub fn other_of_up(folders: &Folders) -> Option<Folders> {
    Folders::of_up().ok().filter(|up| up.state != folders.state && up.state.exists())
}

pub fn is_of_up(folders: &Folders) -> bool {
    Folders::of_up().is_ok_and(|up| up.state == folders.state)
}

fn how_to_name(up: &Folders) -> String {
    let dir = up.state.display();
    format!("for the agent of `ac-agent up`, give {dir} as --config-dir and --state-dir")
}

pub fn how_to_start(folders: &Folders) -> String {
    if Service::is_installed(folders) {
        return format!("start it with {}", folders.command("start"));
    }
    if is_of_up(folders) {
        return "start it with `ac-agent up`".into();
    }
    format!("start one with {} or {}", folders.command("serve"), folders.command("install"))
}

/// Returns `None` when no daemon is running.
pub async fn ask(folders: &Folders, request: &AdminRequest) -> Result<Option<AdminResponse>> {
    let Ok(mut channel) = Channel::ask(&folders.state, request).await else { return Ok(None) };
    let response =
        tokio::time::timeout(ANSWER_TIMEOUT, channel.receive()).await.map_err(Into::into).flatten();
    match response.context("the agent did not answer; see its log")? {
        AdminResponse::Refusal(fault) => Err(fault.into()),
        response => Ok(Some(response)),
    }
}
