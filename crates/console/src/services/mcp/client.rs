//! Finds out who an MCP client is from its id. The console stores no clients.
//!
//! The id is the URL of the client's metadata document. For a client that registers instead
//! (RFC 7591), the id is that metadata itself. Anyone may register anything, so it needs no signature.

use std::time::Duration;

use ac_config::is_loopback;
use ac_console_store::{Error, Result};
use ac_net::{
    HttpRequest,
    public::{self, Internet},
};
use ac_os::describe;
use ac_protocol::ErrorCode;
use axum::http::Method;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::Url;

/// It must fit in a cookie while its user signs in, with the rest of a request.
const MAX_ID_BYTES: usize = 1200;
const MAX_DOCUMENT_BYTES: usize = 16 << 10;
const MAX_NAME_CHARS: usize = 80;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A browser would run or show these itself, and not hand them to a program.
const BROWSER_SCHEMES: [&str; 9] =
    ["about", "blob", "data", "file", "filesystem", "ftp", "javascript", "vbscript", "view-source"];

#[derive(Debug, Serialize, Deserialize)]
pub struct ClientMetadata {
    /// In a document, its own URL.
    #[serde(default, skip_serializing)]
    client_id: String,
    /// As the client gives it, so it proves nothing.
    #[serde(default)]
    pub client_name: String,
    pub redirect_uris: Vec<String>,
    /// The host of its document, which does prove who published the rest.
    #[serde(skip)]
    pub published_by: Option<String>,
}

impl ClientMetadata {
    pub async fn find(id: &str) -> Result<Self> {
        if id.len() > MAX_ID_BYTES {
            return Err(invalid("the client's id is too long"));
        }
        let Ok(url) = Url::parse(id) else {
            let json = BASE64_URL_SAFE_NO_PAD.decode(id).unwrap_or_default();
            let unknown = |_| {
                invalid(
                    "the client's id is unknown; remove the server from the client, and add it again",
                )
            };
            return serde_json::from_slice::<Self>(&json).map_err(unknown)?.checked();
        };
        if url.scheme() != "https" || url.path() == "/" {
            return Err(invalid("the client's id is not the https address of a document"));
        }
        let fetch = public::fetch(
            &Internet,
            HttpRequest::new(Method::GET, url.clone()),
            MAX_DOCUMENT_BYTES,
        );
        let cause = match timeout(FETCH_TIMEOUT, fetch).await {
            Ok(Ok(it)) if it.status.is_success() && it.url == url => {
                return Self::from_document(id, &it.body);
            }
            Ok(Ok(_)) => "its server does not have it at that address".into(),
            Ok(Err(error)) => describe(&error),
            Err(_) => "its server does not answer".into(),
        };
        Err(invalid(format!("the client's description cannot be read: {cause}")))
    }

    /// Gives the id of a client that registers.
    pub fn register(self) -> Result<(String, Self)> {
        let client = self.checked()?;
        let id = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&client)?);
        if id.len() > MAX_ID_BYTES {
            return Err(invalid("the client's redirect URIs are too long"));
        }
        Ok((id, client))
    }

    /// Gives an address if the client has registered it. A program on the user's own computer gets
    /// whichever port is free, so there the port may differ (RFC 8252).
    pub fn redirect(&self, wanted: &str) -> Option<Url> {
        let without_port = |text: &str| {
            let mut url = Url::parse(text).ok().filter(is_loopback)?;
            url.set_port(None).ok().map(|()| url)
        };
        let matches = |own: &String| {
            own == wanted || without_port(own).is_some_and(|it| Some(it) == without_port(wanted))
        };
        self.redirect_uris.iter().any(matches).then(|| Url::parse(wanted).ok()).flatten()
    }

    fn from_document(id: &str, document: &[u8]) -> Result<Self> {
        let client = serde_json::from_slice::<Self>(document).ok().filter(|it| it.client_id == id);
        let client = client.ok_or_else(|| {
            invalid("the client's id does not lead to a description of that client")
        })?;
        let published_by = Url::parse(id).ok().and_then(|url| url.host_str().map(String::from));
        Self { published_by, ..client }.checked()
    }

    fn checked(mut self) -> Result<Self> {
        let is_safe = |url: Url| match url.scheme() {
            _ if url.fragment().is_some() || !url.username().is_empty() => false,
            "http" => is_loopback(&url),
            other => !BROWSER_SCHEMES.contains(&other),
        };
        if self.redirect_uris.is_empty()
            || !self.redirect_uris.iter().all(|it| Url::parse(it).is_ok_and(is_safe))
        {
            return Err(invalid(
                "each redirect URI must be https, http on loopback or a program's own scheme, with no fragment",
            ));
        }
        let name =
            format!("{:.MAX_NAME_CHARS$}", self.client_name.trim()).replace(char::is_control, " ");
        self.client_name = if name.is_empty() { "A client with no name".into() } else { name };
        Ok(self)
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::refused(ErrorCode::Invalid, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ID: &str = "https://chat.example.com/client.json";

    fn document(id: &str, redirects: &[&str]) -> Result<ClientMetadata> {
        let json = json!({ "client_id": id, "client_name": "Chat", "redirect_uris": redirects, "logo_uri": "x" });
        ClientMetadata::from_document(ID, json.to_string().as_bytes())
    }

    #[test]
    fn a_document_counts_only_at_the_address_that_it_names() {
        let client = document(ID, &["https://chat.example.com/back"]).unwrap();
        assert_eq!(client.published_by.as_deref(), Some("chat.example.com"));
        assert!(
            document("https://other.example.com/client.json", &["https://a.example/"]).is_err()
        );
    }

    #[test]
    fn a_redirect_matches_exactly_except_for_a_port_on_loopback() {
        let own = ["https://chat.example.com/back", "http://127.0.0.1/back", "editor://app/back"];
        let client = document(ID, &own).unwrap();
        for url in own.into_iter().chain(["http://127.0.0.1:4711/back"]) {
            assert_eq!(client.redirect(url).unwrap().as_str(), url);
        }
        for url in [
            "https://chat.example.com:444/back",
            "https://chat.example.com/back/x",
            "http://127.0.0.1:1/other",
            "",
        ] {
            assert_eq!(client.redirect(url), None, "{url}");
        }
    }

    #[test]
    fn no_client_can_have_a_redirect_that_runs_in_the_console_or_travels_in_plain_text() {
        for url in [
            "javascript:alert(1)",
            " JavaScript:x",
            "data:text/html,x",
            "http://example.com/",
            "https://a.example/#x",
            "back",
        ] {
            assert!(document(ID, &[url]).is_err(), "{url}");
        }
    }
}
