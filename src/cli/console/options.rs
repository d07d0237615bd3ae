//! The console's settings, as flags. A [file](super::config_file) can give each of them too.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::ConsoleUrl;
use ac_console::{Options, ProviderSettings, RetentionChange, Tls, TrustedProxy};
use ac_console_api::local::Address;
use ac_terminal::out;
use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;

use super::{config_file, storage::StorageOptions};

pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 8790);
const DEFAULT_SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const DEFAULT_GROUPS_CLAIM: &str = "groups";

#[derive(Args, Clone, Default)]
pub struct ServeOptions {
    /// Read settings from this TOML file, whose keys are the names of these flags. A flag overrides
    /// its key [default: console.toml in the console's folder, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address and port to listen on. Any address but loopback needs TLS [default: 127.0.0.1:8790]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The URL at which agents and browsers reach the console, if that is through a proxy or under
    /// a path
    #[arg(long, value_name = "URL")]
    public_url: Option<ConsoleUrl>,
    /// Serve TLS with a self-signed certificate, whose fingerprint agents pin
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_key"])]
    self_signed: bool,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Trust the X-Forwarded-For header of a proxy at this address or network. Without TLS, a proxy
    /// on loopback is always trusted.
    #[arg(long, value_name = "IP[/BITS]", value_delimiter = ',')]
    trusted_proxy: Vec<TrustedProxy>,
    /// How long to keep an ended job's log and files [default: the last value given, or 30d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep_logs: Option<Duration>,
    /// How long to keep ended jobs, their usage, and the activity [default: the last value given,
    /// or 365d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep_history: Option<Duration>,
    /// The size limit for one job's log. Later output is dropped [default: the last value given, or
    /// 4GiB]
    #[arg(long, value_name = "SIZE")]
    max_log: Option<ByteSize>,
    /// The size limit for all logs together. Near it, the oldest logs of ended jobs are deleted
    /// [default: the last value given, or 20GiB]
    #[arg(long, value_name = "SIZE")]
    max_logs: Option<ByteSize>,
    /// The size limit for all artifacts and input files together. At it, those of the oldest ended
    /// jobs are deleted [default: the last value given, or 50GiB]
    #[arg(long, value_name = "SIZE")]
    max_files: Option<ByteSize>,
    /// Let people sign in through the OpenID Connect provider with this issuer URL
    #[arg(long, value_name = "URL", value_parser = issuer)]
    oidc_issuer: Option<String>,
    /// The console's client id at that provider
    #[arg(long, value_name = "ID")]
    oidc_client_id: Option<String>,
    /// The file that holds the console's client secret [default: none, for a public client]
    #[arg(long, value_name = "FILE")]
    oidc_client_secret_file: Option<PathBuf>,
    /// A scope to ask for besides openid and email, such as groups
    #[arg(long, value_name = "SCOPE", value_delimiter = ',')]
    oidc_scope: Vec<String>,
    /// The claim that lists a person's groups [default: groups]
    #[arg(long, value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,
    /// How long a browser or a command line stays signed in [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = session_lifetime)]
    session_lifetime: Option<Duration>,
    #[command(flatten)]
    pub storage: StorageOptions,
    /// The address and port at which other replicas reach this one [default: the address from which it
    /// reaches the database, and any free port]
    #[arg(long, value_name = "ADDR", value_parser = peer_address)]
    peer_listen: Option<SocketAddr>,
}

impl ServeOptions {
    /// What the named config file has, or else the one in the console's folder.
    pub fn of_file(named: Option<&Path>, dir: &Path) -> Result<Self> {
        Ok(config_file::read(named, dir)?.unwrap_or_default())
    }

