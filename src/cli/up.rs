//! `ac-agent up`: a console and an agent as two child processes, paired and kept running.

use std::{
    ffi::OsString,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use ac_config::{Config, ConsoleUrl, Credential, EXEC_COMMAND, Editor, Folders, Unconfined};
use ac_console_api::{
    Enrolment, LoginLink, Machine, NewEnrolment, PairingApproval, local::LocalConsole,
};
use ac_console_client::{client, client::Client};
use ac_os::host::StopSignals;
use ac_protocol::job::Permission;
use ac_terminal::{note, out};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use tokio::{
    process::Child,
    time::{sleep, timeout},
};

use super::{console::options::DEFAULT_ADDRESS, local, pair, policy, repos};

const MACHINE_NAME: &str = "local";
const START_TIMEOUT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// Keeps a process that dies at once from spinning.
const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Up {
    /// The folder that holds the repositories in which jobs may run [default: ~/repos]
    #[arg(long, value_name = "DIR")]
    repos_root: Option<PathBuf>,
    /// The loopback address and port for the console [default: 127.0.0.1:8790, or a free port if
    /// that one is taken and there is no --public-url]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The URL at which a phone or another machine reaches the console, through your proxy or
    /// tunnel
    #[arg(long, value_name = "URL")]
    public_url: Option<ConsoleUrl>,
    /// What to do with jobs if this machine has no sandbox: allow, approve (each waits for your
    /// approval) or refuse [default: ask you now]
    #[arg(long, value_name = "CHOICE")]
    unconfined: Option<Unconfined>,
    /// Do not open the console in a browser
    #[arg(long)]
    no_browser: bool,
}

/// One of the two processes.
struct ChildProcess {
    name: &'static str,
    args: Vec<OsString>,
    child: Child,
}

impl Up {
    pub async fn run(self) -> Result<()> {
        let mut stop = StopSignals::listen()?;
        let dir = Folders::console()?;
        if let Some(LocalConsole { address, .. }) = LocalConsole::find(&dir)? {
            bail!(
                "a console is already up at {} (pid {}); use it, stop it, or set AC_CONSOLE_DIR to another folder",
                address.url,
                address.pid
            );
        }
        let folders = Folders::of_up()?;
        let (config, repo) = configure(&folders, self.repos_root.as_deref(), self.unconfined)?;

        let console_args = |address| console_args(address, self.public_url.as_ref());
        // A proxy forwards to the usual port, and would hand the sign-in link to whatever has it.
        let fixed = self.listen.or(self.public_url.as_ref().map(|_| DEFAULT_ADDRESS));
        let mut console =
            ChildProcess::start("console", console_args(fixed.unwrap_or_else(default_address)))?;
        let found = console.wait_until_ready(async || Ok(LocalConsole::find(&dir)?)).await?;
        // A restart must come back where the agent is dialling.
        console.args =
            console_args(found.address.url.rsplit('/').next().unwrap_or_default().parse()?);
        let mut client = Client::connect_local().await?;
        let name = pair_with(&found, &mut client, &folders, &config).await?;
        let agent_args = ["serve".into()].into_iter().chain(folders.flags());
        let mut agent = ChildProcess::start("agent", agent_args.collect())?;
        agent
            .wait_until_ready(async || {
                Ok(local::status(&folders).await?.filter(|status| status.link.connected))
            })
            .await?;

        let link: LoginLink = client.post("login-links", &json!({})).await?;
        drop(client);
        out!("Console: {} (pid {})", found.address.url, found.address.pid)?;
        out!("Sign in: {}", link.url)?;
        out!(
            "Agent:   {name} (pid {}), with its files in {}",
            agent.child.id().unwrap_or_default(),
            folders.state.display()
        )?;
        out!("")?;
        out!("Leave this running, and in another terminal try:")?;
        let work = repo.map_or("-- uname -a".into(), |repo| {
            format!("--repo={} -- git status", ac_os::shell_word(&repo))
        });
        out!("  {} console run {name} {work}", own_command())?;
        if ac_console_client::is_signed_in() {
            note!(
                "`console` commands go to the console that you have signed in to; `console signout` sends them to this one"
            );
        }
        if !self.no_browser {
            // With this fragment the page signs in by itself. The printed link may be pasted anywhere.
            ac_terminal::access::open_page(&format!("{}#now", link.url));
        }

        let result = tokio::select! {
            () = stop.recv() => Ok(()),
            result = console.keep_running() => result,
            result = agent.keep_running() => result,
        };
        agent.stop().await;
        console.stop().await;
        result
    }
}

impl ChildProcess {
    fn start(name: &'static str, args: Vec<OsString>) -> Result<Self> {
        let mut command = ac_os::process::this_program();
        command.args(&args).stdin(Stdio::null()).stdout(Stdio::null());
        // Ctrl-C then reaches us alone, and the processes stop in order.
        ac_os::process::in_new_session(&mut command);
        ac_os::process::stop_with_parent(&mut command);
        let child = tokio::process::Command::from(command)
            .spawn()
            .with_context(|| format!("cannot start the {name}"))?;
        Ok(Self { name, args, child })
    }

    /// Waits for a sign that the process has come up.
    async fn wait_until_ready<T>(
        &mut self,
        sign: impl AsyncFn() -> Result<Option<T>>,
    ) -> Result<T> {
        let wait = async {
            loop {
                ensure!(
                    self.child.try_wait()?.is_none(),
                    "the {} could not start; its message is above",
                    self.name
                );
                if let Some(found) = sign().await? {
                    return Ok(found);
                }
                sleep(START_POLL).await;
            }
        };
        timeout(START_TIMEOUT, wait)
            .await
            .with_context(|| format!("the {} did not come up; its log is above", self.name))?
    }

    /// Starts the process again whenever it is killed. Returns when it exits by itself.
    async fn keep_running(&mut self) -> Result<()> {
        loop {
            let status = self.child.wait().await?;
            let Some(signal) = ac_os::process::fatal_signal(status) else {
                ensure!(status.success(), "the {} failed; its message is above", self.name);
                return Ok(());
            };
            sleep(RESTART_DELAY).await;
            *self = Self::start(self.name, self.args.clone())?;
            note!(
                "the {} was killed by {}, and runs again as pid {}",
                self.name,
                signal.name,
                self.child.id().unwrap_or_default()
            );
        }
    }

    async fn stop(&mut self) {
        ac_os::process::ask_to_stop(&self.child);
        if timeout(STOP_TIMEOUT, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}

/// Gives the settings, and the name of the checkout that we were started in.
fn configure(
    folders: &Folders,
    repos_root: Option<&Path>,
    unconfined: Option<Unconfined>,
) -> Result<(Config, Option<String>)> {
    let mut editor = Editor::open(folders.config_file())?;
    // Only the first time, so that whatever the owner has changed since then stands.
    if !folders.config_file().exists() {
        // The usual port belongs to an installed agent.
        editor.set_port(0);
        editor.allow(EXEC_COMMAND);
        editor.set_max_permission(Permission::WorkspaceWrite);
    }
    policy::settle_unconfined(&mut editor, unconfined)?;
    if let Some(root) = repos_root {
        let root = dunce::canonicalize(root)
            .with_context(|| format!("cannot find the repos root {}", root.display()))?;
        editor.set_repos_root(
            root.to_str().context("agent.toml cannot hold a path that is not UTF-8")?,
        );
    }
    let here = std::env::current_dir().context("cannot find the current folder")?;
    let checkout = here.ancestors().find(|folder| ac_git::is_checkout(folder));
    let repo = checkout.map(|checkout| repos::register(&mut editor, checkout, None)).transpose()?;
    let config = editor.config()?;
    editor.save()?;
    Ok((config, repo))
}

/// Pairs at every start, in the earlier machine's place, since the port may differ or the
/// machine may have been revoked. Gives the machine's name.
async fn pair_with(
    console: &LocalConsole,
    client: &mut Client,
    folders: &Folders,
    config: &Config,
) -> Result<String> {
    let earlier = Credential::load(folders)?.map(|credential| credential.machine_id);
    let machines: Vec<Machine> = client.get("machines").await?;
    let replace = earlier
        .filter(|earlier| machines.iter().any(|machine| machine.id == *earlier))
        .map(|id| id.to_string());
    let new = NewEnrolment {
        approval: PairingApproval { replace, ..PairingApproval::default() },
        ..NewEnrolment::default()
    };
    let mut request = pair::device_request(config, Some(MACHINE_NAME.into()));
    request.enrolment_token = Some(client.post::<Enrolment>("enrolments", &new).await?.token);
    let credential = pair::obtain(client::local_access(console)?, &request, |_| Ok(())).await?;
    credential.save(folders)?;
    pair::audit(folders, "pairing.added", &credential);
    Ok(credential.machine_name)
}

fn console_args(address: SocketAddr, public_url: Option<&ConsoleUrl>) -> Vec<OsString> {
    let public_url = public_url.map(|url| format!("--public-url={url}"));
    ["console".into(), "serve".into(), format!("--listen={address}")]
        .into_iter()
        .chain(public_url)
        .map(Into::into)
        .collect()
}

fn default_address() -> SocketAddr {
    let is_free = TcpListener::bind(DEFAULT_ADDRESS).is_ok();
    if is_free { DEFAULT_ADDRESS } else { SocketAddr::new(DEFAULT_ADDRESS.ip(), 0) }
}

/// How another terminal runs this program for the same console.
fn own_command() -> String {
    let this = std::env::current_exe().unwrap_or_else(|_| "ac-agent".into());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).find_map(|folder| {
        dunce::canonicalize(folder.join("ac-agent").with_extension(std::env::consts::EXE_EXTENSION))
            .ok()
    });
    let program = if on_path.as_ref() == Some(&this) {
        "ac-agent".into()
    } else {
        ac_os::shell_word(&this.to_string_lossy())
    };
    match std::env::var("AC_CONSOLE_DIR") {
        Ok(dir) => format!("AC_CONSOLE_DIR={} {program}", ac_os::shell_word(&dir)),
        Err(_) => program,
    }
}
