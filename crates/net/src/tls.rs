//! The client's side of TLS: public roots, a private authority, or a pinned certificate.

use std::sync::{Arc, OnceLock};

use ac_config::{Fingerprint, Trust};
use rustls::{
    CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, Error, NamedGroup,
    RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::DialError;

/// Wraps a stream in TLS. Nothing is kept between calls, so that an idle agent holds no roots.
pub async fn connect<S>(stream: S, host: &str, trust: &Trust) -> Result<TlsStream<S>, DialError>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let failed = |error: Error| DialError::Tls(std::io::Error::other(error));
    let provider = Arc::new(provider());
    let verifier = Arc::new(Verifier {
        rule: Rule::new(trust, &provider)?,
        provider: provider.clone(),
        presented: OnceLock::new(),
    });
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_no_client_auth();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|error| DialError::Tls(std::io::Error::other(error)))?;
    let connected = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    connected.map_err(|error| verifier.explain(error))
}

/// The authorities that this machine trusts, as PEM text.
pub fn system_authorities() -> String {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let pem = |certificate: CertificateDer<'_>| {
        let lines = certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n");
        format!(
            "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
            lines.collect::<String>()
        )
    };
    rustls_native_certs::load_native_certs().certs.into_iter().map(pem).collect()
}

/// Checks that PEM text holds at least one usable authority.
pub fn check_authority(pem: &str) -> Result<(), DialError> {
    authority_roots(pem).map(drop)
}

/// Applies a [`Trust`]. It keeps the server's fingerprint, so that an error can say what to pin.
#[derive(Debug)]
struct Verifier {
    rule: Rule,
    provider: Arc<CryptoProvider>,
    presented: OnceLock<Fingerprint>,
}

#[derive(Debug)]
enum Rule {
    Chain(Arc<WebPkiServerVerifier>),
    Pin(Fingerprint),
}

impl Rule {
    fn new(trust: &Trust, provider: &Arc<CryptoProvider>) -> Result<Self, DialError> {
        let roots = match trust {
            Trust::Pin(fingerprint) => return Ok(Self::Pin(*fingerprint)),
            Trust::Authority(pem) => authority_roots(pem)?,
            Trust::Public => {
                let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                roots
            }
        };
        let built =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        built.map(Self::Chain).map_err(|error| DialError::Authority(error.to_string()))
    }
}

impl Verifier {
    fn explain(&self, error: std::io::Error) -> DialError {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let (Some(Error::InvalidCertificate(cause)), Some(&presented)) =
            (cause, self.presented.get())
        else {
            return DialError::Tls(error);
        };
        let cause = match cause {
            CertificateError::ApplicationVerificationFailure => {
                return DialError::WrongPin { presented };
            }
            CertificateError::ExpiredContext { .. }
            | CertificateError::NotValidYetContext { .. } => {
                return DialError::Dates(cause.to_string());
            }
            CertificateError::UnknownIssuer => "no known authority signed it".to_owned(),
            CertificateError::Other(cause) => cause.to_string(),
            cause => cause.to_string(),
        };
        DialError::Untrusted { cause, presented }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let presented = Fingerprint::of(certificate);
        let _ = self.presented.set(presented);
        match &self.rule {
            Rule::Chain(chain) => {
                chain.verify_server_cert(certificate, intermediates, name, ocsp, now)
            }
            Rule::Pin(pinned) if *pinned == presented => Ok(ServerCertVerified::assertion()),
            Rule::Pin(_) => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// Prefers X25519 and AES-128, as browsers do. The default, P-384, adds 3 ms to every command.
pub(crate) fn provider() -> CryptoProvider {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone"
    )]
    let mut provider = crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider
}

/// Parses the certificates in PEM text. There is at least one in the result.
pub(crate) fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem))
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())?;
    if certificates.is_empty() {
        return Err("there is no PEM certificate in it".into());
    }
    Ok(certificates)
}

/// Skips the byte order mark that editors on Windows add.
pub(crate) fn without_bom(pem: &str) -> &[u8] {
    pem.trim_start_matches('\u{feff}').as_bytes()
}

fn authority_roots(pem: &str) -> Result<RootCertStore, DialError> {
    let mut roots = RootCertStore::empty();
    for certificate in parse_certificates(pem).map_err(DialError::Authority)? {
        roots.add(certificate).map_err(|error| DialError::Authority(error.to_string()))?;
    }
    Ok(roots)
}
