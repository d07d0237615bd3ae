//! `http_request`, `web_fetch` and `port_check`. They connect only to the public internet.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    net::Ipv6Addr,
    num::NonZeroU16,
    time::{Duration, Instant},
};

use ac_config::Config;
use ac_net::{
    HttpRequest, public,
    public::{Fetched, Internet, Network, PublicError},
};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Context, Idempotency, Verb, invalid, parse, tool};
use hyper::{HeaderMap, Method, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::{Host, Url};

use super::{check_may_change, check_network, text};

/// For a request with all of its redirects and its body.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_BODY_BYTES: usize = 100_000;
const MAX_BODY_BYTES: usize = 1_000_000;
const MAX_HEADERS: usize = 100;
const DEFAULT_CHECK_MS: u64 = 5000;
const MAX_CHECK_MS: u64 = 60_000;
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("http", "http_request", Idempotency::Recorded, |context: Context, input| async move {
            request(&Internet, &context.config, input).await
        })
        .safe_when(|body| parse::<Request>(body).is_ok_and(|it| it.only_reads()))
        .destructive()
        .about(
            "Sends an HTTP request to a public address, follows up to 10 redirects, and gives the \
             status, the headers and the first 100000 bytes of the body, within 30 seconds. \
             Private, loopback and metadata addresses are refused.",
        ),
        tool("http", "web_fetch", Idempotency::Safe, |context: Context, input| async move {
            web_fetch(&Internet, &context.config, input).await
        })
        .about(
            "Gets a public web page as it is served, following up to 10 redirects, within 30 \
             seconds. Private, loopback and metadata addresses are refused.",
        ),
        tool("http", "port_check", Idempotency::Safe, |context: Context, input| async move {
            port_check(&Internet, &context.config, input).await
        })
        .about(
            "Says whether a public host accepts TCP connections on a port. Private, loopback and \
             metadata addresses are refused; `port_scan_local` lists this machine's own ports.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Request {
    url: String,
    /// GET by default, or HEAD, POST, PUT, PATCH, DELETE or OPTIONS.
    method: Option<String>,
    /// Those that could hold a credential do not follow a redirect to another origin.
    headers: Option<BTreeMap<String, String>>,
    body: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fetch {
    url: String,
    /// 100000 by default, and capped at 1000000.
    max_bytes: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Check {
    host: String,
    port: NonZeroU16,
    /// 5000 by default, and capped at 60000.
    timeout_ms: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Page {
    /// The body, read as UTF-8. It is empty if the body is binary.
    text: String,
    status: u16,
    /// Where the redirects ended.
    url: String,
    content_type: Option<String>,
    binary: bool,
    truncated: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Response {
    #[serde(flatten)]
    page: Page,
    headers: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Checked {
    open: bool,
    /// The address that accepted.
    address: Option<String>,
    /// Why none did.
    reason: Option<String>,
    elapsed_ms: u128,
}

async fn request(
    network: &impl Network,
    config: &Config,
    input: Request,
) -> Result<Response, Fault> {
    let method = input.method()?;
    if !input.only_reads() {
        check_may_change(config)?;
    }
    let headers = header_map(input.headers.unwrap_or_default())?;
    let body = input.body.unwrap_or_default().into();
    let ask = HttpRequest { method, url: url(&input.url)?, headers, body };
    let answer = fetch(network, config, ask, DEFAULT_BODY_BYTES).await?;
    let names = answer.headers.keys().map(|name| name.as_str());
    let headers = names.filter_map(|name| Some((name.into(), joined(&answer.headers, name)?)));
    Ok(Response { headers: headers.collect(), page: Page::of(&answer) })
}

async fn web_fetch(network: &impl Network, config: &Config, input: Fetch) -> Result<Page, Fault> {
    let url = url(&input.url)?;
    let headers = HeaderMap::new();
    let ask = HttpRequest { method: Method::GET, url, headers, body: Default::default() };
    let limit = input.max_bytes.unwrap_or(DEFAULT_BODY_BYTES).min(MAX_BODY_BYTES);
    Ok(Page::of(&fetch(network, config, ask, limit).await?))
}

async fn port_check(
    network: &impl Network,
    config: &Config,
    input: Check,
) -> Result<Checked, Fault> {
    check_network(config)?;
    let host = input.host.parse::<Ipv6Addr>().map(Host::Ipv6).or_else(|_| Host::parse(&input.host));
    let host = host.map_err(|error| invalid(format!("`host` is no name or address: {error}")))?;
    let timeout_ms = input.timeout_ms.unwrap_or(DEFAULT_CHECK_MS).clamp(1, MAX_CHECK_MS);
    let started = Instant::now();
    let dial = public::dial(network, &host, input.port.get());
    let (address, reason) = match timeout(Duration::from_millis(timeout_ms), dial).await {
        Ok(Ok((_, address))) => (Some(address.to_string()), None),
        Ok(Err(PublicError::Connect(_, cause))) => (None, Some(cause.to_string())),
        Ok(Err(error)) => return Err(fault(error)),
        Err(_) => (None, Some(format!("no answer within {timeout_ms} ms"))),
    };
    let elapsed_ms = started.elapsed().as_millis();
    Ok(Checked { open: address.is_some(), address, reason, elapsed_ms })
}

async fn fetch(
    network: &impl Network,
    config: &Config,
    ask: HttpRequest,
    limit: usize,
) -> Result<Fetched, Fault> {
    check_network(config)?;
    let Ok(answer) = timeout(FETCH_TIMEOUT, public::fetch(network, ask, limit)).await else {
        let message = format!("no whole answer within {} seconds", FETCH_TIMEOUT.as_secs());
        return Err(Fault::new(ErrorCode::TimedOut, message));
    };
    answer.map_err(fault)
}

impl Request {
    fn method(&self) -> Result<Method, Fault> {
        let name = self.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let known = name.parse().ok().filter(|_| METHODS.contains(&name.as_str()));
        known.ok_or_else(|| invalid(format!("a method is one of {}", METHODS.join(", "))))
    }

    fn only_reads(&self) -> bool {
        matches!(self.method(), Ok(Method::GET | Method::HEAD))
    }
}

impl Page {
    fn of(answer: &Fetched) -> Self {
        let binary = answer.body.contains(&0);
        Self {
            text: if binary { String::new() } else { text::decode(&answer.body, answer.truncated) },
            status: answer.status.as_u16(),
            url: answer.url.to_string(),
            content_type: joined(&answer.headers, header::CONTENT_TYPE.as_str()),
            binary,
            truncated: answer.truncated,
        }
    }
}

fn url(text: &str) -> Result<Url, Fault> {
    text.parse().map_err(|error| invalid(format!("`url` is not a URL: {error}")))
}

/// Parses headers. An error never repeats a value, which may be a credential.
fn header_map(headers: BTreeMap<String, String>) -> Result<HeaderMap, Fault> {
    if headers.len() > MAX_HEADERS {
        return Err(invalid(format!("a request has at most {MAX_HEADERS} headers")));
    }
    let parsed = headers.iter().map(|(name, value)| {
        let pair = name.parse::<header::HeaderName>().ok().zip(value.parse().ok());
        pair.ok_or_else(|| invalid(format!("the header {name:.64} has a character that none can")))
    });
    parsed.collect()
}

fn joined(headers: &HeaderMap, name: &str) -> Option<String> {
    let values = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
    values.map(String::from).reduce(|all, next| format!("{all}, {next}"))
}

fn fault(error: PublicError) -> Fault {
    let code = match error {
        PublicError::Private(_) => ErrorCode::Policy,
        PublicError::Invalid(_) => ErrorCode::Invalid,
        _ => ErrorCode::Failed,
    };
    Fault::new(code, describe(&error))
}
