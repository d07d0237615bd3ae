//! Refreshes a subscription in the owner's own login file, once, under the runtime's own locks.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use ac_config::Trust;
use ac_net::{HttpRequest, Proxies, Stream};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use serde_json::{Map, Value, json};
use tokio::{net::TcpStream, runtime::Handle, time::timeout};

use crate::{
    Lock, Server, Store, authority,
    locks::{LOCK_TIMEOUT, REFRESHING, begin_refresh},
    server::{Target, is_plain},
    subscription::{Grant, Tokens},
};

/// Held by every job of every profile that refreshes a login in the same folder. Some runtimes have
/// no lock of their own, or hold it only while they save.
const OWN_LOCK: &str = ".ac-agent-refresh.lock";
const JSON: &str = "application/json";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const SAVE_TIMEOUT: Duration = Duration::from_secs(8);
const SAVE_INTERVAL: Duration = Duration::from_millis(200);
const MAX_ANSWER_BYTES: usize = 256 << 10;
/// A job's commands can ask for a refresh too, and a provider may limit how often that happens.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// For a token that does not say when it expires.
const USUAL_LIFETIME_SECONDS: i64 = 3600;
/// All that is taken from a job's request. A `scope` could take rights from the owner's login.
const CLIENT_FIELDS: [&str; 3] = ["client_id", "client_secret", "resource"];
const CLIENT_HEADERS: [&str; 4] = ["accept", "originator", "user-agent", "x-msh-"];
/// Nous takes the token here, and not in the body.
const TOKEN_HEADER: &str = "x-nous-refresh-token";

pub struct Subscription {
    store: Store,
    /// Where its tokens are in the file.
    pointer: String,
    pub refresh_mark: String,
    /// A target with no path takes any path that ends in `token`.
    pub endpoints: Vec<Target>,
    /// The access token that the runtime was last told about, and when the provider was last asked.
    known: Mutex<(String, Option<Instant>)>,
}

/// How the provider is reached.
#[derive(Clone)]
pub struct Network {
    pub proxies: Arc<Proxies>,
    pub trust: Trust,
}

/// What a runtime has sent to its provider's token endpoint.
pub struct Request {
    url: String,
    pub token: String,
    pub client: Map<String, Value>,
    headers: HeaderMap,
    is_json: bool,
}

