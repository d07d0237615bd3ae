//! A port for one machine, for a legacy console that takes only a host and a port.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use ac_protocol::{ErrorCode, Id};
use axum::{Router, extract::Request, http::HeaderMap};
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{PREFIX, forward};
use crate::{
    Tls,
    error::{Error, Result},
    hub::Hub,
    listener, server,
    types::RelayAddress,
};

#[derive(Default)]
pub struct Ports(Mutex<HashMap<Id, Port>>);

struct Port {
    address: SocketAddr,
    fingerprint: String,
    serving: AbortOnDropHandle<()>,
}

impl Hub {
    /// Opens the ports that were open when the console last ran. One that is taken stays shut.
    pub async fn reopen_relay_ports(self: &Arc<Self>) -> Result<()> {
        let mut ports = self.relay_ports.0.lock().await;
        for (machine, address) in self.store.run(|db| db.relay_ports()).await? {
            match self.listen(machine.clone(), address).await {
                Ok(port) => drop(ports.insert(machine, port)),
                Err(error) => tracing::error!(
                    "{error}; open it again with `ac-agent console relay {machine} --listen ADDR`"
                ),
            }
        }
        Ok(())
    }

    /// Opens, moves or closes a machine's port, for good. After a failure it is as it was.
    pub async fn set_relay_port(
        self: &Arc<Self>,
        machine: Id,
        listen: Option<SocketAddr>,
    ) -> Result<()> {
        let mut ports = self.relay_ports.0.lock().await;
        let port = match listen {
            Some(address) if ports.get(&machine).is_some_and(|port| port.address == address) => {
                return Ok(());
            }
            Some(address) => Some(self.listen(machine.clone(), address).await?),
            None => None,
        };
        let (id, address) = (machine.clone(), port.as_ref().map(|port| port.address));
        self.store.run(move |db| db.set_relay_port(&id, address)).await?;
        if let Some(old) = ports.remove(&machine) {
            old.serving.abort();
            let _ = old.serving.await;
        }
        ports.extend(port.map(|port| (machine, port)));
        Ok(())
    }

    pub async fn relay_address(&self, machine: &Id, headers: &HeaderMap) -> RelayAddress {
        let base = self.site.base(headers);
        let ports = self.relay_ports.0.lock().await;
        let Some(Port { address, fingerprint, .. }) = ports.get(machine) else {
            return RelayAddress {
                url: format!("{base}{PREFIX}/{machine}"),
                fingerprint: self.site.fingerprint(),
            };
        };
        let host = Url::parse(&base).ok().and_then(|url| url.host_str().map(String::from));
        let url = match host.filter(|_| address.ip().is_unspecified()) {
            Some(host) => format!("https://{host}:{}", address.port()),
            None => format!("https://{address}"),
        };
        RelayAddress { url, fingerprint: Some(fingerprint.clone()) }
    }

    async fn listen(self: &Arc<Self>, machine: Id, address: SocketAddr) -> Result<Port> {
        let failed = |cause: &dyn std::error::Error| {
            Error::refused(ErrorCode::Conflict, format!("cannot listen on {address}: {cause}"))
        };
        // Legacy consoles pin, and a certificate from an authority would be renewed under them.
        let identity =
            Tls::self_signed(&self.folder, self.site.names()).map_err(|error| failed(&error))?;
        let listener = listener::bind(address).map_err(|error| failed(&error))?;
        let (address, hub) = (listener.local_addr()?, self.clone());
        let router = Router::new().fallback(async move |request: Request| {
            forward(&hub, &machine, request.uri().path().to_owned(), request).await
        });
        let fingerprint = identity.fingerprint.clone();
        let serving = listener::accept(
            listener,
            Some(watch::channel(identity).1),
            server::secured(router),
            "".into(),
        );
        Ok(Port { address, fingerprint, serving: AbortOnDropHandle::new(tokio::spawn(serving)) })
    }
}
