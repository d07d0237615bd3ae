//! The real secrets of one job, and which requests get them.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use serde_json::json;

use crate::{
    Answer, Network, Plan, Server,
    key_command::KeyCommand,
    locks::REFRESHING,
    placeholders::{self, Environment, new_mark, placeholder},
    refresh::{Request, Subscription},
    server::Target,
};

/// A server may quote any other header in its answer.
const KEY_HEADERS: [&str; 4] = ["api-key", "authorization", "x-api-key", "x-goog-api-key"];

#[derive(Default)]
pub struct Credentials {
    keys: Vec<Key>,
    configured: Vec<Server>,
    /// The last secret that a server has refused.
    refused: Mutex<Option<String>>,
}

pub struct Key {
    /// The random part of its placeholder.
    pub mark: String,
    pub secret: Secret,
    pub targets: Vec<Target>,
    /// The header that the owner has put it in, if that is not a usual one.
    pub header: Option<String>,
}

pub enum Secret {
    Fixed(String),
    Command(KeyCommand),
    Subscription(Arc<Subscription>),
}

/// The secret that was put in a request, if one was.
pub struct Sent(Option<String>);

#[derive(Debug, thiserror::Error)]
#[error("the job's sandbox does not let a job use its owner's login for this path")]
pub struct Forbidden;

impl Credentials {
    /// Writes the job's copies of the plan's files, and puts placeholders in its variables.
    ///
    /// `folder` is the job's sandbox folder, for [`pause_refreshes`](crate::pause_refreshes).
    pub fn substitute(
        plan: &Plan,
        environment: &mut Environment,
        folder: &Path,
    ) -> io::Result<Self> {
        let (keys, configured) = placeholders::substitute(plan, environment)?;
        let credentials = Self { keys, configured, refused: Mutex::default() };
        if credentials.subscriptions().next().is_some() {
            ac_os::files::open_lock(&folder.join(REFRESHING))?;
        }
        Ok(credentials)
    }

    /// The servers that the owner has set the runtime up to use, which may be local.
    pub fn configured_servers(&self) -> &[Server] {
        &self.configured
    }

    /// The servers whose requests must pass through here.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        let refresh = self.subscriptions().flat_map(|(_, it)| &it.endpoints);
        self.keys.iter().flat_map(|key| &key.targets).chain(refresh).map(|it| &it.server)
    }

    /// Replaces the placeholders of the secrets that may go to a path of a server.
    pub async fn fill(
        &self,
        server: &Server,
        path: &str,
        headers: &mut HeaderMap,
    ) -> io::Result<Result<Sent, Forbidden>> {
        let mut sent = None;
        for (name, header) in headers.iter_mut() {
            let Ok(text) = header.to_str() else { continue };
            let key = match self.key_for(server, path, name.as_str(), text) {
                Ok(Some(key)) => key,
                Ok(None) => continue,
                Err(forbidden) => return Ok(Err(forbidden)),
            };
            let scheme = text.rfind(' ').map_or("", |at| &text[..=at]).to_owned();
            let secret = self.secret(key).await?;
            *header = HeaderValue::try_from(scheme + &secret).map_err(io::Error::other)?;
            sent = Some(secret);
        }
        Ok(Ok(Sent(sent)))
    }

    /// Records that a server has answered a request with 401.
    pub fn note_refusal(&self, sent: Sent) {
        if sent.0.is_some() {
            *self.refused.lock().unwrap_or_else(PoisonError::into_inner) = sent.0;
        }
    }

    /// Whether some subscription is refreshed at a path of a server.
    pub fn refreshes_at(&self, server: &Server, path: &str) -> bool {
        self.subscriptions().any(|(_, it)| it.refreshes_at(server, path))
    }

    /// Answers a runtime's request for a refresh with new placeholders. Returns `None` if the
    /// request is about none of the owner's logins.
    pub async fn refresh(
        &self,
        network: &Network,
        folder: &Path,
        (server, path): (&Server, &str),
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Option<Answer> {
        let request = Request::parse(server.url(path), headers, body)?;
        let (key, subscription) = self.subscriptions().find(|(_, it)| {
            it.refreshes_at(server, path) && request.token.contains(&it.refresh_mark)
        })?;
        let refreshed = subscription.refresh(network, folder, request, self.refused()).await;
        Some(refreshed.map_or_else(Answer::from, |tokens| {
            // A runtime gives up if it is handed the token that was just refused.
            let mark = format!("{}{}", key.mark, hex::encode(ac_os::random::<4>()));
            let mut body = Answer::lifetime(&tokens);
            body["access_token"] = placeholder(&tokens.access, &mark).into();
            body["refresh_token"] = placeholder(&tokens.refresh, &subscription.refresh_mark).into();
            if let Some(id) = &tokens.id {
                body["id_token"] = json!(placeholder(id, &new_mark()));
            }
            Answer::granted(body)
        }))
    }

    /// The key whose placeholder is in a header, if it is one that this server takes.
    fn key_for(
        &self,
        server: &Server,
        path: &str,
        header: &str,
        text: &str,
    ) -> Result<Option<&Key>, Forbidden> {
        let is_its_header =
            |key: &Key| KEY_HEADERS.contains(&header) || key.header.as_deref() == Some(header);
        let held = self.keys.iter().filter(|key| text.contains(&key.mark) && is_its_header(key));
        let targets = held.flat_map(|key| key.targets.iter().map(move |it| (key, it)));
        let mut here = targets.filter(|(_, target)| target.server == *server).peekable();
        if here.peek().is_none() {
            return Ok(None);
        }
        here.find(|(_, target)| target.contains(server, path)).map(|it| Some(it.0)).ok_or(Forbidden)
    }

    async fn secret(&self, key: &Key) -> io::Result<String> {
        match &key.secret {
            Secret::Fixed(value) => Ok(value.clone()),
            Secret::Command(command) => {
                // The command may print the same key again, and must not then run for each request.
                let refused = self.refused.lock().unwrap_or_else(PoisonError::into_inner).take();
                command.key(refused.as_deref()).await
            }
            Secret::Subscription(subscription) => subscription.access_token().await,
        }
    }

    fn refused(&self) -> Option<String> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn subscriptions(&self) -> impl Iterator<Item = (&Key, &Arc<Subscription>)> {
        self.keys.iter().filter_map(|key| match &key.secret {
            Secret::Subscription(subscription) => Some((key, subscription)),
            _ => None,
        })
    }
}
