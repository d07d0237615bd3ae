//! `desktop.open`, and whether this machine can open a `claude:` link.

mod detection;
mod watch;

pub use watch::ClaudeDesktop;

use std::io;

use ac_protocol::{ErrorCode, Fault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Context, Need, Replay, Verb, invalid};
use crate::os::host::{self, LAUNCHER};

/// Fits a Windows command line, and a link with an 8 KiB prompt that is all escapes.
const MAX_URL_BYTES: usize = 30 << 10;

pub fn verbs() -> Vec<Verb> {
    let need = Need::Capability("agent.desktop.open".into());
    vec![
        Verb::new("desktop.open", need, Replay::Receipt, open)
            .about("Hands a URL to the desktop. Success means only that the launcher started.")
            .post("/v1/open"),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// An `https:` or `claude:` URL of at most 30 KiB, with no control character.
    url: String,
}

#[derive(Serialize, JsonSchema)]
struct Opened {}

async fn open(_: Context, input: Input) -> Result<Opened, Fault> {
    host::open(&argument(&input.url)?).map(|()| Opened {}).map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::NotFound => format!("{LAUNCHER} not found on PATH"),
            _ => format!("cannot start {LAUNCHER}: {error}"),
        };
        Fault::new(ErrorCode::SpawnFailed, message)
    })
}

/// The URL as it was understood here, so that the launcher cannot read it another way.
fn argument(text: &str) -> Result<String, Fault> {
    if text.contains(char::is_control) {
        return Err(invalid("url must have no control character"));
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "https" | "claude"));
    let url = url.ok_or_else(|| invalid("url must be an https: or claude: URL"))?;
    // The parser leaves these in a URL with no `//`, and a handler may split its command at them.
    let argument = url.as_str().replace(' ', "%20").replace('"', "%22");
    if argument.len() > MAX_URL_BYTES {
        return Err(invalid("url must be at most 30 KiB"));
    }
    Ok(argument)
}
