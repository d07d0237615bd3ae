//! `ac-agent pair` and `unpair`, and the pairing flags that `install` shares.

use std::io::{BufRead, Read};

use ac_config::{
    Access, Capability, Config, ConfigError, ConsoleUrl, Credential, Editor, Folders, FormatError,
    Unconfined,
};
use ac_journal::{Journal, Principal, audit::Audit};
use ac_net::Dialler;
use ac_protocol::{
    job::Permission,
    pairing::{DeviceCode, DeviceRequest, RevokeRequest},
};
use ac_terminal::{access::AccessArgs, note, out, output, output::Format};
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::json;

use super::{legacy_pair, local, policy};

const MAX_TOKEN_BYTES: u64 = 4096;

#[derive(Args)]
#[command(group(ArgGroup::new("asked").multiple(true).requires("console").args(["name", "allow", "max_permission", "unconfined"])))]
pub struct Pair {
    #[command(flatten)]
    options: PairOptions,
    /// Print a pairing code for a legacy console, even if one is already paired
    #[arg(long, conflicts_with = "console")]
    force: bool,
    #[command(flatten)]
    format: Format,
}

// What `pair` and `install` both take.
#[derive(Args)]
#[command(group(ArgGroup::new("way").multiple(true).requires("console").args(["ca", "pin", "header_file", "token_stdin"])))]
pub struct PairOptions {
    /// The URL of the console to pair with
    #[arg(long, value_name = "URL")]
    pub console: Option<ConsoleUrl>,
    /// What consoles should call this machine [default: its host name]
    #[arg(long)]
    pub name: Option<String>,
    /// Allow a capability in this machine's policy, such as agent.exec.command; may be repeated
    #[arg(long, value_name = "CAPABILITY")]
    allow: Vec<Capability>,
    /// The highest permission that a job may have here: read_only, workspace_write or full_access
    #[arg(long, value_name = "P")]
    max_permission: Option<Permission>,
    /// What to do with jobs if this machine has no sandbox: allow, approve (each waits for `jobs
    /// approve`) or refuse [default: ask]
    #[arg(long, value_name = "CHOICE")]
    unconfined: Option<Unconfined>,
    #[command(flatten)]
    access: AccessArgs,
    /// Do not open the approval page in a browser
    #[arg(long)]
    no_browser: bool,
    /// Read an enrolment token (from `ac-agent console enrol`) on stdin, so that nobody has to
    /// approve the pairing
    #[arg(long)]
    token_stdin: bool,
}

#[derive(Args)]
pub struct Unpair {
    /// Unpair the legacy console instead, by revoking its token
    #[arg(long)]
    pub legacy: bool,
    #[command(flatten)]
    format: Format,
}

impl Pair {
    pub fn is_legacy(&self) -> bool {
        self.options.console.is_none()
    }

    pub async fn run(mut self, folders: &Folders) -> Result<()> {
        folders.claim_port()?;
        let Some(access) = self.options.access()? else {
            return legacy_pair::pair(folders, self.force, self.format).await;
        };
        self.options.pair(folders, access, self.format).await?;
        if local::status(folders).await?.is_none() {
            note!("no agent is running yet; {}", local::how_to_start(folders));
        }
        Ok(())
    }
}

impl PairOptions {
    pub fn access(&self) -> Result<Option<Access>> {
        self.console.clone().map(|url| self.access.clone().resolve(url)).transpose()
    }

    /// `agent.toml` with the policy that was asked for, not yet saved.
    pub fn edit_policy(&self, folders: &Folders) -> Result<Editor> {
        Ok(self.with_policy(Editor::open(folders.config_file())?))
    }

    fn with_policy(&self, mut editor: Editor) -> Editor {
        self.allow.iter().for_each(|capability| editor.allow(&capability.0));
        if let Some(permission) = self.max_permission {
            editor.set_max_permission(permission);
        }
        if let Some(choice) = self.unconfined {
            editor.set_policy("unconfined", Some(choice.to_string().into()));
        }
        editor
    }

    /// Whether the machine is already paired with this access, and no enrolment token asks to pair
    /// again.
    pub fn is_already_paired(&self, folders: &Folders, access: &Access) -> bool {
        let held = Credential::load(folders).ok().flatten().filter(|held| held.access == *access);
        !self.token_stdin && held.is_some_and(|held| !is_revoked(folders, &held))
    }

