//! Builds the services, and holds them for the HTTP handlers.

use std::sync::Arc;

use ac_catalog::Catalog;
use ac_console_store::{Folder, Storage};
use ac_os::token::TokenHash;
use ac_protocol::Id;
use tokio::sync::Semaphore;

use crate::{
    http::endpoint::Endpoint,
    link::LinkContext,
    relay::{Forwarder, RelayPorts},
    services::{
        agents::NamedAgents, auth::Auth, changes::Changes, channels::Channels,
        connections::Connections, conversations::Conversations, files::Files, jobs::Jobs,
        logs::Logs, machines::Machines, notifiers::Notifiers, pairing::Pairing,
        placement::Placement, reporting::Reporting, requests::Requests,
        retention::GarbageCollector, secrets::Secrets, tokens::Tokens, usage::UsageReports,
    },
};

/// How many verbs' bodies of over `MAX_INLINE_BYTES` are in memory at once. Others wait.
const MAX_LARGE_REQUESTS: usize = 2;

/// It has no store, so that a handler can reach the database only through a service.
pub struct AppState {
    /// The console's permanent id.
    pub id: Id,
    pub endpoint: Arc<Endpoint>,
    pub folder: Arc<Folder>,
    pub large_requests: Arc<Semaphore>,

    pub agents: NamedAgents,
    pub auth: Arc<Auth>,
    pub channels: Channels,
    pub connections: Arc<Connections>,
    pub conversations: Conversations,
    pub files: Arc<Files>,
    pub gc: GarbageCollector,
    pub jobs: Arc<Jobs>,
    pub logs: Arc<Logs>,
    pub machines: Arc<Machines>,
    pub notifiers: Notifiers,
    pub pairing: Pairing,
    pub placement: Arc<Placement>,
    pub reporting: Reporting,
    pub requests: Arc<Requests>,
    pub secrets: Arc<Secrets>,
    pub tokens: Tokens,
    pub usage: Arc<UsageReports>,

    pub link: Arc<LinkContext>,
    pub relay: Arc<Forwarder>,
    pub relay_ports: RelayPorts,
}

impl AppState {
    pub fn new(
        storage: Storage,
        endpoint: Endpoint,
        first_owner_token: &str,
        catalog: Catalog,
    ) -> Self {
        let Storage { folder, store, id, retention, log_space } = storage;
        let first_owner = TokenHash::of(first_owner_token);
        let endpoint = Arc::new(endpoint);
        let folder = Arc::new(folder);
        let catalog = Arc::new(catalog);
        let changes = Arc::new(Changes::default());
        let connections = Arc::new(Connections::default());

        let logs = Arc::new(Logs::new(store.clone(), changes.clone(), folder.clone(), log_space));
        let usage = Arc::new(UsageReports::new(store.clone(), logs.clone()));
        let machines = Arc::new(Machines::new(store.clone(), connections.clone(), changes.clone()));
        let requests = Arc::new(Requests::new(
            store.clone(),
            connections.clone(),
            changes.clone(),
            catalog.clone(),
        ));
        let files = Arc::new(Files::new(store.clone(), folder.blobs(), retention));
        let secrets = Arc::new(Secrets::new(store.clone(), &folder));
        let placement = Arc::new(Placement::new(
            store.clone(),
            connections.clone(),
            changes.clone(),
            requests.clone(),
        ));
        let relay = Arc::new(Forwarder::new(connections.clone()));
        let link = LinkContext {
            store: store.clone(),
            connections: connections.clone(),
            changes: changes.clone(),
            logs: logs.clone(),
            files: files.clone(),
            secrets: secrets.clone(),
            catalog,
            retention,
        };
        let auth = Arc::new(Auth::new(store.clone(), first_owner, &id));
        Self {
            agents: NamedAgents::new(store.clone(), requests.clone()),
            channels: Channels::new(
                store.clone(),
                connections.clone(),
                changes.clone(),
                auth.clone(),
            ),
            auth,
            conversations: Conversations::new(store.clone(), connections.clone(), requests.clone()),
            gc: GarbageCollector::new(
                store.clone(),
                changes.clone(),
                logs.clone(),
                files.clone(),
                requests.clone(),
                usage.clone(),
                retention,
            ),
            jobs: Arc::new(Jobs::new(
                store.clone(),
                connections.clone(),
                changes.clone(),
                requests.clone(),
                placement.clone(),
            )),
            notifiers: Notifiers::new(store.clone(), changes.clone(), endpoint.clone()),
            pairing: Pairing::new(store.clone(), machines.clone(), first_owner),
            reporting: Reporting::new(store.clone(), connections.clone()),
            tokens: Tokens::new(store.clone(), changes, first_owner),
            relay_ports: RelayPorts::new(store, relay.clone(), folder.clone(), endpoint.clone()),
            large_requests: Arc::new(Semaphore::new(MAX_LARGE_REQUESTS)),
            link: Arc::new(link),
            id,
            endpoint,
            folder,
            connections,
            files,
            logs,
            machines,
            placement,
            requests,
            secrets,
            usage,
            relay,
        }
    }
}
