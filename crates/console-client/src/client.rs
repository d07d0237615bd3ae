//! Finding the console, and calling its HTTP API.

use std::{path::PathBuf, time::Duration};

use ac_config::{Access, Folders};
use ac_console_api::{
    JobView, NewRequest, OWN_ID_SEPARATOR, RequestView, local::LocalConsole, record,
};
use ac_net::{Backoff, Connection, DialError, Dialler, Socket, read_body};
use ac_protocol::{ErrorCode, Fault, Id};
use ac_terminal::access::AccessArgs;
use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hyper::{Method, Response, body::Incoming, header};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use crate::sign_in::StoredSession;

/// Longer than the console ever holds an answer or leaves a stream silent.
const READ_TIMEOUT: Duration = Duration::from_secs(50);
/// How long a command that waits for a job keeps retrying an unreachable console.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A local console may renew its certificate just after its fingerprint was read.
const RENEWAL_RETRIES: u32 = 3;
const RENEWAL_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 80 << 20;

/// The console's HTTP API, over one connection that is made again when it breaks.
pub struct Client {
    connection: Option<Connected>,
    outage: Option<(Instant, Backoff)>,
    /// A job's whole log, which came as the answer to its start.
    log: Option<(Id, Incoming)>,
}

struct Connected {
    dialler: Dialler,
    token: String,
    connection: Connection,
}

/// The console could not be reached, or did not finish its answer. Trying again may help.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error(
        "no console is serving {}; start one with `ac-agent up` or `ac-agent console serve`, \
         sign in to one with `ac-agent console signin URL`, or set AC_CONSOLE_URL and AC_CONSOLE_TOKEN", .0.display()
    )]
    NotRunning(PathBuf),
    #[error("cannot reach the console{}", advice(.0))]
    Dial(#[from] DialError),
}

impl Client {
    /// Connects to the console at `AC_CONSOLE_URL`, or else to the one that the user has signed in to,
    /// or else to the local one.
    pub async fn connect() -> Result<Self> {
        Ok(Self { connection: Some(Connected::new(remote()?).await?), ..Self::later() })
    }

    pub(crate) async fn with_session(
        StoredSession { access, token }: StoredSession,
    ) -> Result<Self> {
        let connection = Connected::new(Some((Dialler::new(access), token))).await?;
        Ok(Self { connection: Some(connection), ..Self::later() })
    }

    /// Like [`connect`](Self::connect), but the connection is made for the first request.
    pub(crate) fn later() -> Self {
        Self { connection: None, outage: None, log: None }
    }

    /// The console on this machine, whatever the environment names. It is not looked for again.
    pub async fn connect_local() -> Result<Self> {
        Ok(Self { connection: Some(Connected::new(None).await?), ..Self::later() })
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        let body = self.open(Method::GET, path, Bytes::new()).await?;
        read_json(body).await
    }

    /// Finds a job. Use its own id from then on, since the one that was typed may lack the caller's ending.
    pub(crate) async fn job(&mut self, typed: &Id) -> Result<JobView> {
        let view: JobView = self.get(&format!("jobs/{typed}")).await?;
        // The id may be signed next, and a console that is not trusted must not choose it.
        let rest = view.job.id.as_str().strip_prefix(typed.as_str());
        ensure!(
            rest.is_some_and(|it| it.is_empty() || it.starts_with(OWN_ID_SEPARATOR)),
            "the console answered for another job than {typed}"
        );
        Ok(view)
    }

    /// As [`get`](Self::get), for something that the console may not have.
    pub(crate) async fn find<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>> {
        let is_missing = |fault: &Fault| fault.code == ErrorCode::NotFound;
        match self.get(path).await {
            Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        input: &impl Serialize,
    ) -> Result<T> {
        self.post_bytes(path, serde_json::to_vec(input)?.into()).await
    }

    pub(crate) async fn post_bytes<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: Bytes,
    ) -> Result<T> {
        read_json(self.open(Method::POST, path, body).await?).await
    }