    /// Fills in what the flags leave out from the config file of the console in a folder.
    pub fn with_file(self, dir: &Path) -> Result<Self> {
        let file = Self::of_file(self.config.as_deref(), dir)?;
        // One kind of certificate in the flags replaces the other in the file.
        let tls =
            if self.self_signed || self.tls_cert.is_some() { self.clone() } else { file.clone() };
        fn or<T>(flag: Vec<T>, key: Vec<T>) -> Vec<T> {
            if flag.is_empty() { key } else { flag }
        }
        Ok(Self {
            config: self.config,
            listen: self.listen.or(file.listen),
            public_url: self.public_url.or(file.public_url),
            self_signed: tls.self_signed,
            tls_cert: tls.tls_cert,
            tls_key: tls.tls_key,
            trusted_proxy: or(self.trusted_proxy, file.trusted_proxy),
            keep_logs: self.keep_logs.or(file.keep_logs),
            keep_history: self.keep_history.or(file.keep_history),
            max_log: self.max_log.or(file.max_log),
            max_logs: self.max_logs.or(file.max_logs),
            max_files: self.max_files.or(file.max_files),
            oidc_issuer: self.oidc_issuer.or(file.oidc_issuer),
            oidc_client_id: self.oidc_client_id.or(file.oidc_client_id),
            oidc_client_secret_file: self.oidc_client_secret_file.or(file.oidc_client_secret_file),
            oidc_scope: or(self.oidc_scope, file.oidc_scope),
            oidc_groups_claim: self.oidc_groups_claim.or(file.oidc_groups_claim),
            session_lifetime: self.session_lifetime.or(file.session_lifetime),
            storage: self.storage.or(file.storage),
            peer_listen: self.peer_listen.or(file.peer_listen),
        })
    }

    /// As arguments that mean the same in any folder.
    pub fn flags(&self) -> Result<Vec<String>> {
        let mut flags = Vec::from_iter(self.listen.map(|address| format!("--listen={address}")));
        flags.extend(self.peer_listen.map(|address| format!("--peer-listen={address}")));
        flags.extend(self.storage.flags()?);
        let ages = [
            ("keep-logs", self.keep_logs),
            ("keep-history", self.keep_history),
            ("session-lifetime", self.session_lifetime),
        ];
        for (flag, age) in ages {
            flags.extend(age.map(|age| format!("--{flag}={}s", age.as_secs())));
        }
        let sizes =
            [("max-log", self.max_log), ("max-logs", self.max_logs), ("max-files", self.max_files)];
        for (flag, size) in sizes {
            flags.extend(size.map(|size| format!("--{flag}={}", size.as_u64())));
        }
        flags.extend(self.public_url.as_ref().map(|url| format!("--public-url={url}")));
        flags.extend(self.trusted_proxy.iter().map(|proxy| format!("--trusted-proxy={}", proxy.0)));
        if self.self_signed {
            flags.push("--self-signed".into());
        }
        let texts = [
            ("oidc-issuer", &self.oidc_issuer),
            ("oidc-client-id", &self.oidc_client_id),
            ("oidc-groups-claim", &self.oidc_groups_claim),
        ];
        for (flag, text) in texts {
            flags.extend(text.as_ref().map(|text| format!("--{flag}={text}")));
        }
        flags.extend(self.oidc_scope.iter().map(|scope| format!("--oidc-scope={scope}")));
        let files = [
            ("config", &self.config),
            ("tls-cert", &self.tls_cert),
            ("tls-key", &self.tls_key),
            ("oidc-client-secret-file", &self.oidc_client_secret_file),
        ];
        for (flag, file) in files {
            let file = file.as_ref().map(std::path::absolute).transpose()?;
            flags.extend(file.map(|file| format!("--{flag}={}", file.display())));
        }
        Ok(flags)
    }

