//! `desktop.open`, and whether this machine can open a `claude:` link.

mod detection;
mod documents;
mod watch;

use std::io;

use ac_os::{blocking, host, host::LAUNCHER};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::PathPolicy;
use ac_verb::{Context, Idempotency, Verb, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;
pub use watch::ClaudeDesktop;

/// Fits a Windows command line, and a link with an 8 KiB prompt that is all escapes.
const MAX_URL_BYTES: usize = 30 << 10;
const OPEN: &str = "agent.desktop.open";
const OPEN_MORE: &str = "agent.desktop.open-more";
const LEGACY_SCHEMES: [&str; 2] = ["https", "claude"];

pub fn verbs() -> Vec<Verb> {
    let offered = vec![OPEN.into(), OPEN_MORE.into()];
    let choose = |context, given: ac_verb::Given<Input>| {
        std::future::ready(Ok(capability(&context, given.whole().ok())))
    };
    vec![
        Verb::by_input("desktop.open", offered, choose, Idempotency::Recorded, open)
            .about("Hands a URL to the desktop. Success means only that the launcher started.")
            .post("/v1/open"),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// An `https:` or `claude:` URL of at most 30 KiB, with no control character. Over the socket,
    /// `agent.desktop.open-more` adds `http:`, `mailto:`, and a document as `file:` or an absolute path.
    url: String,
}

#[derive(Serialize, JsonSchema)]
struct Opened {}

fn capability(context: &Context, input: Option<&Input>) -> String {
    let is_more = allows_more_schemes(context)
        && input.is_some_and(|input| argument(&input.url, &LEGACY_SCHEMES).is_err());
    if is_more { OPEN_MORE } else { OPEN }.into()
}

/// Whether the extra schemes are allowed. They need the owner's opt-in, and the legacy route never
/// has them.
fn allows_more_schemes(context: &Context) -> bool {
    context.config.policy.check(OPEN_MORE).is_ok()
        && context.identity.as_ref().is_some_and(|it| it.key.pairing.is_link())
}

async fn open(context: Context, input: Input) -> Result<Opened, Fault> {
    let target = match documents::path_in(&input.url) {
        _ if !allows_more_schemes(&context) => argument(&input.url, &LEGACY_SCHEMES)?,
        Some(path) => {
            let path_policy = move || PathPolicy::new(&context.config, &context.folders);
            blocking(move || documents::openable(&path, &path_policy())).await?
        }
        None => argument(&input.url, &["https", "claude", "http", "mailto"])?,
    };
    host::open(&target).map(|()| Opened {}).map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::NotFound => format!("{LAUNCHER} not found on PATH"),
            _ => format!("cannot start {LAUNCHER}: {error}"),
        };
        Fault::new(ErrorCode::SpawnFailed, message)
    })
}

/// Checks a URL and returns it normalised, so that the launcher cannot parse it differently.
fn argument(text: &str, schemes: &[&str]) -> Result<String, Fault> {
    if text.contains(char::is_control) {
        return Err(invalid("url must have no control character"));
    }
    let url = Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()));
    let url =
        url.ok_or_else(|| invalid(format!("url must be an {}: URL", schemes.join(": or "))))?;
    // Some mail programs attach any file that the link names.
    if url.scheme() == "mailto"
        && url.query_pairs().any(|(key, _)| key.to_lowercase().starts_with("attach"))
    {
        return Err(invalid("a mailto: link may attach nothing"));
    }
    // The parser leaves these in a URL with no `//`, and a handler may split its command at them.
    let argument = url.as_str().replace(' ', "%20").replace('"', "%22");
    if argument.len() > MAX_URL_BYTES {
        return Err(invalid("url must be at most 30 KiB"));
    }
    Ok(argument)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_url_of_a_legacy_scheme_passes() {
        let refusal = |url: &str| {
            let fault = argument(url, &LEGACY_SCHEMES).unwrap_err();
            assert_eq!(fault.code, ErrorCode::Invalid);
            fault.message
        };
        for url in
            ["http://example.com", "file:///etc/passwd", "javascript:1", "--help", "https://", ""]
        {
            assert_eq!(refusal(url), "url must be an https: or claude: URL");
        }
        assert!(refusal("https://example.com/\n").contains("control character"));
        assert!(refusal(&format!("claude://code/{}", "x".repeat(31 << 10))).contains("30 KiB"));
    }
}
