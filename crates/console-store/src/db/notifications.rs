//! Notifiers, and their queue of notifications, which the database calls `notices`.

use ac_console_api::{JobView, NewNotifier};
use ac_protocol::{
    ErrorCode, Id, Timestamp,
    coding::{self, Approval},
    job::Job,
};
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::{Db, id, json};
use crate::{Error, Result, now};

const MAX_NOTIFIERS: u32 = 16;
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
}

pub struct Delivery {
    pub id: Id,
    pub attempts: usize,
    pub to: NewNotifier,
    pub notification: Notification,
}

impl Db<'_> {
    pub fn add_notifier(self, notifier: &NewNotifier) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO notifiers SELECT ?, ?, NULL WHERE (SELECT count(*) FROM notifiers) < ?";
        if self.execute(sql, (notifier.name.as_str(), to_string(notifier)?, MAX_NOTIFIERS))? == 0 {
            let message = format!(
                "there is a notifier {} already, or there are {MAX_NOTIFIERS}; remove one first",
                notifier.name
            );
            return Err(Error::refused(ErrorCode::Conflict, message).about("name"));
        }
        Ok(())
    }

    /// Lists the notifiers, each with the error of its last delivery.
    pub fn notifiers(self) -> Result<Vec<(NewNotifier, Option<String>)>> {
        self.all("SELECT notifier, last_error FROM notifiers ORDER BY name", [], |row| {
            Ok((json(row, 0)?, row.get(1)?))
        })
    }

    pub fn notifier(self, name: &Id) -> Result<NewNotifier> {
        let found =
            self.first("SELECT notifier FROM notifiers WHERE name = ?", [name.as_str()], |row| {
                json(row, 0)
            })?;
        found.ok_or_else(|| {
            Error::refused(ErrorCode::NotFound, format!("there is no notifier {name}"))
        })
    }

    pub fn remove_notifier(self, name: &Id) -> Result<()> {
        self.execute("DELETE FROM notifiers WHERE name = ?", [name.as_str()]).map(drop)
    }

    /// Returns the deliveries that are due, oldest first, and the earliest due time of all.
    pub fn due_deliveries(
        self,
        now: Timestamp,
        limit: u32,
    ) -> Result<(Vec<Delivery>, Option<Timestamp>)> {
        let sql = "SELECT id, attempts, n.notifier, notice FROM notices JOIN notifiers AS n ON name = notices.notifier
                   WHERE due_at <= ? ORDER BY due_at, notices.rowid LIMIT ?";
        let due = self.all(sql, (now, limit), |row| {
            Ok(Delivery {
                id: id(row, 0)?,
                attempts: row.get::<_, u32>(1)? as usize,
                to: json(row, 2)?,
                notification: json(row, 3)?,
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
                   AND outcome ->> 'state' IS NOT 'failed'";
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
            (error, delivery.to.name.as_str()),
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
        for (event, approval) in events {
            let at = now();
            let machine = before.machine_name.clone();
            let notification = Notification {
                event,
                at,
                job: Some(job.id.clone()),
                machine,
                repo: job.repo.clone(),
                exit_code: job.exit_code,
                approval,
            };
            for (notifier, _) in
                self.notifiers()?.into_iter().filter(|(it, _)| it.wants(&notification.event))
            {
                let sql = "INSERT INTO notices (id, notifier, due_at, notice) VALUES (?, ?, ?, ?)";
                self.execute(
                    sql,
                    (
                        ac_os::new_id().as_str(),
                        notifier.name.as_str(),
                        at,
                        to_string(&notification)?,
                    ),
                )?;
                self.execute(
                    "DELETE FROM notices WHERE rowid <= last_insert_rowid() - ?",
                    [MAX_QUEUED_NOTIFICATIONS],
                )?;
            }
        }
        Ok(())
    }
}
