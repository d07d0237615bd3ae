//! Extensions: stdio MCP servers whose tools become verbs. `docs/extensions.md` is their manual.
//!
//! [`ExtensionStore`] keeps what the owner has installed and trusted, and [`Extensions`] serves the
//! enabled ones. Each running server has two background tasks: one stops it when it is idle or
//! closed, and one reads its stderr. At startup, one task kills servers that a crashed agent left.

mod extension;
mod folders;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod launch;
mod manage;
pub mod manifest;
mod package;
mod pool;
mod proposals;
mod server;
mod store;
mod tools;
mod trusted_copy;

use std::{sync::Arc, time::Duration};

use ac_config::{Config, Folders};
use ac_journal::{Principal, audit::Audit, caller_dirs};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::Registry;
pub use extension::{Extension, capability};
use futures_util::future::join_all;
pub use manage::{FIRE, verbs};
pub use package::Package;
pub use proposals::Proposal;
use serde_json::{Map, Value, json};
pub use store::ExtensionStore;
use tokio::sync::watch;
pub use tools::declaration;

use self::pool::ServerPool;

/// How long a removed pairing's servers get to finish their calls and save their state. It is less
/// than the owner's command waits.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// The daemon's enabled extensions.
#[derive(Clone)]
pub struct Extensions {
    store: Arc<ExtensionStore>,
    pool: Arc<ServerPool>,
    enabled: watch::Sender<Vec<Arc<Extension>>>,
}

pub type Verb = ac_verb::Verb<Context>;

/// What the verbs of extensions work with.
#[derive(Clone)]
pub struct Context {
    pub request: ac_verb::Context,
    pub extensions: Extensions,
}

impl std::ops::Deref for Context {
    type Target = ac_verb::Context;

    fn deref(&self) -> &Self::Target {
        &self.request
    }
}

/// A tool that the agent itself calls around a named agent's job.
#[derive(Debug, Clone, Copy)]
pub enum Hook {
    Recall,
    Capture,
}

impl Extensions {
    /// Opens the store. No extension is enabled until [`load`](Self::load) is called.
    pub fn open(folders: &Folders) -> Self {
        let pool = Arc::new(ServerPool::new(folders));
        let sweeping = pool.clone();
        tokio::spawn(async move { sweeping.kill_leftovers().await });
        Self { store: ExtensionStore::of(folders).into(), pool, enabled: watch::Sender::default() }
    }

    /// Loads the enabled extensions, and replaces the previously loaded verbs with theirs.
    pub fn load<C>(&self, registry: &Registry<C>, adapt: fn(Verb) -> ac_verb::Verb<C>) {
        let mut enabled = Vec::new();
        for loaded in self.store.enabled() {
            match loaded {
                Ok(extension) => enabled.push(Arc::new(extension)),
                Err(fault) => tracing::warn!("an extension is left out: {fault}"),
            }
        }
        registry.replace_added(enabled.iter().flat_map(tools::verbs).map(adapt));
        self.pool.close(|_, copy| enabled.iter().all(|it| it.copy.folder != copy));
        self.enabled.send_replace(enabled);
    }

    pub fn store(&self) -> &ExtensionStore {
        &self.store
    }

    pub fn subscribe(&self) -> watch::Receiver<Vec<Arc<Extension>>> {
        self.enabled.subscribe()
    }

    /// Calls each enabled extension that has the hook, concurrently and within the timeout. Returns
    /// each one's name and its text, unmasked.
    pub async fn hook(
        &self,
        hook: Hook,
        config: &Config,
        arguments: Map<String, Value>,
        limit: Duration,
    ) -> Vec<(String, Result<String, Fault>)> {
        let call = |extension: Arc<Extension>| {
            let hooks = &extension.manifest.memory;
            let tool = match hook {
                Hook::Recall => hooks.recall.clone()?,
                Hook::Capture => hooks.capture.clone()?,
            };
            config.policy.check(&extension.capability()).ok()?;
            let called = json!({ "extension": extension.name, "tool": tool, "agent": arguments.get("agent") });
            Audit::of(&self.store.folders.state).record("extension.hooked", called);
            let all = self.clone();
            let config = config.clone();
            let arguments = arguments.clone();
            let name = extension.name.clone();
            // The call outlives the timeout, so that a server that starts slowly is ready for the
            // next job.
            let called = tokio::spawn(async move {
                let data_lock = extension.lock_data(&all, &all.store.data(&extension.name)).await?;
                extension.call(&all, &config, data_lock, &tool, arguments).await
            });
            Some(async move {
                let called = tokio::time::timeout(limit, called).await.ok().and_then(Result::ok);
                let late = || Err(Fault::new(ErrorCode::TimedOut, "it did not answer in time"));
                (name, called.unwrap_or_else(late).map(|output| output.text()))
            })
        };
        let enabled = self.enabled.borrow().clone();
        join_all(enabled.into_iter().filter_map(call)).await
    }

    /// Stops the servers of a removed pairing's conversations, and waits a limited time for them.
    pub async fn stop_servers_of(&self, pairing: &Principal) {
        let pairing_dir = caller_dirs::of_pairing(&self.store.folders.state, pairing);
        let conversations: Vec<_> = folders::children(&pairing_dir)
            .into_iter()
            .flat_map(|caller_dir| folders::children(&folders::conversations(&caller_dir, "")))
            .flat_map(|of_one| folders::children(&of_one))
            .collect();
        let stopped = join_all(conversations.iter().map(|data| self.pool.stop_and_lock(data)));
        let _ = tokio::time::timeout(STOP_TIMEOUT, stopped).await;
    }

    /// Stops every server, and gives each the time to save its state.
    pub async fn shutdown(&self) {
        self.pool.shutdown().await;
    }

    fn find(&self, name: &str) -> Result<Arc<Extension>, Fault> {
        let found = self.enabled.borrow().iter().find(|it| it.name == name).cloned();
        found.ok_or_else(|| Fault::new(ErrorCode::NotFound, "no such extension is enabled"))
    }

    fn is_current(&self, extension: &Extension) -> bool {
        self.enabled.borrow().iter().any(|it| it.copy.folder == extension.copy.folder)
    }
}
