//! `console serve`: running the console in the foreground or under a service manager.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{ConsoleUrl, Folders, Profile};
use ac_console::{Console, Options, RetentionChange, Tls, TrustedProxy};
use ac_console_api::local::Address;
use ac_journal::DaemonLock;
use ac_os::host::StopSignals;
use ac_service::Service;
use ac_terminal::{out, output, output::Format};
use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;

use crate::cli::logs;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8790";

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    settings: ServeOptions,
    /// For the service manager: serve this folder, and log to a file
    #[arg(long, hide = true, value_name = "DIR")]
    service: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct ServeOptions {
    /// The address and port to listen on. Any address but loopback needs TLS.
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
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
}

impl Serve {
    /// Starts the log and, in a service, adopts the captured environment. This must come before the
    /// runtime starts its threads, because changing the environment is safe only with one thread.
    pub fn prepare(&self) -> Result<()> {
        let service = self.service.as_deref().map(service_folders);
        logs::start(service.as_ref())?;
        let adopted = service.as_ref().map_or(Ok(()), Service::adopt_environment);
        self.log_failure(adopted.map_err(Into::into))
    }

    pub async fn run(self) -> Result<()> {
        let service = self.service.as_deref().map(service_folders);
        self.log_failure(self.serve(service.as_ref()).await)
    }

    /// Nobody reads a service's standard error, so its failure goes to its log too.
    fn log_failure(&self, result: Result<()>) -> Result<()> {
        if let (Err(error), Some(_)) = (&result, &self.service) {
            tracing::error!("{error:#}");
        }
        result
    }

    async fn serve(&self, service: Option<&Folders>) -> Result<()> {
        ac_os::process::allow_many_files();
        let mut stop = StopSignals::listen()?;
        let dir = self.service.clone().map_or_else(Folders::console, Ok)?;
        // By this the service's commands tell whether it runs.
        let _lock = service.map(|folders| DaemonLock::acquire(&folders.state)).transpose()?;
        let console = Console::bind(self.settings.options(dir.clone())).await?;
        match (service, self.format.json) {
            (Some(_), _) => {
                tracing::info!("serving {} from {}", console.address().url, dir.display())
            }
            (None, true) => output::line(&serde_json::to_string(console.address())?)?,
            (None, false) => self.settings.print_next_steps(console.address(), &dir)?,
        }
        let feed_watchdog = async {
            let Some(limit) = ac_os::service::watchdog() else {
                return std::future::pending().await;
            };
            loop {
                ac_os::service::announce_alive();
                tokio::time::sleep(limit / 2).await;
            }
        };
        if service.is_some() {
            ac_os::service::announce_ready();
        }
        tokio::select! {
            () = console.serve(ac_console_pages::routes) => {}
            () = feed_watchdog, if service.is_some() => {}
            () = stop.recv() => {}
        }
        Ok(())
    }
}

impl ServeOptions {
    /// As arguments that mean the same in any folder.
    pub fn flags(&self) -> Result<Vec<String>> {
        let mut flags = vec![format!("--listen={}", self.listen)];
        for (flag, age) in [("keep-logs", self.keep_logs), ("keep-history", self.keep_history)] {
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
        for (flag, file) in [("tls-cert", &self.tls_cert), ("tls-key", &self.tls_key)] {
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
        out!("Sign a browser in: ac-agent console login, with --qr for a phone")
    }

    fn url(&self, address: &Address) -> String {
        match &self.public_url {
            Some(url) => url.to_string(),
            None if self.listen.ip().is_unspecified() => {
                format!(
                    "https://{}:{}",
                    ac_os::host::name(),
                    address.url.rsplit(':').next().unwrap_or_default()
                )
            }
            None => address.url.clone(),
        }
    }

    fn options(&self, dir: PathBuf) -> Options {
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
        Options {
            dir,
            listen: self.listen,
            public_url: self.public_url.as_ref().map(|url| url.as_url().clone()),
            tls,
            trusted_proxies: self.trusted_proxy.clone(),
            retention,
            verbs: ac_catalog::Catalog::new(
                crate::verbs::declarations(),
                ac_extensions::declaration(),
            ),
        }
    }
}

/// Where the service of the console in a folder keeps its program and its log.
pub fn service_folders(console: &Path) -> Folders {
    Folders {
        config: console.join("service"),
        state: console.join("service"),
        profile: Profile::default(),
    }
}
