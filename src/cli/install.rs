//! `ac-agent install`: copies this program into the state folder, and runs it as a service.

use std::{env, fs::File, path::PathBuf};

use ac_config::{Editor, Folders, VERSION, path_variable};
use ac_net::Certificate;
use ac_service::{Action, PreviousService, Releases, Service, log::Log};
use ac_terminal::{note, out, output, output::Format};
use ac_transport::http::listener::bind_warning;
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use super::{lifecycle, local, pair::PairOptions};

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    options: PairOptions,
    /// The port of the legacy API. Ignored if agent.toml sets one [default: 8788]
    #[arg(long)]
    port: Option<u16>,
    /// The absolute path of the folder in which the agent finds repositories [default: ~/repos]
    #[arg(long, value_name = "ABSOLUTE")]
    repos_root: Option<String>,
    /// Print the files that would be written and the commands that would run, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace another service of this name, such as version 2, without asking
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

impl Install {
    pub async fn run(mut self, folders: &Folders) -> Result<()> {
        let service = Service::of(folders)?;
        let access = self.options.access()?;
        // Validate everything before changing anything.
        self.settings(folders)?;
        service.definitions()?;
        let other = service.conflicting_service().await?;
        if self.dry_run {
            return self.preview(folders, &service, other.as_ref());
        }
        check_machine(folders, &service).await?;
        if let Some(up) = local::other_of_up(folders).filter(|_| !Service::is_installed(folders)) {
            note!(
                "this is another agent than that of `ac-agent up`, whose policy, tokens and conversations stay in {}",
                up.state.display()
            );
        }
        if let Some(other) = &other {
            changes(folders, &service, other).iter().for_each(|change| note!("{change}"));
            ensure!(
                self.yes || output::confirm("Go ahead?"),
                "nothing was changed; to go ahead, add --yes"
            );
        }

        if let Some(access) =
            access.filter(|access| !self.options.is_already_paired(folders, access))
        {
            self.options.pair(folders, access, self.format).await?;
        }
        self.note_ignored_flags(folders)?;
        self.settings(folders)?.save()?;
        self.options.edit_policy(folders)?.save()?;
        folders.claim_port()?;
        let fingerprint = Certificate::load_or_create(&folders.state)?.fingerprint;
        let was_running = local::status(folders).await?.is_some();
        replace(folders, &service, other).await?;
        let daemon = lifecycle::until_connected(folders).await?;

        let warning = bind_warning(&self.settings(folders)?.config()?);
        let listener_error = daemon.listener.error.clone();
        for message in [warning, listener_error, service.advice()].into_iter().flatten() {
            note!("{message}");
        }
        let config = folders.config_file();
        let state = &folders.state;
        let log = Log::of(folders).path();
        if self.format.json {
            let installed = json!({
                "installed": true, "service": service.name(), "version": daemon.version, "pid": daemon.pid,
                "configPath": config, "stateDir": state, "fingerprint": fingerprint, "link": daemon.link,
            });
            return output::line(&installed.to_string());
        }
        out!("config:      {}", config.display())?;
        out!("state:       {}", state.display())?;
        out!("log:         {}", log.display())?;
        out!("fingerprint: {fingerprint}")?;
        out!(
            "{}: now serving {}",
            if was_running { "restarted" } else { "started" },
            daemon.version
        )
    }

    /// `agent.toml` with what the flags set, not yet saved. A name and a port are set only once.
    fn settings(&self, folders: &Folders) -> Result<Editor> {
        let mut editor = Editor::open(folders.config_file())?;
        if let Some(root) = &self.repos_root {
            ensure!(
                PathBuf::from(root).is_absolute(),
                "--repos-root must be an absolute path, but is {root:?}"
            );
            editor.set_repos_root(root);
        }
        if editor.written("machine").is_none() {
            let name = self.options.name.clone().unwrap_or(editor.config()?.machine_name());
            editor.set_machine(&name);
        }
        if let Some(port) = self.port.filter(|_| editor.written("port").is_none()) {
            editor.set_port(port);
        }
        Ok(editor)
    }

