//! An HTTPS client as a legacy console has it: it trusts one fingerprint and nothing else.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::Arc,
};

use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::WAIT_TIMEOUT;

pub type Connection = StreamOwned<ClientConnection, TcpStream>;

/// A server's URL and its certificate's SHA-256.
#[derive(Debug, Clone)]
pub struct Pinned {
    pub url: String,
    pub fingerprint: String,
}

/// A response whose body is read on demand.
pub struct Incoming {
    pub status: u16,
    pub head: String,
    reader: BufReader<Connection>,
    unread: Vec<u8>,
}

impl Pinned {
    /// From the JSON of `pair` or of `console relay`.
    pub fn from(printed: &Value) -> Self {
        let field = |name: &str| printed[name].as_str().unwrap().to_owned();
        Self { url: field("url"), fingerprint: field("fingerprint") }
    }

    pub fn authority(&self) -> &str {
        self.url.strip_prefix("https://").unwrap().split('/').next().unwrap()
    }

    pub fn connect(&self) -> io::Result<Connection> {
        #[expect(deprecated, reason = "it is the provider that the product has")]
        let provider = crypto::ring::default_provider();
        let pin = Pin(self.fingerprint.clone(), provider.signature_verification_algorithms);
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(pin))
            .with_no_client_auth();
        let mut client =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let mut stream = TcpStream::connect(self.authority())?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
        client.complete_io(&mut stream)?;
        Ok(StreamOwned::new(client, stream))
    }

    /// `request` is such as `GET /v1/health`. A `host` or `content-length` given here stands.
    pub fn send(&self, request: &str, headers: &[(&str, &str)], body: &[u8]) -> Incoming {
        let (method, path) = request.split_once(' ').unwrap();
        let prefix = self.url.split_once(self.authority()).unwrap().1;
        let length = body.len().to_string();
        let is_given = |name| headers.iter().any(|(given, _)| *given == name);
        let usual = [("host", self.authority()), ("content-length", &length)];
        let usual = usual.into_iter().filter(|(name, _)| !is_given(*name));
        let usual = usual.filter(|(name, _)| *name == "host" || !is_given("transfer-encoding"));
        let lines = usual
            .chain(headers.iter().copied())
            .map(|(name, value)| format!("{name}: {value}\r\n"));
        let head = format!("{method} {prefix}{path} HTTP/1.1\r\n{}\r\n", lines.collect::<String>());
        let mut connection = self.connect().unwrap();
        connection.write_all(&[head.as_bytes(), body].concat()).unwrap();
        Incoming::read(connection)
    }
}

impl Incoming {
    fn read(connection: Connection) -> Self {
        let (mut reader, mut head) = (BufReader::new(connection), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(reader.read_line(&mut head).unwrap(), 0, "no response: {head}");
        }
        Self { status: head[9..12].parse().unwrap(), head, reader, unread: Vec::new() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(self) -> Value {
        assert_eq!(self.header("content-type"), Some("application/json"), "{}", self.head);
        serde_json::from_str(&self.text()).unwrap()
    }

    pub fn text(mut self) -> String {
        let mut body = vec![0; self.header("content-length").unwrap().parse().unwrap()];
        self.reader.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }

    /// The next server-sent event as it was written, or `None` once the stream has ended.
    pub fn event(&mut self) -> Option<String> {
        assert_eq!(self.header("content-type"), Some("text/event-stream"), "{}", self.head);
        loop {
            if let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") {
                let rest = self.unread.split_off(end + 2);
                let event = String::from_utf8(std::mem::replace(&mut self.unread, rest)).unwrap();
                return Some(event.trim_end().into());
            }
            let mut size = String::new();
            self.reader.read_line(&mut size).ok()?;
            let size = usize::from_str_radix(size.trim(), 16).ok().filter(|&size| size > 0)?;
            let mut chunk = vec![0; size + 2];
            self.reader.read_exact(&mut chunk).ok()?;
            self.unread.extend(&chunk[..size]);
        }
    }

    pub fn events(mut self) -> Vec<String> {
        std::iter::from_fn(|| self.event()).collect()
    }
}

#[derive(Debug)]
struct Pin(String, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let pairs: Vec<_> =
            Sha256::digest(certificate).iter().map(|byte| format!("{byte:02X}")).collect();
        let matches = pairs.join(":") == self.0;
        matches
            .then(ServerCertVerified::assertion)
            .ok_or(Error::General("wrong fingerprint".into()))
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("both ends have TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
