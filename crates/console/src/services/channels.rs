//! Joins a client to a machine. What they say is passed on, and never stored.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ac_channel::{Connection, Traffic, relay, transient};
use ac_console_api::{Machine, NewChannel, Role};
use ac_console_store::{Db, Error, NewAuditEntry, Result, Store, grants_frame};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::{self, ChannelOpen, Message, Opening, Target},
};
use axum::http::HeaderMap;
use derive_new::new;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch},
    time::timeout,
};

use super::{
    auth::{Auth, Caller},
    changes::Changes,
    connections::{Connections, SessionCommand},
};

/// For all machines together.
const MAX_CHANNELS: usize = 4096;
/// For a client's first message, and for the machine's.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How soon a token or a session that has expired loses its channels.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(new)]
pub struct Channels {
    store: Store,
    connections: Arc<Connections>,
    changes: Arc<Changes>,
    auth: Arc<Auth>,
    #[new(value = "Semaphore::new(MAX_CHANNELS).into()")]
    slots: Arc<Semaphore>,
}

/// All that decides whether a channel may be open.
struct Request {
    machine: Id,
    /// They hold the client's token or cookie.
    headers: HeaderMap,
    address: Option<IpAddr>,
    new: NewChannel,
    target: Target,
}

impl Channels {
    pub fn reserve(&self) -> Result<OwnedSemaphorePermit> {
        let full = |_| transient(format!("the console has {MAX_CHANNELS} channels open")).into();
        self.slots.clone().try_acquire_owned().map_err(full)
    }

    /// Serves a channel to its end.
    pub async fn serve(
        &self,
        machine: Id,
        headers: HeaderMap,
        address: Option<IpAddr>,
        mut client: Connection,
    ) {
        // Subscribed before the first check, so that no change falls between the two.
        let access_changes = self.changes.watch_access();
        let opened = async {
            let request = Request::read(machine, headers, address, &mut client).await?;
            let (caller, machine, opened) = self.open(&request).await?;
            Ok((request, caller, machine, opened))
        };
        let (request, caller, machine, opened) = match opened.await {
            Ok(opened) => opened,
            Err(error) => return client.close(Some(for_client(error))).await,
        };
        client.send(opened).await;
        let revoked = self.await_revocation(&request, access_changes);
        let Traffic { to_machine, from_machine, error } = relay(client, machine, Ok, revoked).await;
        let cause = error.map(|fault| format!("; {}", fault.message)).unwrap_or_default();
        let outcome = format!("{to_machine} bytes sent and {from_machine} received{cause}");
        if let Err(error) = self.audit(&caller, &request, "channel.closed", Some(outcome)).await {
            tracing::error!("cannot record a channel's end: {error}");
        }
    }

    /// Gives the connection to the machine, and the machine's `opened`.
    async fn open(&self, request: &Request) -> Result<(Caller, Connection, Message)> {
        let caller = self.caller(request).await?;
        let opened = async {
            let (machine, plugin) = self.authorize(&caller, request).await?;
            let NewChannel { body, signature, .. } = request.new.clone();
            let revision = grants_frame(machine.grants)?.revision;
            let mut open = ChannelOpen::new(
                ac_os::new_id(),
                plugin,
                body.get().to_owned().into(),
                revision,
                signature.map(Box::new),
            );
            open.by = Some(caller.name.clone());
            let offline = || transient(format!("{} is offline", machine.name));
            let commands = self.connections.commands(&machine.id).ok_or_else(offline)?;
            let connect = async {
                let (reply, connection) = oneshot::channel();
                commands
                    .send(SessionCommand::OpenChannel(open.into(), reply))
                    .await
                    .map_err(|_| offline())?;
                let mut connection = connection.await.map_err(|_| offline())??;
                let first = connection.receive().await?;
                Ok::<_, Fault>((connection, first))
            };
            Ok(timeout(OPEN_TIMEOUT, connect).await.map_err(|_| offline())??)
        };
        match opened.await {
            Ok((connection, first)) => {
                self.audit(&caller, request, "channel.opened", None).await?;
                Ok((caller, connection, first))
            }
            Err(Error::Refused(fault)) if !fault.asks_for_retry() => {
                self.audit(&caller, request, "channel.refused", Some(fault.message.clone()))
                    .await?;
                Err(fault.into())
            }
            Err(error) => Err(error),
        }
    }

