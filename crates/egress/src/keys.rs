//! Stands in for a model provider's servers, to put the owner's real credentials in the requests of
//! a job that holds only placeholders.

use std::{io, path::PathBuf};

use ac_config::Trust;
use ac_logins::{Credentials, Network, Server};
use ac_net::{Certificate, Pem, Resumption, Stream};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::{Method, Request, Response, StatusCode, body::Incoming, header};
use tokio::time::timeout;

use crate::{
    Egress, authority,
    proxy::{Body, CONNECT_TIMEOUT, keep_only_path, send, serve, text},
};

const MAX_REFRESH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Keys {
    credentials: Credentials,
    /// The job's sandbox folder.
    folder: PathBuf,
    /// What the job is shown in each server's place, and what the real server is checked against.
    tls: Option<(Certificate, Trust)>,
}

impl Keys {
    pub fn new(credentials: Credentials, folder: PathBuf) -> Self {
        Self { credentials, folder, tls: None }
    }

    /// Gets ready to stand in for the servers that use TLS, if any does, and returns the authorities
    /// that the job must then trust, as PEM text: ours, and the machine's, which `trusted` gives.
    pub fn prepare_tls(
        &mut self,
        trusted: impl FnOnce() -> String,
    ) -> io::Result<Option<[String; 2]>> {
        let mut names: Vec<_> =
            self.servers().filter(|it| it.is_tls).map(|it| it.host.clone()).collect();
        names.sort();
        names.dedup();
        if names.is_empty() {
            return Ok(None);
        }
        let (pem, own) = Pem::with_new_authority(names).map_err(io::Error::other)?;
        let certificate = Certificate::from_pem(&pem, Resumption::Off).map_err(io::Error::other)?;
        let trusted = trusted();
        self.tls = Some((certificate, ac_logins::trust_in(&trusted)));
        Ok(Some([own, trusted]))
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &Server> {
        self.credentials.servers()
    }

    pub(crate) fn server(&self, host: &str, port: u16) -> Option<&Server> {
        self.servers().find(|server| server.host == host && server.port == port)
    }

    fn trust(&self) -> Trust {
        self.tls.as_ref().map_or(Trust::Public, |(_, trust)| trust.clone())
    }
}

impl Egress {
    /// Acts as a provider's server, in order to see the requests that are meant for it.
    pub(crate) async fn stand_in_for(
        &'static self,
        provider: &'static Server,
        mut client: Box<dyn Stream>,
    ) -> io::Result<()> {
        if let Some((certificate, _)) = self.keys.tls.as_ref().filter(|_| provider.is_tls) {
            client =
                Box::new(timeout(CONNECT_TIMEOUT, certificate.acceptor.accept(client)).await??);
        }
        serve(client, |request| self.send_with_key(provider, request)).await
    }

    pub(crate) async fn send_with_key(
        &'static self,
        provider: &Server,
        request: Request<Incoming>,
    ) -> io::Result<Response<Body>> {
        // The first would echo the key, and the second would carry it to another server.
        if [Method::TRACE, Method::CONNECT].contains(request.method()) {
            return Ok(text(StatusCode::METHOD_NOT_ALLOWED, String::new()));
        }
        let Keys { credentials, folder, .. } = &self.keys;
        let Server { host, port, is_tls } = provider;
        let hop = self.hop(host, *port, *is_tls).await?;
        let path = request.uri().path().to_owned();
        let (mut head, body) = request.into_parts();
        let body = if credentials.refreshes_at(provider, &path) {
            let body = Limited::new(body, MAX_REFRESH_BYTES).collect().await;
            let body = body.map_err(io::Error::other)?.to_bytes();
            let network = Network { proxies: self.proxies.clone(), trust: self.keys.trust() };
            let endpoint = (provider, path.as_str());
            match credentials.refresh(&network, folder, endpoint, &head.headers, &body).await {
                Some(answer) => {
                    return Ok(answer.into_response().map(|it| Either::Right(it.into())));
                }
                None => Either::Right(Full::new(body)),
            }
        } else {
            Either::Left(body)
        };
        let sent = match credentials.fill(provider, &path, &mut head.headers).await? {
            Ok(sent) => sent,
            Err(forbidden) => return Ok(text(StatusCode::FORBIDDEN, forbidden.to_string())),
        };
        // One address can serve many sites, and these two choose among them.
        head.headers.insert(header::HOST, provider.header().parse().map_err(io::Error::other)?);
        let mut request = Request::from_parts(head, body);
        keep_only_path(&mut request);

        let mut server = hop.connect(Some(&authority(host, *port))).await?;
        if *is_tls {
            let trust = self.keys.trust();
            let connected = timeout(CONNECT_TIMEOUT, ac_net::connect_tls(server, host, &trust));
            let connected = connected.await?;
            server =
                Box::new(connected.map_err(|error| io::Error::other(ac_os::describe(&error)))?);
        }
        let response = send(server, request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            credentials.note_refusal(sent);
        }
        Ok(response)
    }
}
