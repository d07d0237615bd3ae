//! Builds the services, and holds them for the HTTP handlers.
//!
//! A handler that has a caller gets an [`AppState`] from [`ServerState::for_caller`], and no other.
//! All of its services use a store that is restricted to that caller, so a new route cannot reach a
//! machine on which the caller has no role.

use std::{sync::Arc, time::Duration};

use ac_catalog::Catalog;
use ac_console_api::Role;
use ac_console_cluster::Replica;
use ac_console_store::{Blobs, Folder, Precondition, Result, Storage, Store};
use ac_os::token::TokenHash;
use ac_protocol::Id;
use tokio::sync::Semaphore;

use crate::{
    http::endpoint::Endpoint,
    link::LinkContext,
    relay::{Forwarder, RelayPorts},
    services::{
        agents::NamedAgents,
        auth::{Auth, Caller},
        changes::Changes,
        channels::Channels,
        codes::CodeLimits,
        connections::Connections,
        conversations::Conversations,
        files::Files,
        jobs::Jobs,
        logs::Logs,
        machines::Machines,
        mcp::{McpConsents, McpTokens},
        notifiers::Notifiers,
        pairing::Pairing,
        people::People,
        placement::{Binder, Placement},
        provider::{Provider, ProviderSettings},
        reporting::Reporting,
        requests::Requests,
        retention::GarbageCollector,
        secrets::Secrets,
        sessions::Sessions,
        sign_in::SignIn,
        tokens::Tokens,
        usage::UsageReports,
    },
};

/// How many verbs' bodies of over `MAX_INLINE_BYTES` are in memory at once. Others wait.
const MAX_LARGE_REQUESTS: usize = 2;

/// What a handler has before it knows its caller. Nothing public here reads machines or jobs.
pub struct ServerState {
    /// The console's permanent id.
    pub id: Id,
    pub endpoint: Arc<Endpoint>,
    pub auth: Arc<Auth>,
    pub sign_in: SignIn,
    /// The OpenID Connect provider, if the console has one.
    pub provider: Option<Provider>,
    pub(crate) mcp_tokens: McpTokens,
    pub(crate) pairing: Pairing,
    pub(crate) link: Arc<LinkContext>,
    pub(crate) relay: Arc<Forwarder>,
    pub(crate) replica: Option<Arc<Replica>>,
    shared: Shared,
    /// For the console's own work.
    own: AppState,
}

/// The services, as one caller may use them. It has no store, so that a handler can reach the
/// database only through a service.
pub struct AppState {
    pub endpoint: Arc<Endpoint>,
    pub large_requests: Arc<Semaphore>,
    pub agents: NamedAgents,
    pub auth: Arc<Auth>,
    pub channels: Arc<Channels>,
    pub conversations: Conversations,
    pub files: Arc<Files>,
    pub jobs: Arc<Jobs>,
    pub logs: Arc<Logs>,
    pub machines: Arc<Machines>,
    pub mcp: McpConsents,
    pub notifiers: Notifiers,
    pub pairing: Pairing,
    pub people: People,
    pub placement: Arc<Placement>,
    pub reporting: Reporting,
    pub requests: Arc<Requests>,
    pub secrets: Arc<Secrets>,
    pub sessions: Sessions,
    pub tokens: Tokens,
    pub usage: Arc<UsageReports>,
    pub relay_ports: Arc<RelayPorts>,
}

/// How people sign in.
pub struct SignInSettings {
    pub provider: Option<ProviderSettings>,
    pub session_lifetime: Duration,
}

/// What all callers' services have in common.
struct Shared {
    store: Store,
    folder: Arc<Folder>,
    blobs: Blobs,
    first_owner: TokenHash,
    has_provider: bool,
    endpoint: Arc<Endpoint>,
    large_requests: Arc<Semaphore>,
    auth: Arc<Auth>,
    binder: Arc<Binder>,
    catalog: Arc<Catalog>,
    changes: Arc<Changes>,
    channels: Arc<Channels>,
    codes: Arc<CodeLimits>,
    connections: Arc<Connections>,
    logs: Arc<Logs>,
    relay: Arc<Forwarder>,
    relay_ports: Arc<RelayPorts>,
}

