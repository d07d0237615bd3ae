//! Moving jobs into the queue, and out of it to their tenders.

use ac_config::JobSettings;
use ac_journal::JobRecord;
use ac_os::tree::JobTag;
use ac_supervisor::control::{DesiredState, Stage};
use tokio::{sync::watch, time::Instant};

use super::{
    Entry, JobManager,
    slots::{QueueDecision, SlotRequest, SlotUsage},
};
use crate::{JobHandle, Snapshot, monitor::JobMonitor};

impl JobManager {
    pub(super) fn enqueue(&mut self, record: JobRecord) {
        let orders = DesiredState {
            wait_for_acks: self.is_live(&record.pairing),
            cancel: record.cancel_requested,
            ..DesiredState::default()
        };
        let snapshot = watch::Sender::new(Snapshot { job: record.job.clone(), stream_end: 0 });
        self.queue.push_back(record.tag);
        // Only a socket pairing ever acknowledges.
        let (settled, seat) = (!record.pairing.is_link(), SlotRequest::of(&record));
        let entry = Entry {
            record,
            snapshot,
            orders: watch::Sender::new(orders),
            settled,
            seat,
            stage: None,
        };
        let Entry { record, snapshot, orders, .. } = &entry;
        let folder = self.folder(record.tag);
        self.shared.add(JobHandle::new(
            folder,
            record.plan.as_ref(),
            snapshot.subscribe(),
            orders.clone(),
        ));
        self.open.insert(record.tag, entry);
    }

    /// Starts, in their order, the jobs whose turn has come. Says when another's will, if time will do.
    pub(super) fn advance(&mut self, limits: &JobSettings) -> Option<Instant> {
        loop {
            if self.queue.is_empty() {
                return None;
            }
            let (taken, now, mut due) = (self.taken(), Instant::now(), None);
            let is_next = |entry: &&Entry| {
                let turn = taken.turn(&entry.seat, limits, self.gate_opens, now);
                let blocker = if let QueueDecision::Behind(job) = &turn { Some(job) } else { None };
                entry.snapshot.send_if_modified(|Snapshot { job, .. }| {
                    std::mem::replace(&mut job.blocked_by, blocker.cloned()).as_ref() != blocker
                });
                due = if let QueueDecision::At(time) = turn { Some(time) } else { due };
                turn == QueueDecision::Now
            };
            let is_in_line = |entry: &&Entry| !entry.snapshot.borrow().job.awaiting_approval;
            let next = self.queued().filter(is_in_line).find(is_next);
            match next.map(|entry| entry.record.tag) {
                Some(tag) => self.start(tag, limits),
                None => return due,
            }
        }
    }

    /// Sends the jobs that want another attempt to the back of the queue.
    pub(super) fn requeue_parked(&mut self) {
        for (tag, entry) in &self.open {
            if matches!(entry.stage(), Some(Stage::Parked(_))) && !self.queue.contains(tag) {
                self.queue.push_back(*tag);
            }
        }
    }

    fn start(&mut self, tag: JobTag, limits: &JobSettings) {
        if self.open.get(&tag).is_some_and(|entry| entry.seat.is_coding()) {
            self.gate_opens = Instant::now() + limits.start_gap;
        }
        self.tend(tag);
    }

    /// Takes a job out of the queue, if it is there, and gives it a tender or its next attempt.
    pub(super) fn tend(&mut self, tag: JobTag) {
        let (place, folder) =
            (self.queue.iter().position(|&queued| queued == tag), self.folder(tag));
        let Some(entry) = place.and_then(|place| self.open.get_mut(&self.queue.remove(place)?))
        else {
            return;
        };
        entry.snapshot.send_if_modified(|Snapshot { job, .. }| {
            std::mem::take(&mut job.awaiting_approval) | job.blocked_by.take().is_some()
        });
        match entry.stage() {
            Some(Stage::Parked(retry)) => {
                return entry.orders.send_modify(|it| it.retries_granted = retry);
            }
            Some(Stage::Starting | Stage::Working) => return,
            None => {}
        }
        let stage = watch::Sender::new(Stage::Starting);
        entry.stage = Some(stage.subscribe());
        let tender = JobMonitor {
            journal: self.journal.clone(),
            config: self.config.clone(),
            folders: self.folders.clone(),
            named_agents: self.named_agents.clone(),
            folder,
            pairing: entry.record.pairing.clone(),
            plan: entry.record.plan.clone().filter(|_| !entry.record.inherited),
            snapshot: entry.snapshot.clone(),
            orders: entry.orders.subscribe(),
            stage,
            restaged: self.restaged.clone(),
        };
        self.tenders.spawn(async move { (tag, tender.run().await) });
    }

    pub(super) fn taken(&self) -> SlotUsage<'_> {
        let mut taken = SlotUsage::default();
        self.open
            .values()
            .filter_map(|entry| Some((entry, entry.stage()?)))
            .for_each(|(entry, stage)| taken.add(&entry.seat, stage));
        taken
    }

    pub(super) fn queued(&self) -> impl Iterator<Item = &Entry> {
        self.queue.iter().filter_map(|tag| self.open.get(tag))
    }
}

impl Entry {
    /// `None` unless it has a tender. A retry that has been granted is as good as starting.
    fn stage(&self) -> Option<Stage> {
        Some(match *self.stage.as_ref()?.borrow() {
            Stage::Parked(retry) if retry <= self.orders.borrow().retries_granted => {
                Stage::Starting
            }
            stage => stage,
        })
    }
}