    /// Sends a request and gives the body of its successful answer.
    pub(crate) async fn open(
        &mut self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Incoming> {
        Ok(self.send(method, path, None, body).await?.into_body())
    }

    /// Posts a request that starts a job, and returns the job's id. Its log comes in the same round
    /// trip if the console can send it, and must be [taken](Self::take_log) before the next request.
    pub(crate) async fn start_and_follow(
        &mut self,
        path: &str,
        request: &NewRequest,
        has_times: bool,
    ) -> Result<Id> {
        let wanted = if has_times { record::EVENTS_WITH_TIMES } else { record::EVENTS };
        let body = serde_json::to_vec(request)?.into();
        let (head, body) = self.send(Method::POST, path, Some(wanted), body).await?.into_parts();
        let Some(job) = head.headers.get(record::FOLLOW_HEADER) else {
            return Ok(read_json::<RequestView>(body).await?.id);
        };
        let job: Id = job.to_str()?.parse()?;
        self.log = Some((job.clone(), body));
        Ok(job)
    }

    pub(crate) fn take_log(&mut self, job: &Id) -> Option<Incoming> {
        self.log.take_if(|log| log.0 == *job).map(|log| log.1)
    }

    async fn send(
        &mut self,
        method: Method,
        path: &str,
        follow: Option<&str>,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let mut connected = match self.connection.take() {
            Some(connected) => connected,
            None => Connected::new(remote()?).await?,
        };
        let request = connected.dialler.request(method, &format!("api/{path}"));
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", connected.token));
        let request =
            follow.iter().fold(request, |it, &wanted| it.header(record::FOLLOW_HEADER, wanted));
        let request = request.header(
            header::ACCEPT,
            format!("{}; {}, */*", record::MEDIA_TYPE, record::WITH_CURSORS),
        );
        let (head, body) =
            with_read_timeout(connected.connection.send(request, body)).await?.into_parts();
        self.connection = Some(connected);
        if head.status.is_success() {
            self.outage = None;
            return Ok(Response::from_parts(head, body));
        }
        Err(
            match DialError::unexpected(
                &head,
                &with_read_timeout(read_body(body, MAX_ANSWER_BYTES)).await?,
            ) {
                DialError::Refused(fault) if fault.code != ErrorCode::Internal => fault.into(),
                error => Unreachable::from(error).into(),
            },
        )
    }

    /// Retries `attempt`, which must be idempotent, while the console is unreachable.
    pub(crate) async fn with_retries<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let error = match attempt(self).await {
                Err(error) if error.downcast_ref().is_some_and(Unreachable::is_transient) => error,
                result => return result,
            };
            self.connection = None;
            let (since, backoff) = self.outage.get_or_insert_with(|| {
                ac_terminal::output::passing_note("lost the console; the work goes on, and this waits up to 15 minutes for it to return");
                (Instant::now(), Backoff::new(MAX_RETRY_DELAY))
            });
            if since.elapsed() > OUTAGE_TIMEOUT {
                return Err(error);
            }
            sleep(backoff.next_delay()).await;
        }
    }
}

impl Unreachable {
    /// Whether a console that is restarting would look like this.
    fn is_transient(&self) -> bool {
        match self {
            Self::Dial(DialError::OtherServer { status } | DialError::Proxy { status, .. }) => {
                status.is_server_error()
            }
            Self::Dial(
                DialError::LoginPage { .. }
                | DialError::Untrusted { .. }
                | DialError::WrongPin { .. },
            ) => false,
            Self::Dial(_) | Self::NotRunning(_) => true,
        }
    }
}

impl Connected {
    async fn new(remote: Option<(Dialler, String)>) -> Result<Self> {
        let mut retries = if remote.is_none() { RENEWAL_RETRIES } else { 0 };
        loop {
            let (dialler, token) = remote.clone().map_or_else(local, Ok)?;
            match dialler.connect().await {
                Ok(connection) => return Ok(Self { dialler, token, connection }),
                Err(DialError::WrongPin { .. }) if retries > 0 => retries -= 1,
                Err(error) => return Err(Unreachable::from(error).into()),
            }
            sleep(RENEWAL_RETRY_DELAY).await;
        }
    }
}

