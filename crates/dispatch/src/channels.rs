//! The steps of one channel: authorize it, relay it, and close it once it is no longer allowed.

use std::{sync::Arc, time::Duration};

use ac_channel::{Connection, Traffic, relay, signing};
use ac_config::Config;
use ac_core_verbs::{
    Context,
    channels::{Endpoint, Opener},
};
use ac_protocol::{
    Blob, ErrorCode, Fault,
    channel::{self, ChannelOpen, Control, Opening},
    frame::Request,
};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use crate::{
    Caller, Dispatcher, audit::RequestAudit, checks, idempotency::identity, rules::scope, signature,
};

/// An opening holds two paths at most.
const MAX_OPENING_BYTES: usize = 16 << 10;
/// How soon an edit of `agent.toml` reaches an open channel. Nothing else would read the file.
const POLICY_INTERVAL: Duration = Duration::from_secs(1);

/// A channel that has passed the checks.
struct Allowed {
    context: Context,
    endpoint: Endpoint,
    /// The key that signs the client's messages.
    key: Option<Blob>,
    /// The fingerprint of the trusted key that signed the opening.
    signer: Option<String>,
}

impl Dispatcher {
    /// Serves a channel to its end.
    pub async fn serve_channel(&self, caller: &Caller, open: ChannelOpen, client: Connection) {
        let ChannelOpen { id, plugin, body, grants_revision, signature, by, .. } = open;
        let journal = self.parts.journal.id().clone();
        let mut request =
            Request::new(id, plugin, channel::OPEN, body, ac_os::now(), journal, grants_revision);
        request.signature = signature;
        request.by = by;
        // Subscribed before the first check, so that no change falls between the two.
        let grant_changes = self.grant_changes.subscribe();
        let config = self.config_for(&request).await;
        let mut audit = RequestAudit::new(self.audit(), config.clone(), &caller.pairing, &request);
        let opened = async {
            let Allowed { context, endpoint, key, signer } =
                self.authorize_channel(caller, &request, config.clone(), true).await?;
            self.rates.lock().await.admit(&context, tokio::time::Instant::now())?;
            let opener = Opener {
                pairing: caller.pairing.clone(),
                plugin: request.plugin.clone(),
                body: request.body.to_vec(),
            };
            Ok((self.endpoints.connect(endpoint, opener)?, key, signer))
        };
        let (machine, key, signer) = match opened.await {
            Ok(opened) => opened,
            Err(fault) => return client.close(Some(audit.refused(fault))).await,
        };
        audit.allowed(signer);
        let challenge = Blob::from(ac_os::random::<16>().to_vec());
        client.send(Control::Opened { challenge: challenge.clone() }).await;
        let revoked = self.await_revocation(caller, &request, config, grant_changes);
        let Traffic { to_machine, from_machine, error } =
            relay(client, machine, signing::verifier(key, challenge), revoked).await;
        let error = error.map(|fault| format!("{:.200}", fault.message));
        let detail = json!({ "id": request.id, "plugin": request.plugin, "received": to_machine, "sent": from_machine, "error": error });
        self.audit().record("channel.closed", detail);
    }

    /// `is_new` says that the request's revision of the grants must be the stored one.
    async fn authorize_channel(
        &self,
        caller: &Caller,
        request: &Request,
        config: Arc<Config>,
        is_new: bool,
    ) -> Result<Allowed, Fault> {
        if request.body.len() > MAX_OPENING_BYTES {
            return Err(ac_verb::too_large());
        }
        let Opening { target, key, .. } = ac_verb::parse(&request.body)?;
        let held = self.grants(&caller.pairing).await?;
        let revision = held
            .as_ref()
            .filter(|_| !is_new)
            .map_or(&request.grants_revision, |it| &it.grants.revision);
        let grants = checks::current(revision, held.as_ref())
            .map_err(|stale| stale.with(Fault::RETRY, true))?;
        checks::granted(&request.plugin, grants, target.capability(), &caller.machine_name)?;
        config.policy.check(target.capability())?;
        let mut signer = None;
        if config.policy.needs_signatures() {
            // One signature opens any number of channels, which are of no use without the key.
            let mut signed = request.clone();
            signed.id = channel::OPEN.parse().expect("it is an id");
            signer = signature::check(&config.policy, &caller.origin, &signed, ac_os::now())?;
            key.as_ref().ok_or_else(|| {
                Fault::new(ErrorCode::BadSignature, "a signed opening must name a `key`")
            })?;
        }
        let identity = identity(caller.pairing.clone(), request);
        let context = self.context(config, scope(&identity.key), Some(identity));
        Ok(Allowed { endpoint: Endpoint::find(&context, &target).await?, context, key, signer })
    }

    /// Checks a channel again at each change of the grants or the settings, until that fails.
    async fn await_revocation(
        &self,
        caller: &Caller,
        request: &Request,
        mut config: Arc<Config>,
        mut grant_changes: watch::Receiver<()>,
    ) -> Fault {
        loop {
            let has_new_grants = timeout(POLICY_INTERVAL, grant_changes.changed()).await.is_ok();
            let current = self.parts.config.current();
            if has_new_grants || !Arc::ptr_eq(&config, &current) {
                config = current;
                if let Err(fault) =
                    self.authorize_channel(caller, request, config.clone(), false).await
                {
                    return fault;
                }
            }
        }
    }
}
