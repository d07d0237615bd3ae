//! Checks the connection to the console one step at a time, so that a failure names its step.

use std::time::Duration;

use ac_config::{Config, Credential, Folders, RestPairing};
use ac_net::{ALLOW_LOCAL_NETWORK, DialError, Dialler, LOCAL_NETWORK_PRIVACY};
use ac_os::describe;
use ac_protocol::ErrorCode;
use ac_transport::admin::DaemonStatus;
use tokio::{net::lookup_host, time::timeout};

use super::{Check, CheckStatus};
use crate::cli::pair;

const NAMES: [&str; 5] = ["dns", "proxy", "tls", "pairing", "clock"];
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn checks(
    folders: &Folders,
    config: &Config,
    daemon: Option<&DaemonStatus>,
) -> Vec<Check> {
    let pair = format!("run {}", folders.command("pair --console URL"));
    let (found, why_not) = match Credential::load(folders) {
        Ok(Some(credential)) => {
            (dial(folders, config, &credential, daemon).await, "the console was not reached")
        }
        Ok(None) if RestPairing::new(folders).is_paired().is_ok_and(|paired| paired) => (
            vec![Check::ok("pairing", "with a legacy console only")],
            "there is no console to connect to",
        ),
        Ok(None) => (
            vec![Check::fail("pairing", "the machine is not paired", pair)],
            "there is no console to connect to",
        ),
        Err(error) => (
            vec![Check::fail("pairing", describe(&error), pair)],
            "there is no console to connect to",
        ),
    };
    let mut found: Vec<_> = found.into_iter().map(Some).collect();
    let mut take =
        |name| found.iter_mut().find_map(|check| check.take_if(|check| check.name == name));
    NAMES.into_iter().map(|name| take(name).unwrap_or_else(|| Check::skip(name, why_not))).collect()
}

async fn dial(
    folders: &Folders,
    config: &Config,
    credential: &Credential,
    daemon: Option<&DaemonStatus>,
) -> Vec<Check> {
    let dialler = Dialler::new(credential.access.clone());
    let url = &credential.access.url;
    let (hop, is_proxy) = dialler.first_hop().unwrap_or_default();
    let mut checks = vec![dns(&hop).await];
    if checks[0].status == CheckStatus::Fail {
        return checks;
    }
    let recapture = format!(
        "set the proxy variables in this shell, and run {} again",
        folders.command("install")
    );
    let connected = dialler.connect().await.map(drop);
    let daemon_error = daemon.and_then(|daemon| daemon.link.last_error.as_deref());
    if let Some(blocked) = local_network(&hop, connected.is_ok(), daemon_error) {
        checks.push(blocked);
        return checks;
    }
    checks.push(match &connected {
        Err(error @ (DialError::Proxy { .. } | DialError::ProxyScheme(_))) => {
            Check::fail("proxy", describe(error), recapture)
        }
        Err(error @ (DialError::Connect { .. } | DialError::Timeout(_))) => Check::fail(
            "proxy",
            describe(error),
            format!("check that {hop} is up; if reaching it needs another proxy, {recapture}"),
        ),
        _ if is_proxy => Check::ok("proxy", format!("through {hop}")),
        _ => Check::ok("proxy", "none is used, and the console's port is open"),
    });
    let pair_again = format!("run {}", folders.command(&format!("pair --console {url}")));
    match connected {
        Err(_) if checks[1].status == CheckStatus::Fail => {}
        Err(error) => checks.push(Check::fail(
            "tls",
            describe(&error),
            format!("to change what is trusted, {pair_again}"),
        )),
        Ok(()) => {
            let tls = if url.is_tls() {
                "the console's certificate is trusted"
            } else {
                "none is needed on loopback"
            };
            checks.push(Check::ok("tls", tls));
            let name = &credential.machine_name;
            checks.push(match refusal(folders, config, &dialler, credential, daemon).await {
                Some(detail) => {
                    Check::fail("pairing", detail, format!("if this persists, {pair_again}"))
                }
                None => Check::ok("pairing", format!("with {url} as {name}")),
            });
            checks.push(clock(daemon));
        }
    }
    checks
}

