//! Telling webhooks and ntfy topics of approvals that wait and of jobs that end.

use std::{convert::Infallible, time::Duration};

use ac_protocol::{ErrorCode, Id, coding::ApprovalKind};
use axum::http::HeaderMap;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use futures_util::future::{BoxFuture, join_all};
use ring::hmac;
use serde_json::json;
use tokio::time::timeout;
use url::{Host, Url};

use crate::{
    after,
    error::{Error, Result},
    hub::Hub,
    now, secret,
    store::{Db, Deed, Notice, Parcel},
    types::{NewNotifier, Notifier, NotifierKind},
};

const EVENTS: [&str; 6] =
    ["approval", "job.done", "job.failed", "job.cancelled", "job.timed_out", "job.interrupted"];
/// After each attempt that fails, but the last.
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_secs(60),
    Duration::from_secs(600),
];
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: u32 = 32;
/// A burst of news costs one look at the database.
const GATHERING: Duration = Duration::from_millis(200);
const MIN_SIGNING_BYTES: usize = 16;

/// Posts a body, and gives the status of the answer. The binary has the one dialler, and lends it so.
pub type Courier =
    fn(Url, Vec<(&'static str, String)>, String) -> BoxFuture<'static, Result<u16, String>>;

impl Hub {
    pub async fn add_notifier(&self, who: String, mut new: NewNotifier) -> Result<Notifier> {
        new.secret =
            new.secret.map(|secret| secret.trim().to_owned()).filter(|secret| !secret.is_empty());
        new.events.iter_mut().for_each(|event| *event = event.trim().to_ascii_lowercase());
        new.check().map_err(|message| Error::refused(ErrorCode::Invalid, message))?;
        let add = move |db: Db| {
            db.add_notifier(&new)?;
            db.record(Deed {
                who: &who,
                what: "notifier.added",
                detail: new.name.as_str(),
                ..Deed::default()
            })?;
            Ok(new.view(None))
        };
        self.store.run(add).await
    }

    pub async fn notifiers(&self) -> Result<Vec<Notifier>> {
        Ok(self
            .store
            .run(|db| db.notifiers())
            .await?
            .into_iter()
            .map(|(it, error)| it.view(error))
            .collect())
    }

    pub async fn remove_notifier(&self, who: String, name: Id) -> Result<Notifier> {
        let remove = move |db: Db| {
            let notifier = db.notifier(&name)?;
            db.record(Deed {
                who: &who,
                what: "notifier.removed",
                detail: name.as_str(),
                ..Deed::default()
            })?;
            db.remove_notifier(&name).map(|()| notifier.view(None))
        };
        self.store.run(remove).await
    }

    pub async fn test_notifier(&self, name: Id) -> Result<Notifier> {
        let to = self.store.run(move |db| db.notifier(&name)).await?;
        let notice = Notice {
            event: "test".into(),
            at: now(),
            job: None,
            machine: None,
            repo: None,
            exit_code: None,
            approval: None,
        };
        let parcel = Parcel { id: secret::new_id(), attempts: RETRY_DELAYS.len(), to, notice };
        let view = parcel.to.view(None);
        match self.attempt(parcel).await? {
            Some(cause) => Err(Error::refused(
                ErrorCode::Failed,
                format!("cannot notify {}: {cause}", view.host),
            )),
            None => Ok(view),
        }
    }

    pub async fn deliver_notices(&self) -> Infallible {
        loop {
            let round = async {
                let (due, next) =
                    self.store.run_unsynced(|db| db.due_notices(now(), AT_ONCE)).await?;
                join_all(due.into_iter().map(|parcel| self.attempt(parcel)))
                    .await
                    .into_iter()
                    .try_for_each(|it| it.map(drop))?;
                Result::<_>::Ok(
                    next.map(|at| Duration::from_millis((at - now()).max(0).unsigned_abs())),
                )
            };
            match round.await {
                Ok(Some(wait)) => drop(timeout(wait, self.news.notified()).await),
                Ok(None) => self.news.notified().await,
                Err(error) => {
                    tracing::error!("cannot deliver notices: {error}");
                    tokio::time::sleep(ATTEMPT_TIMEOUT).await;
                }
            }
            tokio::time::sleep(GATHERING).await;
        }
    }

    /// Gives why it failed, if it did.
    async fn attempt(&self, parcel: Parcel) -> Result<Option<String>> {
        let page =
            parcel.notice.job.as_ref().map(|job| format!("job?id={job}")).unwrap_or_default();
        let (headers, body) = wrap(&parcel, self.site.base(&HeaderMap::new()) + &page);
        let posted = async {
            (self.courier)(
                parcel.to.url.trim().parse().map_err(|_| "its URL is damaged")?,
                headers,
                body,
            )
            .await
        };
        let cause = match timeout(ATTEMPT_TIMEOUT, posted).await {
            Ok(Ok(200..300)) => None,
            Ok(Ok(status)) => Some(format!("it answered {status}")),
            Ok(Err(cause)) => Some(cause),
            Err(_) => Some(format!("no answer within {} seconds", ATTEMPT_TIMEOUT.as_secs())),
        };
        let retry_at =
            cause.as_ref().and(RETRY_DELAYS.get(parcel.attempts)).map(|&delay| after(now(), delay));
        self.store
            .run_unsynced(move |db| {
                db.note_attempt(&parcel, cause.as_deref(), retry_at).map(|()| cause)
            })
            .await
    }
}

impl NewNotifier {
    pub(crate) fn wants(&self, event: &str) -> bool {
        self.events.is_empty() || self.events.iter().any(|pattern| matches(pattern, event))
    }

    fn check(&self) -> Result<(), String> {
        let url =
            Url::parse(self.url.trim()).map_err(|error| format!("that is no URL: {error}"))?;
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let secret = self.secret.as_deref();
        if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback)
            || !url.username().is_empty()
        {
            Err("a notifier's URL is https, or http on loopback, and has no user name".into())
        } else if !self
            .events
            .iter()
            .all(|pattern| EVENTS.iter().any(|event| matches(pattern, event)))
        {
            Err(format!("the events are {}", EVENTS.join(", ")))
        } else if secret.is_some_and(|secret| !secret.chars().all(|c| c.is_ascii_graphic())) {
            Err("a secret is ASCII, with no spaces".into())
        } else if self.kind == NotifierKind::Webhook
            && secret.is_some_and(|it| signing_key(it).len() < MIN_SIGNING_BYTES)
        {
            Err(format!(
                "a webhook's secret has at least {MIN_SIGNING_BYTES} bytes, in base64 after whsec_"
            ))
        } else {
            Ok(())
        }
    }

    fn view(&self, last_error: Option<String>) -> Notifier {
        let host = Url::parse(self.url.trim())
            .ok()
            .and_then(|url| url.host_str().map(Into::into))
            .unwrap_or_default();
        Notifier {
            name: self.name.clone(),
            kind: self.kind,
            host,
            events: self.events.clone(),
            last_error,
        }
    }
}

/// A notice's headers and body. Of a machine's text, nothing but ids goes in a header.
fn wrap(
    Parcel { id, to, notice, .. }: &Parcel,
    link: String,
) -> (Vec<(&'static str, String)>, String) {
    let title = match (&notice.job, &notice.approval) {
        (Some(job), Some(asked)) if asked.kind == ApprovalKind::Question => {
            format!("Job {job} has a question")
        }
        (Some(job), Some(_)) => format!("Job {job} needs approval"),
        (Some(job), None) => {
            format!("Job {job}: {}", notice.event.trim_start_matches("job.").replace('_', " "))
        }
        (None, _) => "A test from the ac-agent console".into(),
    };
    if to.kind == NotifierKind::Ntfy {
        let priority = if notice.approval.is_some() { "high" } else { "default" };
        let mut headers =
            vec![("title", title), ("click", link.clone()), ("priority", priority.into())];
        headers
            .extend(to.secret.as_ref().map(|token| ("authorization", format!("Bearer {token}"))));
        let place =
            notice.machine.iter().chain(&notice.repo).cloned().collect::<Vec<_>>().join(" / ");
        let lines =
            [notice.approval.as_ref().map(|it| it.title.clone()).unwrap_or_default(), place, link];
        return (headers, lines.join("\n").trim().into());
    }
    let mut body = json!(notice);
    // Slack shows `text` and Discord `content`, and each refuses a body without its own.
    body["text"] = format!("{title} {link}").into();
    body["content"] = body["text"].clone();
    body["url"] = link.into();
    let (body, seconds) = (body.to_string(), now() / 1000);
    let mut headers = vec![
        ("content-type", "application/json".into()),
        ("webhook-id", id.to_string()),
        ("webhook-timestamp", seconds.to_string()),
    ];
    headers.extend(to.secret.as_deref().map(|secret| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &signing_key(secret));
        let signature = hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes());
        ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
    }));
    (headers, body)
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

fn matches(pattern: &str, event: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == event, |start| event.starts_with(start))
}
