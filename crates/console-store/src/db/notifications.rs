//! The queue of notifications, which the database calls `notices`.

use ac_console_api::{JobView, Machine};
use ac_protocol::{
    Id, Timestamp,
    coding::{self, Approval},
    job::Job,
};
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::{
    Db, NotifierRow, id, json,
    notifiers::{COLUMNS, notifier_row},
};
use crate::{Result, Rights, now, person_of};

/// When more notifications than this are queued, the oldest are dropped.
const MAX_QUEUED_NOTIFICATIONS: u32 = 10_000;

/// An event to notify of. It leaves out the job's command or prompt, which the console holds
/// unmasked, because a topic can be public.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    #[serde(rename = "type")]
    pub event: String,
    pub at: Timestamp,
    pub job: Option<Id>,
    pub machine: Option<String>,
    pub repo: Option<String>,
    pub exit_code: Option<i32>,
    pub approval: Option<Approval>,
    /// Who started the job, or did something to the machine.
    pub by: Option<String>,
}

pub struct Delivery {
    pub id: Id,
    pub attempts: usize,
    pub to: NotifierRow,
    pub notification: Notification,
}

impl Db<'_> {
    /// Returns the deliveries that are due, oldest first, and the earliest due time of all.
    pub fn due_deliveries(
        self,
        now: Timestamp,
        limit: u32,
    ) -> Result<(Vec<Delivery>, Option<Timestamp>)> {
        let sql = format!("SELECT {COLUMNS}, id, attempts, notice FROM notices JOIN notifiers AS n ON name = notices.notifier
                   WHERE due_at <= ? ORDER BY due_at, notices.rowid LIMIT ?");
        let due = self.all(&sql, (now, limit), |row| {
            Ok(Delivery {
                id: id(row, 5)?,
                attempts: row.get::<u32>(6)? as usize,
                to: notifier_row(row)?,
                notification: json(row, 7)?,
            })
        })?;
        Ok((due, self.first("SELECT min(due_at) FROM notices", [], |row| row.get(0))?.flatten()))
    }

    /// Whether a notification is of an approval that no longer waits, or whose answer is on its way.
    pub fn is_outdated(self, notification: &Notification) -> Result<bool> {
        let Some((job, asked)) = notification.job.as_ref().zip(notification.approval.as_ref())
        else {
            return Ok(false);
        };
        let record = self.job(job)?.map(|row| row.view.job).filter(|it| !it.status.is_final());
        let waiting =
            record.and_then(|it| it.conversation).map(|it| it.waiting).unwrap_or_default();
        let sql = "SELECT 1 FROM actions WHERE job = ? AND what = ? AND subject ->> 'approval' = ?
                   AND outcome ->> 'state' IS DISTINCT FROM 'failed'";
        let answer =
            self.first(sql, (job.as_str(), coding::ANSWER, asked.id.as_str()), |_| Ok(()))?;
        Ok(answer.is_some() || waiting.iter().all(|it| it.id != asked.id))
    }

    pub fn remove_notification(self, id: &Id) -> Result<()> {
        self.execute("DELETE FROM notices WHERE id = ?", [id.as_str()]).map(drop)
    }

    /// Records an attempt's outcome. The notification is deleted unless it is to be retried.
    pub fn record_attempt(
        self,
        delivery: &Delivery,
        error: Option<&str>,
        retry_at: Option<Timestamp>,
    ) -> Result<()> {
        self.execute(
            "UPDATE notifiers SET last_error = ? WHERE name = ?",
            (error, &delivery.to.key),
        )?;
        match retry_at {
            Some(at) => self
                .execute(
                    "UPDATE notices SET due_at = ?, attempts = attempts + 1 WHERE id = ?",
                    (at, delivery.id.as_str()),
                )
                .map(drop),
            None => self.remove_notification(&delivery.id),
        }
    }

    /// Queues a notification for a job's end, or for each of its new approvals.
    pub(super) fn queue_notifications(self, before: &JobView, job: &Job) -> Result<()> {
        let waiting =
            |job: &Job| job.conversation.as_ref().map(|it| it.waiting.clone()).unwrap_or_default();
        let known = waiting(&before.job);
        let mut events = Vec::new();
        if job.retried_by.is_some() {
            // Only the last attempt's end is news.
            return Ok(());
        } else if job.status.is_final() {
            events.push((format!("job.{}", job.status), None));
        } else {
            let new = waiting(job).into_iter().filter(|it| known.iter().all(|old| old.id != it.id));
            events.extend(new.map(|approval| ("approval".to_owned(), Some(approval))));
        }
        if events.is_empty() || self.count("SELECT EXISTS (SELECT 1 FROM notifiers)", [])? == 0 {
            return Ok(());
        }
        let notifiers = self.notifiers_for(before)?;
        for (event, approval) in events {
            let notification = Notification {
                event,
                at: now(),
                job: Some(job.id.clone()),
                machine: before.machine_name.clone(),
                repo: job.repo.clone(),
                exit_code: job.exit_code,
                approval,
                by: before.started_by.clone(),
            };
            self.queue(&notification, &notifiers)?;
        }
        Ok(())
    }

    /// Tells a machine's person what someone else has done to it.
    pub fn notify_person_of(self, machine: &Machine, event: &str, by: &str) -> Result<()> {
        let person = machine.sharing.paired_by.as_deref().filter(|it| person_of(by) != Some(it));
        let notification = Notification {
            machine: Some(machine.name.clone()),
            by: Some(by.into()),
            ..Notification::of(event)
        };
        self.queue(&notification, &self.notifiers_of(person, false)?)
    }

    /// Those of the person who started a job, while they may see it, or else of its machine's person.
    /// The shared ones too, unless the machine is private.
    fn notifiers_for(self, view: &JobView) -> Result<Vec<NotifierRow>> {
        let machine = view.machine.as_ref().map(|id| self.machine(id.as_str())).transpose()?;
        let paired_by = machine.as_ref().and_then(|it| it.sharing.paired_by.as_deref());
        let address = view.started_by.as_deref().map_or(paired_by, person_of);
        let person = address.map(|it| self.person(it)).transpose()?.flatten();
        let may_see = person.filter(|it| !it.person.roles.is_empty()).is_some_and(|it| {
            let rights =
                Rights { person: Some(it.person.address), roles: it.person.roles, limit: None };
            machine
                .as_ref()
                .is_none_or(|it| rights.role_on(it.id.as_str(), &it.labels, &it.sharing).is_some())
        });
        let is_private = machine.as_ref().is_some_and(|it| it.sharing.private);
        self.notifiers_of(address.filter(|_| may_see), !is_private)
    }

    fn queue(self, notification: &Notification, notifiers: &[NotifierRow]) -> Result<()> {
        for notifier in notifiers.iter().filter(|it| it.settings.wants(&notification.event)) {
            let sql = "INSERT INTO notices (id, notifier, due_at, notice) VALUES (?, ?, ?, ?)";
            let id = ac_os::new_id();
            self.execute(
                sql,
                (id.as_str(), &notifier.key, notification.at, to_string(notification)?),
            )?;
            let sql = "DELETE FROM notices WHERE rowid <= (SELECT max(rowid) FROM notices) - ?";
            self.execute(sql, [MAX_QUEUED_NOTIFICATIONS])?;
        }
        Ok(())
    }
}

impl Notification {
    /// One that says nothing but its event.
    pub fn of(event: &str) -> Self {
        Self {
            event: event.into(),
            at: now(),
            job: None,
            machine: None,
            repo: None,
            exit_code: None,
            approval: None,
            by: None,
        }
    }
}