/// What the runtime is told.
#[derive(Debug)]
pub struct Answer {
    status: StatusCode,
    body: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum RefreshError {
    /// It holds the provider's name for the error.
    #[error("the provider refused to refresh the login")]
    Refused(StatusCode, String),
    #[error("the login could not be refreshed: {0}")]
    Failed(#[from] io::Error),
}

/// Refreshes one login for the runtimes that hold its real tokens, so that only one redeems them.
pub struct Refresher {
    subscription: Arc<Subscription>,
    network: Network,
    folder: PathBuf,
    url: String,
}

impl Subscription {
    pub fn new(
        store: Store,
        pointer: String,
        access: String,
        refresh_mark: String,
        endpoints: Vec<Target>,
    ) -> Self {
        Self { store, pointer, refresh_mark, endpoints, known: Mutex::new((access, None)) }
    }

    pub fn refreshes_at(&self, server: &Server, path: &str) -> bool {
        let is_its_path = |it: &Target| match it.path.as_str() {
            "" => path.ends_with("token") && is_plain(path),
            own => path == own,
        };
        self.endpoints.iter().any(|it| it.server == *server && is_its_path(it))
    }

    /// Reads the file each time, since the owner's terminal or another job may have refreshed it.
    pub async fn access_token(self: &Arc<Self>) -> io::Result<String> {
        let this = self.clone();
        Ok(ac_os::blocking(move || this.stored()).await?.access)
    }

    /// `refused` is an access token that the provider has refused.
    pub async fn refresh(
        self: &Arc<Self>,
        network: &Network,
        folder: &Path,
        request: Request,
        refused: Option<String>,
    ) -> Result<Tokens, RefreshError> {
        let (this, network, folder) = (self.clone(), network.clone(), folder.to_owned());
        let runtime = Handle::current();
        ac_os::blocking(move || {
            let redeem = |token: &str| runtime.block_on(request.send(&network, token));
            this.refresh_with(&folder, refused.as_deref(), redeem)
        })
        .await
    }

    /// This blocks.
    pub(crate) fn refresh_with(
        &self,
        folder: &Path,
        refused: Option<&str>,
        redeem: impl FnOnce(&str) -> Result<Grant, RefreshError>,
    ) -> Result<Tokens, RefreshError> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let (known_access, asked_at) = &mut *known;
        let is_due = |it: &Tokens| it.need_refresh(ac_os::now(), known_access, refused);
        let mut tokens = self.stored()?;
        if is_due(&tokens) {
            let waited = asked_at.map_or(MIN_INTERVAL, |at| at.elapsed());
            std::thread::sleep(MIN_INTERVAL.saturating_sub(waited));
            let _own = Lock::File(self.store.path.with_file_name(OWN_LOCK)).take(LOCK_TIMEOUT)?;
            let held = self.store.pause_refreshes()?;
            let _running = begin_refresh(folder)?;
            // Moved, so that they are released before the job may be ended.
            let _held = held;
            // Whoever had the locks may have done it.
            tokens = self.stored()?;
            if is_due(&tokens) {
                *asked_at = Some(Instant::now());
                self.save(&tokens, &redeem(&tokens.refresh)?)?;
                tokens = self.stored()?;
            }
        }
        known_access.clone_from(&tokens.access);
        Ok(tokens)
    }

    fn save(&self, old: &Tokens, grant: &Grant) -> io::Result<()> {
        // The old tokens are spent, so the new ones are saved even if a lock cannot be had.
        let _held: Vec<_> = self.store.save_locks.iter().map(|it| it.take(SAVE_TIMEOUT)).collect();
        let began = Instant::now();
        loop {
            let read = self.store.read().map_err(io::Error::from);
            let saved = read.and_then(|login| {
                let mut login = login.ok_or_else(signed_out)?;
                grant.replace(old, &mut login);
                self.store.write(&login)
            });
            // Another program may have been writing the file, or the disk may have been full.
            if saved.is_ok() || began.elapsed() > SAVE_TIMEOUT {
                return saved;
            }
            std::thread::sleep(SAVE_INTERVAL);
        }
    }

    fn stored(&self) -> io::Result<Tokens> {
        let login = self.store.read()?.unwrap_or_default();
        login
            .pointer(&self.pointer)
            .and_then(Value::as_object)
            .and_then(Tokens::of)
            .ok_or_else(signed_out)
    }
}

impl Refresher {
    /// Returns `None` if the file has no subscription at `pointer`. `url` is the provider's token
    /// endpoint, and `folder` is for [`pause_refreshes`](crate::pause_refreshes).
    pub fn new(
        store: Store,
        pointer: &str,
        url: &str,
        network: Network,
        folder: &Path,
    ) -> Option<Self> {
        let access = Tokens::of(store.read().ok()??.pointer(pointer)?.as_object()?)?.access;
        ac_os::files::create_private_dir(folder).ok()?;
        ac_os::files::open_lock(&folder.join(REFRESHING)).ok()?;
        let subscription =
            Subscription::new(store, pointer.into(), access, String::new(), Vec::new());
        Some(Self {
            subscription: subscription.into(),
            network,
            folder: folder.into(),
            url: url.into(),
        })
    }

    /// Answers a runtime's request with real tokens.
    pub async fn answer(&self, headers: &HeaderMap, body: &Bytes) -> Answer {
        let refreshed = async {
            let request = Request::parse(self.url.clone(), headers, body);
            let request = request.ok_or_else(|| io::Error::other("this is no refresh request"))?;
            let subscription = self.subscription.clone();
            let stored = ac_os::blocking(move || subscription.stored()).await?;
            // A runtime that asks with the stored token has found that it does not work.
            let refused = (stored.refresh == request.token).then_some(stored.access);
            self.subscription.refresh(&self.network, &self.folder, request, refused).await
        };
        refreshed.await.map_or_else(Answer::from, |tokens| {
            let mut body = Answer::lifetime(&tokens);
            body["access_token"] = tokens.access.into();
            body["refresh_token"] = tokens.refresh.into();
            body["id_token"] = tokens.id.into();
            Answer::granted(body)
        })
    }
}

impl Request {
    pub fn parse(url: String, headers: &HeaderMap, body: &Bytes) -> Option<Self> {
        let is_json = body.trim_ascii_start().starts_with(b"{");
        let mut fields: Map<String, Value> = match is_json {
            true => serde_json::from_slice(body).ok()?,
            false => serde_urlencoded::from_bytes(body).ok()?,
        };
        let in_header = headers.get(TOKEN_HEADER).and_then(|it| it.to_str().ok());
        let token = in_header.or(fields.get("refresh_token").and_then(Value::as_str))?.to_owned();
        fields.retain(|name, value| CLIENT_FIELDS.contains(&name.as_str()) && value.is_string());
        let is_kept = |name: &str| {
            name != header::ACCEPT_ENCODING && CLIENT_HEADERS.iter().any(|it| name.starts_with(it))
        };
        let kept =
            headers.iter().filter(|(name, _)| *name == TOKEN_HEADER || is_kept(name.as_str()));
        let headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        Some(Self { url, token, client: fields, headers, is_json })
    }

