//! `console signin` and `console signout`, and the file that keeps the session between them.

use std::path::PathBuf;

use ac_config::{Access, ConsoleUrl, Folders, Format as StoredFormat};
use ac_console_api::{
    CURRENT_SESSION, Identity, SIGN_IN_DEVICE_PATH, SIGN_IN_TOKEN_PATH, Session, SignInStart,
    SignInToken,
};
use ac_net::Dialler;
use ac_protocol::{ErrorCode, Fault};
use ac_terminal::{access::AccessArgs, note, out, output, output::Format};
use anyhow::{Context, Result};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    client::{Client, variable},
    sessions::print_identity,
};

const FORMAT: StoredFormat = StoredFormat { version: 1, oldest_reader: 1 };
const FILE: &str = "session.json";

#[derive(Args)]
pub struct SignIn {
    /// The console's URL
    url: ConsoleUrl,
    /// Only print the link. You can open it on any other device.
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct SignOut {
    #[command(flatten)]
    format: Format,
}

/// It is in the console's folder, which no job can read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredSession {
    pub access: Access,
    pub token: String,
}

impl SignIn {
    pub async fn run(self) -> Result<()> {
        let access = self.access.resolve(self.url)?;
        let dialler = Dialler::new(access.clone());
        let start = SignInStart { host: format!("{:.64}", ac_os::host::name()) };
        let codes = dialler.request_codes_at(SIGN_IN_DEVICE_PATH, &start).await;
        let codes = codes.with_context(|| format!("cannot start to sign in to {}", access.url))?;
        let link = codes.verification_uri_complete.as_ref().unwrap_or(&codes.verification_uri);
        note!(
            "open this link on any device, and check that it shows the code {}:",
            codes.user_code
        );
        note!("{link}");
        if !self.no_browser {
            ac_terminal::access::open_page(link);
        }
        let issued = dialler.await_token_at::<SignInToken>(SIGN_IN_TOKEN_PATH, &codes).await;
        let session =
            StoredSession { access, token: issued.context("cannot sign in")?.access_token };
        let earlier = StoredSession::load().ok().flatten();
        session.save()?;
        if let Some(earlier) = earlier {
            // Nobody has its secret any more, so it does no harm if it stays until it expires.
            let _ = earlier.end().await;
        }
        if variable("AC_CONSOLE_URL").is_some() && variable("AC_CONSOLE_TOKEN").is_some() {
            note!(
                "AC_CONSOLE_URL and AC_CONSOLE_TOKEN are set, and commands use those until you unset them"
            );
        }
        let identity: Identity = Client::with_session(session).await?.get("identity").await?;
        self.format.print(&identity, print_identity)
    }
}

impl SignOut {
    pub async fn run(self) -> Result<()> {
        let path = StoredSession::path()?;
        if !path.exists() {
            return self
                .format
                .print(&json!({ "signedOut": false }), |_| out!("You were not signed in."));
        }
        let ended =
            async { StoredSession::load()?.context("the session is gone")?.end().await }.await;
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        if let Err(error) = ended {
            output::note(&format!(
                "the console still lists the session, which you can end in its Settings: {error:#}"
            ));
        }
        self.format.print(&json!({ "signedOut": true }), |_| out!("Signed out."))
    }
}

impl StoredSession {
    pub fn load() -> Result<Option<Self>> {
        Ok(FORMAT.load(&Self::path()?)?)
    }

    fn save(&self) -> Result<()> {
        let dir = Folders::console()?;
        ac_os::files::create_private_dir(&dir)
            .with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(FORMAT.save(&Self::path()?, self)?)
    }

    /// A session that has ended already is no error.
    async fn end(self) -> Result<()> {
        let route = format!("sessions/{CURRENT_SESSION}/end");
        let has_ended = |fault: &Fault| fault.code == ErrorCode::Unauthorized;
        match Client::with_session(self).await?.post::<Session>(&route, &json!({})).await {
            Err(error) if !error.downcast_ref().is_some_and(has_ended) => Err(error),
            _ => Ok(()),
        }
    }

    fn path() -> Result<PathBuf> {
        Ok(Folders::console()?.join(FILE))
    }
}
