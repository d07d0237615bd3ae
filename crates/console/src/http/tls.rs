//! Loads, makes and renews the console's TLS certificate.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ac_console_api::local::Address;
use ac_console_store::{Folder, OpenError};
use ac_net::{Certificate, Pem, PemError, Resumption};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_rustls::TlsAcceptor;

use crate::error::StartError;

/// How often the certificate's files are read. A change must be the same in two readings, since a
/// half-written chain can look valid.
const RENEWAL_POLL: Duration = Duration::from_secs(2);

/// Where the console's certificate comes from.
#[derive(Debug, Clone)]
pub enum Tls {
    /// Plain HTTP, on loopback only.
    Off,
    /// `cert.pem` and `key.pem` in the data folder, made on first need and then kept.
    SelfSigned,
    /// Read again when they change.
    Files { certificate: PathBuf, key: PathBuf },
}

pub struct Identity {
    pub acceptor: TlsAcceptor,
    pub fingerprint: String,
}

impl Tls {
    /// Loads the certificate. `names` are used only if a self-signed one must be made.
    pub(crate) fn identity(
        &self,
        folder: &Folder,
        names: Vec<String>,
    ) -> Result<Option<Identity>, StartError> {
        match self {
            Self::Off => Ok(None),
            Self::Files { certificate, key } => load(certificate, key).map(Some),
            Self::SelfSigned => Self::self_signed(folder, names).map(Some),
        }
    }

    pub(crate) fn self_signed(folder: &Folder, names: Vec<String>) -> Result<Identity, StartError> {
        let certificate = folder.path("cert.pem");
        let key = folder.path("key.pem");
        if !certificate.exists() {
            let pem =
                Pem::self_signed("ac-agent console", names).map_err(unusable(&certificate))?;
            // The key goes first, so that a certificate never exists without it.
            folder.write("key.pem", pem.key.as_bytes())?;
            folder.write("cert.pem", pem.chain.as_bytes())?;
        }
        load(&certificate, &key)
    }

    /// Loads each renewed certificate, and publishes its fingerprint. Never returns.
    pub(crate) async fn follow_renewals(
        &self,
        served: Option<&watch::Sender<Identity>>,
        folder: &Folder,
        address: &Address,
    ) {
        let (Self::Files { certificate, key }, Some(served)) = (self, served) else {
            return std::future::pending().await;
        };
        let renew = |pem: &Pem| {
            let identity = parse(pem, certificate, key)?;
            if identity.fingerprint != served.borrow().fingerprint {
                let fingerprint = Some(identity.fingerprint.clone());
                folder.publish(&Address { fingerprint, ..address.clone() })?;
                tracing::info!("serving the renewed certificate {}", identity.fingerprint);
            }
            served.send_replace(identity);
            Ok::<_, StartError>(())
        };
        let mut previous = None;
        let mut loaded = None;
        let mut last_error = None;
        loop {
            sleep(RENEWAL_POLL).await;
            let paths = (certificate.clone(), key.clone());
            let Ok(found) = spawn_blocking(move || read_pem(&paths.0, &paths.1)).await else {
                continue;
            };
            let is_stable = found.as_ref().ok() == previous.as_ref();
            previous = found.as_ref().ok().cloned();
            if !is_stable || loaded.is_some() && previous == loaded {
                continue;
            }
            let error = found.and_then(|pem| renew(&pem)).err().map(|error| error.to_string());
            match &error {
                None => loaded.clone_from(&previous),
                Some(cause) if error != last_error => {
                    tracing::warn!("the certificate in use stays: {cause}");
                }
                Some(_) => {}
            }
            last_error = error;
        }
    }
}

fn read_pem(certificate: &Path, key: &Path) -> Result<Pem, StartError> {
    Ok(Pem { chain: read(certificate)?, key: read(key)? })
}

fn load(certificate: &Path, key: &Path) -> Result<Identity, StartError> {
    parse(&read_pem(certificate, key)?, certificate, key)
}

/// Parses a chain and its key, and checks that they match. The paths are for error messages.
fn parse(pem: &Pem, certificate: &Path, key: &Path) -> Result<Identity, StartError> {
    let parsed = Certificate::from_pem(pem, Resumption::Off).map_err(|error| match error {
        PemError::Chain(cause) => unusable(certificate)(cause),
        PemError::Key(cause) => unusable(key)(cause),
    })?;
    Ok(Identity { acceptor: parsed.acceptor, fingerprint: parsed.fingerprint.to_string() })
}

fn read(path: &Path) -> Result<String, StartError> {
    let text = std::fs::read_to_string(path).map_err(OpenError::io("read", path))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn unusable<E: ToString>(path: &Path) -> impl FnOnce(E) -> StartError {
    move |cause| StartError::Certificate { path: path.to_owned(), cause: cause.to_string() }
}
