//! Notifies webhooks and ntfy topics of approvals that wait and of jobs that end.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_console_api::{NewNotifier, Notifier, NotifierKind, Role, event_matches};
use ac_console_cluster::changes::Task;
use ac_console_store::{
    Db, Delivery, Error, NewAuditEntry, Notification, NotifierRow, Result, Store, after, now,
};
use ac_net::{
    public,
    webhooks::{DeliveryError, Message},
};
use ac_protocol::{ErrorCode, Id, coding::ApprovalKind};
use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use derive_new::new;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;
use url::Url;

use super::{auth::Caller, changes::Changes};
use crate::http::endpoint::Endpoint;

const EVENTS: [&str; 10] = [
    "approval",
    "job.done",
    "job.failed",
    "job.cancelled",
    "job.timed_out",
    "job.interrupted",
    "machine.shared",
    "machine.unshared",
    "machine.revoked",
    "machine.replaced",
];
/// The delay before each retry.
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_secs(60),
    Duration::from_secs(600),
];

/// How soon to try again when the store fails.
const STORE_RETRY: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_DELIVERIES: u32 = 32;
/// Lets a burst of changes cost one query.
const DEBOUNCE: Duration = Duration::from_millis(200);
const MIN_SIGNING_BYTES: usize = 16;

#[derive(new)]
pub struct Notifiers {
    store: Store,
    changes: Arc<Changes>,
    endpoint: Arc<Endpoint>,
}

impl Notifiers {
    /// A person's notifier is their own, unless they own the console and share it.
    pub async fn add(&self, caller: Caller, mut new: NewNotifier) -> Result<Notifier> {
        new.secret =
            new.secret.map(|secret| secret.trim().to_owned()).filter(|secret| !secret.is_empty());
        for event in &mut new.events {
            *event = event.trim().to_ascii_lowercase();
        }
        if new.shared {
            caller.require_everywhere(Role::Owner)?;
        }
        let must_be_public = !caller.rights.owns_console();
        validate(&new, must_be_public)?;
        let person = caller.rights.in_person().filter(|_| !new.shared).map(String::from);
        let key = person.as_ref().map_or(new.name.to_string(), |it| format!("{it}/{}", new.name));
        let row = NotifierRow { key, settings: new, person, last_error: None, must_be_public };
        let add = move |db: Db| {
            db.add_notifier(&row)?;
            db.add_audit_entry(NewAuditEntry::new(
                &caller.name,
                "notifier.added",
                row.settings.name.as_str(),
            ))?;
            Ok(view(&row))
        };
        self.store.write(add).await
    }

    pub async fn list(&self) -> Result<Vec<Notifier>> {
        let notifiers = self.store.read(|db| db.notifiers()).await?;
        Ok(notifiers.iter().map(view).collect())
    }

    pub async fn remove(&self, who: String, name: Id) -> Result<Notifier> {
        let remove = move |db: Db| {
            let notifier = db.notifier(&name)?;
            db.add_audit_entry(NewAuditEntry::new(&who, "notifier.removed", name.as_str()))?;
            db.remove_notifier(&notifier).map(|()| view(&notifier))
        };
        self.store.write(remove).await
    }

    pub async fn test(&self, name: Id) -> Result<Notifier> {
        let to = self.store.read(move |db| db.notifier(&name)).await?;
        let notification = Notification::of("test");
        let delivery =
            Delivery { id: ac_os::new_id(), attempts: RETRY_DELAYS.len(), to, notification };
        let shown = Notifier { last_error: None, ..view(&delivery.to) };
        match self.attempt(delivery).await? {
            Some(cause) => Err(Error::refused(
                ErrorCode::Failed,
                format!("cannot notify {}: {cause}", shown.host),
            )),
            None => Ok(shown),
        }
    }

    /// Delivers each notification when it is due. Never returns.
    pub async fn run_deliveries(&self) -> Infallible {
        let woken = || self.changes.woken(Task::DeliverNotifications);
        loop {
            match self.deliver_due().await {
                Ok(Some(wait)) => drop(timeout(wait, woken()).await),
                Ok(None) => woken().await,
                Err(error) => {
                    tracing::error!("cannot deliver notifications: {error}");
                    tokio::time::sleep(STORE_RETRY).await;
                }
            }
            tokio::time::sleep(DEBOUNCE).await;
        }
    }

    /// Attempts the deliveries that are due, and returns the time until the next one.
    async fn deliver_due(&self) -> Result<Option<Duration>> {
        let find = |db: Db| db.due_deliveries(now(), MAX_CONCURRENT_DELIVERIES);
        let (due, next) = self.store.read(find).await?;
        for attempt in join_all(due.into_iter().map(|delivery| self.attempt(delivery))).await {
            attempt?;
        }
        Ok(next.map(|at| Duration::from_millis((at - now()).max(0).unsigned_abs())))
    }

