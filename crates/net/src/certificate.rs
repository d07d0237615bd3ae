//! The listener's self-signed certificate, which callers pin.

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

const CERTIFICATE_FILE: &str = "cert.pem";
const KEY_FILE: &str = "key.pem";

pub struct Certificate {
    pub fingerprint: Fingerprint,
    pub acceptor: TlsAcceptor,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}; to have a new certificate made, remove {CERTIFICATE_FILE} and pair again", path.display())]
pub struct CertificateError {
    path: PathBuf,
    cause: String,
}

impl Certificate {
    /// Makes one if the folder has none. One that is there is never replaced, since it may be pinned.
    pub fn load_or_create(state: &Path) -> Result<Self, CertificateError> {
        let (certificate, key) = (state.join(CERTIFICATE_FILE), state.join(KEY_FILE));
        if !certificate.exists() {
            create(&certificate, &key).map_err(unusable(&certificate))?;
        }
        let leaf: CertificateDer = read_pem(&certificate)?;
        let fingerprint = Fingerprint::of(&leaf);
        let mut provider = super::tls::provider();
        // rustls would choose P-384 wherever it is offered, at the cost of a round trip and 2 ms.
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let private: PrivateKeyDer = read_pem(&key)?;
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![leaf], private))
            .map_err(unusable(&key))?;
        Ok(Self { fingerprint, acceptor: Arc::new(config).into() })
    }

    /// The fingerprint of the folder's certificate, if it has one that can be read.
    pub fn peek(state: &Path) -> Option<Fingerprint> {
        let leaf: CertificateDer = read_pem(&state.join(CERTIFICATE_FILE)).ok()?;
        Some(Fingerprint::of(&leaf))
    }
}

fn create(certificate: &Path, key: &Path) -> Result<(), Box<dyn std::error::Error>> {
    // `pair` and a starting agent may both find that there is none.
    let _turn = ac_os::files::lock(&certificate.with_extension("lock"))?;
    if certificate.exists() {
        return Ok(());
    }
    let host = Some(ac_os::host::name()).filter(|name| name.is_ascii() && !name.is_empty());
    let names = ["localhost", "127.0.0.1", "::1"].map(String::from).into_iter().chain(host);
    let mut params = rcgen::CertificateParams::new(names.collect::<Vec<_>>())?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "ac-agent");
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    // The key goes first, so that a certificate never exists without it.
    ac_os::files::replace(key, pair.serialize_pem().as_bytes())?;
    Ok(ac_os::files::replace(certificate, params.self_signed(&pair)?.pem().as_bytes())?)
}

fn read_pem<T: PemObject>(path: &Path) -> Result<T, CertificateError> {
    let text = fs::read_to_string(path).map_err(unusable(path))?;
    T::from_pem_slice(text.trim_start_matches('\u{feff}').as_bytes()).map_err(unusable(path))
}

fn unusable<E: ToString>(path: &Path) -> impl FnOnce(E) -> CertificateError {
    move |cause| CertificateError { path: path.to_owned(), cause: cause.to_string() }
}