    async fn caller(&self, request: &Request) -> Result<Caller> {
        let form_token = request.new.form_token.as_deref().unwrap_or_default();
        let caller = self.auth.caller_of(&request.headers, Some(form_token)).await?;
        Ok(Caller { address: request.address, ..caller })
    }

    /// The machine checks the grant too, but it may not have heard of a change yet.
    async fn authorize(&self, caller: &Caller, request: &Request) -> Result<(Machine, Id)> {
        let (plugin, role) = caller.acting_as(request.new.plugin.clone())?;
        let key = request.machine.clone();
        let store = self.store.restricted(caller.requester(), role.max(Role::Operator));
        let machine = store.read(move |db| db.machine(key.as_str())).await?;
        let (name, offer, capability) =
            (&machine.name, &machine.profile.offer, request.target.capability());
        let (code, refusal) = if machine.revoked {
            (ErrorCode::Revoked, format!("{name} was revoked"))
        } else if machine.last_seen_at.is_some()
            && !offer.features.iter().any(|it| it == channel::FEATURE)
        {
            (ErrorCode::Unsupported, format!("the agent on {name} is too old for that; upgrade it"))
        } else if !machine.grants.get(&plugin).is_some_and(|held| held.contains(capability)) {
            let advice = format!(
                "an owner can run `ac-agent console grant {name} {capability} --plugin {plugin}`"
            );
            (
                ErrorCode::NotGranted,
                format!("{capability} is not granted to {plugin} on {name}; {advice}"),
            )
        } else {
            return Ok((machine, plugin));
        };
        Err(Error::refused(code, refusal))
    }

    async fn await_revocation(
        &self,
        request: &Request,
        mut access_changes: watch::Receiver<()>,
    ) -> Fault {
        loop {
            let _ = timeout(EXPIRY_INTERVAL, access_changes.changed()).await;
            if let Err(error) =
                async { self.authorize(&self.caller(request).await?, request).await }.await
            {
                return for_client(error);
            }
        }
    }

    async fn audit(
        &self,
        caller: &Caller,
        request: &Request,
        what: &'static str,
        outcome: Option<String>,
    ) -> Result<()> {
        let (who, machine, job) =
            (caller.name.clone(), request.machine.clone(), request.target.job().cloned());
        let detail =
            describe(&request.target) + &outcome.map(|it| format!(": {it}")).unwrap_or_default();
        let add = move |db: Db| {
            let entry = NewAuditEntry::new(&who, what, &detail).machine(&machine);
            db.add_audit_entry(match &job {
                Some(job) => entry.job(job),
                None => entry,
            })
        };
        // A web page opens a channel for each of its connections, which must not wait for the disk.
        self.store.restricted(caller.requester(), Role::Operator).write_unsynced(add).await
    }
}

impl Request {
    async fn read(
        machine: Id,
        headers: HeaderMap,
        address: Option<IpAddr>,
        client: &mut Connection,
    ) -> Result<Self> {
        let first = timeout(OPEN_TIMEOUT, client.receiver.recv())
            .await
            .ok()
            .flatten()
            .ok_or_else(ac_channel::lost)?;
        let invalid =
            |error| Error::refused(ErrorCode::Invalid, format!("invalid request: {error}"));
        let new: NewChannel = serde_json::from_slice(&first).map_err(invalid)?;
        let Opening { target, .. } = serde_json::from_str(new.body.get()).map_err(invalid)?;
        Ok(Self { machine, headers, address, new, target })
    }
}

/// A failure of the console's own may pass.
fn for_client(error: Error) -> Fault {
    match error {
        Error::Refused(fault) => fault,
        failure => failure.into_fault().with(Fault::RETRY, true),
    }
}

fn describe(target: &Target) -> String {
    match target {
        Target::Stdin { .. } => "a job's input".into(),
        Target::Terminal { .. } => "a terminal".into(),
        Target::Forward { port, .. } => format!("a connection to port {port}"),
        Target::Upload { path, name } => format!("a copy of {name:.60} to {path:.120}"),
        Target::Download { path } => format!("a copy from {path:.160}"),
    }
}
