//! Reaching a console: the flags for its certificate and its proxy's headers, and opening its links.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ac_config::{Access, ConsoleUrl, Fingerprint, Trust};
use anyhow::{Context, Result, anyhow};
use clap::Args;

#[derive(Args, Clone)]
pub struct AccessArgs {
    /// Trust only certificates issued by the certificate authority in this PEM file
    #[arg(long, value_name = "FILE", conflicts_with = "pin")]
    pub ca: Option<PathBuf>,
    /// Trust only the certificate with this SHA-256 fingerprint
    #[arg(long, value_name = "FINGERPRINT")]
    pub pin: Option<Fingerprint>,
    /// Send the `Name: value` lines of this file as HTTP headers, for an access proxy in front of
    /// the console
    #[arg(long, value_name = "FILE")]
    pub header_file: Option<PathBuf>,
}

impl AccessArgs {
    /// Reads the files, so that what is stored does not depend on them any more.
    pub fn resolve(self, url: ConsoleUrl) -> Result<Access> {
        let trust = match (self.pin, self.ca) {
            (Some(fingerprint), _) => Trust::Pin(fingerprint),
            (None, Some(path)) => {
                let pem = read(&path)?;
                ac_net::check_authority(&pem).with_context(|| path.display().to_string())?;
                Trust::Authority(pem)
            }
            (None, None) => Trust::Public,
        };
        let headers = match self.header_file {
            Some(path) => ac_net::parse_header_file(&read(&path)?)
                .map_err(|cause| anyhow!("{}: {cause}", path.display()))?,
            None => Vec::new(),
        };
        Ok(Access { url, trust, headers })
    }
}

/// Opens a link that came from a console, if it is a web page.
pub fn open_page(link: &str) {
    if let Some(url) =
        url::Url::parse(link).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    {
        // The link has been printed, so a machine with no desktop loses nothing.
        let _ = ac_os::host::open_in_browser(&url);
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
