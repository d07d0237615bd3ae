//! `ac-agent upgrade`: upgrades the service if there is one, and this command's own executable.

use std::{env, path::Path, time::Duration};

use ac_config::{Channel, Config, Editor, Folders, ReleaseKey, Source, VERSION, parse_version};
use ac_protocol::upgrade::{self as wire, Phase};
use ac_service::{Releases, Service, upgrade, upgrade::fetch::Fetcher};
use ac_terminal::{note, out, output::Format, reports::report_upgrade};
use anyhow::{Context, Result};
use clap::Args;
use semver::Version;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::local;

const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Upgrade {
    /// The exact version to install, newer or older [default: the newest in the channel]
    #[arg(value_name = "VERSION", value_parser = parse_version)]
    to: Option<Version>,
    /// Report whether a release is available, without installing it
    #[arg(long)]
    check: bool,
    /// Download releases from this URL or folder. Saved in agent.toml
    #[arg(long, value_name = "URL|DIR")]
    source: Option<Source>,
    /// Accept only releases signed with this minisign public key. Saved in agent.toml
    #[arg(long)]
    key: Option<ReleaseKey>,
    /// Follow this release channel. Saved in agent.toml [default: stable]
    #[arg(long)]
    channel: Option<Channel>,
    #[command(flatten)]
    format: Format,
}

impl Upgrade {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let mut editor = Editor::open(folders.config_file())?;
        if let Some(source) = &self.source {
            editor.set_update("source", source);
        }
        if let Some(key) = &self.key {
            editor.set_update("key", key);
        }
        if let Some(channel) = &self.channel {
            editor.set_update("channel", channel);
        }
        let config = editor.config()?;
        let fetcher = Fetcher::new(folders, &config.update)?;
        let manifest = fetcher.manifest(self.to.as_ref()).await?;
        // Save only now, so that a mistyped source or key is not kept.
        local::save(folders, editor).await?;

        let releases = Releases::of(folders);
        let serving = releases.serving().filter(|_| Service::is_installed(folders));
        let from = parse_version(serving.as_deref().map_or(VERSION, Releases::version_of))?;
        let to = &manifest.version;
        // An old manifest stays validly signed, so downgrade only if the owner names a version.
        let is_due = if self.to.is_some() { *to != from } else { *to > from };
        let phase = match serving {
            _ if self.check => None,
            Some(_) if is_due => {
                Some(follow(folders, &config, upgrade::start(folders, to).await?).await?)
            }
            Some(_) => {
                upgrade::newest(folders).map(|it| it.phase).filter(|it| *it == Phase::Connecting)
            }
            None if is_due => {
                let dir = tempfile::tempdir().context("cannot make a folder for the download")?;
                let staged = Releases::at(dir.path().to_owned());
                replace_own_file(&staged.program(&fetcher.stage(&manifest, &staged).await?))?;
                if local::status(folders).await?.is_some() {
                    note!(
                        "the agent that is running stays {from} until you start it again; its jobs will go on"
                    );
                }
                Some(Phase::Completed)
            }
            None => None,
        };
        if !self.check && Service::is_installed(folders) {
            update_own_executable(&releases, is_due).unwrap_or_else(|error| note!("{error:#}"));
        }
        let result = json!({ "from": from, "to": to, "available": is_due, "phase": phase });
        self.format.print(&result, |_| match phase {
            Some(Phase::Completed) => out!("Upgraded from {from} to {to}."),
            Some(_) => out!("The new release is serving. The upgrade completes when it reaches the console, and is rolled back if only the old one can."),
            None if is_due => out!("{to} is available; this is {from}."),
            None => out!("{from} is up to date."),
        })
    }
}

/// Reports an upgrade's phases until it ends, or until all that it lacks is a console.
async fn follow(folders: &Folders, config: &Config, started: wire::Upgrade) -> Result<Phase> {
    // Long enough for the upgrader to have rolled back a release that cannot connect.
    let verdict_within = config.update.trial_timeout * 3 + config.link.max_backoff;
    let mut last_phase = None;
    let mut since = Instant::now();
    loop {
        let now = upgrade::newest(folders).filter(|it| it.started_at == started.started_at);
        let now = now.context("the agent was uninstalled or upgraded again meanwhile")?;
        if last_phase.replace(now.phase.clone()).as_ref() != Some(&now.phase) {
            // Asking for the status also makes the daemon reread the record and tell its console.
            let _ = local::status(folders).await;
            since = Instant::now();
            if let Some(phase) = report_upgrade(&now)? {
                return Ok(phase);
            }
        } else if now.phase == Phase::Connecting && since.elapsed() > verdict_within {
            return Ok(now.phase);
        }
        upgrade::resume(folders).await;
        sleep(POLL).await;
    }
}

/// Replaces this command's executable with the service's release, if that has just changed or is
/// newer.
fn update_own_executable(releases: &Releases, was_moved: bool) -> Result<()> {
    let current = releases.serving().context("the service has no release")?;
    let serving = parse_version(Releases::version_of(&current))?;
    let own = parse_version(VERSION)?;
    let is_a_release =
        env::current_exe()?.canonicalize()?.starts_with(releases.dir().canonicalize()?);
    if !is_a_release && (serving > own || was_moved && serving != own) {
        replace_own_file(&releases.program(&current))?;
    }
    Ok(())
}

fn replace_own_file(with: &Path) -> Result<()> {
    let own = env::current_exe().unwrap_or_default();
    self_replace::self_replace(with).with_context(|| {
        format!("cannot replace {}, so this command stays {VERSION}", own.display())
    })
}