    /// Attempts one delivery and records the outcome. Returns the cause if it failed.
    async fn attempt(&self, delivery: Delivery) -> Result<Option<String>> {
        let notification = delivery.notification.clone();
        if self.store.read(move |db| db.is_outdated(&notification)).await? {
            let remove = move |db: Db| db.remove_notification(&delivery.id);
            return self.store.write_unsynced(remove).await.map(|()| None);
        }
        let page = delivery.notification.job.as_ref().map_or_else(
            || {
                if delivery.notification.machine.is_some() {
                    "activity".into()
                } else {
                    String::new()
                }
            },
            |job| format!("job?id={job}"),
        );
        let message = render(&delivery, self.endpoint.base(&HeaderMap::new()) + &page);
        let send = async |url: Url| match delivery.to.must_be_public {
            true => message.send_to_public(&url).await,
            false => message.send(&url).await,
        };
        let cause = match delivery.to.settings.url.trim().parse() {
            Ok(url) => send(url).await.err().map(|error| match error {
                DeliveryError::Status(status) => format!("it answered {}", status.as_u16()),
                other => other.to_string(),
            }),
            Err(_) => Some("its URL is damaged".to_owned()),
        };
        let retry_at = cause
            .as_ref()
            .and(RETRY_DELAYS.get(delivery.attempts))
            .map(|&delay| after(now(), delay));
        self.store
            .write_unsynced(move |db| {
                db.record_attempt(&delivery, cause.as_deref(), retry_at).map(|()| cause)
            })
            .await
    }
}

fn validate(notifier: &NewNotifier, must_be_public: bool) -> Result<()> {
    let invalid = |field, message: String| Error::refused(ErrorCode::Invalid, message).about(field);
    let url = Url::parse(notifier.url.trim())
        .map_err(|error| invalid("url", format!("that is no URL: {error}")))?;
    let is_public = match url.host() {
        Some(url::Host::Domain(name)) => !public::is_local_name(name),
        Some(url::Host::Ipv4(address)) => public::is_public(address.into()),
        Some(url::Host::Ipv6(address)) => public::is_public(address.into()),
        None => false,
    };
    let secret = notifier.secret.as_deref();
    if !(url.scheme() == "https" || url.scheme() == "http" && ac_config::is_loopback(&url))
        || !url.username().is_empty()
    {
        Err(invalid(
            "url",
            "a notifier's URL is https, or http on loopback, and has no user name".into(),
        ))
    } else if must_be_public && !is_public {
        Err(invalid(
            "url",
            "only an owner of the console can add a notifier that is not on the public internet"
                .into(),
        ))
    } else if !notifier
        .events
        .iter()
        .all(|pattern| EVENTS.iter().any(|event| event_matches(pattern, event)))
    {
        Err(invalid("events", format!("the events are {}", EVENTS.join(", "))))
    } else if secret.is_some_and(|secret| !secret.chars().all(|c| c.is_ascii_graphic())) {
        Err(invalid("secret", "a secret is ASCII, with no spaces".into()))
    } else if notifier.kind == NotifierKind::Webhook
        && secret.is_some_and(|it| signing_key(it).len() < MIN_SIGNING_BYTES)
    {
        Err(invalid(
            "secret",
            format!(
                "a webhook's secret has at least {MIN_SIGNING_BYTES} bytes, in base64 after whsec_"
            ),
        ))
    } else {
        Ok(())
    }
}

/// What the API shows of a notifier. The rest of its URL is often a secret.
pub fn view(NotifierRow { settings: notifier, person, last_error, .. }: &NotifierRow) -> Notifier {
    let host = Url::parse(notifier.url.trim())
        .ok()
        .and_then(|url| url.host_str().map(Into::into))
        .unwrap_or_default();
    Notifier {
        name: notifier.name.clone(),
        kind: notifier.kind,
        host,
        events: notifier.events.clone(),
        person: person.clone(),
        last_error: last_error.clone(),
    }
}

/// Builds a delivery's headers and body. Of a machine's text, only ids go in a header.
fn render(Delivery { id, to, notification, .. }: &Delivery, link: String) -> Message {
    let to = &to.settings;
    let title = match (&notification.job, &notification.approval) {
        (Some(job), Some(asked)) if asked.kind == ApprovalKind::Question => {
            format!("Job {job} has a question")
        }
        (Some(job), Some(_)) => format!("Job {job} needs approval"),
        (Some(job), None) => {
            format!(
                "Job {job}: {}",
                notification.event.trim_start_matches("job.").replace('_', " ")
            )
        }
        (None, _) => match notification.event.strip_prefix("machine.") {
            Some(what) => format!("Someone else has {what} your machine"),
            None => "A test from the ac-agent console".into(),
        },
    };
    if to.kind == NotifierKind::Ntfy {
        let priority = if notification.approval.is_some() { "high" } else { "default" };
        let mut headers =
            vec![("title", title), ("click", link.clone()), ("priority", priority.into())];
        headers
            .extend(to.secret.as_ref().map(|token| ("authorization", format!("Bearer {token}"))));
        let place = notification
            .machine
            .iter()
            .chain(&notification.repo)
            .cloned()
            .collect::<Vec<_>>()
            .join(" / ");
        let lines = [
            notification.approval.as_ref().map(|it| it.title.clone()).unwrap_or_default(),
            place,
            link,
        ];
        return Message { headers, body: lines.join("\n").trim().into() };
    }
    let mut body = json!(notification);
    // Slack shows `text` and Discord `content`, and each refuses a body without its own.
    body["text"] = format!("{title} {link}").into();
    body["content"] = body["text"].clone();
    body["url"] = link.into();
    let key = to.secret.as_deref().map(signing_key);
    Message::standard(id.as_str(), body.to_string(), key.as_deref())
}

/// `whsec_` marks base64, as Standard Webhooks has it. Its libraries do not insist on padding.
fn signing_key(secret: &str) -> Vec<u8> {
    match secret.strip_prefix("whsec_") {
        Some(encoded) => {
            BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).unwrap_or_default()
        }
        None => secret.into(),
    }
}
