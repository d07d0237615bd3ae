//! Pairing with a legacy console, which is given a code, a URL and a fingerprint.

use ac_config::{ConfigFile, Credential, Folders, RestPairing};
use ac_journal::{Principal, audit::Audit};
use ac_net::Certificate;
use ac_terminal::{note, out, output::Format};
use ac_transport::http::listener::bind_warning;
use anyhow::{Result, ensure};
use serde_json::json;

use super::local;

pub async fn pair(folders: &Folders, force: bool, format: Format) -> Result<()> {
    let config = ConfigFile::open(folders.config_file())?.current();
    let pairing = RestPairing::new(folders);
    ensure!(
        force || !pairing.is_paired()?,
        "already paired -- pass --force to re-pair (mints a fresh code)"
    );
    let fingerprint = Certificate::load_or_create(&folders.state)?.fingerprint;
    let listener = local::status(folders).await?.map(|daemon| daemon.listener);
    let url = listener.as_ref().and_then(|listener| listener.url.clone());
    ensure!(
        url.is_some() || config.listen_address().port() != 0,
        "with port 0 the URL is known only while the agent listens; {}",
        local::how_to_start(folders)
    );
    let url = url.unwrap_or_else(|| format!("https://{}", config.listen_address()));
    let code = pairing.offer_code(ac_os::now())?;
    format.print(&json!({ "code": code, "url": url, "fingerprint": fingerprint }), |_| {
        out!("code:        {code}")?;
        out!("url:         {url}")?;
        out!("fingerprint: {fingerprint}")
    })?;

    match listener.map(|listener| listener.error) {
        None => note!("no agent is running to take the code; {}", local::how_to_start(folders)),
        Some(Some(error)) => note!("{error}"),
        Some(None) => {}
    }
    if let Ok(Some(Credential { machine_name, .. })) = Credential::load(folders) {
        note!(
            "a legacy console on another host takes this code with the URL and fingerprint \
             from `ac-agent console relay {machine_name}`"
        );
    } else if let Some(warning) = bind_warning(&config) {
        note!("{warning}");
    }
    Ok(())
}

pub fn unpair(folders: &Folders, format: Format) -> Result<()> {
    ensure!(
        RestPairing::new(folders).remove()?,
        "no legacy console is paired, so there is nothing to undo"
    );
    Audit::of(&folders.state)
        .record("pairing.removed", json!({ "pairing": Principal::rest().to_string() }));
    format.print(&json!({ "paired": false }), |_| out!("The legacy console's token is revoked."))
}
