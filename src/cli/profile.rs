//! `ac-agent profile`: listing, showing and removing a user's profiles.

use ac_config::{ConfigFile, Credential, Folders, Profile};
use ac_service::Service;
use ac_terminal::{output, output::Format};
use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;

use super::{lifecycle::Uninstall, local, status};

#[derive(Args)]
#[command(
    after_help = "To create a profile, run `ac-agent --profile NAME install` or `ac-agent --profile NAME pair`."
)]
pub struct Profiles {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the profiles (the default)
    List,
    /// Print one profile's status as JSON, with no secrets
    Show {
        /// The profile's name [default: the one that --profile selects]
        name: Option<Profile>,
    },
    /// Cancel a profile's jobs, and remove its service, pairings and files
    Remove {
        /// The profile's name
        name: Profile,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Serialize)]
struct Summary {
    name: String,
    installed: bool,
    running: bool,
    console: Option<String>,
    port: Option<u16>,
}

impl Profiles {
    pub async fn run(self, chosen: Option<Profile>) -> Result<()> {
        let default = Folders::resolve(None, None, Some(Profile::default()))?;
        let all = Profile::all(&default);
        let existing = |name: Option<Profile>| {
            let folders = Folders::resolve(None, None, name.or(chosen))?;
            ensure!(
                all.contains(&folders.profile),
                "there is no profile {}; see `ac-agent profile list`",
                folders.profile
            );
            Ok(folders)
        };
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let mut summaries = Vec::new();
                for profile in all.clone() {
                    summaries.push(Summary::of(&default.nested(profile)).await);
                }
                let heading = ["PROFILE", "SERVICE", "AGENT", "PORT", "CONSOLE"].map(String::from);
                self.format.print(&summaries, |all| {
                    output::table([heading].into_iter().chain(all.iter().map(Summary::row)))
                })
            }
            Action::Show { name } => output::json(&status::report(&existing(name)?).await?),
            Action::Remove { name, yes } => {
                ensure!(
                    name.name().is_some(),
                    "the default profile stays; `ac-agent uninstall --purge` empties it"
                );
                let folders = existing(Some(name))?;
                let question = format!(
                    "End the jobs of {} and remove its pairings and history?",
                    folders.profile
                );
                ensure!(
                    yes || output::confirm(&question),
                    "nothing was removed; to go ahead, add --yes"
                );
                Uninstall::purging(self.format).run(&folders).await
            }
        }
    }
}

impl Summary {
    async fn of(folders: &Folders) -> Self {
        Self {
            name: folders.profile.to_string(),
            installed: Service::is_installed(folders),
            running: matches!(local::status(folders).await, Ok(Some(_))),
            console: Credential::load(folders).ok().flatten().map(|it| it.access.url.to_string()),
            port: ConfigFile::open(folders.config_file())
                .ok()
                .map(|it| it.current().listen_address().port()),
        }
    }

    fn row(&self) -> [String; 5] {
        [
            self.name.clone(),
            if self.installed { "installed" } else { "none" }.into(),
            if self.running { "running" } else { "stopped" }.into(),
            self.port.map_or("?".into(), |port| port.to_string()),
            self.console.clone().unwrap_or("not paired".into()),
        ]
    }
}
