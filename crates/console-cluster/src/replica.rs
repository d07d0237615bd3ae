//! Keeps one replica among the others: its heartbeat, its hints, and its orderly leaving.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ac_console_store::{
    Heartbeat, Membership, OpenError, Publisher, Result, Shared, Store, Subscription,
};
use ac_protocol::{ErrorCode, Fault};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    changes::Changes,
    connections::Connections,
    hints::{self, Hint, Outbox},
    leases::Leases,
    peers::{PeerServer, Peers},
};

const HEARTBEAT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// Sessions that may have missed a hint are woken at this rate, so that the database keeps up.
const WAKE_INTERVAL: Duration = Duration::from_millis(10);
/// Between two sessions that are sent away.
const PAUSE_PER_SESSION: Duration = Duration::from_millis(3);
/// With more sessions than fit in this time, they are sent away faster.
const MAX_HANDOVER: Duration = Duration::from_secs(15);

pub struct Replica {
    pub connections: Arc<Connections>,
    pub changes: Arc<Changes>,
    pub shared: Shared,
    leases: Arc<Leases>,
    server: PeerServer,
    is_member: watch::Sender<bool>,
    is_listening: watch::Sender<bool>,
    is_leader: watch::Sender<bool>,
    is_draining: AtomicBool,
    /// A session may have missed a hint that it has something to send.
    has_missed: Notify,
}

impl Replica {
    /// By default, other replicas reach this one at the address from which it reaches the database.
    pub async fn new(
        shared: Shared,
        store: Store,
        listen: Option<SocketAddr>,
    ) -> Result<Self, OpenError> {
        let listen = match listen {
            Some(address) => address,
            None => SocketAddr::new(
                shared.membership.own_address().await?.unwrap_or(Ipv4Addr::LOCALHOST.into()),
                0,
            ),
        };
        let server = PeerServer::bind(listen, shared.peer_secret()).await.map_err(|cause| {
            OpenError::Unusable(format!("cannot listen for other replicas on {listen}: {cause}; choose an address with --peer-listen"))
        })?;
        let (outbox, peers) = (
            Arc::<Outbox>::default(),
            Peers { store: store.clone(), secret: shared.peer_secret() },
        );
        let leases = Arc::new(Leases::new(
            shared.membership.replica.clone(),
            store,
            outbox.clone(),
            peers.into(),
        ));
        Ok(Self {
            connections: Connections::of_replica(leases.clone()).into(),
            changes: Changes::of_replica(outbox).into(),
            shared,
            leases,
            server,
            is_member: watch::Sender::new(false),
            is_listening: watch::Sender::new(false),
            is_leader: watch::Sender::new(false),
            is_draining: AtomicBool::new(false),
            has_missed: Notify::new(),
        })
    }

    /// Never returns.
    pub async fn run(&self) {
        tokio::join!(
            self.run_heartbeat(),
            self.run_publisher(),
            self.run_subscription(),
            self.run_catching_up(),
            self.run_records(),
            self.leases.run_releases(),
            self.server.serve(&self.connections),
        );
    }

    /// Waits until it is among the others, and knows their machines.
    pub async fn joined(&self) {
        for flag in [&self.is_member, &self.is_listening] {
            let _ = flag.subscribe().wait_for(|it| *it).await;
        }
    }

    /// Fails with the reason why it should be sent no requests.
    pub fn check_ready(&self) -> Result<()> {
        if self.is_draining.load(Ordering::Relaxed) {
            Err(leaving().into())
        } else if *self.is_member.borrow() && *self.is_listening.borrow() {
            Ok(())
        } else {
            Err(passing("the console's database is unavailable; jobs go on, so try again soon")
                .into())
        }
    }

    /// Runs some work for as long as this replica leads, and anew each time that it does. Never returns.
    pub async fn while_leading<F: Future<Output = ()>>(&self, work: impl Fn() -> F) {
        let mut is_leader = self.is_leader.subscribe();
        while is_leader.wait_for(|it| *it).await.is_ok() {
            tokio::select! {
                () = work() => {}
                _ = is_leader.changed() => {}
            }
        }
    }

