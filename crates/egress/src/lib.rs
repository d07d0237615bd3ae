//! A confined job's way to the network: which peers it may reach, its DNS, and its HTTP proxy.
//!
//! An [`Egress`] lives in the sandbox's helper process. Most connections only need its decision,
//! and then go straight to their peer. It carries bytes only for those that go through a proxy or
//! need a [key](Keys), on a thread that starts with the first of them.

mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod keys;
mod names;
mod policy;
mod proxy;

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError},
};

use ac_logins::{Server, authority};
use ac_net::{Proxies, Proxy, public::is_public};
use ac_os::confine::Route;
pub use keys::Keys;
pub use policy::{NetworkPolicy, Refusal};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use self::names::Names;

/// Where a job finds its proxy, on a backend that sees each connection. Nothing listens there.
pub const PROXY_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 3)), 3128);
/// Later attempts are decided in the same way, and are not recorded.
const MAX_RECORDED: usize = 1000;

pub struct Egress {
    policy: NetworkPolicy,
    /// The machine's own.
    proxies: Arc<Proxies>,
    keys: Keys,
    names: Mutex<Names>,
    local_names_resolved: Once,
    recorded: Mutex<HashSet<Attempt>>,
    record: Box<dyn Fn(Attempt) + Send + Sync>,
    runtime: OnceLock<Option<Handle>>,
}

/// A host that a job has tried to reach.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub host: String,
    pub port: Option<u16>,
    pub refusal: Option<Refusal>,
}

impl Egress {
    /// `record` is called once for each different attempt.
    pub fn new(
        policy: NetworkPolicy,
        keys: Keys,
        variable: impl Fn(&str) -> Option<String>,
        record: impl Fn(Attempt) + Send + Sync + 'static,
    ) -> Self {
        Self {
            policy,
            proxies: Arc::new(Proxies::from(variable)),
            keys,
            names: Mutex::default(),
            local_names_resolved: Once::new(),
            recorded: Mutex::default(),
            record: Box::new(record),
            runtime: OnceLock::new(),
        }
    }

    /// Decides about a connection, and records it.
    pub fn route(&self, peer: SocketAddr, is_own: bool) -> Route {
        if peer == PROXY_ADDRESS {
            return Route::Relay;
        }
        self.resolve_local_names();
        let names = lock(&self.names).of(peer.ip());
        let is_stand_in = lock(&self.names).is_stand_in(peer.ip());
        let host = self.host_of(peer);
        let decision = match is_stand_in {
            true => self.policy.check_unresolved(&host, Some(peer.port())),
            false => self.policy.check(peer, &names, is_own),
        };
        if is_own && decision.is_err() {
            return Route::Loopback;
        }
        match self.note(&host, Some(peer.port()), decision) {
            Err(_) => Route::Refuse,
            Ok(()) if is_stand_in || self.provider_at(peer).is_some() => Route::Relay,
            Ok(())
                if is_public(peer.ip()) && self.proxy_for(&host, peer.port(), true).is_some() =>
            {
                Route::Relay
            }
            Ok(()) => Route::Direct,
        }
    }

    /// Records a connection to another program's server on this machine.
    pub fn refused(&self, peer: SocketAddr) {
        let refusal = if self.policy.is_on { Refusal::Local } else { Refusal::NoNetwork };
        let _ = self.note(&self.host_of(peer), Some(peer.port()), Err(refusal));
    }

    /// Carries a connection that got [`Route::Relay`].
    pub fn relay(&'static self, peer: SocketAddr, stream: TcpStream) {
        self.spawn(async move {
            stream.set_nonblocking(true)?;
            let stream = tokio::net::TcpStream::from_std(stream)?;
            match peer {
                PROXY_ADDRESS => self.serve_proxy(stream).await,
                _ => self.tunnel(peer, stream).await,
            }
        });
    }

    /// Serves the proxy on a real port, for a backend that can allow nothing else.
    pub fn listen(&'static self) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        std::thread::Builder::new().spawn(move || {
            listener.incoming().flatten().for_each(|stream| self.relay(PROXY_ADDRESS, stream));
        })?;
        Ok(address)
    }

    /// A job finds a name in `/etc/hosts` without asking us.
    fn resolve_local_names(&self) {
        self.local_names_resolved.call_once(|| {
            for name in self.policy.local.iter().filter_map(|pattern| pattern.name()) {
                lock(&self.names).add(name, &look_up(name));
            }
        });
    }

    fn host_of(&self, peer: SocketAddr) -> String {
        lock(&self.names).of(peer.ip()).pop().unwrap_or_else(|| peer.ip().to_string())
    }

    /// A public name gets a stand-in address, since other sites may share its real one.
    fn provider_at(&self, peer: SocketAddr) -> Option<&Server> {
        let mut hosts =
            if is_public(peer.ip()) { Vec::new() } else { lock(&self.names).of(peer.ip()) };
        hosts.push(peer.ip().to_string());
        hosts.iter().find_map(|host| self.keys.server(host, peer.port()))
    }

    fn proxy_for(&self, host: &str, port: u16, is_tunnel: bool) -> Option<Proxy> {
        let scheme = if is_tunnel { "https" } else { "http" };
        self.proxies.for_server(&format!("{scheme}://{}", authority(host, port)).parse().ok()?)
    }

    fn note(
        &self,
        host: &str,
        port: Option<u16>,
        decision: Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let is_loopback = host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let host = if is_loopback { "localhost" } else { host };
        let attempt = Attempt { host: host.into(), port, refusal: decision.err() };
        let mut recorded = lock(&self.recorded);
        if recorded.len() < MAX_RECORDED && recorded.insert(attempt.clone()) {
            (self.record)(attempt);
        }
        decision
    }

    /// If the thread cannot start, the task is dropped, and its connection closes.
    fn spawn(&self, task: impl Future<Output = io::Result<()>> + Send + 'static) {
        let start = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            let handle = runtime.handle().clone();
            let run = move || runtime.block_on(std::future::pending::<()>());
            std::thread::Builder::new().spawn(run).ok().map(|_| handle)
        };
        if let Some(runtime) = self.runtime.get_or_init(start) {
            runtime.spawn(task);
        }
    }
}

/// Asks the machine's own resolver.
fn look_up(name: &str) -> Vec<IpAddr> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip().to_canonical()).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
