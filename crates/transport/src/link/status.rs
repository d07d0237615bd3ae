//! Updates the link's status as its pairing and its connection change.

use std::time::{Duration, SystemTime};

use ac_config::{Credential, Folders};
use ac_protocol::frame::Welcome;

use super::{LinkState, LinkStatus, Pairing};

/// The owner is told if the clocks differ by more than this, although nothing depends on them.
const NOTABLE_SKEW_MS: u64 = 60_000;

impl LinkStatus {
    /// Returns the status to show when no agent is running.
    pub fn stopped(folders: &Folders, credential: Option<Credential>) -> Self {
        let mut status = Self::default();
        status.set_pairing(folders, &credential.map_or(Pairing::None, Pairing::Live));
        let install = folders.command("install");
        let advice = status.advice.or(Some(format!(
            "the agent is not running; start it with {install}, `start` or `serve`"
        )));
        Self { state: LinkState::Stopped, advice, ..status }
    }

    pub(super) fn set_pairing(&mut self, folders: &Folders, pairing: &Pairing) {
        let (state, credential) = match pairing {
            Pairing::None => (LinkState::Unpaired, None),
            Pairing::Revoked(credential) => (LinkState::Revoked, Some(credential)),
            Pairing::Live(credential) => (LinkState::Connecting, Some(credential)),
        };
        let advice = match pairing {
            Pairing::None => {
                Some(format!("not paired; run {}", folders.command("pair --console URL")))
            }
            Pairing::Revoked(credential) => Some(format!(
                "the console revoked this machine; pair again with {}",
                folders.command(&format!("pair --console {}", credential.access.url))
            )),
            Pairing::Live(_) => None,
        };
        let paired = state == LinkState::Connecting;
        *self = Self {
            state,
            paired,
            console: credential.map(|credential| credential.access.url.to_string()),
            machine_id: credential.map(|credential| credential.machine_id.clone()),
            machine_name: credential.map(|credential| credential.machine_name.clone()),
            last_error: if paired { self.last_error.take() } else { None },
            advice,
            ..Self::default()
        };
    }

    pub(super) fn set_connected(&mut self, welcome: &Welcome) {
        let skew = welcome.time.saturating_sub(ac_os::now());
        self.state = LinkState::Connected;
        self.connected = true;
        self.connected_at = Some(ac_os::now());
        self.machine_name = Some(welcome.name.clone());
        self.clock_skew_ms = Some(skew);
        self.last_error = None;
        self.advice = skew_advice(skew);
    }

    pub(super) fn set_failed(&mut self, cause: String, retry_delay: Duration) {
        self.state = LinkState::Waiting;
        self.connected = false;
        self.connected_at = None;
        self.last_error = Some(cause);
        self.next_try_at = Some(ac_protocol::timestamp(SystemTime::now() + retry_delay));
    }
}

fn skew_advice(skew_ms: i64) -> Option<String> {
    if skew_ms.unsigned_abs() <= NOTABLE_SKEW_MS {
        return None;
    }
    let minutes = (skew_ms.unsigned_abs() + 30_000) / 60_000;
    let direction = if skew_ms > 0 { "ahead of" } else { "behind" };
    Some(format!(
        "the console's clock is {minutes} min {direction} this machine's; \
         jobs are unaffected, but their times will look odd"
    ))
}