    async fn send(&self, network: &Network, token: &str) -> Result<Grant, RefreshError> {
        let exchanged = timeout(REQUEST_TIMEOUT, self.exchange(network, token)).await;
        let (status, body) = exchanged.map_err(io::Error::from)??;
        let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        if status.is_success() {
            let grant = Grant::of(&answer);
            return grant
                .ok_or_else(|| io::Error::other("the provider's answer has no token").into());
        }
        // The rest of the answer could quote the token.
        let name = [&answer["error"], &answer["error"]["code"]].into_iter().find_map(Value::as_str);
        let is_name = |it: &&str| it.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        Err(RefreshError::Refused(status, name.filter(is_name).unwrap_or("refused").into()))
    }

    async fn exchange(&self, network: &Network, token: &str) -> io::Result<(StatusCode, Bytes)> {
        let url = self.url.parse().map_err(io::Error::other)?;
        let mut request = HttpRequest::new(Method::POST, url);
        request.headers = self.headers.clone();
        let mut fields = self.client.clone();
        fields.insert("grant_type".into(), "refresh_token".into());
        match request.headers.get_mut(TOKEN_HEADER) {
            Some(header) => *header = token.parse().map_err(io::Error::other)?,
            None => drop(fields.insert("refresh_token".into(), token.into())),
        }
        let (kind, body) = match self.is_json {
            true => (JSON, serde_json::to_string(&fields)?),
            false => {
                let form = serde_urlencoded::to_string(&fields).map_err(io::Error::other)?;
                ("application/x-www-form-urlencoded", form)
            }
        };
        request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        request.body = body.into();
        let response =
            request.send_over(network.connect(&self.url).await?).await.map_err(failed)?;
        let status = response.status();
        Ok((
            status,
            ac_net::read_body(response.into_body(), MAX_ANSWER_BYTES).await.map_err(failed)?,
        ))
    }
}

impl Network {
    async fn connect(&self, url: &str) -> io::Result<Box<dyn Stream>> {
        let server = Server::of(url).ok_or(io::ErrorKind::InvalidInput)?;
        let stream = match self.proxies.for_server(&url.parse().map_err(io::Error::other)?) {
            Some(proxy) => {
                proxy.tunnel(&authority(&server.host, server.port)).await.map_err(failed)?
            }
            None => Box::new(TcpStream::connect((server.host.as_str(), server.port)).await?),
        };
        if !server.is_tls {
            return Ok(stream);
        }
        Ok(Box::new(ac_net::connect_tls(stream, &server.host, &self.trust).await.map_err(failed)?))
    }
}

impl Answer {
    pub fn into_response(self) -> Response<Bytes> {
        let mut response = Response::new(self.body.to_string().into());
        *response.status_mut() = self.status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        response
    }

    pub(crate) fn lifetime(tokens: &Tokens) -> Value {
        let left = tokens.expires_at.map(|at| at.saturating_sub(ac_os::now()) / 1000);
        json!({ "token_type": "Bearer", "expires_in": left.unwrap_or(USUAL_LIFETIME_SECONDS).max(1) })
    }

    pub(crate) fn granted(body: Value) -> Self {
        Self { status: StatusCode::OK, body }
    }
}

impl From<RefreshError> for Answer {
    fn from(error: RefreshError) -> Self {
        let description = error.to_string();
        let (status, name) = match error {
            RefreshError::Refused(status, name) => (status, name),
            RefreshError::Failed(error) if error.kind() == io::ErrorKind::NotFound => {
                (StatusCode::UNAUTHORIZED, "invalid_grant".into())
            }
            RefreshError::Failed(_) => (StatusCode::BAD_GATEWAY, "temporarily_unavailable".into()),
        };
        Self { status, body: json!({ "error": name, "error_description": description }) }
    }
}

/// Trusts the authorities in some PEM text, or the public ones if it has none.
pub fn trust_in(authorities: &str) -> Trust {
    match ac_net::check_authority(authorities) {
        Ok(()) => Trust::Authority(authorities.into()),
        Err(_) => Trust::Public,
    }
}

fn signed_out() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the owner has signed out")
}

fn failed(error: ac_net::DialError) -> io::Error {
    io::Error::other(ac_os::describe(&error))
}
