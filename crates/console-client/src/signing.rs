//! Signing a request with `ssh-keygen`, which knows about passphrases, agents and hardware keys.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use ac_console_api::{Machine, NewRequest};
use ac_protocol::{
    Id,
    signing::{NAMESPACE, Signature},
};
use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use crate::client::{Client, escape};

/// As long as the console lets a request wait by default.
const DEFAULT_WAIT_MS: u64 = 10 * 60_000;
/// For a machine whose clock is ahead, and a person who must touch a key.
const MARGIN_MS: u64 = 5 * 60_000;

pub async fn sign(
    client: &mut Client,
    key: &Path,
    machine: &str,
    request: &NewRequest,
) -> Result<Signature> {
    let found: Machine = client.get(&format!("machines/{}", escape(machine))).await?;
    // A console that is not trusted could name another machine for a name, but not for an id.
    let is_an_id = machine.trim().parse::<Id>().is_ok_and(|it| it.looks_random());
    ensure!(
        !is_an_id || found.id.as_str() == machine.trim(),
        "the console answered for another machine than the one with the id {machine}; if that is a name, give its id"
    );
    let now = ac_os::now();
    let lifetime = request.wait_ms.unwrap_or(DEFAULT_WAIT_MS).saturating_add(MARGIN_MS);
    let mut signature = Signature::new(now, now.saturating_add_unsigned(lifetime));
    let (id, body) = request
        .id
        .as_ref()
        .zip(request.body.as_ref())
        .context("a signed request needs an id and a body")?;
    let plugin = request.plugin.clone().unwrap_or_else(Id::console_plugin);
    signature.ssh = ssh_keygen(
        key,
        &signature.message(&found.id, &plugin, id, &request.verb, body.get().as_bytes()),
    )
    .await?;
    Ok(signature)
}

async fn ssh_keygen(key: &Path, message: &[u8]) -> Result<String> {
    let mut command = Command::new("ssh-keygen");
    command
        .args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"])
        .arg(key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = tokio::process::Command::from(command)
        .spawn()
        .context("cannot run ssh-keygen; install OpenSSH 8.2 or later")?;
    if let Some(mut stdin) = child.stdin.take() {
        // If it has stopped reading, its own message says why.
        let _ = stdin.write_all(message).await;
    }
    let signed = child.wait_with_output().await?;
    ensure!(
        signed.status.success(),
        "cannot sign with {}; ssh-keygen's message is above",
        key.display()
    );
    Ok(String::from_utf8(signed.stdout)?)
}
