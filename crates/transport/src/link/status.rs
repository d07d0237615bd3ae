//! How the link's status follows its pairing and its connections.

use std::time::{Duration, SystemTime};

use ac_config::Credential;
use ac_protocol::frame::Welcome;

use super::{LinkState, LinkStatus, Pairing};

/// Clocks that differ by more than this are worth a word, although nothing depends on them.
const NOTABLE_SKEW_MS: u64 = 60_000;

impl LinkStatus {
    /// What can be said with no agent to ask.
    pub fn stopped(credential: Option<Credential>) -> Self {
        let mut status = Self::default();
        status.begin(&credential.map_or(Pairing::None, Pairing::Live));
        let advice = status.advice.or(Some(
            "the agent is not running; start it with `ac-agent install`, `start` or `serve`".into(),
        ));
        Self { state: LinkState::Stopped, advice, ..status }
    }

    pub(super) fn begin(&mut self, pairing: &Pairing) {
        let (state, credential, advice) = match pairing {
            Pairing::None => (
                LinkState::Unpaired,
                None,
                Some("not paired; run `ac-agent pair --console URL`".into()),
            ),
            Pairing::Revoked(credential) => {
                let url = &credential.access.url;
                let advice = format!(
                    "the console revoked this machine; pair again with `ac-agent pair --console {url}`"
                );
                (LinkState::Revoked, Some(credential), Some(advice))
            }
            Pairing::Live(credential) => (LinkState::Connecting, Some(credential), None),
        };
        let paired = state == LinkState::Connecting;
        *self = Self {
            state,
            paired,
            console: credential.map(|credential| credential.access.url.to_string()),
            machine_id: credential.map(|credential| credential.machine_id.clone()),
            machine_name: credential.map(|credential| credential.machine_name.clone()),
            last_error: self.last_error.take().filter(|_| paired),
            advice,
            ..Self::default()
        };
    }

    pub(super) fn connect(&mut self, welcome: &Welcome) {
        let skew = welcome.time.saturating_sub(ac_os::now());
        (self.state, self.connected, self.connected_at) =
            (LinkState::Connected, true, Some(ac_os::now()));
        (self.machine_name, self.clock_skew_ms, self.last_error) =
            (Some(welcome.name.clone()), Some(skew), None);
        self.advice = (skew.unsigned_abs() > NOTABLE_SKEW_MS).then(|| {
            let minutes = (skew.unsigned_abs() + 30_000) / 60_000;
            let direction = if skew > 0 { "ahead of" } else { "behind" };
            format!("the console's clock is {minutes} min {direction} this machine's; jobs are unaffected, but their times will look odd")
        });
    }

    pub(super) fn fail(&mut self, cause: String, delay: Duration) {
        (self.state, self.connected, self.connected_at) = (LinkState::Waiting, false, None);
        (self.last_error, self.next_try_at) =
            (Some(cause), Some(ac_protocol::timestamp(SystemTime::now() + delay)));
    }
}