    fn note_ignored_flags(&self, folders: &Folders) -> Result<()> {
        let editor = Editor::open(folders.config_file())?;
        let asked = [
            ("--name", "machine", self.options.name.clone()),
            ("--port", "port", self.port.map(|it| it.to_string())),
        ];
        for (flag, key, asked) in asked {
            if let Some((_, kept)) =
                asked.zip(editor.written(key)).filter(|(asked, kept)| asked != kept)
            {
                note!("{flag} is ignored: agent.toml keeps {key} = {kept}");
            }
        }
        let roots = path_variable("AC_AGENT_REPOS_ROOT")?.zip(self.repos_root.as_ref());
        if let Some((variable, _)) =
            roots.filter(|(variable, flag)| variable.as_os_str() != flag.as_str())
        {
            note!(
                "AC_AGENT_REPOS_ROOT is {}, and wins over --repos-root wherever it is set",
                variable.display()
            );
        }
        Ok(())
    }

    fn preview(
        &self,
        folders: &Folders,
        service: &Service,
        other: Option<&PreviousService>,
    ) -> Result<()> {
        let steps =
            [Action::Stop, Action::Register, Action::Start].map(|action| service.commands(action));
        let steps: Vec<_> = steps.iter().flatten().map(ToString::to_string).collect();
        let changes = other.map(|other| changes(folders, service, other)).unwrap_or_default();
        let files = service.definitions()?;
        let releases = Releases::of(folders);
        let plan = json!({ "releases": releases.dir(), "files": files, "commands": steps, "changes": changes });
        self.format.print(&plan, |_| {
            changes.iter().for_each(|change| note!("{change}"));
            out!("Would copy this program into {}.", releases.dir().display())?;
            if let Some(console) = &self.options.console {
                out!("Would pair with {console}.")?;
            }
            for file in &files {
                out!("Would write {}:", file.path.display())?;
                file.text
                    .lines()
                    .try_for_each(|line| out!("{}", format!("    {line}").trim_end()))?;
            }
            steps.iter().try_for_each(|step| out!("Would run: {step}"))
        })
    }
}

async fn check_machine(folders: &Folders, service: &Service) -> Result<()> {
    if let Some(package) = [&folders.state, &folders.config]
        .into_iter()
        .find_map(|dir| ac_service::virtualizing_package(dir))
    {
        bail!(
            "this shell runs inside a packaged app ({package}), which keeps what is written to AppData \
             where a logon task cannot see it; install from a PowerShell window that you open yourself"
        );
    }
    if let Some(daemon) = local::status(folders).await?.filter(|daemon| !daemon.is_service) {
        bail!(
            "`ac-agent serve` (pid {}) is using these folders; stop it first, and its jobs will go on",
            daemon.pid
        );
    }
    service.perform(Action::Check).await.context(
        "cannot reach your service manager, which `su`, `sudo` and most containers lack; \
         log in as the user whose agent this is, or run `ac-agent serve` in the foreground",
    )
}

/// Replaces whatever served before with this build, and starts it.
async fn replace(
    folders: &Folders,
    service: &Service,
    other: Option<PreviousService>,
) -> Result<()> {
    ac_service::upgrade::cancel(folders).await?;
    let releases = Releases::of(folders);
    let this = env::current_exe().and_then(File::open);
    let before = releases.current();
    let release = releases.add(VERSION, this.context("cannot read this program")?)?;
    match &other {
        Some(other) => service.replace_previous(other).await?,
        None => service.stop().await?,
    }
    releases.switch_to(&release)?;
    service.register().await?;
    let Err(error) = lifecycle::start_and_wait(folders, service).await else {
        releases.prune();
        return Ok(());
    };
    if let Some(before) = before.filter(|before| *before != release) {
        releases.switch_to(&before)?;
        service
            .restart()
            .await
            .with_context(|| format!("{error:#}; nor does the release before it start"))?;
        bail!("{error:#}; the service runs {} again", Releases::version_of(&before));
    } else if other.is_some() {
        bail!("{error:#}; to go back, run {}", folders.command("uninstall --restore"));
    }
    Err(error)
}

fn changes(folders: &Folders, service: &Service, other: &PreviousService) -> Vec<String> {
    let mut changes = vec![format!(
        "there is a service {} already, which will be stopped and replaced",
        service.name()
    )];
    if !other.is_version_3() {
        let for_version_2 = [
            "its jobs will end; its agent.toml and its certificate will be used as they are",
            "the agent will listen on loopback only, so a console on another host needs the relay",
            "the legacy console must pair again, with a code from `ac-agent pair`",
        ];
        changes.extend(for_version_2.map(String::from));
    }
    changes.push(format!("{} will bring it back", folders.command("uninstall --restore")));
    changes.push("to try this version beside it instead, add --profile trial".into());
    changes
}
