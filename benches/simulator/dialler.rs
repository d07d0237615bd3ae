use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::Result;
use rustls::{
    ClientConfig, NamedGroup, RootCertStore,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// Opens TLS connections to the console, each with a full handshake.
#[derive(Clone)]
pub struct Dialler {
    pub address: SocketAddr,
    tls: TlsConnector,
}

impl Dialler {
    pub fn new(address: SocketAddr, certificate: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&std::fs::read(certificate)?)?)?;
        #[expect(deprecated, reason = "it is the agent's provider")]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self { address, tls: Arc::new(config).into() })
    }

    pub async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(self.tls.connect(self.address.ip().into(), stream).await?)
    }
}
