use std::{net::SocketAddr, path::PathBuf};

use ac_console::{Console, Options, Tls};
use anyhow::{Context, Result};
use clap::Args;

use crate::{
    cli::{
        logs,
        output::{self, Format},
    },
    config::{ConsoleUrl, Folders},
    os::{self, host::StopSignals},
};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8790";

#[derive(Args)]
pub struct Serve {
    /// The address and port to listen on. Off loopback, TLS is needed.
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Where agents and browsers reach it, if that is through a proxy or under a path
    #[arg(long, value_name = "URL")]
    public_url: Option<ConsoleUrl>,
    /// Serve TLS with a certificate of its own, which agents pin
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_key"])]
    self_signed: bool,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        logs::start(None)?;
        os::process::allow_many_files();
        let mut stop = StopSignals::listen()?;
        let tls = match self.tls_cert.zip(self.tls_key) {
            Some((certificate, key)) => Tls::Files { certificate, key },
            None if self.self_signed => Tls::SelfSigned,
            None => Tls::Off,
        };
        let (dir, public_url) =
            (Folders::console()?, self.public_url.as_ref().map(|url| url.as_url().clone()));
        // On Windows the console would let a new folder inherit its permissions.
        os::files::create_private_dir(&dir)
            .with_context(|| format!("cannot create {}", dir.display()))?;
        let console =
            Console::bind(Options { dir: dir.clone(), listen: self.listen, public_url, tls })
                .await?;
        let address = console.address();
        if self.format.json {
            output::line(&serde_json::to_string(address)?)?;
        } else {
            let url = match &self.public_url {
                Some(url) => url.to_string(),
                None if self.listen.ip().is_unspecified() => {
                    format!(
                        "https://{}:{}",
                        os::host::name(),
                        address.url.rsplit(':').next().unwrap_or_default()
                    )
                }
                None => address.url.clone(),
            };
            let pin = address
                .fingerprint
                .as_ref()
                .filter(|_| self.self_signed)
                .map(|pin| format!(" --pin {pin}"));
            out!("Serving {url} from {}", dir.display())?;
            out!("Pair a machine:    ac-agent pair --console {url}{}", pin.unwrap_or_default())?;
            out!("Sign a browser in: ac-agent console login")?;
        }
        tokio::select! {
            () = console.serve() => {}
            () = stop.recv() => {}
        }
        Ok(())
    }
}
