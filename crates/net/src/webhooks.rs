//! Telling the owner's URLs how jobs and verbs ended, signed as Standard Webhooks has it.
//!
//! Nothing waits for a delivery, and one that cannot be made is dropped.

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ac_config::{Config, Webhook};
use ac_os::describe;
use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{Method, StatusCode};
use ring::hmac;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use url::Url;

use crate::download::way_to;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
/// Before the first attempt, the second and the last.
const DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(10)];
const MAX_UNDER_WAY: usize = 256;
/// An event that is just like one this recent is not sent.
const REPEAT_WINDOW: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 256;
/// Keeps a summary far below the 2,000 characters that Discord takes.
const MAX_NAME_CHARS: usize = 128;

static SLOTS: Semaphore = Semaphore::const_new(MAX_UNDER_WAY);
static RECENT: Mutex<VecDeque<(Instant, [u8; 32])>> = Mutex::new(VecDeque::new());

/// `data` must be masked already.
pub fn notify(config: &Config, event: &str, data: impl FnOnce() -> Value) {
    let hooks: Vec<_> = config.webhooks.iter().filter(|hook| hook.wants(event)).cloned().collect();
    if hooks.is_empty() {
        return;
    }
    let mut payload = json!({ "type": event, "machine": config.machine_name(), "data": data() });
    if is_repeat(Sha256::digest(payload.to_string()).into()) {
        return;
    }
    payload["at"] = ac_os::now().into();
    // Slack shows `text` and Discord `content`, and each refuses a body without its own.
    let summary = summarize(&config.machine_name(), event, &payload["data"]);
    payload["text"] = summary.clone().into();
    payload["content"] = summary.into();
    let id = format!("msg_{}", hex::encode(ac_os::random::<16>()));
    for hook in hooks {
        let (id, body) = (id.clone(), payload.to_string());
        // The rest of a webhook's URL is often a secret.
        let host = hook.url().host_str().unwrap_or_default().to_owned();
        let Ok(slot) = SLOTS.try_acquire() else {
            tracing::warn!("dropping a webhook for {host}, as {MAX_UNDER_WAY} are under way");
            continue;
        };
        tokio::spawn(async move {
            if let Err(cause) = deliver(&hook, &id, &body).await {
                tracing::warn!("cannot deliver a webhook to {host}: {cause}");
            }
            drop(slot);
        });
    }
}

/// One line for a chat, such as `box: job build-7 timed out`.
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

fn is_repeat(digest: [u8; 32]) -> bool {
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    recent.retain(|(at, _)| at.elapsed() < REPEAT_WINDOW);
    let is_repeat = recent.iter().any(|(_, seen)| *seen == digest);
    if !is_repeat {
        recent.truncate(MAX_REMEMBERED - 1);
        recent.push_front((Instant::now(), digest));
    }
    is_repeat
}

/// Every attempt has the same id, so that a receiver can tell a repeat.
async fn deliver(hook: &Webhook, id: &str, body: &str) -> Result<(), String> {
    let mut cause = String::new();
    for delay in DELAYS {
        sleep(delay).await;
        cause = match timeout(ATTEMPT_TIMEOUT, post_signed(hook, id, body)).await {
            Ok(Ok(status)) if status.is_success() => return Ok(()),
            Ok(Ok(status)) => format!("it answered {status}"),
            Ok(Err(cause)) => cause,
            Err(_) => format!("no answer within {} seconds", ATTEMPT_TIMEOUT.as_secs()),
        };
    }
    Err(cause)
}

async fn post_signed(hook: &Webhook, id: &str, body: &str) -> Result<StatusCode, String> {
    let (key, seconds) = (hmac::Key::new(hmac::HMAC_SHA256, hook.key()), ac_os::now() / 1000);
    let signature = STANDARD.encode(hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes()));
    let headers = vec![
        ("content-type", "application/json".into()),
        ("webhook-id", id.into()),
        ("webhook-timestamp", seconds.to_string()),
        ("webhook-signature", format!("v1,{signature}")),
    ];
    post(hook.url(), headers, body.into()).await
}

/// One attempt, through the dialler.
pub async fn post(
    url: &Url,
    headers: Vec<(&'static str, String)>,
    body: String,
) -> Result<StatusCode, String> {
    let (dialler, path) = way_to(url, None)?;
    let request = headers
        .into_iter()
        .fold(dialler.request(Method::POST, path), |it, (name, value)| it.header(name, value));
    let sent = async { dialler.connect().await?.send(request, body.into()).await };
    sent.await.map(|response| response.status()).map_err(|error| describe(&error))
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
