//! `ac-agent upgrade`: the service if there is one, and this command's own file.

use std::{env, path::Path, time::Duration};

use ac_config::{Channel, Config, Editor, Folders, ReleaseKey, Source, VERSION};
use ac_protocol::upgrade::{self as wire, Phase};
use ac_service::{
    Releases, Service, upgrade,
    upgrade::{fetch::Fetcher, parse_version},
};
use anyhow::{Context, Result, bail};
use clap::Args;
use semver::Version;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{local, output::Format};

const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Upgrade {
    /// An exact version, newer or older [default: the channel's newest]
    #[arg(value_name = "VERSION", value_parser = parse_version)]
    to: Option<Version>,
    /// Only say what is available
    #[arg(long)]
    check: bool,
    /// From now on, take releases from this URL or folder
    #[arg(long, value_name = "URL|DIR")]
    source: Option<Source>,
    /// From now on, take only releases signed with this minisign public key
    #[arg(long)]
    key: Option<ReleaseKey>,
    /// From now on, follow this channel [default: stable]
    #[arg(long)]
    channel: Option<Channel>,
    #[command(flatten)]
    format: Format,
}

impl Upgrade {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let mut editor = Editor::open(folders.config_file())?;
        self.source.iter().for_each(|source| editor.set_update("source", source));
        self.key.iter().for_each(|key| editor.set_update("key", key));
        self.channel.iter().for_each(|channel| editor.set_update("channel", channel));
        let config = editor.config()?;
        let fetcher = Fetcher::new(folders, &config.update)?;
        let manifest = fetcher.manifest(self.to.as_ref()).await?;
        // Only now, so that a mistyped source or key is not kept.
        local::save(folders, editor).await?;

        let releases = Releases::of(folders);
        let serving = releases.serving().filter(|_| Service::is_installed(folders));
        let (from, to) = (
            parse_version(serving.as_deref().map_or(VERSION, Releases::version_of))?,
            &manifest.version,
        );
        // An old manifest stays signed, so only the owner's own word moves a machine backwards.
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
            catch_up(&releases, is_due).unwrap_or_else(|error| note!("{error:#}"));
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
    let verdict_within = config.update.patience * 3 + config.link.max_backoff;
    let (mut told, mut since) = (None, Instant::now());
    loop {
        let now = upgrade::newest(folders).filter(|it| it.started_at == started.started_at);
        let now = now.context("the agent was uninstalled or upgraded again meanwhile")?;
        if told.replace(now.phase.clone()).as_ref() != Some(&now.phase) {
            // This also has the daemon look, and tell its console.
            let _ = local::status(folders).await;
            since = Instant::now();
            if let Some(phase) = conclude(&now)? {
                return Ok(phase);
            }
        } else if now.phase == Phase::Connecting && since.elapsed() > verdict_within {
            return Ok(now.phase);
        }
        upgrade::resume(folders).await;
        sleep(POLL).await;
    }
}

/// Says that an upgrade has reached a phase, and gives that if it is success.
pub fn conclude(
    wire::Upgrade { from, to, phase, error, .. }: &wire::Upgrade,
) -> Result<Option<Phase>> {
    let cause = error.as_ref().map_or("", |fault| &fault.message);
    match phase {
        Phase::Completed => return Ok(Some(Phase::Completed)),
        Phase::Failed => bail!("the upgrade to {to} failed, and {from} goes on: {cause}"),
        Phase::RolledBack => bail!("the upgrade to {to} was rolled back to {from}: {cause}"),
        phase => note!("{to}: {}", phase.as_str()),
    }
    Ok(None)
}

/// Makes this command the service's release, if that was just moved or is newer.
fn catch_up(releases: &Releases, was_moved: bool) -> Result<()> {
    let current = releases.serving().context("the service has no release")?;
    let (serving, own) = (parse_version(Releases::version_of(&current))?, parse_version(VERSION)?);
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
