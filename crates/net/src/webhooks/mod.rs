//! Webhooks: the [`Message`] that the agent and the console both send, and the agent's queue.
//!
//! The queue is in memory. Nothing waits for a delivery, and one that keeps failing is dropped.

mod message;

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ac_config::{Config, Webhook};
pub use message::{DeliveryError, Message};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

/// The delays before the second attempt and the third, which is the last.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
const MAX_IN_FLIGHT: usize = 256;
/// An event is not sent if an identical one was sent this recently.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(10);
const MAX_RECENT_EVENTS: usize = 256;
/// Keeps a summary far below the 2,000 characters that Discord accepts.
const MAX_NAME_CHARS: usize = 128;

static PERMITS: Semaphore = Semaphore::const_new(MAX_IN_FLIGHT);
static RECENT: Mutex<VecDeque<(Instant, [u8; 32])>> = Mutex::new(VecDeque::new());

/// Sends an event to each webhook that wants it, in the background. `data` must be masked already.
pub fn notify(config: &Config, event: &str, data: impl FnOnce() -> Value) {
    let hooks: Vec<_> = config.webhooks.iter().filter(|hook| hook.wants(event)).cloned().collect();
    if hooks.is_empty() {
        return;
    }
    let mut payload = json!({ "type": event, "machine": config.machine_name(), "data": data() });
    if is_duplicate(Sha256::digest(payload.to_string()).into()) {
        return;
    }
    payload["at"] = ac_os::now().into();
    // Slack shows `text` and Discord `content`, and each refuses a body without its own.
    let summary = summarize(&config.machine_name(), event, &payload["data"]);
    payload["text"] = summary.clone().into();
    payload["content"] = summary.into();
    let id = format!("msg_{}", hex::encode(ac_os::random::<16>()));
    for hook in hooks {
        let id = id.clone();
        let body = payload.to_string();
        // The rest of a webhook's URL is often a secret.
        let host = hook.url().host_str().unwrap_or_default().to_owned();
        let Ok(permit) = PERMITS.try_acquire() else {
            tracing::warn!("dropping a webhook for {host}, as {MAX_IN_FLIGHT} are under way");
            continue;
        };
        tokio::spawn(async move {
            if let Err(cause) = deliver(&hook, &id, &body).await {
                tracing::warn!("cannot deliver a webhook to {host}: {cause}");
            }
            drop(permit);
        });
    }
}

/// Makes one line for a chat, such as `box: job build-7 timed out`.
fn summarize(machine: &str, event: &str, data: &Value) -> String {
    // A caller chooses a verb's name, and a chat would act on a mention or a link in it.
    let plain = |name: &str| -> String {
        let is_plain = |c: &char| c.is_alphanumeric() || " .:_-".contains(*c);
        name.chars().filter(is_plain).take(MAX_NAME_CHARS).collect()
    };
    let (kind, outcome) = event.split_once('.').unwrap_or((event, ""));
    let name = ["id", "verb", "capability"].into_iter().find_map(|key| data[key].as_str());
    let name = plain(name.unwrap_or_default());
    format!("{}: {kind} {name} {}", plain(machine), outcome.replace('_', " "))
}

fn is_duplicate(digest: [u8; 32]) -> bool {
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    recent.retain(|(at, _)| at.elapsed() < DUPLICATE_WINDOW);
    let is_duplicate = recent.iter().any(|(_, seen)| *seen == digest);
    if !is_duplicate {
        recent.truncate(MAX_RECENT_EVENTS - 1);
        recent.push_front((Instant::now(), digest));
    }
    is_duplicate
}

async fn deliver(hook: &Webhook, id: &str, body: &str) -> Result<(), DeliveryError> {
    let attempt = || Message::standard(id, body.into(), Some(hook.key())).send(hook.url());
    for delay in RETRY_DELAYS {
        if attempt().await.is_ok() {
            return Ok(());
        }
        sleep(delay).await;
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_short_and_mentions_nobody() {
        let summary = |verb: &str| summarize("box", "verb.refused", &json!({ "verb": verb }));
        assert_eq!(summary("@everyone <!here>"), "box: verb everyone here refused");
        assert!(summary(&"a".repeat(5000)).len() < 200);
    }
}