    pub fn print_next_steps(&self, address: &Address, dir: &Path) -> Result<()> {
        let url = self.url(address);
        let pin = address
            .fingerprint
            .as_ref()
            .filter(|_| self.self_signed)
            .map(|pin| format!(" --pin {pin}"));
        out!("Serving {url} from {}", dir.display())?;
        out!("Pair a machine:    ac-agent pair --console {url}{}", pin.unwrap_or_default())?;
        if self.oidc_issuer.is_some() {
            out!("Tell the provider: the redirect URI is {}/callback", url.trim_end_matches('/'))?;
            out!("Admit people:      ac-agent console people admit ADDRESS --role owner")?;
        }
        out!("Sign a browser in: ac-agent console login, with --qr for a phone")
    }

    fn url(&self, address: &Address) -> String {
        match &self.public_url {
            Some(url) => url.to_string(),
            None if self.listen.is_some_and(|it| it.ip().is_unspecified()) => {
                format!(
                    "https://{}:{}",
                    ac_os::host::name(),
                    address.url.rsplit(':').next().unwrap_or_default()
                )
            }
            None => address.url.clone(),
        }
    }

    pub fn options(&self, dir: PathBuf) -> Result<Options> {
        let tls = match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some((certificate, key)) => Tls::Files { certificate, key },
            None if self.self_signed => Tls::SelfSigned,
            None => Tls::Off,
        };
        let retention = RetentionChange {
            log_age: self.keep_logs,
            history_age: self.keep_history,
            max_log_bytes: self.max_log.map(|size| size.as_u64()),
            max_total_bytes: self.max_logs.map(|size| size.as_u64()),
            max_file_bytes: self.max_files.map(|size| size.as_u64()),
        };
        Ok(Options {
            dir,
            shared: self.storage.settings()?,
            peer_listen: self.peer_listen,
            listen: self.listen.unwrap_or(DEFAULT_ADDRESS),
            provider: self.provider()?,
            session_lifetime: self.session_lifetime.unwrap_or(DEFAULT_SESSION_LIFETIME),
            public_url: self.public_url.as_ref().map(|url| url.as_url().clone()),
            tls,
            trusted_proxies: self.trusted_proxy.clone(),
            retention,
            verbs: ac_catalog::Catalog::new(
                crate::verbs::declarations(),
                ac_extensions::declaration(),
            ),
        })
    }

    fn provider(&self) -> Result<Option<ProviderSettings>> {
        let has_others = self.oidc_client_secret_file.is_some()
            || self.oidc_groups_claim.is_some()
            || !self.oidc_scope.is_empty();
        let (issuer, client_id) = match (self.oidc_issuer.clone(), self.oidc_client_id.clone()) {
            (Some(issuer), Some(client_id)) => (issuer, client_id),
            (None, None) if !has_others => return Ok(None),
            _ => bail!("signing in through a provider takes both oidc-issuer and oidc-client-id"),
        };
        Ok(Some(ProviderSettings {
            issuer,
            client_id: client_id.trim().into(),
            client_secret: self.oidc_client_secret_file.as_deref().map(read_secret).transpose()?,
            scopes: self
                .oidc_scope
                .iter()
                .flat_map(|it| it.split_whitespace())
                .map(String::from)
                .collect(),
            groups_claim: self.oidc_groups_claim.as_deref().unwrap_or(DEFAULT_GROUPS_CLAIM).into(),
        }))
    }
}

fn read_secret(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read the client secret in {}", path.display()))?;
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        secret.lines().count() == 1,
        "{} must hold the client secret, on one line",
        path.display()
    );
    Ok(secret.into())
}

/// The text is kept, since it must equal the provider's own to the last slash.
fn issuer(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(text.contains("://"), "give the whole URL, with https:// at its start");
    text.parse::<ConsoleUrl>().map_err(anyhow::Error::msg)?;
    Ok(text.trim_end_matches("/.well-known/openid-configuration").into())
}

fn session_lifetime(text: &str) -> Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    ensure!(lifetime >= Duration::from_secs(1), "give at least a second");
    Ok(lifetime)
}

fn peer_address(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    ensure!(
        !address.ip().is_unspecified(),
        "give one address of this host's, which the others are then told"
    );
    Ok(address)
}