/// Detects macOS's local network block. It exempts a terminal's commands, so only the daemon's own
/// error shows it.
fn local_network(hop: &str, is_reachable: bool, daemon_error: Option<&str>) -> Option<Check> {
    if !is_reachable || !daemon_error?.contains(LOCAL_NETWORK_PRIVACY) {
        return None;
    }
    let detail =
        format!("this command reaches {hop}, but {LOCAL_NETWORK_PRIVACY} keeps the agent from it");
    let fix = format!(
        "{ALLOW_LOCAL_NETWORK}; if it is not listed there, run `sudo defaults write \
         com.apple.network.local-network AllowedEthernetLocalNetworkAddresses -array-add ADDRESS/32`, \
         or AllowedWiFiLocalNetworkAddresses for Wi-Fi, and restart the Mac"
    );
    Some(Check::fail("proxy", detail, fix))
}

async fn dns(hop: &str) -> Check {
    match timeout(STEP_TIMEOUT, lookup_host(hop))
        .await
        .map_err(Into::into)
        .flatten()
        .map(|mut all| all.next())
    {
        Ok(Some(address)) => Check::ok("dns", format!("{hop} is {}", address.ip())),
        found => {
            let cause = found.err().map_or("it has no address".into(), |error| error.to_string());
            Check::fail(
                "dns",
                format!("cannot look up {hop}: {cause}"),
                "check the name, the network and any VPN",
            )
        }
    }
}

/// Why the console refuses this machine, if it does. The probe sends no hello, so it cannot
/// displace the daemon's link.
async fn refusal(
    folders: &Folders,
    config: &Config,
    dialler: &Dialler,
    credential: &Credential,
    daemon: Option<&DaemonStatus>,
) -> Option<String> {
    let revoked = || Some("the console has revoked this machine".into());
    if daemon.is_some_and(|daemon| daemon.link.connected) {
        return None;
    } else if pair::is_revoked(folders, credential) {
        return revoked();
    }
    let opened =
        timeout(STEP_TIMEOUT, dialler.open_socket(&credential.token, config.link.codec)).await;
    match opened.unwrap_or(Err(DialError::Timeout(STEP_TIMEOUT))) {
        Ok(_) => daemon?
            .link
            .last_error
            .as_ref()
            .map(|error| format!("the agent is not connected: {error}")),
        Err(DialError::Refused(fault)) if fault.code == ErrorCode::Revoked => revoked(),
        Err(error) => Some(describe(&error)),
    }
}

fn clock(daemon: Option<&DaemonStatus>) -> Check {
    let link = daemon.map(|daemon| &daemon.link).filter(|link| link.connected);
    match link.and_then(|link| Some((link.clock_skew_ms?, link.advice.as_ref()))) {
        Some((_, Some(advice))) => {
            Check::warn("clock", advice, "turn on time synchronisation on both machines")
        }
        Some((skew, None)) => Check::ok("clock", format!("{} ms from the console's", skew.abs())),
        None => Check::skip("clock", "it is measured while the agent is connected"),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Error, ErrorKind};

    use ac_os::platform::Platform;

    use super::*;

    #[test]
    fn a_console_that_only_the_daemon_has_no_route_to_is_blamed_on_local_network_privacy() {
        let hop = "console:443";
        let no_route = Error::from(ErrorKind::HostUnreachable).into();
        let blocked = describe(&DialError::connecting(hop.into(), no_route, Platform::MacOs));
        let check = local_network(hop, true, Some(&blocked)).unwrap();
        assert!(
            check.status == CheckStatus::Fail && check.fix.unwrap().contains("System Settings")
        );
        assert!(local_network(hop, false, Some(&blocked)).is_none(), "the host is down");
        assert!(local_network(hop, true, Some("connection refused")).is_none());
    }
}