impl ServerState {
    pub(crate) fn new(
        storage: Storage,
        replica: Option<Arc<Replica>>,
        endpoint: Endpoint,
        first_owner_token: &str,
        catalog: Catalog,
        SignInSettings { provider, session_lifetime }: SignInSettings,
    ) -> Self {
        let Storage { folder, store, logs, blobs, id, retention, log_space, .. } = storage;
        let first_owner = TokenHash::of(first_owner_token);
        let (endpoint, folder, catalog) = (Arc::new(endpoint), Arc::new(folder), Arc::new(catalog));
        let changes = replica.as_ref().map(|it| it.changes.clone()).unwrap_or_default();
        let connections = replica.as_ref().map(|it| it.connections.clone()).unwrap_or_default();
        let auth = Arc::new(Auth::new(store.clone(), first_owner, &id));
        let relay = Arc::new(Forwarder::new(connections.clone()));
        let requests =
            Requests::new(store.clone(), connections.clone(), changes.clone(), catalog.clone());
        let shared = Shared {
            binder: Binder::new(connections.clone(), requests.into()).into(),
            channels: Channels::new(
                store.clone(),
                connections.clone(),
                changes.clone(),
                auth.clone(),
            )
            .into(),
            logs: Logs::new(store.clone(), changes.clone(), folder.clone(), logs, log_space).into(),
            relay_ports: RelayPorts::new(
                store.clone(),
                relay.clone(),
                folder.clone(),
                endpoint.clone(),
                replica.is_some(),
            )
            .into(),
            large_requests: Semaphore::new(MAX_LARGE_REQUESTS).into(),
            codes: CodeLimits::new(&store).into(),
            blobs,
            has_provider: provider.is_some(),
            store: store.clone(),
            endpoint: endpoint.clone(),
            auth: auth.clone(),
            catalog: catalog.clone(),
            changes: changes.clone(),
            connections: connections.clone(),
            relay: relay.clone(),
            folder,
            first_owner,
        };
        let own = shared.services(store.clone());
        let link = LinkContext {
            store: store.clone(),
            changes: changes.clone(),
            logs: own.logs.clone(),
            files: own.files.clone(),
            secrets: own.secrets.clone(),
            replica: replica.clone(),
            connections,
            catalog,
            retention,
        };
        Self {
            sign_in: SignIn::new(
                store.clone(),
                own.requests.clone(),
                first_owner,
                session_lifetime,
            ),
            provider: provider.map(Provider::new),
            mcp_tokens: McpTokens::new(store, changes, first_owner),
            pairing: own.pairing.clone(),
            link: link.into(),
            id,
            endpoint,
            auth,
            relay,
            replica,
            shared,
            own,
        }
    }

    /// The services for one request. Each machine and job that they look up takes the role `needs`.
    pub async fn for_caller(
        &self,
        caller: &Caller,
        needs: Role,
        precondition: Option<Precondition>,
    ) -> Result<Arc<AppState>> {
        let mut store = self.shared.store.restricted(caller.requester(), needs);
        if let Some(precondition) = precondition {
            store = store.provided_that(precondition).await?;
        }
        Ok(self.shared.services(store).into())
    }

    /// Present on a replica.
    pub fn shared_storage(&self) -> Option<&ac_console_store::Shared> {
        self.replica.as_ref().map(|it| &it.shared)
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.shared.folder
    }

    /// Opens the machines' own ports again, as when the console starts.
    pub(crate) async fn reopen_relay_ports(&self) -> Result<()> {
        self.shared.relay_ports.reopen().await
    }

    /// Runs the console's own loops, which among replicas only the leader does. Never returns.
    pub(crate) async fn run_loops(&self) {
        let Shared { store, changes, .. } = &self.shared;
        let AppState { logs, files, requests, usage, placement, notifiers, .. } = &self.own;
        let gc = GarbageCollector::new(
            store.clone(),
            changes.clone(),
            logs.clone(),
            files.clone(),
            requests.clone(),
            usage.clone(),
            self.link.retention,
        );
        let loops = async || {
            tokio::join!(
                requests.run_expiry(),
                placement.run_queue(),
                files.run_removal(),
                gc.run_age_limits(),
                gc.run_size_limit(),
                logs.run_indexing(),
                notifiers.run_deliveries(),
            );
        };
        match &self.replica {
            Some(replica) => _ = tokio::join!(replica.while_leading(loops), gc.run_size_refresh()),
            None => loops().await,
        }
    }
}

impl Shared {
    fn services(&self, store: Store) -> AppState {
        let store = || store.clone();
        let (connections, changes) = (|| self.connections.clone(), || self.changes.clone());
        let requests =
            Arc::new(Requests::new(store(), connections(), changes(), self.catalog.clone()));
        let machines = Arc::new(Machines::new(store(), connections(), requests.clone()));
        let placement =
            Arc::new(Placement::new(store(), changes(), requests.clone(), self.binder.clone()));
        AppState {
            agents: NamedAgents::new(store(), requests.clone()),
            conversations: Conversations::new(store(), connections(), requests.clone()),
            files: Files::new(store(), changes(), self.blobs.clone(), self.logs.files.clone())
                .into(),
            jobs: Jobs::new(store(), connections(), changes(), requests.clone(), placement.clone())
                .into(),
            mcp: McpConsents::new(store(), self.relay.clone()),
            notifiers: Notifiers::new(store(), changes(), self.endpoint.clone()),
            pairing: Pairing::new(
                store(),
                changes(),
                machines.clone(),
                self.codes.clone(),
                self.first_owner,
            ),
            people: People::new(store(), requests.clone(), self.has_provider),
            reporting: Reporting::new(store(), connections()),
            secrets: Secrets::new(store(), &self.folder).into(),
            sessions: Sessions::new(store(), changes(), self.codes.clone(), self.first_owner),
            tokens: Tokens::new(store(), requests.clone(), self.first_owner),
            usage: UsageReports::new(store(), self.logs.clone()).into(),
            endpoint: self.endpoint.clone(),
            large_requests: self.large_requests.clone(),
            auth: self.auth.clone(),
            channels: self.channels.clone(),
            logs: self.logs.clone(),
            relay_ports: self.relay_ports.clone(),
            machines,
            placement,
            requests,
        }
    }
}
