//! Loads, makes and renews the console's TLS certificate.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ac_console_api::local::Address;
use ac_console_store::{Folder, OpenError};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sha2::{Digest, Sha256};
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

pub(crate) struct Identity {
    pub acceptor: TlsAcceptor,
    pub fingerprint: String,
}

/// A certificate's chain and its key, as their files hold them.
#[derive(Clone, PartialEq, Eq)]
struct Pem {
    chain: String,
    key: String,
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
            let (certificate_pem, key_pem) = self_sign(names).map_err(unusable(&certificate))?;
            // The key goes first, so that a certificate never exists without it.
            folder.write("key.pem", key_pem.as_bytes())?;
            folder.write("cert.pem", certificate_pem.as_bytes())?;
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
            let Ok(found) = spawn_blocking(move || Pem::read(&paths.0, &paths.1)).await else {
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

impl Pem {
    fn read(certificate: &Path, key: &Path) -> Result<Self, StartError> {
        Ok(Self { chain: read(certificate)?, key: read(key)? })
    }
}

/// Makes a certificate and its key. The curve is P-256, because every command makes a handshake and
/// P-384 takes ten times as long.
fn self_sign(names: Vec<String>) -> Result<(String, String), rcgen::Error> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = rcgen::CertificateParams::new(names)?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "ac-agent console");
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

fn load(certificate: &Path, key: &Path) -> Result<Identity, StartError> {
    parse(&Pem::read(certificate, key)?, certificate, key)
}

/// Parses a chain and its key, and checks that they match. The paths are for error messages.
fn parse(pem: &Pem, certificate: &Path, key: &Path) -> Result<Identity, StartError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.chain.as_bytes()).collect();
    let chain = chain.map_err(unusable(certificate))?;
    let leaf =
        chain.first().ok_or("there is no PEM certificate in it").map_err(unusable(certificate))?;
    let fingerprint =
        Sha256::digest(leaf).iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":");
    let private = PrivateKeyDer::from_pem_slice(pem.key.as_bytes());
    let private = private
        .map_err(|_| "there is no unencrypted PEM private key in it")
        .map_err(unusable(key))?;
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // rustls would choose P-384 wherever it is offered, at the cost of a round trip and 2 ms.
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(unusable(key))?;
    // Neither agents nor commands resume sessions.
    config.send_tls13_tickets = 0;
    Ok(Identity { acceptor: Arc::new(config).into(), fingerprint })
}

fn read(path: &Path) -> Result<String, StartError> {
    let text = std::fs::read_to_string(path).map_err(OpenError::io("read", path))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn unusable<E: ToString>(path: &Path) -> impl FnOnce(E) -> StartError {
    move |cause| StartError::Certificate { path: path.to_owned(), cause: cause.to_string() }
}
