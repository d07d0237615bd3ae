//! A server's TLS certificate: making a self-signed one, and serving one from PEM text.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_config::Fingerprint;
use rustls::{
    NamedGroup, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::tls;

const CERTIFICATE_FILE: &str = "cert.pem";
const KEY_FILE: &str = "key.pem";

/// A certificate that is ready to serve, and the fingerprint that clients pin.
pub struct Certificate {
    pub fingerprint: Fingerprint,
    pub acceptor: TlsAcceptor,
}

/// A certificate chain and its private key, as their files hold them.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    pub chain: String,
    pub key: String,
}

/// Whether a server sends TLS 1.3 session tickets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resumption {
    On,
    Off,
}

/// Says which half of a [`Pem`] is unusable, so that the caller can name its file.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error("{0}")]
    Chain(String),
    #[error("{0}")]
    Key(String),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}; to have a new certificate made, remove {CERTIFICATE_FILE} and pair again", path.display())]
pub struct CertificateError {
    path: PathBuf,
    cause: String,
}

impl Pem {
    /// Makes a self-signed certificate for these host names and addresses.
    ///
    /// The key is P-256, because every command makes a handshake and P-384 takes ten times as long.
    pub fn self_signed(common_name: &str, names: Vec<String>) -> Result<Self, rcgen::Error> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut params = rcgen::CertificateParams::new(names)?;
        params.distinguished_name.push(rcgen::DnType::CommonName, common_name);
        Ok(Self { chain: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Makes an authority that signs one certificate for these names. Returns that certificate and
    /// the authority's own. The authority's key is not kept, so it can sign nothing else.
    pub fn with_new_authority(names: Vec<String>) -> Result<(Self, String), rcgen::Error> {
        let new_key = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        let mut authority = rcgen::CertificateParams::default();
        authority.distinguished_name.push(rcgen::DnType::CommonName, "ac-agent job");
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
        authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        let authority = rcgen::CertifiedIssuer::self_signed(authority, new_key()?)?;
        let mut params = rcgen::CertificateParams::new(names)?;
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let chain = params.signed_by(&key, &authority)?.pem();
        Ok((Self { chain, key: key.serialize_pem() }, authority.pem()))
    }
}

impl Certificate {
    /// Parses a chain and its key. It fails unless the key belongs to the first certificate.
    pub fn from_pem(pem: &Pem, resumption: Resumption) -> Result<Self, PemError> {
        let chain = tls::parse_certificates(&pem.chain).map_err(PemError::Chain)?;
        let fingerprint = Fingerprint::of(&chain[0]);
        let key = PrivateKeyDer::from_pem_slice(tls::without_bom(&pem.key))
            .map_err(|_| PemError::Key("there is no unencrypted PEM private key in it".into()))?;
        let mut provider = tls::provider();
        // rustls would choose P-384 wherever it is offered, at the cost of a round trip and 2 ms.
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| PemError::Key(error.to_string()))?;
        if resumption == Resumption::Off {
            config.send_tls13_tickets = 0;
        }
        Ok(Self { fingerprint, acceptor: Arc::new(config).into() })
    }

    /// Loads the agent's certificate from its state folder, and makes one if there is none.
    /// An existing one is never replaced, because clients may have pinned it.
    pub fn load_or_create(state: &Path) -> Result<Self, CertificateError> {
        let chain_path = state.join(CERTIFICATE_FILE);
        let key_path = state.join(KEY_FILE);
        if !chain_path.exists() {
            create(&chain_path, &key_path).map_err(unusable(&chain_path))?;
        }
        let pem = Pem {
            chain: fs::read_to_string(&chain_path).map_err(unusable(&chain_path))?,
            key: fs::read_to_string(&key_path).map_err(unusable(&key_path))?,
        };
        Self::from_pem(&pem, Resumption::On).map_err(|error| match error {
            PemError::Chain(cause) => CertificateError { path: chain_path, cause },
            PemError::Key(cause) => CertificateError { path: key_path, cause },
        })
    }

    /// Returns the fingerprint of the agent's certificate, if it has one that can be read.
    pub fn peek(state: &Path) -> Option<Fingerprint> {
        let chain = fs::read_to_string(state.join(CERTIFICATE_FILE)).ok()?;
        let leaf = CertificateDer::from_pem_slice(tls::without_bom(&chain)).ok()?;
        Some(Fingerprint::of(&leaf))
    }
}

fn create(chain_path: &Path, key_path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    // `pair` and a starting agent may both find that there is no certificate.
    let _lock = ac_os::files::lock(&chain_path.with_extension("lock"))?;
    if chain_path.exists() {
        return Ok(());
    }
    let mut names = Vec::from(["localhost", "127.0.0.1", "::1"].map(String::from));
    let host = ac_os::host::name();
    if host.is_ascii() && !host.is_empty() {
        names.push(host);
    }
    let pem = Pem::self_signed("ac-agent", names)?;
    // The key is written first, so that a certificate never exists without it.
    ac_os::files::replace(key_path, pem.key.as_bytes())?;
    Ok(ac_os::files::replace(chain_path, pem.chain.as_bytes())?)
}

fn unusable<E: ToString>(path: &Path) -> impl FnOnce(E) -> CertificateError {
    move |cause| CertificateError { path: path.to_owned(), cause: cause.to_string() }
}