/// Opens a WebSocket to a route of the API. The error asks for a retry if that may help.
pub(crate) async fn open_socket(path: &str) -> Result<Socket, Fault> {
    let open = async {
        let (dialler, token) = remote()?.map_or_else(local, Ok)?;
        Ok(with_read_timeout(dialler.upgrade(&format!("api/{path}"), &token, None)).await?.0)
    };
    open.await.map_err(|error: anyhow::Error| match error.downcast_ref::<Unreachable>() {
        Some(Unreachable::Dial(DialError::Refused(fault)))
            if ![ErrorCode::Internal, ErrorCode::Busy].contains(&fault.code) =>
        {
            fault.clone()
        }
        Some(cause) if cause.is_transient() => {
            ac_channel::transient("the console cannot be reached")
        }
        _ => Fault::new(ErrorCode::Failed, format!("{error:#}")),
    })
}

/// Fails one read from the console if it takes too long.
pub(crate) async fn with_read_timeout<T>(
    wait: impl Future<Output = Result<T, DialError>>,
) -> Result<T, Unreachable> {
    Ok(timeout(READ_TIMEOUT, wait).await.map_err(|_| DialError::Timeout(READ_TIMEOUT))??)
}

/// Percent-encodes a name for use as a path segment or a query value.
pub(crate) fn escape(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.trim().as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}

/// Builds a query from the fields that have a value.
pub(crate) fn query<const N: usize>(fields: [(&str, Option<String>); N]) -> String {
    let pair = |(key, value): (_, Option<String>)| Some(format!("{key}={}", escape(&value?)));
    fields.into_iter().filter_map(pair).collect::<Vec<_>>().join("&")
}

/// Returns the local console's URL, pinned to the fingerprint that the console recorded.
pub fn local_access(console: &LocalConsole) -> Result<Access> {
    let pin = console
        .address
        .fingerprint
        .as_deref()
        .map(str::parse)
        .transpose()
        .map_err(|cause| anyhow!("{cause}"))?;
    let url = console.address.url.parse().map_err(|cause| anyhow!("{cause}"))?;
    AccessArgs { ca: None, pin, header_file: None }.resolve(url)
}

fn local() -> Result<(Dialler, String)> {
    let dir = Folders::console()?;
    let found = LocalConsole::find(&dir)
        .with_context(|| format!("cannot look for a console in {}", dir.display()))?;
    let console = found.ok_or(Unreachable::NotRunning(dir))?;
    Ok((Dialler::direct(local_access(&console)?), console.token))
}

/// The console that the variables name, or else the one that the user has signed in to.
fn remote() -> Result<Option<(Dialler, String)>> {
    let of_session = |it: StoredSession| (Dialler::new(it.access), it.token);
    let Some(url) = variable("AC_CONSOLE_URL") else {
        return Ok(StoredSession::load()?.map(of_session));
    };
    let url = url.parse().map_err(|cause| anyhow!("AC_CONSOLE_URL: {cause}"))?;
    let Some(token) = variable("AC_CONSOLE_TOKEN") else {
        let session = StoredSession::load()?.filter(|it| it.access.url == url).context(
            "AC_CONSOLE_URL is set, so set AC_CONSOLE_TOKEN to a token of that console's too, or run `ac-agent console signin URL`",
        )?;
        return Ok(Some(of_session(session)));
    };
    let args = AccessArgs {
        ca: variable("AC_CONSOLE_CA").map(PathBuf::from),
        pin: variable("AC_CONSOLE_PIN")
            .map(|pin| pin.parse())
            .transpose()
            .map_err(|cause| anyhow!("AC_CONSOLE_PIN: {cause}"))?,
        header_file: variable("AC_CONSOLE_HEADER_FILE").map(PathBuf::from),
    };
    Ok(Some((Dialler::new(args.resolve(url)?), token)))
}

/// The dialler's advice names `pair`'s flags, which these commands take as variables.
fn advice(error: &DialError) -> &'static str {
    match error {
        DialError::Untrusted { .. } | DialError::WrongPin { .. } => {
            " (here --ca is AC_CONSOLE_CA, and --pin is AC_CONSOLE_PIN)"
        }
        DialError::LoginPage { .. } | DialError::OtherServer { .. } => {
            " (here --header-file is AC_CONSOLE_HEADER_FILE)"
        }
        _ => "",
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    serde_json::from_slice(&with_read_timeout(read_body(body, MAX_ANSWER_BYTES)).await?)
        .context("the answer is not a console's; check AC_CONSOLE_URL")
}
