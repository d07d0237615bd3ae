//! The machine's credential for its console, and how to reach and trust that console.

use std::{
    fmt, fs,
    io::{self, Write},
    str::FromStr,
};

use ac_protocol::Id;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::{Host, Url};

use crate::{ConfigError, Folders, Format};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };

/// The pairing for the link: one console, and the secret that identifies this machine to it.
///
/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub access: Access,
    pub token: String,
    pub console_id: Id,
    pub machine_id: Id,
    pub machine_name: String,
}

/// How to reach a console.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub url: ConsoleUrl,
    pub trust: Trust,
    /// For an access proxy. The values are secrets.
    pub headers: Vec<(String, String)>,
}

/// Which certificates to accept from a console.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// Those issued under the bundled or the system's root certificates.
    Public,
    /// Only those issued under the certificate authorities in this PEM text.
    Authority(String),
    /// Only the certificate with this fingerprint, whatever its names and dates.
    Pin(Fingerprint),
}

/// A console's address: `https`, or `http` on loopback, with a path that ends in a slash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ConsoleUrl(Url);

/// The SHA-256 of a certificate, written as upper-case hex pairs with colons.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

impl Credential {
    pub fn load(folders: &Folders) -> Result<Option<Self>, ConfigError> {
        let path = folders.credential_file();
        let stored: Option<Self> = FORMAT.load(&path)?;
        let unsealed = stored.map(|stored| stored.map_secrets(ac_os::secrets::unseal)).transpose();
        unsealed.map_err(|source| ConfigError::Sealed { path, source })
    }

    /// Checks that [`save`](Self::save) would work, without leaving a file.
    pub fn check_can_save(folders: &Folders) -> Result<(), ConfigError> {
        const SAMPLE: &str = "sample";
        let sealed = ac_os::secrets::seal(SAMPLE);
        sealed.and_then(|it| ac_os::secrets::unseal(&it)).map_err(ConfigError::Unsealable)?;
        let existing = folders.state.ancestors().find(|path| path.exists());
        let write = || {
            let mut file = tempfile::tempfile_in(existing.ok_or(io::ErrorKind::NotFound)?)?;
            file.write_all(SAMPLE.as_bytes())
        };
        write().map_err(ConfigError::io("write in", &folders.state))
    }

    pub fn save(&self, folders: &Folders) -> Result<(), ConfigError> {
        let path = folders.credential_file();
        let sealed = self.clone().map_secrets(ac_os::secrets::seal);
        FORMAT.save(&path, &sealed.map_err(ConfigError::Unsealable)?)
    }

    pub fn remove(folders: &Folders) -> Result<(), ConfigError> {
        let path = folders.credential_file();
        let removed = fs::remove_file(&path).and_then(|()| ac_os::files::sync_dir(&folders.state));
        removed.map_err(ConfigError::io("remove", &path))
    }

    /// A hash that identifies the token without revealing it.
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(&self.token))
    }

    fn map_secrets(mut self, change: fn(&str) -> io::Result<String>) -> io::Result<Self> {
        let headers = self.access.headers.iter_mut().map(|(_, value)| value);
        for secret in headers.chain([&mut self.token]) {
            *secret = change(secret)?;
        }
        Ok(self)
    }
}

impl ConsoleUrl {
    pub fn as_url(&self) -> &Url {
        &self.0
    }

    pub fn is_tls(&self) -> bool {
        self.0.scheme() == "https"
    }
}

/// Whether a URL names the machine that it is used on.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl FromStr for ConsoleUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "give a URL such as https://console.example.com";
        let mut url = Url::parse(text).map_err(|error| format!("{error}; {expected}"))?;
        let scheme = match url.scheme() {
            "https" | "wss" => "https",
            "http" | "ws" if is_loopback(&url) => "http",
            "http" | "ws" => {
                return Err("plain HTTP is allowed on loopback only; use https://".into());
            }
            _ => return Err(expected.into()),
        };
        if url.authority().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err("a console's URL has no user, query or fragment; \
                        give an access proxy its secret with --header-file"
                .into());
        }
        url.set_scheme(scheme).map_err(|()| expected)?;
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Self(url))
    }
}

impl TryFrom<String> for ConsoleUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ConsoleUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl Fingerprint {
    pub fn of(certificate_der: &[u8]) -> Self {
        Self(Sha256::digest(certificate_der).into())
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// Also takes the forms `sha256:…` and, as OpenSSL prints it, `sha256 Fingerprint=…`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.rsplit('=').next().unwrap_or(text).trim().to_ascii_lowercase();
        let digits = text.trim_start_matches("sha256:").replace([':', ' '], "");
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| "a fingerprint is a certificate's SHA-256, as 64 hex digits")?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_url_is_normalised() {
        for typed in
            ["HTTPS://Example.com/ac", " https://example.com:443/ac// ", "wss://example.com/ac/"]
        {
            let url: ConsoleUrl = typed.parse().unwrap();
            assert_eq!(url.as_url().as_str(), "https://example.com/ac/");
        }
    }

    #[test]
    fn plain_http_is_for_loopback_only() {
        for url in ["http://localhost:1", "ws://127.0.0.2", "http://[::1]:9"] {
            assert!(!url.parse::<ConsoleUrl>().unwrap().is_tls());
        }
        for url in ["http://example.com", "ws://localhost.example.com"] {
            assert!(url.parse::<ConsoleUrl>().unwrap_err().contains("loopback only"));
        }
    }

    #[test]
    fn a_fingerprint_is_read_in_the_forms_that_tools_print() {
        let fingerprint = Fingerprint::of(b"certificate");
        let bare = fingerprint.to_string().replace(':', "").to_lowercase();
        for typed in [format!("sha256:{bare}"), bare, format!("sha256 Fingerprint={fingerprint}\n")]
        {
            assert_eq!(typed.parse(), Ok(fingerprint));
        }
        assert!("AB:CD".parse::<Fingerprint>().is_err());
    }
}