    /// Stops being ready, and sends its machines to the other replicas.
    pub async fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        let (machines, start) = (self.connections.machines_here(), Instant::now());
        let pause = PAUSE_PER_SESSION.min(MAX_HANDOVER / machines.len().max(1) as u32);
        for (machine, count) in machines.iter().zip(0..) {
            sleep_until(start + pause * count).await;
            self.connections.disconnect(machine, leaving());
        }
        while !self.connections.machines_here().is_empty() {
            self.disconnect_all(&leaving());
            sleep(RETRY / 10).await;
        }
    }

    /// Its last act, once [`run`](Self::run) has been dropped.
    pub async fn leave(&self) -> Result<()> {
        let replica = self.leases.replica.clone();
        self.leases.store.write(move |db| db.remove_replica(&replica)).await?;
        self.leases.outbox.push(Hint::Missed);
        self.publish(&mut self.shared.membership.publisher().await?).await?;
        self.shared.record_generation(&mut 0).await
    }

    async fn run_heartbeat(&self) {
        let mut has_failed = false;
        loop {
            let Err(error) = self.beat_until_failure(&mut has_failed).await;
            self.is_member.send_replace(false);
            self.is_leader.send_if_modified(std::mem::take);
            if !std::mem::replace(&mut has_failed, true) {
                tracing::warn!("this replica is not ready: {error}");
            }
            sleep(RETRY).await;
        }
    }

    async fn beat_until_failure(&self, has_failed: &mut bool) -> Result<std::convert::Infallible> {
        let mut heartbeat = self.shared.membership.heartbeat().await?;
        // After an outage or a pause of its own, the others may not have had their turn to beat.
        let (mut steady_since, mut last) = (Instant::now(), Instant::now());
        loop {
            if !heartbeat.beat().await? {
                self.disconnect_all(&passing("this replica of the console has lost its leases"));
                heartbeat.join(&self.server.peer).await?;
                self.leases.outbox.push(Hint::Missed);
            }
            if std::mem::take(has_failed) {
                tracing::info!("this replica is ready again");
            }
            self.is_member.send_replace(true);
            if std::mem::replace(&mut last, Instant::now()).elapsed() > 2 * HEARTBEAT {
                steady_since = last;
            }
            let is_leader = heartbeat.try_to_lead().await?;
            if self.is_leader.send_if_modified(|it| std::mem::replace(it, is_leader) != is_leader)
                && is_leader
            {
                tracing::info!("this replica leads");
            }
            self.remove_the_dead(&mut heartbeat, steady_since.elapsed() > Membership::LIFETIME)
                .await?;
            sleep(HEARTBEAT).await;
        }
    }

    async fn remove_the_dead(&self, heartbeat: &mut Heartbeat, is_steady: bool) -> Result<()> {
        for replica in heartbeat.disconnect_the_dead(is_steady).await? {
            tracing::warn!("the replica {replica} has stopped, and loses its machines");
            let leases = self.leases.clone();
            // A task of its own, since a busy database must not hold up this replica's heartbeat.
            tokio::spawn(async move {
                if leases.store.write(move |db| db.remove_replica(&replica)).await.is_ok() {
                    leases.outbox.push(Hint::Missed);
                }
            });
        }
        Ok(())
    }

    async fn run_publisher(&self) {
        loop {
            if let Ok(mut publisher) = self.shared.membership.publisher().await {
                while self.publish(&mut publisher).await.is_ok() {
                    let _ = timeout(HEARTBEAT, self.leases.outbox.pushed()).await;
                }
            }
            self.leases.outbox.take();
            self.leases.outbox.push(Hint::Missed);
            sleep(RETRY).await;
        }
    }

    async fn publish(&self, publisher: &mut Publisher) -> Result<()> {
        for message in hints::encode(&self.leases.replica, &self.leases.outbox.take()) {
            publisher.send(&message).await?;
        }
        Ok(())
    }

    async fn run_subscription(&self) {
        loop {
            if let Ok(subscription) = self.shared.membership.subscribe().await {
                let _ = self.listen(subscription).await;
            }
            self.is_listening.send_replace(false);
            sleep(RETRY).await;
        }
    }

    async fn listen(&self, mut subscription: Subscription) -> Result<()> {
        self.apply(Hint::Missed).await?;
        self.is_listening.send_replace(true);
        loop {
            for hint in hints::decode(&self.leases.replica, &subscription.next().await?) {
                self.apply(hint).await?;
            }
        }
    }

    async fn apply(&self, hint: Hint) -> Result<()> {
        self.changes.apply(&hint);
        match hint {
            Hint::Wake(machine) => _ = self.connections.wake_here(&machine),
            Hint::Presence(machine) => self.connections.follow_lease(&machine),
            Hint::Leased(lease) => {
                self.leases.note_leased(lease.clone());
                self.connections.follow_lease(&lease.machine);
            }
            Hint::Released(lease) => {
                self.leases.note_released(&lease);
                self.connections.follow_lease(&lease.machine);
            }
            Hint::Missed => {
                self.leases
                    .reload()
                    .await?
                    .iter()
                    .for_each(|machine| self.connections.follow_lease(machine));
                self.has_missed.notify_one();
            }
            _ => {}
        }
        Ok(())
    }

    /// Wakes the sessions that surely have work, and then slowly the rest, for their grants.
    async fn run_catching_up(&self) {
        let mut rest = Vec::new();
        loop {
            let pause = if rest.is_empty() { Duration::MAX } else { WAKE_INTERVAL };
            if timeout(pause, self.has_missed.notified()).await.is_ok() {
                let busy = self.leases.store.read(|db| db.machines_with_open_requests()).await;
                busy.iter().flatten().for_each(|machine| _ = self.connections.wake_here(machine));
                rest = self.connections.machines_here();
            }
            if let Some(machine) = rest.pop() {
                self.connections.wake_here(&machine);
            }
        }
    }

    /// Keeps the record by which a restore is noticed, and tidies up. An outage is logged elsewhere.
    async fn run_records(&self) {
        self.while_leading(async || {
            let mut noted = 0;
            loop {
                let _ = self.shared.record_generation(&mut noted).await;
                let _ = self.shared.forget_old().await;
                sleep(HEARTBEAT).await;
            }
        })
        .await;
    }

    fn disconnect_all(&self, reason: &Fault) {
        self.connections
            .machines_here()
            .iter()
            .for_each(|machine| self.connections.disconnect(machine, reason.clone()));
    }
}

fn leaving() -> Fault {
    passing("this replica of the console is shutting down")
}

fn passing(message: &str) -> Fault {
    Fault::new(ErrorCode::Internal, message).with(Fault::RETRY, true)
}