    pub async fn pair(&mut self, folders: &Folders, access: Access, format: Format) -> Result<()> {
        self.unconfined =
            policy::settle_unconfined(&mut self.edit_policy(folders)?, self.unconfined)?;
        let config = self.edit_policy(folders)?.config()?;
        let mut request = device_request(&config, self.name.clone());
        let offered = ac_dispatch::capabilities(&crate::verbs::built_in());
        for Capability(unknown) in
            self.allow.iter().filter(|capability| !offered.contains(&capability.0))
        {
            note!("this agent has no verb that needs {unknown}; it has {}", offered.join(", "));
        }
        if self.token_stdin {
            request.enrolment_token = Some(read_token()?);
        }
        // A damaged credential is a reason to pair again, so it must not stand in the way.
        let previous = match Credential::load(folders) {
            Err(newer @ ConfigError::Stored { source: FormatError::TooNew { .. }, .. }) => {
                return Err(newer.into());
            }
            loaded => loaded.ok().flatten(),
        };
        if let Some(previous) =
            previous.as_ref().filter(|previous| previous.access.url == access.url)
        {
            request.previous_token = Some(previous.token.clone());
            request.journal = Journal::peek_id(&folders.state);
        }
        // The console spends an enrolment token, and may replace the earlier credential, as it answers.
        Credential::check_can_save(folders).context("the console was not asked to pair")?;
        let show =
            |codes: &DeviceCode| show_codes(codes, format, self.token_stdin, self.no_browser);
        let credential = obtain(access, &request, show).await?;

        // The policy is widened last, so that the former console never gets the benefit.
        credential.save(folders)?;
        audit(folders, "pairing.added", &credential);
        let edit = || {
            let is_unchanged =
                self.allow.is_empty() && self.max_permission.is_none() && self.unconfined.is_none();
            let open = if is_unchanged { Editor::open } else { Editor::lock };
            open(folders.config_file()).map(|editor| self.with_policy(editor))
        };
        let saved = async { policy::apply(folders, edit()?).await }.await;
        local::reload(folders).await;
        saved.context("this machine is paired, but its policy is unchanged")?;
        let Credential { access: Access { url, .. }, machine_id, machine_name, .. } = &credential;
        if format.json {
            let paired = json!({ "paired": true, "console": url.to_string(), "machineId": machine_id, "machineName": machine_name });
            output::line(&paired.to_string())?;
        } else {
            out!("Paired with {url} as {machine_name}.")?;
        }
        if let Some(previous) =
            previous.filter(|previous| previous.console_id != credential.console_id)
        {
            note!(
                "this replaces the pairing with {}, where the machine can now be revoked",
                previous.access.url
            );
        }
        Ok(())
    }
}

impl Unpair {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        if self.legacy {
            return legacy_pair::unpair(folders, self.format);
        }
        let credential = Credential::load(folders)?
            .context("this machine is not paired with a console; for a legacy one, add --legacy")?;
        // Remove the credential first, so that unpairing does not depend on the console.
        Credential::remove(folders)?;
        audit(folders, "pairing.removed", &credential);
        local::reload(folders).await;
        let url = credential.access.url.to_string();
        let result = json!({ "paired": false, "console": url, "consoleTold": revoke_at_console(credential).await });
        self.format.print(&result, |_| {
            out!("Unpaired from {url}. To pair again, run `ac-agent pair --console {url}`.")
        })
    }
}

pub fn audit(folders: &Folders, event: &str, credential: &Credential) {
    let pairing = Principal::link(&credential.console_id).to_string();
    let console = credential.access.url.to_string();
    Audit::of(&folders.state).record(
        event,
        json!({ "pairing": pairing, "console": console, "machine": credential.machine_id }),
    );
}

/// Asks the console to revoke a credential, and returns whether it could be reached.
pub async fn revoke_at_console(Credential { access, token, machine_id, .. }: Credential) -> bool {
    let revoked =
        Dialler::new(access).revoke(&RevokeRequest::new(token)).await.map_err(anyhow::Error::from);
    if let Err(error) = &revoked {
        note!(
            "the console was not told ({error:#}); run `ac-agent console revoke {machine_id}` there"
        );
    }
    revoked.is_ok()
}

/// Whether the console has told a daemon in these folders that the credential is revoked.
pub fn is_revoked(folders: &Folders, credential: &Credential) -> bool {
    Journal::peek(&folders.state, |db| db.is_revoked(&credential.digest())).unwrap_or(false)
}

pub fn device_request(config: &Config, name: Option<String>) -> DeviceRequest {
    let offer = ac_dispatch::offer(&crate::verbs::built_in(), config);
    let name = name.unwrap_or_else(|| config.machine_name());
    let mut request =
        DeviceRequest::new(name, std::env::consts::OS.into(), offer.capabilities.join(" "));
    request.max_permission = offer.max_permission;
    request
}

/// Runs the device flow. Nothing on this machine changes.
pub async fn obtain(
    access: Access,
    request: &DeviceRequest,
    show: impl FnOnce(&DeviceCode) -> Result<()>,
) -> Result<Credential> {
    let dialler = Dialler::new(access.clone());
    let failed = || format!("cannot pair with {}", access.url);
    let codes = dialler.request_codes(request).await.with_context(failed)?;
    show(&codes)?;
    let token = dialler.await_token(&codes).await.with_context(failed)?;
    Ok(Credential {
        access,
        token: token.access_token,
        console_id: token.console_id,
        machine_id: token.machine_id,
        machine_name: token.machine_name,
    })
}

fn show_codes(codes: &DeviceCode, format: Format, approved: bool, no_browser: bool) -> Result<()> {
    let code = &codes.user_code;
    let link = codes.verification_uri_complete.as_ref().unwrap_or(&codes.verification_uri);
    if format.json {
        output::line(
            &json!({ "userCode": code, "verificationUrl": link, "expiresIn": codes.expires_in })
                .to_string(),
        )?;
    } else if !approved {
        out!("code: {code}")?;
        out!("link: {link}")?;
    }
    if !approved {
        let minutes = codes.expires_in / 60;
        note!(
            "waiting up to {minutes} minutes for approval, at that link or by `ac-agent console approve {code}`"
        );
        if !no_browser {
            ac_terminal::access::open_page(link);
        }
    }
    Ok(())
}

fn read_token() -> Result<String> {
    let mut lines = std::io::stdin().lock().take(MAX_TOKEN_BYTES).lines();
    let clean = |line: &String| line.trim_start_matches('\u{feff}').trim().to_owned();
    let line =
        lines.find(|line| !line.as_ref().is_ok_and(|line| clean(line).is_empty())).transpose();
    let token =
        line.context("cannot read the token from stdin")?.as_ref().map(clean).unwrap_or_default();
    ensure!(!token.is_empty(), "there is no token on stdin; get one with `ac-agent console enrol`");
    Ok(token)
}
