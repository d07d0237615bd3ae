//! A port for one machine, for a legacy console that takes only a host and a port.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use ac_console_api::RelayAddress;
use ac_console_store::{Db, Error, Folder, NewAuditEntry, Result, Store};
use ac_protocol::{ErrorCode, Id};
use axum::{Router, extract::Request, http::HeaderMap};
use derive_new::new;
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{Forwarder, PREFIX, forward};
use crate::http::{endpoint::Endpoint, listener, tls::Tls, with_security_headers};

#[derive(new)]
pub struct RelayPorts {
    store: Store,
    forwarder: Arc<Forwarder>,
    folder: Arc<Folder>,
    endpoint: Arc<Endpoint>,
    /// A port would be on one replica only, and go with it.
    is_replica: bool,
    #[new(default)]
    open: Mutex<HashMap<Id, Port>>,
}

struct Port {
    address: SocketAddr,
    fingerprint: String,
    serving: AbortOnDropHandle<()>,
}

impl RelayPorts {
    /// Opens the ports that were open when the console last ran. One that is taken stays shut.
    pub async fn reopen(&self) -> Result<()> {
        let mut ports = self.open.lock().await;
        for (machine, address) in self.store.read(|db| db.relay_ports()).await? {
            match self.listen(machine.clone(), address).await {
                Ok(port) => drop(ports.insert(machine, port)),
                Err(error) => tracing::error!(
                    "{error}; open it again with `ac-agent console relay {machine} --listen ADDR`"
                ),
            }
        }
        Ok(())
    }

    /// Opens, moves or closes a machine's port, and stores the change. A failure leaves the port as
    /// it was.
    pub async fn set(&self, who: String, machine: Id, listen: Option<SocketAddr>) -> Result<()> {
        self.replace(machine.clone(), listen).await?;
        let detail = listen.map_or("closed".into(), |address| address.to_string());
        let audit = move |db: Db| {
            db.add_audit_entry(
                NewAuditEntry::new(&who, "relay-port.set", &detail).machine(&machine),
            )
        };
        self.store.write(audit).await
    }

    /// The same, with no audit entry.
    pub async fn replace(&self, machine: Id, listen: Option<SocketAddr>) -> Result<()> {
        let mut ports = self.open.lock().await;
        let port = match listen {
            Some(address) if ports.get(&machine).is_some_and(|port| port.address == address) => {
                return Ok(());
            }
            Some(address) => Some(self.listen(machine.clone(), address).await?),
            None => None,
        };
        let id = machine.clone();
        let address = port.as_ref().map(|port| port.address);
        self.store.write(move |db| db.set_relay_port(&id, address)).await?;
        if let Some(old) = ports.remove(&machine) {
            old.serving.abort();
            let _ = old.serving.await;
        }
        if let Some(port) = port {
            ports.insert(machine, port);
        }
        Ok(())
    }

    pub async fn address(&self, machine: &Id, headers: &HeaderMap) -> RelayAddress {
        let base = self.endpoint.base(headers);
        let ports = self.open.lock().await;
        let Some(Port { address, fingerprint, .. }) = ports.get(machine) else {
            return RelayAddress {
                url: format!("{base}{PREFIX}/{machine}"),
                fingerprint: self.endpoint.fingerprint(),
            };
        };
        let host = Url::parse(&base).ok().and_then(|url| url.host_str().map(String::from));
        let url = match host.filter(|_| address.ip().is_unspecified()) {
            Some(host) => format!("https://{host}:{}", address.port()),
            None => format!("https://{address}"),
        };
        RelayAddress { url, fingerprint: Some(fingerprint.clone()) }
    }

    async fn listen(&self, machine: Id, address: SocketAddr) -> Result<Port> {
        if self.is_replica {
            let message = "replicas give no machine a port of its own; use its path under /relay, or forward a port to that in your proxy";
            return Err(Error::refused(ErrorCode::Conflict, message));
        }
        let failed = |cause: &dyn std::error::Error| {
            Error::refused(ErrorCode::Conflict, format!("cannot listen on {address}: {cause}"))
        };
        // Legacy consoles pin the certificate, so it is self-signed: one from an authority would be
        // renewed and break the pin.
        let identity = Tls::self_signed(&self.folder, self.endpoint.names())
            .map_err(|error| failed(&error))?;
        let listener = listener::bind(address).map_err(|error| failed(&error))?;
        let address = listener.local_addr()?;
        let forwarder = self.forwarder.clone();
        let router = Router::new().fallback(async move |request: Request| {
            forward(&forwarder, &machine, request.uri().path().to_owned(), request).await
        });
        let fingerprint = identity.fingerprint.clone();
        let serving = listener::accept(
            listener,
            Some(watch::channel(identity).1),
            with_security_headers(router),
            "".into(),
        );
        Ok(Port { address, fingerprint, serving: AbortOnDropHandle::new(tokio::spawn(serving)) })
    }
}
